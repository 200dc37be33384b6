"""Questions about the nodes of an ATen graph, and a way to add one."""

import operator
from typing import Any

import torch
from torch.fx import Node, map_arg


def writes_first_argument(node: Node) -> bool:
    op = node.target
    if (
        not isinstance(op, torch._ops.OpOverload)
        or torch.Tag.inplace_view in op.tags
        or len(op._schema.returns) != 1
    ):
        return False
    alias = op._schema.arguments[0].alias_info if op._schema.arguments else None
    return alias is not None and alias.is_write and op._schema.returns[0].alias_info is not None


def is_number(node: Node) -> bool:
    return isinstance(
        node.meta.get("val"), torch.SymInt | torch.SymFloat | torch.SymBool | int | float
    )


def may_write(node: Node) -> bool:
    if isinstance(node.target, torch._ops.OpOverload):
        # Batch norm updates its statistics without saying so.
        return (
            node.target._schema.is_mutable
            or node.target.namespace != "aten"
            or "batch_norm" in node.target._schema.name
        )
    return node.target is not operator.getitem and not is_number(node)


def is_static_image(node: Any) -> bool:
    """Whether it is a batch of images on the CPU, with known sizes and some elements."""
    value = node.meta.get("val") if isinstance(node, Node) else None
    return (
        isinstance(value, torch.Tensor)
        and (value.ndim, value.device.type, value.layout) == (4, "cpu", torch.strided)
        and all(isinstance(size, int) and size > 0 for size in value.shape)
        and all(isinstance(stride, int) for stride in value.stride())
    )


def add_before(place: Node, op: Any, *args: Any, **kwargs: Any) -> Node:
    with place.graph.inserting_before(place):
        node = place.graph.call_function(op, args, kwargs)
    node.meta["val"] = op(*map_arg(args, lambda source: source.meta["val"]), **kwargs)
    return node
