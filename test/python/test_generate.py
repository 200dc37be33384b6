"""The guide's two ways to compile Hugging Face's `generate`, on a tiny random model."""

import re
from pathlib import Path

import pytest
import torch

transformers = pytest.importorskip("transformers")

GUIDE = (Path(__file__).parents[2] / "docs" / "guide.md").read_text()
SECTION = GUIDE.partition("## Generate text with Hugging Face")[2].partition("\n## ")[0]
BY_HAND, BY_GENERATE = re.findall(r"```python\n(.*?)```", SECTION, re.DOTALL)
WAYS = {
    "forward": BY_HAND[BY_HAND.index("model.forward =") : BY_HAND.index("print(")],
    "compile_config": BY_GENERATE,
}


@pytest.mark.parametrize("way", WAYS)
def test_it_gives_eagers_tokens_through_kernels(way):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "vocab_size": 64}
    config = transformers.LlamaConfig(
        **sizes,
        num_hidden_layers=1,
        num_attention_heads=2,
        initializer_range=1.0,
        eos_token_id=None,
    )
    model, ids = transformers.LlamaForCausalLM(config).eval(), torch.tensor([[5, 9, 7]])
    prompt = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    want = model.generate(**prompt, max_new_tokens=8)
    names = {"torch": torch, "transformers": transformers, "model": model, "prompt": prompt}
    torch._dynamo.reset()
    exec(WAYS[way], names)
    assert torch.equal(names["tokens"], want) and len(want[0].unique()) > 5
    with torch.profiler.profile() as profile:
        exec(WAYS[way].replace("model.forward =", "_ ="), names)
    launches = [event.name for event in profile.events() if event.name.startswith("npu_mlir::")]
    assert sum("silu" in name for name in launches) >= 7
