"""What export takes apart, since no PyTorch is there to run an op whole."""

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._decomp import core_aten_decompositions, get_decompositions

from npu_mlir import _linalg, _ops, _views
from npu_mlir._decompositions import decompositions

aten = torch.ops.aten

# PyTorch counts these as core ops, but has them in simpler ones too.
BEYOND_CORE = """_adaptive_avg_pool2d reflection_pad1d reflection_pad2d repeat replication_pad1d
    replication_pad2d select_scatter slice_scatter"""
RESIZINGS = """upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_linear1d
    upsample_bilinear2d upsample_bicubic2d"""


def _flip(x: Tensor, dims: list[int]) -> Tensor:
    for dim in dims if x.ndim else ():
        x = x.index_select(dim, x.shape[dim] - 1 - torch.arange(x.shape[dim], device=x.device))
    return x.clone()


def _running_sum(x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    """Each element is a sum of its own, so the work grows with the square of the length."""
    if not x.ndim:
        return x.sum(dtype=dtype)
    rows = x.movedim(dim, -1).unsqueeze(-2)
    positions = torch.arange(x.shape[dim], device=x.device)
    earlier = torch.where(positions <= positions.unsqueeze(1), rows, False)
    return earlier.sum(-1, dtype=dtype).movedim(-1, dim).contiguous()


def _spread(image: Tensor, dim: int, stride: int) -> Tensor:
    """Puts stride - 1 zeros between the elements along `dim`."""
    after = [0, 0] * (image.ndim - dim - 1) + [0, stride - 1]
    spread = F.pad(image.unsqueeze(dim + 1), after).flatten(dim, dim + 1)
    return spread.narrow(dim, 0, spread.shape[dim] - stride + 1)


def _convolution(image: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Any:
    *lists, is_transposed, extra, groups = settings
    rank = weight.ndim - 2
    strides, padding, dilations, extra = ([*each] * (rank // len(each)) for each in (*lists, extra))
    if is_transposed:
        for dim, stride in enumerate(strides, 2):
            image = _spread(image, dim, stride) if stride > 1 else image
        for dim in range(rank):
            reach = dilations[dim] * (weight.shape[2 + dim] - 1) - padding[dim]
            image = F.pad(image, [0, 0] * (rank - dim - 1) + [reach, reach + extra[dim]])
        weight = weight.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)
        weight = weight.flip([*range(2, 2 + rank)])
        return aten.convolution(image, weight, bias, [1], [0], dilations, False, [0], groups)
    if groups == 1 or rank != 1:
        return NotImplemented
    planar = ([1, *strides], [0, *padding], [1, *dilations], False, [0], groups)
    return aten.convolution(image.unsqueeze(2), weight.unsqueeze(2), bias, *planar).squeeze(2)


def _pad(x: Tensor, amounts: list[int], value: float = 0) -> Any:
    """A negative amount cuts, and linalg pads no bools."""
    if x.dtype in (torch.bool, torch.uint8):
        return F.pad(x.short(), amounts, value=bool(value) if x.dtype == torch.bool else value).to(
            x.dtype
        )
    if all(amount >= 0 for amount in amounts):
        return NotImplemented
    for i in range(len(amounts) // 2):
        low, high = max(-amounts[2 * i], 0), max(-amounts[2 * i + 1], 0)
        x = x.narrow(-1 - i, low, x.shape[-1 - i] - low - high)
    return F.pad(x, [max(amount, 0) for amount in amounts], value=value)


def _restride(x: Tensor, size: list[int], stride: list[int], offset: int | None = None) -> Any:
    """Pools change the strides of their dimensions of size 1, which moves no element."""
    if [*size] != [*x.shape] or offset not in (None, x.storage_offset()):
        return NotImplemented
    is_same = all(n == 1 or a == b for n, a, b in zip(size, stride, x.stride(), strict=True))
    return x if is_same else NotImplemented


def _put_where(x: Tensor, indices: list[Any], value: Tensor, accumulate: bool = False) -> Any:
    """Only `x[mask] = number`."""
    mask, *others = indices
    if others or mask is None or mask.dtype != torch.bool or value.ndim or accumulate:
        return NotImplemented
    return x.copy_(torch.where(mask[(..., *[None] * (x.ndim - mask.ndim))], value, x))


def _on_floats(decomposition: Callable[..., Any], x: Tensor, *rest: Any, **named: Any) -> Any:
    """Eager resizes integers in fixed point, which gives other values."""
    return decomposition(x, *rest, **named) if x.is_floating_point() else NotImplemented


def _first_of(
    ours: Callable[..., Any], theirs: Callable[..., Any], *args: Any, **named: Any
) -> Any:
    parts = ours(*args, **named)
    return theirs(*args, **named) if parts is NotImplemented else parts


def _named(names: str) -> dict[Any, Callable[..., Any]]:
    return dict(get_decompositions([getattr(aten, name) for name in names.split()]))


def _is_always_translated(op: Any) -> bool:
    """The others become kernels only at some sizes, or on some devices."""
    sometimes = ("attention", "index_copy", "cudnn")
    return _ops.is_translated(op) and not any(word in op.name() for word in sometimes)


@functools.cache
def export_decompositions() -> dict[Any, Callable[..., Any]]:
    offered = {**core_aten_decompositions(), **_named(BEYOND_CORE)}
    table = {
        op: parts
        for op, parts in offered.items()
        if not (_is_always_translated(op) or _views.is_view(op) or op in _linalg.TRANSLATORS)
        and "upsample" not in op.name()
    }
    table |= {op: functools.partial(_on_floats, parts) for op, parts in _named(RESIZINGS).items()}
    for op, parts in decompositions().items():
        table[op] = functools.partial(_first_of, parts, table[op]) if op in table else parts
    return table | {
        aten.cumsum.default: _running_sum,
        aten.as_strided_.default: _restride,
        aten.index_put_.default: _put_where,
        aten.flip.default: _flip,
        aten._unsafe_index.Tensor: aten.index.Tensor,
        aten.convolution.default: _convolution,
        aten.constant_pad_nd.default: _pad,
        aten.empty.memory_format: lambda size, memory_format=None, **named: torch.zeros(
            size, **named
        ),
        aten.empty_like.default: torch.zeros_like,
        aten.new_empty.default: lambda x, size, **named: x.new_zeros(size, **named),
    }
