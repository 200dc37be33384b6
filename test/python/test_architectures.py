"""A quick part of test/sweeps/check_architectures.py."""

import pytest
import torch
from coverage_tally import Coverage
from harness import compiled

transformers = pytest.importorskip("transformers")

from check_architectures import differences  # noqa: E402


@pytest.mark.parametrize(
    "case",
    [
        "llama f32 training",
        "gpt2 autocast training",
        "mixtral bf16 inference",
        "wav2vec2 f32 training",
        "swin autocast inference",
        "resnet bf16 training",
    ],
)
def test_an_architecture_agrees_with_eager(case):
    coverage = Coverage()
    assert not differences(*case.split(), coverage)
    assert coverage.in_kernels > coverage.left.total()


@pytest.mark.parametrize(("family", "dynamic"), [("Llama", False), ("Qwen3", True)])
def test_a_decoder_layer_has_five_launches(family, dynamic):
    widths = {"hidden_size": 128, "intermediate_size": 256, "head_dim": 32, "vocab_size": 99}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    ids, launches = torch.arange(48).view(2, 24), []
    inputs = {"input_ids": ids, "attention_mask": ids > 2}
    for layers in (2, 3):
        config = getattr(transformers, f"{family}Config")(
            num_hidden_layers=layers, **widths, **heads
        )
        model = transformers.AutoModel.from_config(config).eval().requires_grad_(False)
        function, tally = compiled(model, "ascend910b4", dynamic=dynamic)
        torch.testing.assert_close(function(**inputs)[0], model(**inputs)[0])
        launches.append(tally.launches)
    assert 0 < launches[1] - launches[0] <= 5
