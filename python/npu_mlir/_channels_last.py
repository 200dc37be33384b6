"""Keeps images channels-last between the CPU's convolutions, which spares them two copies each.

A convolution may sum in another order in that layout, so one is moved only if a trial on random
numbers gives the same bits in both. Only tensors whose strides nothing can see are moved.
"""

import functools
import operator
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.utils._python_dispatch import _disable_current_modes

from npu_mlir import _ops
from npu_mlir._fx import add_before, is_static_image, may_write, writes_first_argument
from npu_mlir._max_pool import is_plain_pool
from npu_mlir._views import is_view

aten = torch.ops.aten

TRIED_ELEMENTS = range(1 << 12, 1 << 26)  # A trial holds two of each tensor.
FEW_CHANNELS = 4


def _sums_alike(shapes: tuple[Any, ...], settings: tuple[Any, ...]) -> bool:
    generator = torch.Generator().manual_seed(0)
    image, *rest = (
        shape
        and torch.rand(shape, generator=generator, dtype=torch.float32, device="cpu").sub_(0.5)
        for shape in shapes
    )
    usual = aten.convolution(image, *rest, *settings)
    moved = aten.convolution(image.contiguous(memory_format=torch.channels_last), *rest, *settings)
    return moved.is_contiguous(memory_format=torch.channels_last) and torch.equal(usual, moved)


def _is_movable(node: Node) -> bool:
    if not is_static_image(node):
        return False
    value = node.meta["val"]
    return bool(
        value.is_contiguous() and not value.is_contiguous(memory_format=torch.channels_last)
    )


def _is_private(node: Node) -> bool:
    """Whether a copy would do for each user, but those that overwrite it in a kernel."""
    for user in node.users:
        if _ops.is_translated(user.target) and writes_first_argument(user):
            if user.args[0] is node and not _is_private(user):
                return False
        elif user.op == "output" or is_view(user) or may_write(user):
            return False
    return True


class _Mover:
    def __init__(self) -> None:
        self.moved: set[Node] = set()
        self.sums_alike = functools.cache(_sums_alike)

    def gains(self, node: Node) -> bool:
        """Whether it is a convolution to move. Others seldom pass the trial, or gain little."""
        if node.target is not aten.convolution.default or not _is_movable(node):
            return False
        image, weight, bias, *settings = _ops.bind(node).values()
        tensors = [each for each in (image, weight, bias) if each is not None]
        if node.all_input_nodes != tensors or not is_static_image(weight):
            return False
        result, filters = node.meta["val"], weight.meta["val"]
        is_moved = image in self.moved
        # A strided 1x1 convolution reads too little of an image to pay for moving all of it.
        is_1x1 = filters.shape[2:] == (1, 1) and (is_moved or max(settings[0]) == 1)
        if not (
            (is_moved or _is_movable(image))
            and (is_1x1 or filters.shape[1] <= FEW_CHANNELS)
            and filters.is_contiguous()
            and result.dtype == torch.float32
            and max(result.numel(), image.meta["val"].numel()) in TRIED_ELEMENTS
            and _is_private(node)
            and not self.moved.intersection(tensors[1:])
        ):
            return False
        shapes = tuple(image.meta["val"].shape), tuple(filters.shape), bias and (result.shape[1],)
        frozen = tuple(tuple(each) if isinstance(each, list) else each for each in settings)
        with _disable_current_modes(), torch.no_grad(), torch._C._DisableAutocast():
            return self.sums_alike(shapes, frozen)

    def follows(self, node: Node) -> bool:
        """Whether it is a kernel's result that does best in the layout of its operands."""
        if not any(source in self.moved for source in node.all_input_nodes):
            return False
        if writes_first_argument(node):
            return node.args[0] in self.moved
        if is_plain_pool(node):
            return all(map(self.can_hold, node.users))
        is_computed = _ops.is_translated(node.target) or node.target is operator.getitem
        return is_computed and self.can_hold(node)

    def can_hold(self, node: Node) -> bool:
        return not node.users or (_is_movable(node) and _is_private(node))

    def visit(self, node: Node) -> None:
        gains = self.gains(node)
        if gains and node.args[0] not in self.moved:
            node.update_arg(0, _copy(node, node.all_input_nodes[0], torch.channels_last))
        if gains or self.follows(node):
            self.moved.add(node)
            if isinstance(value := node.meta["val"], torch.Tensor):
                node.meta["val"] = value.clone(memory_format=torch.channels_last)
        elif not is_plain_pool(node):
            for source in node.all_input_nodes:
                if source in self.moved:
                    node.replace_input_with(source, _copy(node, source, torch.contiguous_format))


def _copy(place: Node, source: Node, layout: torch.memory_format) -> Node:
    return add_before(place, aten.clone.default, source, memory_format=layout)


def move_convolutions(graph: Graph) -> None:
    if graph.find_nodes(op="call_function", target=aten.convolution.default):
        mover = _Mover()
        for node in list(graph.nodes):
            mover.visit(node)
