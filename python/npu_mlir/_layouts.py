"""What a traced tensor's sizes and strides say about its memory. Nothing here adds a guard."""

from collections.abc import Sequence
from typing import Any

import torch

from npu_mlir._mlir import Unsupported, static_size


def hint(size: int | torch.SymInt) -> int:
    """The size's value in the call being compiled."""
    known = size if isinstance(size, int) else size.node.hint
    return 1 << 13 if known is None else int(known)


def hints(sizes: Sequence[Any]) -> list[int]:
    return [size if isinstance(size, int) else hint(size) for size in sizes]


def is_same_size(a: Any, b: Any) -> bool:
    """Whether they are equal in every call."""
    return bool(
        getattr(getattr(a, "node", a), "expr", a) == getattr(getattr(b, "node", b), "expr", b)
    )


def check_broadcast(operand: torch.Tensor, result: torch.Tensor) -> None:
    """A size such as `s0 - 2` stays a `?` when it is 1, and a `?` never broadcasts."""
    sizes: Any = zip(reversed(operand.shape), reversed(result.shape), strict=False)
    for size, whole in sizes:
        if static_size(size) is None and hint(size) == 1 and not is_same_size(size, whole):
            raise Unsupported("a dimension of unknown size is broadcast")


def is_hinted(tensor: torch.Tensor) -> bool:
    return all(isinstance(size, int) or size.node.hint is not None for size in tensor.shape)


def order_of(sizes: Sequence[int], strides: Sequence[int]) -> list[int]:
    """The dimensions from outermost in memory to innermost."""
    return sorted(range(len(sizes)), key=lambda dim: (-strides[dim], -sizes[dim]))


def dense_order(tensor: torch.Tensor) -> list[int] | None:
    """None if its elements overlap, or leave gaps."""
    sizes, strides = hints(tensor.shape), hints(tensor.stride())
    order, expected = order_of(sizes, strides), 1
    for dim in reversed(order):
        if sizes[dim] > 1 and strides[dim] != expected and 0 not in sizes and is_hinted(tensor):
            return None
        expected *= sizes[dim]
    return order


def dense_strides(sizes: Sequence[Any], order: Sequence[int]) -> list[Any]:
    strides, stride = [1] * len(sizes), 1
    for dim in reversed(order):
        strides[dim] = stride
        stride = stride * torch.sym_max(sizes[dim], 1)
    return strides


def may_overlap_itself(tensor: torch.Tensor) -> bool:
    reach = 0
    for stride, size in sorted(zip(hints(tensor.stride()), hints(tensor.shape), strict=True)):
        if size > 1 and stride <= reach:
            return True
        reach += stride * max(size - 1, 0)
    return False


def storage_of(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def share_storage(a: torch.Tensor, b: torch.Tensor) -> bool:
    return storage_of(a) == storage_of(b)


def _numbers(tensor: torch.Tensor) -> list[Any]:
    return [tensor.storage_offset(), *tensor.shape, *tensor.stride()]


def are_same_view(a: torch.Tensor, b: torch.Tensor) -> bool:
    return a.ndim == b.ndim and all(map(is_same_size, _numbers(a), _numbers(b)))


def _span(tensor: torch.Tensor, period: int) -> tuple[Any, Any]:
    """The first and the last element, within each `period` of the storage."""
    first = tensor.storage_offset() % period
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    return first, first + sum((size - 1) * step for size, step in steps if step % period)


def are_apart(a: torch.Tensor, b: torch.Tensor) -> bool:
    """Whether two views of one storage surely have no element in common."""
    if a.dtype != b.dtype or not all(isinstance(n, int) for n in _numbers(a) + _numbers(b)):
        return False
    for period in (1 << 62, *filter(None, a.stride())):
        (_, first_end), (second, second_end) = sorted((_span(a, period), _span(b, period)))
        if first_end < second and second_end < period:
            return True
    return 0 in a.shape or 0 in b.shape
