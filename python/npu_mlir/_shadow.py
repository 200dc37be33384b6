"""Runs a graph's compiled ops in eager, beside the plan that runs them as kernels.

Only the plan makes calls, so no effect and no random number comes twice. The shadow takes each
call's results from the plan, and compares what the plan hands to a call, returns or stores. It
writes only to copies.
"""

import contextlib
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Node, map_arg
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from npu_mlir import _calls
from npu_mlir._compare import difference, nudged, nudged_terms
from npu_mlir._layouts import may_overlap_itself
from npu_mlir._translate import Translator

aten = torch.ops.aten
DIRECTIONS = (0, 1, -1)  # The second and third copy of each value are nudged.


class Mismatch(NamedTuple):
    node: Node
    difference: str


def _is_dense(value: Any) -> bool:
    is_plain = isinstance(value, torch.Tensor) and torch._C._has_storage(value)
    return is_plain and value.layout == torch.strided and not value.is_nested


def _storages(value: Any) -> set[int]:
    return {each.untyped_storage()._cdata for each in tree_leaves(value) if _is_dense(each)}


def _written_by(node: Node) -> list[Node]:
    op = node.target
    if not isinstance(op, torch._ops.OpOverload):
        return []
    pairs = zip(op._schema.arguments, _calls.bind(node).values(), strict=True)
    return _calls.nodes_in([given for argument, given in pairs if _calls.may_write(op, argument)])


def _are_alike(a: Any, b: Any) -> bool:
    return _is_dense(a) and _is_dense(b) and (a.shape, a.dtype) == (b.shape, b.dtype)


def _overwrite(tensor: torch.Tensor, values: torch.Tensor) -> None:
    """Autograd is not told, since the values are those that it should have seen."""
    with torch.inference_mode(tensor.is_inference()):
        for dim in (dim for dim in range(tensor.ndim) if tensor.stride(dim) == 0):
            tensor, values = (
                each.narrow(dim, 0, min(1, each.size(dim))) for each in (tensor, values)
            )
        tensor.data.copy_(values)


class Shadow:
    """For one run. `inexact` are the nodes of kernels whose last bits may differ from eager's."""

    def __init__(
        self, translator: Translator, inexact: set[Node], report: Callable[[Mismatch], None]
    ) -> None:
        self.module, self.inexact, self.report = translator.module, inexact, report
        self.nodes = [*self.module.graph.nodes]
        self.positions = {node: i for i, node in enumerate(self.nodes)}
        self.compiled = set(translator.compiled)
        self.calls = {node for node in translator.calls if is_watched(node)} - self.compiled
        self.directions = DIRECTIONS if inexact else DIRECTIONS[:1]
        self.values: dict[Node, list[Any]] = {}  # One for each direction, or absent if unknown.
        self.agreed: set[Node] = set()  # Their values were the plan's own, or have been compared.
        self.next = self.freed = 0
        self.is_lost = False  # Memory has changed in a way that the copies cannot follow.
        stored = lambda nodes: _storages([x.meta.get("val") for n in nodes for x in _written_by(n)])
        self.stored_by_kernels, self.stored = stored(self.compiled), stored(self.nodes)

    def start(self, inputs: Sequence[Any]) -> None:
        placeholders = self.module.graph.find_nodes(op="placeholder")
        given = dict(zip(placeholders, inputs, strict=True))
        for node in self.module.graph.find_nodes(op="get_attr"):
            given[node] = operator.attrgetter(str(node.target))(self.module)
        self.written_inputs = {node: x for node, x in given.items() if self._kernels_write(node)}
        self._adopt(given)
        self._advance(0)

    def before_call(self, node: Node, operands: Sequence[Any]) -> None:
        self._advance(self.positions[node])
        for source, operand in zip(
            _calls.nodes_in((node.args, node.kwargs)), operands, strict=True
        ):
            self._compare(source, operand)

    def after_call(self, node: Node, operands: Sequence[Any], result: Any) -> None:
        sources = _calls.nodes_in((node.args, node.kwargs))
        effects = _calls.effects_of(node, [])
        for source, operand in zip(sources, operands, strict=True):
            if effects is None or source in effects.writes:
                self._follow(source, operand)
        if _calls.writes_first_argument(node):
            if sources[0] in self.values:
                self.values[node] = self.values[sources[0]]
                self.agreed.add(node)
        else:
            pairs = zip(sources, operands, strict=True)
            aliases = [source for source, x in pairs if _storages(x) & _storages(result)]
            examples = [each.meta.get("val") for each in (node, *aliases)]
            self.is_lost |= bool(aliases and _storages(examples) & self.stored)
            self._adopt({node: result})
        self._free(self.positions[node])
        self._advance(self.positions[node] + 1)

    def finish(self, outputs: Sequence[Any]) -> None:
        self._advance(len(self.nodes))
        nodes = tree_leaves(self.module.graph.output_node().args[0])
        for node, output in (
            *zip(nodes, tree_leaves(outputs), strict=True),
            *self.written_inputs.items(),
        ):
            if isinstance(node, Node):
                self._compare(node, output)

    def _kernels_write(self, node: Node) -> bool:
        return bool(_storages(node.meta.get("val")) & self.stored_by_kernels)

    def _adopt(self, given: dict[Node, Any]) -> None:
        """Takes the plan's values, with copies of the memory that kernels will write to."""
        private = _storages([value for node, value in given.items() if self._kernels_write(node)])
        copies: dict[tuple[int, int], torch.UntypedStorage] = {}

        def own(direction: int, tensor: torch.Tensor) -> torch.Tensor:
            if not _storages(tensor) & private:
                return tensor.detach()  # A second view keeps the plan from reusing the memory.
            key = direction, tensor.untyped_storage()._cdata
            if key not in copies:
                copies[key] = tensor.untyped_storage().clone()
            return tensor.new_empty(0).set_(
                copies[key], tensor.storage_offset(), tensor.shape, tensor.stride()
            )

        for node, value in given.items():
            self.values[node] = [
                tree_map_only(torch.Tensor, functools.partial(own, direction), value)
                for direction in self.directions
            ]
        self.agreed.update(given)

    def _advance(self, least: int) -> None:
        """Goes on to the first call at or after that position."""
        while self.next < len(self.nodes) and not self.is_lost:
            node = self.nodes[self.next]
            if node in self.calls and self.next >= least:
                return
            self.next += 1
            if node.op == "call_function" and node not in self.calls:
                with contextlib.suppress(KeyError, RuntimeError, IndexError, ZeroDivisionError):
                    self._evaluate(node)
                self.is_lost |= node not in self.values and bool(_written_by(node))

    def _evaluate(self, node: Node) -> None:
        op: Any = node.target
        tags = getattr(op, "tags", ())
        if "empty" in str(op) or torch.Tag.nondeterministic_seeded in tags:
            return
        # Tracing turns a reshape into a view, by strides that may be wrong.
        op = torch.reshape if op in (aten.view.default, aten._unsafe_view.default) else op
        results, writes = [], _written_by(node)
        for i, direction in enumerate(self.directions):
            args, kwargs = map_arg((node.args, node.kwargs), functools.partial(self._value, i))
            nudges = direction if node in self.inexact else 0
            nudge = functools.partial(nudged, direction=nudges, pattern=self.next)
            if node in self.compiled and torch.Tag.pointwise not in tags and args and not writes:
                args = nudged_terms(args[0], nudges, self.next), *args[1:]
            result = op(*args, **kwargs)
            if _calls.writes_first_argument(node) and node in self.inexact:
                result.copy_(nudge(result))
            elif node in self.compiled and not writes:
                result = tree_map(nudge, result)
            results.append(result)
        self.values[node] = results

    def _value(self, copy: int, node: Node) -> Any:
        return self.values[node][copy]

    def _free(self, position: int) -> None:
        """Drops the values that no node from this position on reads."""
        for node in self.nodes[self.freed : position]:
            for source in node.all_input_nodes:
                is_read = any(self.positions[user] >= position for user in source.users)
                if not is_read and source not in self.written_inputs:
                    self.values.pop(source, None)
        self.freed = max(self.freed, position)

    def _follow(self, node: Node, real: Any) -> None:
        for value in self.values.get(node, ()) if _is_dense(real) else ():
            if not _are_alike(value, real):
                self.is_lost = True
            elif not _storages(value) & _storages(real):
                _overwrite(value, real)

    def _compare(self, node: Node, real: Any) -> None:
        want, *others = self.values.get(node, [None])
        if self.is_lost or not _are_alike(want, real) or _storages(want) & _storages(real):
            return
        if found := difference(real.detach(), want, lambda: others):
            self.report(Mismatch(node, found))
            _overwrite(real, want)
        if not may_overlap_itself(want):
            self._follow(node, real)  # Rounding must not add up from one layer to the next.
        self.agreed.add(node)

    def suspects(self, node: Node) -> list[Node]:
        """The compiled ops that have made its value since the plan and eager last agreed."""
        memory = _storages(node.meta.get("val"))
        writers = [
            each
            for each in self.nodes[: self.next]
            if each in self.compiled
            and memory & _storages([x.meta.get("val") for x in _written_by(each)])
        ]
        found, pending = set(), [node, *writers]
        while pending:
            each = pending.pop()
            if each not in found and each not in self.agreed:
                found.add(each)
                pending += each.all_input_nodes
        return sorted(found & self.compiled, key=self.positions.__getitem__)


def is_watched(call: Node) -> bool:
    """The shadow does arithmetic on sizes by itself."""
    is_arithmetic = all(map(_calls.is_number, (call, *call.all_input_nodes)))
    return call.op != "placeholder" and not (is_arithmetic and _calls.effects_of(call, []))
