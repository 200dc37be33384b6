"""Turns a graph of ATen ops into calls to segments, with the other ops in between.

The graph need not be functional. A write to a tensor that exists in memory is kept as a value until
its segment ends, and views are taken only when something needs them. The segment ends early
wherever that could be seen.
"""

import operator
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node, map_arg

from npu_mlir import _devices, _ops
from npu_mlir._channels_last import move_convolutions
from npu_mlir._fx import add_before, is_number, may_write, writes_first_argument
from npu_mlir._max_pool import take_pools_apart
from npu_mlir._mlir import MAX_RANK, Body, Unsupported, Value, element_of
from npu_mlir._products import find_homes, is_reshape_of_product
from npu_mlir._segment import CPU, Segment, check_broadcast, dimension_order
from npu_mlir._views import base_of, is_view, translate_view

aten = torch.ops.aten

MOST_ARGUMENTS = 2048
PLAIN_TENSORS = (torch.Tensor, torch.nn.Parameter, torch._subclasses.FakeTensor)


class Listener:
    """Is told what becomes of each op."""

    tunes_for_cpu = True  # False where the CPU only stands in for a chip that is reported on.

    def locate(self, node: Node) -> str:
        return ""

    def left_to_pytorch(self, node: Node, reason: str) -> None:
        pass

    def compiled(self, segment: Segment, outputs: list[Node]) -> None:
        pass


class _MustEnd(Exception):
    """The op can only be translated once the segment has run."""


def _check_tensor(tensor: Any) -> None:
    if not isinstance(tensor, PLAIN_TENSORS) or tensor.layout != torch.strided or tensor.is_nested:
        raise Unsupported("kernels take only dense tensors")
    element_of(tensor.dtype)
    if tensor.ndim > MAX_RANK or tensor.is_neg() or tensor._is_zerotensor():
        raise Unsupported("kernels do not take this kind of tensor")


class Partitioner:
    def __init__(self, module: GraphModule, target: str | None, listener: Listener) -> None:
        self.module, self.target, self.listener = module, target, listener
        self.graph = Graph()
        self.real: dict[Node, Any] = {}  # Each old node's place in the new graph.
        self.segment = Segment()
        self.roots: dict[Node, Node] = {}
        self.last_use: dict[Node, int] = {}
        self.sizes: dict[Any, Node] = {}
        self.position = self.end = 0

    @property
    def body(self) -> Body:
        return self.segment.body

    def run(self) -> Graph:
        for node in list(self.module.graph.nodes):
            self._note(node)
        nodes = list(self.module.graph.nodes)
        self.end = len(nodes) - 1
        for position, node in enumerate(nodes):
            self.last_use.update((self.roots[source], position) for source in node.all_input_nodes)
        for self.position, node in enumerate(nodes):  # noqa: B020
            self._place(node)
        return self.graph

    def _note(self, node: Node) -> None:
        if node.op == "get_attr" and isinstance(
            value := operator.attrgetter(str(node.target))(self.module), torch.Tensor
        ):
            node.meta.setdefault("val", value)
        if writes_first_argument(node) and isinstance(node.args[0], Node):
            node.replace_all_uses_with(node.args[0])
            self._read_aliases_first(node, node.args[0])
        self.roots[node] = self.roots[base_of(node)] if is_view(node) else node
        if (
            node.target is aten.sym_size.int
            and isinstance(node.meta["val"], torch.SymInt)
            and (known := self.sizes.get(node.meta["val"].node.expr))
        ):
            node.replace_all_uses_with(known)
            self.module.graph.erase_node(node)
            return
        if isinstance(node.meta.get("val"), torch.SymInt):
            self.sizes.setdefault(node.meta["val"].node.expr, node)

    def _read_aliases_first(self, node: Node, written: Node) -> None:
        """The operands of `x[:, 0] += x[:, 1]` interleave, which a call takes for overlap."""
        for source in node.all_input_nodes:
            if (
                source is written
                or self.roots[source] is not self.roots[written]
                or not _ops.is_translated(node.target)
            ):
                continue
            copy = add_before(node, aten.clone.default, source)
            copy.meta = node.meta | copy.meta
            self.roots[copy] = copy
            node.replace_input_with(source, copy)

    def _place(self, node: Node) -> None:
        if is_view(node) or (node.target is aten.new_empty.default and not node.users):
            return
        if node.op in ("placeholder", "get_attr"):
            self.real[node] = self.graph.node_copy(node)
            return
        reason = "it is not pointwise"
        if _ops.is_translated(node.target):
            try:
                return self._translate_now_or_next(node)
            except Unsupported as error:
                reason = str(error)
        elif torch.Tag.pointwise in getattr(node.target, "tags", ()):
            reason = "there is no graph op for it"
        self._leave_to_pytorch(node, reason)

    def _leave_to_pytorch(self, node: Node, reason: str) -> None:
        tensors = [source for source in node.all_input_nodes if not is_number(source)]
        needs_segment = any(self.roots[source] in self.segment.values for source in tensors)
        if (
            node.op == "output"
            or needs_segment
            or may_write(node)
            or (tensors and self.segment.stores)
        ):
            self._end_segment()
        if torch.Tag.inplace_view in getattr(node.target, "tags", ()):
            for view in list(node.all_input_nodes[0].users):  # They keep the shape of the past.
                if is_view(view) and view in self.roots and view < node:
                    self._materialize(view)
        if (
            node.op == "call_function"
            and node.target is not operator.getitem
            and not is_number(node)
        ):
            self.listener.left_to_pytorch(node, reason)
        self.real[node] = self.graph.node_copy(node, self._materialize)

    def _materialize(self, node: Node) -> Any:
        if node not in self.real:
            self.real[node] = self.graph.node_copy(node, self._materialize)
        return self.real[node]

    def _translate_now_or_next(self, node: Node) -> None:
        try:
            self._translate_or_undo(node)
        except _MustEnd:
            self._end_segment()
            self._translate_or_undo(node)

    def _translate_or_undo(self, node: Node) -> None:
        segment = self.segment
        lines, arguments = len(segment.body.lines), len(segment.arguments)
        try:
            self._translate(node)
        except (Unsupported, _MustEnd):
            del segment.body.lines[lines:]
            while len(segment.arguments) > arguments:
                segment.arguments.popitem()
            raise

    def _translate(self, node: Node) -> None:
        segment, result = self.segment, node.meta.get("val")
        assert isinstance(node.target, torch._ops.OpOverload)
        name = _ops.base_name(node.target)
        _check_tensor(result)
        assert isinstance(result, torch.Tensor)
        for source in node.all_input_nodes:
            if not is_number(source):
                _check_tensor(source.meta.get("val"))
                check_broadcast(source.meta["val"], result)
        if name in ("cat", "constant_pad_nd") and not self._pays_to_assemble(node, result):
            raise Unsupported("it is not pointwise")
        is_host_scalar = result.device == CPU and result.ndim == 0
        _devices.check(result.device)
        if len(segment.arguments) > MOST_ARGUMENTS or (
            segment.has_device_work and not is_host_scalar and result.device != segment.device
        ):
            raise _MustEnd
        written: Any = node.args[0] if writes_first_argument(node) else node
        if written is node:
            dimension_order(result)
        else:
            self._prepare_write(written)
        segment.body.location = self.listener.locate(node)
        value = _ops.translate(_ops.Call(self, name, _ops.bind(node), result, written is not node))
        if written is not node and written not in segment.values:
            segment.stores[written] = None
        segment.values[written] = value
        segment.nodes.append(node)
        if not is_host_scalar:
            segment.device, segment.has_device_work = result.device, True

    def _pays_to_assemble(self, node: Node, result: torch.Tensor) -> bool:
        element_types = _devices.last_read(self.target).element_types
        return element_of(result.dtype) in element_types and self._has_pointwise_neighbour(node)

    def _has_pointwise_neighbour(self, node: Node) -> bool:
        if any(self.roots[source] in self.segment.values for source in node.all_input_nodes):
            return True
        return any(
            _ops.is_translated(user.target)
            or (is_view(user) and self._has_pointwise_neighbour(user))
            for user in node.users
        )

    def _prepare_write(self, tensor: Node) -> None:
        segment, root = self.segment, self.roots[tensor]
        if tensor in segment.values:
            return
        if root in segment.values or any(
            self.roots[node] is root and node is not tensor for node, _ in segment.arguments
        ):
            raise _MustEnd
        segment.argument(tensor)

    def read(self, argument: Any) -> Value:
        segment = self.segment
        if not isinstance(argument, Node):
            return segment.body.number(argument)
        if argument in segment.values:
            return segment.values[argument]
        root = self.roots[argument]
        is_pending = root in segment.values or any(
            self.roots[node] is root for node in segment.stores
        )
        if not is_pending and is_reshape_of_product(argument, root):
            return segment.argument(argument)  # In this shape, a result may take its place.
        if is_view(argument) and (
            is_pending or (argument not in self.real and (argument, False) not in segment.arguments)
        ):
            try:
                return translate_view(self, argument)
            except Unsupported:
                pass
        if is_pending:
            raise _MustEnd
        return segment.argument(argument)

    def read_size(self, size: Node) -> Value:
        return self.segment.argument(size, is_size=True)

    def _reuse_products(self, outputs: list[Node]) -> dict[Node, Node]:
        """Write results over the products that nothing needs after this segment."""
        segment, homes = self.segment, {}
        element_types = _devices.last_read(self.target).element_types
        results = [
            node
            for node in outputs
            if self.last_use[node] < self.end
            and element_of(node.meta["val"].dtype) in element_types
        ]
        dead = [
            node for node, _ in segment.arguments if self.last_use[self.roots[node]] < self.position
        ]
        for output, home in find_homes(results, dead, self.roots).items():
            if home in segment.stores:
                continue
            with self.module.graph.inserting_after(output):
                copy = self.module.graph.call_function(aten.copy_.default, (home, output))
            copy.meta = output.meta
            try:
                self._translate_or_undo(copy)
            except _MustEnd:  # The segment is full.
                break
            segment.reuses += 1
            homes[output] = home
        return homes

    def _end_segment(self) -> None:
        segment = self.segment
        outputs = [
            node
            for node in segment.values
            if node not in segment.stores and self.last_use.get(node, -1) >= self.position
        ]
        homes = self._reuse_products(outputs)
        outputs, self.segment = [node for node in outputs if node not in homes], Segment()
        self.real.update((node, self._materialize(home)) for node, home in homes.items())
        if not outputs and not segment.stores:
            return
        self.listener.compiled(segment, outputs)
        function = _devices.compile_segment(segment, outputs, self.target)
        arguments = map_arg(tuple(node for node, _ in segment.arguments), self._materialize)
        call = self.graph.create_node("call_function", function, arguments, name="kernels")
        for i, node in enumerate(outputs):
            self.real[node] = (
                call if len(outputs) == 1 else self.graph.call_function(operator.getitem, (call, i))
            )


def partition(module: GraphModule, target: str | None, listener: Listener) -> Graph:
    if listener.tunes_for_cpu:
        move_convolutions(module.graph)
        take_pools_apart(module.graph)
    return Partitioner(module, target, listener).run()
