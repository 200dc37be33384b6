"""Keeps tracing from replacing ATen's ops with Python versions that compute something else."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch._C import DispatchKey
from torch._decomp.decompositions import upsample_compute_output_size

aten = torch.ops.aten

KEYS = (DispatchKey.Autograd, DispatchKey.CompositeImplicitAutograd)
# These versions only call the op that eager would, or move data, and take symbolic sizes.
HARMLESS = {
    *("native_batch_norm", "cudnn_batch_norm", "miopen_batch_norm", "matmul", "broadcast_tensors"),
    *("empty", "pad_sequence", "tensor_split", "to_dense", "unsafe_chunk"),
}


def _resize(op: Any, image: torch.Tensor, size: Any, *settings: Any) -> Any:
    """What eager's `vec` overloads do, but on symbolic sizes too."""
    *flags, scales = settings
    sizes = upsample_compute_output_size(image.size(), size, scales)
    return op(image, sizes, *flags, *(scales or [None] * len(sizes)))


def _one_hot(indices: torch.Tensor, num_classes: int = -1) -> Any:
    """As in eager, where an index out of range is an error."""
    if num_classes == -1 or indices.dtype != torch.int64:
        return aten.one_hot.default._op_dk(
            DispatchKey.CompositeImplicitAutograd, indices, num_classes
        )
    return indices.new_zeros(*indices.shape, num_classes).scatter_(-1, indices.unsqueeze(-1), 1)


@functools.cache
def _replacements() -> dict[Any, dict[DispatchKey, Any]]:
    """The Python kernels that each op should have while we trace."""
    found = {}
    for packet in (getattr(aten, name) for name in [*aten] if name not in HARMLESS):
        for op in (getattr(packet, overload) for overload in [*packet]):
            if any(key in op.py_kernels for key in KEYS):
                found[op] = {key: each for key, each in op.py_kernels.items() if key not in KEYS}
                if "upsample" in op.name() and op._overloadname == "vec":
                    found[op] |= dict.fromkeys(KEYS, functools.partial(_resize, packet.default))
    return {
        **found,
        aten.one_hot.default: found.get(aten.one_hot.default, {}) | dict.fromkeys(KEYS, _one_hot),
    }


def _install(kernels: dict[Any, dict[DispatchKey, Any]]) -> None:
    for op, own in kernels.items():
        op.py_kernels = own
        op._dispatch_cache.clear()


@contextlib.contextmanager
def kept_whole() -> Iterator[None]:
    usual = {op: op.py_kernels for op in _replacements()}
    try:
        _install(_replacements())
        yield
    finally:
        _install(usual)
