"""Translates ATen's views into the rules of `npu.view`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from npu_mlir._calls import bind, nodes_in
from npu_mlir._layouts import hint, is_same_size
from npu_mlir._mlir import static_size

INFERRED, KEPT = -1, -2
END = 2**63 - 1


class Rule(NamedTuple):
    kind: str
    entries: list[Any]  # Numbers, and the nodes of those that change.


Arguments = dict[str, Any]
# Gives a rule for each result, or None where there is no such view.
Reader = Callable[[Arguments, torch.Tensor, Any], list[Rule] | None]


def _unknown_sizes(tensor: torch.Tensor) -> list[Any]:
    return [size for size in tensor.shape if static_size(size) is None]


def _reshape(arguments: Arguments, base: torch.Tensor, view: torch.Tensor) -> list[Rule] | None:
    sizes, own, others = [*map(static_size, view.shape)], _unknown_sizes(view), _unknown_sizes(base)
    if len(own) == len(others) and all(map(is_same_size, own, others)):
        return [Rule("reshape", [KEPT if size is None else size for size in sizes])]
    given = arguments.get("size")
    return None if given is None else [Rule("reshape", [*given])]


def _permute(arguments: Arguments, base: torch.Tensor, _: torch.Tensor) -> list[Rule]:
    order = [dim % base.ndim for dim in arguments.get("dims", range(base.ndim))]
    if "dims" not in arguments and order:
        a, b = arguments.get("dim0", 0), arguments.get("dim1", -1)
        order[a], order[b] = order[b], order[a]
    return [Rule("permute", order)]


def _expand(arguments: Arguments, base: torch.Tensor, view: torch.Tensor) -> list[Rule]:
    own = [None] * (view.ndim - base.ndim) + [*base.shape]
    sizes = zip(arguments["size"], own, view.shape, strict=True)
    entries = [
        INFERRED if before is not None and is_same_size(before, after) else given
        for given, before, after in sizes
    ]
    return [Rule("expand", entries)]


def _bound(given: Any, default: int) -> Any:
    return default if given is None else given if isinstance(given, Node) else max(given, -END)


def _slice(arguments: Arguments, base: torch.Tensor, view: torch.Tensor) -> list[Rule] | None:
    _, dim, start, end, step = arguments.values()
    if (start or 0, _bound(end, END), step) == (0, END, 1):
        return _reshape({}, base, view)
    return [Rule("slice", [dim % base.ndim, _bound(start, 0), _bound(end, END), step])]


def _select(arguments: Arguments, base: torch.Tensor, _: torch.Tensor) -> list[Rule]:
    return [Rule("select", [arguments["dim"] % base.ndim, arguments["index"]])]


def _unbind(arguments: Arguments, base: torch.Tensor, parts: list[torch.Tensor]) -> list[Rule]:
    return [Rule("select", [arguments["dim"] % base.ndim, i]) for i in range(len(parts))]


def _split(
    arguments: Arguments, base: torch.Tensor, parts: list[torch.Tensor]
) -> list[Rule] | None:
    dim, start, rules = arguments["dim"] % base.ndim, 0, []
    for part in parts:
        if (length := static_size(part.shape[dim])) is None:
            return None
        rules.append(Rule("slice", [dim, start, start + length, 1]))
        start += length
    return rules


READERS: dict[str, Reader] = {
    **dict.fromkeys(("view", "_unsafe_view", "_reshape_alias", "unsqueeze", "squeeze"), _reshape),
    **dict.fromkeys(("alias", "detach"), _reshape),
    **dict.fromkeys(("permute", "transpose", "t"), _permute),
    **dict.fromkeys(
        ("split", "split_with_sizes", "unsafe_split", "unsafe_split_with_sizes"), _split
    ),
    "expand": _expand,
    "slice": _slice,
    "select": _select,
    "unbind": _unbind,
}


def is_view(op: Any) -> bool:
    return (
        isinstance(op, torch._ops.OpOverload) and op._schema.name.removeprefix("aten::") in READERS
    )


def rules_of(node: Node) -> list[Rule] | None:
    """None if PyTorch must take the view."""
    assert isinstance(node.target, torch._ops.OpOverload)
    name, arguments = node.target._schema.name.removeprefix("aten::"), bind(node)
    base = arguments["self"].meta["val"]
    names_dims = [arguments.get(key) for key in ("dim", "dims", "dim0", "dim1")]
    sizes = nodes_in(arguments.get("size"))  # Only eager takes a -1 that is found at run time.
    if "dtype" in arguments or nodes_in(names_dims) or any(hint(n.meta["val"]) < 0 for n in sizes):
        return None
    # Only autograd can tell a detached tensor from a view, and it is not asked inside a graph.
    if name == "detach" and _reaches_output(node):
        return None
    return READERS[name](arguments, base, node.meta["val"])


def _reaches_output(view: Node) -> bool:
    waiting = [view]
    while waiting:
        for user in waiting.pop().users:
            if user.op == "output":
                return True
            if is_view(user.target) or getattr(user.target, "is_view", False):
                waiting.append(user)
    return False
