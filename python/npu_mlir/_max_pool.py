"""Takes max pooling apart into slices, where nothing reads its indices.

PyTorch's own always writes them, in scalar code. The result is cut into blocks whose windows are
alike, so that no padded copy is needed.
"""

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch.fx import Graph, Node

from npu_mlir._fx import add_before, is_static_image
from npu_mlir._ops import bind

aten = torch.ops.aten

MOST_TAPS = MOST_BANDS = 3  # Along one dimension.
LEAST_ELEMENTS = 1 << 12


class _Band(NamedTuple):
    """A run of results for which the same taps fall inside the image."""

    results: range
    taps: list[range]  # The positions that each reads.


class _Window(NamedTuple):
    size: int
    stride: int
    padding: int
    dilation: int

    def bands(self, inputs: int, outputs: int) -> Iterator[_Band]:
        step = self.stride
        offsets = [tap * self.dilation - self.padding for tap in range(self.size)]
        inside = lambda at: [each for each in offsets if 0 <= at * step + each < inputs]
        for taps, run in itertools.groupby(range(outputs), inside):
            first, *rest = run
            last = first + len(rest)
            positions = [range(first * step + tap, last * step + tap + 1, step) for tap in taps]
            yield _Band(range(first, last + 1), positions)


def _bands(pool: Node) -> list[list[_Band]]:
    image, size, stride, padding, dilation, _ = bind(pool).values()
    settings = [
        [each] if isinstance(each, int) else each
        for each in (size, stride or size, padding, dilation)
    ]
    shapes = image.meta["val"].shape, pool.meta["val"][0].shape
    return [
        [*_Window(*(each[end] for each in settings)).bands(shapes[0][dim], shapes[1][dim])]
        for end, dim in ((0, 2), (-1, 3))
    ]


def is_plain_pool(node: Node) -> bool:
    """Whether `take_pools_apart` will."""
    if node.target is not aten.max_pool2d_with_indices.default or len(node.all_input_nodes) != 1:
        return False
    image = node.all_input_nodes[0]
    return (
        is_static_image(image)
        and image.meta["val"].is_floating_point()
        and image.meta["val"].numel() >= LEAST_ELEMENTS
        and [user.args[1] for user in node.users if user.users] == [0]
        and all(
            len(bands) <= MOST_BANDS and all(0 < len(band.taps) <= MOST_TAPS for band in bands)
            for bands in _bands(node)
        )
    )


def _take_apart(pool: Node) -> None:
    add, image = functools.partial(add_before, pool), pool.all_input_nodes[0]
    (values,) = (user for user in pool.users if user.users)

    def cut(source: Node, dim: int, taken: range) -> Node:
        return add(aten.slice.Tensor, source, dim, taken.start, taken.stop, taken.step)

    like = values.meta["val"]
    result = add(aten.new_empty_strided.default, image, [*like.shape], [*like.stride()])
    for rows, columns in itertools.product(*_bands(pool)):
        strips = [cut(image, 2, taken) for taken in rows.taps]
        first, *rest = (cut(strip, 3, taken) for strip in strips for taken in columns.taps)
        block = cut(cut(result, 2, rows.results), 3, columns.results)
        add(aten.copy_.default, block, first)
        for tap in rest:  # As in eager, the first of equal values wins, and so does a NaN.
            add(aten.clamp_min_.Tensor, block, tap)
    values.replace_all_uses_with(result)
    for node in (*pool.users, pool):
        pool.graph.erase_node(node)


def take_pools_apart(graph: Graph) -> None:
    for pool in graph.find_nodes(op="call_function", target=aten.max_pool2d_with_indices.default):
        if is_plain_pool(pool):
            _take_apart(pool)
