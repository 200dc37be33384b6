"""Which of a graph's ops each launch computes. It is worked out only for those who ask."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.fx import GraphModule, Node

from npu_mlir import _C
from npu_mlir._facts import read_facts
from npu_mlir._translate import located_by_node

HOST_LOOP = -1
MOST_NAMED_OPS = 8
PLUMBING = ("to_copy", "clone", "copy", "getitem")  # These say little, beside other ops.
PROFILER_SWITCH = vars(torch.autograd.profiler), "_is_profiler_enabled"


class Launch(NamedTuple):
    kernel: int  # Its number, or HOST_LOOP.
    symbol: str
    nodes: list[Node]
    inexact: list[str]  # Its approximate functions, and "reduce" if it sums or multiplies floats.
    is_tensor: list[bool]  # For each argument.
    label: str  # Such as "npu_mlir::add_relu".


def _label(nodes: list[Node]) -> str:
    targets = (getattr(node.target, "overloadpacket", node.target) for node in nodes)
    names = [*dict.fromkeys(getattr(each, "__name__", str(each)).strip("_") for each in targets)]
    telling = [name.removeprefix("native_") for name in names if name not in PLUMBING] or names
    return "npu_mlir::" + ("_".join(telling[:MOST_NAMED_OPS]) or "copy")


class Launches:
    def __init__(self, module: GraphModule, source: str) -> None:
        self.module, self.source = module, source

    @functools.cached_property
    def all(self) -> list[Launch]:
        facts, graph = read_facts(located_by_node(self.source)), [*self.module.graph.nodes]
        numbers = {symbol: number for number, symbol in enumerate(facts["kernels"])}
        found = []
        for work in (each for each in facts["work"] if each["kind"] != "op"):
            places = {int(each[5:]) for each in work["places"] if each.startswith("node:")}
            nodes = [graph[i] for i in sorted(places) if graph[i].op == "call_function"]
            kernel = numbers.get(work["name"], HOST_LOOP)
            symbol = "a loop of the host" if kernel == HOST_LOOP else work["name"]
            is_tensor = work.get("is_tensor", [])
            found.append(Launch(kernel, symbol, nodes, work["inexact"], is_tensor, _label(nodes)))
        return found

    def at(self, position: int, kernel: int) -> Launch:
        """The plan may run a loop of the host as a plain copy, which shifts the positions."""
        later = (self.all[i] for i in range(position, len(self.all)))
        return next(each for each in later if each.kernel == kernel)

    def shown_to_profiler(self, call: _C.Call) -> _C.Call:
        return call.watched(self._open_range, PROFILER_SWITCH)

    def _open_range(self, position: int, kernel: int, _: Any) -> Callable[[], Any]:
        span = torch._C._profiler._RecordFunctionFast(self.at(position, kernel).label)
        span.__enter__()
        return functools.partial(span.__exit__, None, None, None)
