"""An op that we do not compile: its effects, from its schema, and the quickest way to call it."""

import contextlib
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Node, map_arg
from torch.utils._python_dispatch import TorchDispatchMode

from npu_mlir import _C, _cpu_products
from npu_mlir._layouts import hint, share_storage

NUMBERS = (torch.SymInt, torch.SymFloat, torch.SymBool, int, float)
# Where PyTorch's own Python functions for ATen's ops are.
BINDINGS = (torch._C._VariableFunctions, torch._C._nn, torch._C.TensorBase)


def nodes_in(argument: Any) -> list[Node]:
    """In order, and with repeats."""
    found: list[Node] = []
    map_arg(argument, found.append)
    return found


def bind_values(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Every argument by name, in the schema's order."""
    return {
        argument.name: args[i]
        if i < len(args)
        else kwargs.get(argument.name, argument.default_value)
        for i, argument in enumerate(op._schema.arguments)
    }


def bind(node: Node) -> dict[str, Any]:
    return bind_values(node.target, node.args, node.kwargs)


def is_number(node: Node) -> bool:
    return isinstance(node.meta.get("val"), NUMBERS)


def is_custom(op: Any) -> bool:
    return isinstance(op, torch._ops.OpOverload) and op.namespace not in ("aten", "prims")


def _may_repoint(op: torch._ops.OpOverload) -> bool:
    """Whether it may give a tensor other sizes, strides or memory."""
    return torch.Tag.inplace_view in op.tags or any(each.is_out for each in op._schema.arguments)


def writes_first_argument(node: Node) -> bool:
    return is_in_place(node.target)


def is_in_place(op: Any) -> bool:
    """Whether it changes the elements of its first argument, and returns that tensor."""
    if not isinstance(op, torch._ops.OpOverload) or len(op._schema.returns) != 1:
        return False
    given = op._schema.returns[0].alias_info
    first = op._schema.arguments[0].alias_info if op._schema.arguments else None
    return bool(first and first.is_write and given and given.is_write and not _may_repoint(op))


def may_write(op: torch._ops.OpOverload, argument: torch.Argument) -> bool:
    """Batch norms update their statistics without saying so."""
    return argument.is_write or (argument.name.startswith("running_") and "norm" in op.name())


class Effects(NamedTuple):
    writes: list[Node]
    aliases: list[Node | None]  # For each result: the operand whose memory it may share.


def _shared_with(result: Any, sources: list[Node]) -> list[Node]:
    """What tracing saw, since a few schemas hide that a result is a view."""
    is_strided = lambda each: isinstance(each, torch.Tensor) and each.layout == torch.strided
    values: list[Any] = [source.meta.get("val") for source in sources]
    if result is None or isinstance(result, NUMBERS):
        return []
    if not all(is_strided(each) or isinstance(each, NUMBERS) for each in (result, *values)):
        return [source for source in sources if not is_number(source)]
    pairs = zip(sources, values, strict=True)
    return [source for source, value in pairs if is_strided(value) and share_storage(result, value)]


def effects_of(node: Node, results: list[Any]) -> Effects | None:
    """None if they are not known. Only ATen's schemas are held to what their ops do."""
    op, sources = node.target, node.all_input_nodes
    if op is operator.getitem or (all(map(is_number, sources)) and is_number(node)):
        is_pure = getattr(op, "namespace", "aten") == "aten"
        return (
            Effects([], [None if is_number(node) else sources[0] for _ in results])
            if is_pure
            else None
        )
    if not isinstance(op, torch._ops.OpOverload) or is_custom(op):
        return None
    if _may_repoint(op) or torch.Tag.maybe_aliasing_or_mutating in op.tags:
        return None
    writes, declared = [], []
    for argument, given in zip(op._schema.arguments, bind(node).values(), strict=True):
        if may_write(op, argument):
            writes += nodes_in(given)
        if argument.alias_info:
            declared += nodes_in(given)
    may_alias = any(each.alias_info for each in op._schema.returns)
    if (
        op._schema.is_mutable
        and not may_alias
        and "foreach" not in op.name()
        and not op._schema.returns
    ):
        return None  # Such as set_data, whose schema cannot say that it re-points.
    shared = [{*(declared if may_alias else ()), *_shared_with(each, sources)} for each in results]
    if any(len(each) > 1 for each in shared):
        return None
    return Effects(writes, [next(iter(each), None) for each in shared])


class _Reached(Exception):
    pass


class _StopAtFirstOp(TorchDispatchMode):
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        raise _Reached(func, args, kwargs or {})


def _example(node: Node) -> Any:
    value = node.meta.get("val")
    return hint(value) if isinstance(value, torch.SymInt) else value


def _form(argument: Any) -> Any:
    """All that decides which overload a Python function picks."""
    if isinstance(argument, list | tuple):
        return tuple(map(_form, argument))
    value = _example(argument) if isinstance(argument, Node) else argument
    return (torch.Tensor, value.ndim > 0) if isinstance(value, torch.Tensor) else type(value)


_bindings: dict[Any, Callable[..., Any]] = {}


def _find_binding(op: torch._ops.OpOverload, node: Node) -> Callable[..., Any]:
    args, kwargs = map_arg((node.args, node.kwargs), _example)
    name = op._schema.name.removeprefix("aten::")
    omitted = (each for each in op._schema.arguments[len(args) :] if each.name not in kwargs)
    defaults = {each.name: each.default_value for each in omitted}
    for binding in filter(None, (getattr(home, name, None) for home in BINDINGS)):
        with contextlib.suppress(TypeError, RuntimeError), _StopAtFirstOp():
            try:
                binding(*args, **kwargs)
            except _Reached as reached:
                # A few functions have other defaults than their ops.
                passed = bind_values(*reached.args)
                if reached.args[0] is op and all(passed[key] == x for key, x in defaults.items()):
                    return binding
    return op._op


def _function_of(node: Node) -> Callable[..., Any]:
    """Eager's own entry to an op is faster than `torch.ops`, so it is used where it leads there."""
    op: Any = node.target
    if node.op == "call_method":
        return lambda first, *rest, **named: getattr(first, op)(*rest, **named)
    if op in (torch.ops.aten.view.default, torch.ops.aten._unsafe_view.default):
        return torch.reshape  # Tracing makes a view of it, by strides that may be wrong.
    if type(op) is not torch._ops.OpOverload:
        return op
    if own := _cpu_products.stand_in(node):
        return own
    if op.namespace != "aten" or torch.Tag.inplace_view in op.tags:
        return op._op
    key = op, _form(node.args), _form([*node.kwargs.values()]), *node.kwargs
    if key not in _bindings:
        _bindings[key] = _find_binding(op, node)
    return _bindings[key]


def _with_nested_operands(function: Callable[..., Any], node: Node) -> Callable[..., Any]:
    names, constants = iter(range(1 << 30)), {"function": function}

    def text(value: Any) -> str:
        if isinstance(value, Node):
            return f"x[{next(names)}]"
        if isinstance(value, list):
            return f"[{', '.join(map(text, value))}]"
        if isinstance(value, tuple):
            return f"({''.join(text(each) + ', ' for each in value)})"
        if isinstance(value, dict):
            return f"{{{', '.join(f'{text(key)}: {text(each)}' for key, each in value.items())}}}"
        if isinstance(value, slice):
            return f"slice{text((value.start, value.stop, value.step))}"
        constants[name := f"c{len(constants)}"] = value
        return name

    arguments = [*map(text, node.args), f"**{text(dict(node.kwargs))}"]
    code = compile(f"lambda *x: function({', '.join(arguments)})", "<npu_mlir>", "eval")
    return eval(code, constants)  # type: ignore[no-any-return]


def callee_of(node: Node, gives_sequence: bool) -> tuple[Any, ...]:
    """As python/extension/host.c reads it. Its operands are all the nodes in its arguments."""
    function, count = _function_of(node), len(nodes_in((node.args, node.kwargs)))
    if count > sum(isinstance(each, Node) for each in node.args):
        return _with_nested_operands(function, node), (_C.OPERAND,) * count, None, gives_sequence
    template = tuple(_C.OPERAND if isinstance(each, Node) else each for each in node.args)
    return function, template, dict(node.kwargs) or None, gives_sequence
