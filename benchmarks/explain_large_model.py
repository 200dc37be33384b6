"""Measures what `explain` costs for a model of Llama 2 70B's shape, on meta tensors."""

import argparse
import resource
from typing import Any

import torch
import transformers

import npu_mlir

SHAPES = {  # The width, that of the MLP, the layers, the heads, and those for keys and values.
    "7b": (4096, 11008, 32, 32, 32),
    "70b": (8192, 28672, 80, 64, 8),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=SHAPES, default="70b")
    parser.add_argument("--backward", action="store_true", help="leave gradients on")
    options = parser.parse_args()
    names = (
        "hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads"
    )
    shape: dict[str, Any] = dict(zip(names.split(), SHAPES[options.size], strict=True))
    config = transformers.LlamaConfig(**shape)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
        tokens = torch.zeros(1, 2048, dtype=torch.int64)
    with torch.set_grad_enabled(options.backward):
        print(npu_mlir.explain(model, tokens, target="ascend310p"))
    usage = resource.getrusage(resource.RUSAGE_SELF)
    seconds, gigabytes = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9
    print(f"\nThe whole process took {seconds:.0f} s of CPU time and {gigabytes:.2f} GB.")


if __name__ == "__main__":
    main()
