"""Turns a graph into a Python function. It is FX's own job, but done with fewer look-ups per op."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Graph, Node


class _Writer:
    def __init__(self) -> None:
        self.constants: dict[str, Any] = {}
        self.names: dict[Node, str] = {}

    def constant(self, value: Any) -> str:
        name = f"c{len(self.constants)}"
        self.constants[name] = value
        return name

    def expression(self, value: Any) -> str:
        if isinstance(value, Node):
            return self.names[value]
        if isinstance(value, list):
            return f"[{', '.join(map(self.expression, value))}]"
        if isinstance(value, tuple):
            return f"({''.join(self.expression(each) + ', ' for each in value)})"
        if isinstance(value, dict):
            pairs = (
                f"{self.constant(key)}: {self.expression(each)}" for key, each in value.items()
            )
            return f"{{{', '.join(pairs)}}}"
        if isinstance(value, slice):
            return f"slice{self.expression((value.start, value.stop, value.step))}"
        return self.constant(value)

    def call(self, node: Node) -> str:
        target = node.target
        arguments = [self.expression(each) for each in node.args]
        if target is operator.getitem:
            return f"{arguments[0]}[{arguments[1]}]"
        if node.kwargs:
            arguments.append(f"**{self.expression(dict(node.kwargs))}")
        if node.op == "call_method":
            target = lambda first, *rest, **named: getattr(first, str(node.target))(*rest, **named)
        if type(target) is torch._ops.OpOverload:
            target = target._op
        return f"{self.constant(target)}({', '.join(arguments)})"


def as_function(graph: Graph, owner: torch.nn.Module, boxed: bool) -> Callable[..., Any]:
    """A boxed function empties the list it is given, so each input can go after its last use."""
    writer = _Writer()
    last_user = {source: node for node in graph.nodes for source in node.all_input_nodes}
    inputs, lines = [], []
    for number, node in enumerate(graph.nodes):
        name = writer.names[node] = f"v{number}"
        if node.op == "placeholder":
            inputs.append(f"{name}, ")
        elif node.op == "get_attr":
            lines.append(f"{name} = {writer.constant(operator.attrgetter(node.target)(owner))}")
        elif node.op == "output":
            lines.append(f"return {writer.expression(node.args[0])}")
        else:
            lines.append(f"{name} = {writer.call(node)}" if node.users else writer.call(node))
            dead = [writer.names[each] for each in node.all_input_nodes if last_user[each] is node]
            lines += [f"del {', '.join(dead)}"] * bool(dead)
    if boxed:
        lines = [f"[{''.join(inputs)}] = inputs", "inputs.clear()", *lines]
    head = f"def forward({'inputs' if boxed else ''.join(inputs)}):"
    exec(compile("\n    ".join([head, *lines]), "<npu_mlir>", "exec"), writer.constants)
    forward = writer.constants.pop("forward")
    forward._boxed_call = boxed
    return forward
