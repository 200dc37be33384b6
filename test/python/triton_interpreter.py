"""Supplies what Triton's interpreter lacks: a math library, bf16 rounding, assertions."""

import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
import pytest
import torch
import triton.language as tl
from triton.language.semantic import TritonSemantic
from triton.runtime import interpreter

TRIGONOMETRIC = ["sin", "cos", "tan", "sinh", "cosh", "tanh"]
SAME_NAME = "fmod copysign trunc rint exp exp2 expm1 log log2 log10 log1p cbrt"
LIBRARY: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in SAME_NAME.split() + TRIGONOMETRIC},
    **{f"a{name}": getattr(np, f"arc{name}") for name in [*TRIGONOMETRIC, "tan2"]},
    "pow": np.power,
    "div_rn": np.divide,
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


def saturating(dtype: Any, to: Any) -> Callable[..., Any]:
    """As PTX defines cvt.rzi."""
    limits = np.iinfo(dtype)

    def call(block: Any) -> Any:
        real = block.handle.data
        is_narrow = limits.bits == 32 and real.itemsize == 4
        nan = 0 if is_narrow else limits.min or 1 << 63
        bounded = (min(max(x, limits.min), limits.max) for x in real.ravel().tolist())
        whole = np.array([nan if math.isnan(x) else int(x) for x in bounded], dtype)
        handle = interpreter.TensorHandle(whole.reshape(real.shape), to)
        return tl.tensor(handle, block.type.with_element_ty(to) if block.shape else to)

    return call


def convert_bf16(data: Any, source: Any, _to: Any, _rounding: Any) -> Any:
    if source == tl.bfloat16:
        return data.astype(np.uint32) << 16
    return torch.tensor(data).bfloat16().view(torch.uint16).numpy()


def reduce_by_halves(self: Any, blocks: Any) -> Any:
    """The interpreter's own calls the combining function once for each element."""
    (block,) = blocks
    data = np.moveaxis(block.handle.data, self.axis, 0)
    while len(data) > 1:
        halves = (self.to_tensor(half, block.dtype) for half in np.split(data, 2))
        data = self.combine_fn.fn(*halves).handle.data
    return self.to_tensor(data[0], block.dtype)


def device_assert(_semantic: Any, holds: Any, message: str, _mask: Any) -> None:
    assert holds.handle.data.all(), message


Builder = interpreter.InterpreterBuilder


def splat(self: Any, shape: Any, scalar: Any, real: Any = Builder.create_splat) -> Any:
    """The interpreter labels a comparison with the type of its operands."""
    is_bool = scalar.data.dtype == bool
    return real(self, shape, interpreter.TensorHandle(scalar.data, tl.int1) if is_bool else scalar)


def enable(patch: pytest.MonkeyPatch) -> None:
    """Kernels that are imported from now on run on CPU tensors."""
    patch.setenv("TRITON_INTERPRET", "1")
    patch.setattr(interpreter, "_convert_float", convert_bf16)
    patch.setattr(interpreter.ReduceOps, "generic_reduce", reduce_by_halves)
    patch.setattr(TritonSemantic, "device_assert", device_assert)
    patch.setattr(Builder, "create_splat", splat)
    # Triton 3.6 checks for overflow though the launcher asks it not to, and lets NaN win.
    patch.setattr(TritonSemantic, "binary_op_sanitize_overflow_impl", lambda *_: None)
    patch.setattr(Builder, "create_minnumf", lambda self, a, b: self.binary_op(a, b, np.fmin))
    patch.setattr(Builder, "create_maxnumf", lambda self, a, b: self.binary_op(a, b, np.fmax))
    library = SimpleNamespace(**{name: on_blocks(each) for name, each in LIBRARY.items()})
    for real in ("float", "double"):
        setattr(library, f"{real}2int_rz", saturating(np.int32, tl.int32))
        setattr(library, f"{real}2ll_rz", saturating(np.int64, tl.int64))
        setattr(library, f"{real}2ull_rz", saturating(np.uint64, tl.uint64))
    patch.setattr(tl.extra, "libdevice", library, raising=False)
