"""The strides that eager's TensorIterator gives to a result, from those of its operands.

Even the stride of a dimension of size 1 matters, since it decides the order of a later result.
"""

from collections.abc import Sequence
from typing import NamedTuple

from npu_mlir._layouts import dense_strides, order_of


class Layout(NamedTuple):
    sizes: list[int]
    strides: list[int]

    def is_in_order(self, order: Sequence[int]) -> bool:
        pairs = zip(self.sizes, self.strides, dense_strides(self.sizes, order), strict=True)
        return all(size == 1 or stride == dense for size, stride, dense in pairs)

    def is_dense(self) -> bool:
        return self.is_in_order(order_of(self.sizes, self.strides))


def channels_last(rank: int) -> list[int]:
    return [0, *range(2, rank), 1]


def _is_outside(sizes: list[int], strides: list[list[int]], a: int, b: int) -> bool | None:
    """Whether dimension `a` lies outside `b` in the first operand that can tell."""
    for own in strides:
        if own[a] and own[b] and (own[a] != own[b] or sizes[a] > sizes[b]):
            return own[a] >= own[b]
    return None


def sorted_dims(sizes: list[int], strides: list[list[int]]) -> list[int]:
    """From outermost to innermost. An operand's stride is 0 where it broadcasts."""
    inner_first = [*reversed(range(len(sizes)))]
    for start in range(1, len(sizes)):
        moving = start
        for other in reversed(range(start)):
            is_outside = _is_outside(sizes, strides, inner_first[other], inner_first[moving])
            if is_outside:
                inner_first[other], inner_first[moving] = inner_first[moving], inner_first[other]
                moving = other
            elif is_outside is not None:
                break
    return inner_first[::-1]


def preserved(source: Layout) -> Layout:
    """The layout of a copy, as in `empty_like` and `to`."""
    if source.is_dense():
        return source
    order = sorted_dims(source.sizes, [source.strides])
    return Layout(source.sizes, dense_strides(source.sizes, order))


def _broadcast_strides(operand: Layout, sizes: list[int]) -> list[int]:
    lead = len(sizes) - len(operand.sizes)
    dims = zip(operand.sizes, operand.strides, sizes[lead:], strict=True)
    return [0] * lead + [stride if size == whole else 0 for size, stride, whole in dims]


def iterated(operands: list[Layout], sizes: list[int]) -> Layout:
    """A number is an operand with no dimensions."""
    if all(each.sizes == sizes for each in operands):
        formats = [[*range(len(sizes))], channels_last(4)][: 1 + (len(sizes) == 4)]
        for order in formats:
            if all(each.is_in_order(order) for each in operands):
                return Layout(sizes, dense_strides(sizes, order))
        if operands[0].is_dense() and all(each == operands[0] for each in operands):
            return operands[0]
    order = sorted_dims(sizes, [_broadcast_strides(each, sizes) for each in operands])
    return Layout(sizes, dense_strides(sizes, order))
