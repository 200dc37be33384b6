"""A quick part of test/sweeps/check_architectures.py."""

import pytest
from check_architectures import differences
from coverage_tally import Coverage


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
