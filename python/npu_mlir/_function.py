"""Compiles MLIR text, and runs it on NumPy or DLPack arrays."""

import os
import sys
from typing import Any

from npu_mlir import _C

# In the order of NpuType.
TYPE_NAMES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("int64", "float16", "bfloat16", "float32", "float64", "float8_e4m3fn", "float8_e5m2"),
)
NOT_IN_NUMPY = ("bfloat16", "float8_e4m3fn", "float8_e5m2")


def _allocate_array(sizes: tuple[int, ...], strides: tuple[int, ...], name: str) -> Any:
    import numpy

    if name in NOT_IN_NUMPY:
        import torch

        return torch.empty_strided(sizes, strides, dtype=getattr(torch, name), device="cpu")
    order = sorted(range(len(sizes)), key=lambda dim: -strides[dim])
    return numpy.empty([sizes[dim] for dim in order], name).transpose(numpy.argsort(order))


def _as_plain_tensor(tensor: Any, is_written: bool) -> Any:
    import torch

    if tensor.device.type != "cpu":
        raise ValueError(f"the function runs on the CPU, but a tensor is on {tensor.device}")
    if not is_written:
        return tensor.resolve_neg()  # DLPack has no such flag.
    if tensor.is_neg():
        raise ValueError("a memref argument cannot be a negated view; call resolve_neg() on it")
    torch.autograd.graph.increment_version(tensor)
    return tensor


def _as_array(value: Any, name: str, is_written: bool) -> Any:
    import numpy

    loaded = sys.modules.get("torch")
    if loaded and isinstance(value, loaded.Tensor):
        return _as_plain_tensor(value, is_written)
    if isinstance(value, numpy.ndarray):
        return value
    if hasattr(value, "__dlpack__"):
        return numpy.from_dlpack(value)
    if is_written:
        raise TypeError(f"a memref argument must be an array, not {type(value).__name__}")
    if name in NOT_IN_NUMPY:
        import torch

        return torch.tensor(value, dtype=getattr(torch, name), device="cpu")
    return numpy.asarray(value, name)


class Function:
    """A compiled function. One result is returned as it is, and several as a tuple.

    Results are NumPy arrays, or PyTorch tensors for bf16 and fp8. Memrefs are written in place.
    """

    def __init__(self, program: _C.Program) -> None:
        self.messages = program.messages()
        self._arguments, self._results, _ = program.signature()
        self._run = _C.Call(program, TYPE_NAMES, _allocate_array, _allocate_array).run

    def __call__(self, *args: Any) -> Any:
        converted = list(args)
        for i, (kind, rank, is_memref) in enumerate(self._arguments[: len(args)]):
            if rank >= 0 or TYPE_NAMES[kind] in ("float16", *NOT_IN_NUMPY):
                converted[i] = _as_array(args[i], TYPE_NAMES[kind], bool(is_memref))
        values = [
            value.item() if rank < 0 else value
            for value, (_, rank, _) in zip(self._run(*converted), self._results, strict=True)
        ]
        return values[0] if len(values) == 1 else tuple(values) or None


def compile(
    source: str | bytes, *, entry: str | None = None, target: str | os.PathLike[str] | None = None
) -> Function:
    """Compile MLIR text or bytecode through the whole pipeline, to run on the CPU."""
    return Function(_C.Program(source, "<source>", entry, os.fspath(target) if target else None))
