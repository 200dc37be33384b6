"""ATen ops that are several pointwise ops in a wrapper. Tracing takes them apart."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from npu_mlir._mlir import ELEMENT_TYPES
from npu_mlir._padding import padded_product

aten = torch.ops.aten

FOR_EACH = """abs add addcdiv addcmul clamp_max clamp_min copy div exp lerp log maximum minimum mul
    neg pow reciprocal rsqrt sigmoid sign sqrt sub tanh zero"""


def _widened(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.dtype in (torch.float16, torch.bfloat16) else tensor


def _for_each(name: str, *args: Any, **kwargs: Any) -> Any:
    if any(isinstance(each, Tensor) and each.ndim for each in args):  # A tensor of factors.
        return NotImplemented
    name = name.replace("maximum", "clamp_min").replace("minimum", "clamp_max")
    count = next(len(each) for each in args if isinstance(each, list | tuple))
    results = []
    for i in range(count):
        own = [each[i] if isinstance(each, list | tuple) else each for each in args]
        named = (
            {**kwargs, "value": own.pop()} if name.startswith("addc") and len(own) == 4 else kwargs
        )
        results.append(getattr(aten, name)(*own, **named))
    return None if name.endswith("_") else results


def _log_sigmoid(x: Tensor) -> tuple[Tensor, Tensor]:
    small = torch.exp(-_widened(x).abs())
    saved = small.to(x.dtype) if x.device.type == "cpu" else x.new_empty(0)
    return (_widened(x).clamp_max(0) - torch.log1p(small)).to(x.dtype).clone(
        memory_format=torch.contiguous_format
    ), saved.clone(memory_format=torch.contiguous_format)


def _glu(x: Tensor, dim: int = -1) -> Tensor:
    value, gate = x.chunk(2, dim)
    return (_widened(value) * torch.sigmoid(_widened(gate))).to(x.dtype)


def _prelu_backward(gradient: Tensor, x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    return torch.where(x > 0, gradient, weight * gradient), torch.where(x > 0, 0.0, x * gradient)


def _stack(tensors: list[Tensor], dim: int = 0) -> Tensor:
    shape = [*tensors[0].shape]
    dim %= len(shape) + 1
    if dim == len(shape):
        return torch.cat([tensor.unsqueeze(dim) for tensor in tensors], dim)
    return torch.cat(tensors, dim).view(*shape[:dim], len(tensors), *shape[dim:])


def _split_with_sizes(x: Tensor, sizes: list[int], dim: int = 0) -> Any:
    """Slices can take their bounds at run time."""
    if all(isinstance(each, int) for each in sizes):
        return NotImplemented
    ends = [*itertools.accumulate(sizes)]
    if not (ends[-1] == x.shape[dim] and all(each >= 0 for each in sizes)):
        return NotImplemented
    return [aten.slice(x, dim, end - size, end) for size, end in zip(sizes, ends, strict=True)]


def _split(x: Tensor, size: int, dim: int = 0) -> Any:
    if not x.ndim or not (size > 0 and x.shape[dim] > 0):
        return NotImplemented
    whole = (x.shape[dim] + size - 1) // size - 1
    return _split_with_sizes(x, [size] * whole + [x.shape[dim] - size * whole], dim)


def _triangle(keeps: Callable[..., Tensor], x: Tensor, diagonal: int = 0) -> Any:
    if not isinstance(diagonal, int) or abs(diagonal) >= 1 << 30 or x.dtype not in ELEMENT_TYPES:
        return NotImplemented
    rows, columns = (torch.arange(n, dtype=torch.int32, device=x.device) for n in x.shape[-2:])
    kept = keeps(columns - rows.unsqueeze(1), diagonal)
    return torch.where(kept, x, False).clone(memory_format=torch.contiguous_format)


def _select_backward(gradient: Tensor, sizes: list[int], dim: int, index: int) -> Any:
    known = all(isinstance(each, int) and each < 1 << 31 for each in (index, sizes[dim]))
    if not known or gradient.dtype not in ELEMENT_TYPES or not gradient.ndim:
        return NotImplemented
    dim %= len(sizes)
    positions = torch.arange(sizes[dim], dtype=torch.int32, device=gradient.device)
    chosen = (positions == index % sizes[dim]).view([-1] + [1] * (len(sizes) - dim - 1))
    return torch.where(chosen, gradient.unsqueeze(dim), False).clone(
        memory_format=torch.contiguous_format
    )


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    table: dict[Any, Callable[..., Any]] = {
        aten.log_sigmoid_forward.default: _log_sigmoid,
        aten.glu.default: _glu,
        aten.mm.default: padded_product,
        aten._prelu_kernel.default: lambda x, weight: torch.where(x > 0, x, weight * x),
        aten._prelu_kernel_backward.default: _prelu_backward,
        aten.stack.default: _stack,
        aten.split.Tensor: _split,
        aten.split_with_sizes.default: _split_with_sizes,
        aten.select_backward.default: _select_backward,
        aten.tril.default: functools.partial(_triangle, torch.le),
        aten.triu.default: functools.partial(_triangle, torch.ge),
    }
    for name in (base + suffix for base in FOR_EACH.split() for suffix in ("", "_")):
        packet = getattr(aten, f"_foreach_{name}", None)
        for overload in packet.overloads() if packet else ():
            if not overload.endswith("out"):
                table[getattr(packet, overload)] = functools.partial(_for_each, name)
    return table
