"""Supplies what Triton's interpreter lacks: the math library, and bf16 casts that round."""

import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
import pytest
import torch
import triton.language as tl
from triton.runtime import interpreter

TRIGONOMETRIC = ["sin", "cos", "tan", "sinh", "cosh", "tanh"]
SAME_NAME = "fmod copysign trunc rint exp exp2 expm1 log log2 log10 log1p cbrt"
LIBRARY: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in SAME_NAME.split() + TRIGONOMETRIC},
    **{f"a{name}": getattr(np, f"arc{name}") for name in [*TRIGONOMETRIC, "tan2"]},
    "pow": np.power,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": np.vectorize(math.erf),
    "erfc": np.vectorize(math.erfc),
}


def on_blocks(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*blocks: Any) -> Any:
        blocks = tl.broadcast(*blocks) if len(blocks) == 2 else blocks
        first = blocks[0].handle
        exact = function(*(block.handle.data.astype(np.float64) for block in blocks))
        handle = interpreter.TensorHandle(exact.astype(first.data.dtype), first.dtype)
        return tl.tensor(handle, blocks[0].type)

    return call


def convert_bf16(data: Any, source: Any, _to: Any, _rounding: Any) -> Any:
    if source == tl.bfloat16:
        return data.astype(np.uint32) << 16
    return torch.tensor(data).bfloat16().view(torch.uint16).numpy()


def enable(patch: pytest.MonkeyPatch) -> None:
    """Kernels that are imported from now on run on CPU tensors."""
    patch.setenv("TRITON_INTERPRET", "1")
    patch.setattr(interpreter, "_convert_float", convert_bf16)
    library = SimpleNamespace(**{name: on_blocks(each) for name, each in LIBRARY.items()})
    patch.setattr(tl.extra, "libdevice", library, raising=False)
