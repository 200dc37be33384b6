"""Translates ATen's views into upstream MLIR's, so that fusion sees through them."""

import math
import operator
from typing import Any

import torch
from torch.fx import Node

from npu_mlir._mlir import Body, Shape, Unsupported, Value, shape_of, shaped, static_size
from npu_mlir._ops import Reader, bind
from npu_mlir._segment import check_broadcast

aten = torch.ops.aten

UNDECLARED_VIEWS = {
    aten._unsafe_view.default,
    aten.unsafe_split.Tensor,
    aten.unsafe_split_with_sizes.default,
}
RESHAPES = {
    "view",
    "_unsafe_view",
    "_reshape_alias",
    "unsqueeze",
    "squeeze",
    "alias",
    "detach",
    "lift_fresh",
}


def is_view(node: Node) -> bool:
    """Whether the node shares the memory of its first argument, and does nothing else."""
    if node.target is operator.getitem:
        return isinstance(node.args[0], Node) and is_view(node.args[0])
    op = node.target
    if not isinstance(op, torch._ops.OpOverload) or op.namespace != "aten":
        return False
    return op in UNDECLARED_VIEWS or (op.is_view and op is not aten.lift_fresh_copy.default)


def base_of(view: Node) -> Node:
    """The tensor that a view, or one of a list of views, is taken from."""
    source: Any = view.args[0]
    return source.args[0] if view.target is operator.getitem else source


def _runs(a: Shape, b: Shape) -> tuple[list[list[int]], list[list[int]]]:
    """Cut both shapes into runs of dimensions with equal products. A `?` must match a `?`."""
    runs: tuple[list[list[int]], list[list[int]]] = ([], [])
    left = [[dim for dim, size in enumerate(shape) if size != 1] for shape in (a, b)]
    while left[0] and left[1]:
        taken = [[left[0].pop(0)], [left[1].pop(0)]]
        while not (a[taken[0][0]] is None and b[taken[1][0]] is None):
            products = [
                math.prod(shape[dim] or 0 for dim in dims)
                for shape, dims in zip((a, b), taken, strict=True)
            ]
            smaller = int(products[1] < products[0])
            if 0 in products or (products[0] != products[1] and not left[smaller]):
                raise Unsupported("it reshapes dimensions of unknown size")
            if products[0] == products[1]:
                break
            taken[smaller].append(left[smaller].pop(0))
        for side in (0, 1):
            runs[side].append(
                list(range(runs[side][-1][-1] + 1 if runs[side] else 0, taken[side][-1] + 1))
            )
    if left[0] or left[1]:
        raise Unsupported("it reshapes dimensions of unknown size")
    for own, shape in zip(runs, (a, b), strict=True):
        if own:
            own[-1].extend(range(own[-1][-1] + 1, len(shape)))
    return runs


def _reshape(body: Body, value: Value, shape: Shape) -> Value:
    joined, split = _runs(value.dims, shape)
    if len(joined) < len(value.dims):
        runs = [[value.dims[dim] for dim in run] for run in joined]
        middle = tuple(
            None if None in run else math.prod(size or 0 for size in run) for run in runs
        )
        result = shaped("tensor", middle, value.element)
        value = body.add(
            f"tensor.collapse_shape {value.name} {joined} : {value.type} into {result}",
            value.element,
            middle,
        )
    if len(split) < len(shape):
        sizes, result = _mixed(shape, body.sizes(value)), shaped("tensor", shape, value.element)
        text = f"tensor.expand_shape {value.name} {split} output_shape {sizes}"
        value = body.add(f"{text} : {value.type} into {result}", value.element, shape)
    return value


def _mixed(shape: Shape, dynamic: list[Value]) -> str:
    names = (size.name for size in dynamic)
    return f"[{', '.join(next(names) if size is None else str(size) for size in shape)}]"


def _permute(body: Body, value: Value, order: list[int]) -> Value:
    if order == sorted(order):
        return value
    shape = tuple(value.dims[dim] for dim in order)
    sizes = ", ".join(body.size(value, dim).name for dim in order if value.dims[dim] is None)
    empty = body.add(
        f"tensor.empty({sizes}) : {shaped('tensor', shape, value.element)}", value.element, shape
    )
    text = f"linalg.transpose ins({value.name} : {value.type}) outs({empty.name} : {empty.type})"
    return body.add(f"{text} permutation = {order}", value.element, shape)


def _slice(body: Body, value: Value, dim: int, chosen: range) -> Value:
    shape = tuple(len(chosen) if each == dim else size for each, size in enumerate(value.dims))
    offsets = [chosen.start if each == dim else 0 for each in range(len(shape))]
    steps = [chosen.step if each == dim and len(chosen) > 1 else 1 for each in range(len(shape))]
    window = f"{offsets} {_mixed(shape, body.sizes(value))} {steps}"
    result = shaped("tensor", shape, value.element)
    return body.add(
        f"tensor.extract_slice {value.name}{window} : {value.type} to {result}",
        value.element,
        shape,
    )


def _chosen_range(node: Node, name: str, arguments: dict[str, Any], size: int, dim: int) -> range:
    if node.target is not operator.getitem:
        if name == "select":
            return range(size)[arguments["index"] :][:1]
        return range(size)[arguments["start"] : arguments["end"] : arguments["step"]]
    source, position = node.args
    assert isinstance(source, Node) and isinstance(position, int)
    lengths = [1 if name == "unbind" else int(part.shape[dim]) for part in source.meta["val"]]
    return range(sum(lengths[:position]), sum(lengths[: position + 1]))


def _symbols(tensor: torch.Tensor) -> list[Any]:
    sizes: list[Any] = [*tensor.shape]
    return [size.node.expr for size in sizes if static_size(size) is None]


def translate_view(reader: Reader, node: Node) -> Value:
    """The view's value, from the present value of its base."""
    op: Any = node.args[0] if node.target is operator.getitem else node
    name, arguments = op.target._schema.name.removeprefix("aten::"), bind(op)
    result, base = node.meta["val"], base_of(node).meta["val"]
    shape, body, rank = shape_of(result), reader.body, base.ndim
    # A 0-D tensor on the CPU is a host scalar, and a view in MLIR would not make it one.
    if (
        result.dtype != base.dtype
        or 0 in shape
        or (rank > 0) != (len(shape) > 0)
        and name != "expand"
    ):
        raise Unsupported("it is not a plain view")
    if name in RESHAPES and _symbols(result) == _symbols(base):
        return _reshape(body, reader.read(base_of(node)), shape)
    if name in ("permute", "transpose", "t") and rank:
        order = [dim % rank for dim in arguments.get("dims", range(rank))]
        if name != "permute":
            a, b = arguments.get("dim0", 0), arguments.get("dim1", -1)
            order[a], order[b] = order[b], order[a]
        return _permute(body, reader.read(base_of(node)), order)
    if name == "expand":
        check_broadcast(base, result)
        value = reader.read(base_of(node))
        sizes = [
            reader.read_size(size)
            if isinstance(size, Node)
            else body.size(value, dim - len(shape) + rank)
            for dim, size in enumerate(arguments["size"])
            if shape[dim] is None
        ]
        return body.broadcast(value, shape, sizes) if shape else value
    if name in ("slice", "select", "unbind") or "split" in name:
        dim = arguments["dim"] % rank
        size = shape_of(base)[dim]
        if size is not None and len(op.all_input_nodes) == 1:
            chosen = _chosen_range(node, name, arguments, size, dim)
            part = _slice(body, reader.read(base_of(node)), dim, chosen)
            return part if len(shape) == rank else _reshape(body, part, shape)
    raise Unsupported("it is not a plain view")
