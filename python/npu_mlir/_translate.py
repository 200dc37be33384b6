"""Translates a graph of ATen ops into one MLIR function, node by node.

Each tensor is a memref, as it is memory in eager. An op that we compile reads its operands, and
gives a new buffer or stores to an old one; any other op is an `npu.call`. What can stay in
registers, share memory or be freed is for --npu-forward-memory and the passes after it.
"""

import functools
import operator
import re
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

from npu_mlir import (  # noqa: F401 (translators)
    _C,
    _assembly,
    _calls,
    _gathers,
    _layouts,
    _losses,
    _norms,
    _ops,
    _pools,
    _products,
    _reductions,
    _views,
)
from npu_mlir._calls import Effects, is_number, nodes_in, writes_first_argument
from npu_mlir._mlir import (
    ELEMENT_TYPES,
    MAX_RANK,
    OBJECT,
    Body,
    Unsupported,
    Value,
    quoted,
    shape_of,
)

aten = torch.ops.aten

CPU = torch.device("cpu")
PLAIN_TENSORS = (torch.Tensor, torch.nn.Parameter, torch._subclasses.FakeTensor)
NUMBER_TYPES = (
    ((bool, torch.SymBool), "i1"),
    ((int, torch.SymInt), "i64"),
    ((float, torch.SymFloat), "f64"),
)
FRAME = re.compile(r'File "(.*)", line (\d+)')


@functools.lru_cache(maxsize=4096)
def _innermost_frame(stack: str) -> tuple[str, str] | None:
    frames = FRAME.findall(stack)
    own = [frame for frame in frames if not frame[0].startswith(torch.__path__[0])]
    return (own or frames or [None])[-1]


def source_line(node: Node) -> tuple[str, str]:
    """The innermost frame that is not PyTorch's own."""
    return _innermost_frame(node.meta.get("stack_trace") or "") or ("unknown", "0")


@functools.lru_cache(maxsize=4096)
def _location(path: str, line: str) -> str:
    return f" loc({quoted(path)}:{line}:0)"


def located_by_node(source: str) -> str:
    """Gives each op of a translation the place "node:N", where N counts its graph's nodes."""
    number = "0"

    def relocate(match: re.Match[str]) -> str:
        nonlocal number
        number = match[1] or number
        return match[0] if match[1] else f' loc("node":{number}:0)'

    return re.sub(r'^ *%n(\d+)_| loc\("[^"]*":\d+:0\)', relocate, source, flags=re.MULTILINE)


def _array(numbers: Iterable[int]) -> str:
    text = ", ".join(map(str, numbers))
    return f"array<i64{text and ': '}{text}>"


def _as_list(value: Any) -> list[Any]:
    return [*value] if isinstance(value, list | tuple) else [value]


class Translator:
    """`device` is where kernels run, and `element_types` are the target's."""

    def __init__(
        self, module: GraphModule, device: torch.device, element_types: Sequence[str]
    ) -> None:
        self.module, self.device, self.element_types = module, device, element_types
        self.moves_convolutions, self.has_memory = False, True
        self.product_rows = self.attention_keys = 0
        self.body = Body("")
        self.lines: list[str] = []
        self.parameters: list[str] = []
        self.results: list[Value] = []
        self.places: dict[Node, Any] = {}  # A Value, or a list of them.
        self.sizes: dict[Any, Value] = {}  # By their symbolic expressions.
        self.tables: dict[Any, Value] = {}  # Of positions, by shape: a kernel makes each once.
        self.constants: list[Any] = []  # The arguments that follow the graph's own.
        self.outputs: list[Any] = []
        self.calls: list[Node] = []
        self.callees: list[tuple[Any, ...]] = []
        self.compiled: list[Node] = []
        self.left: list[tuple[Node, str]] = []  # With the reason.

    def function(self) -> str:
        graph = self.module.graph
        for node in graph.find_nodes(op="placeholder"):
            self.add_input(node)
        for number, node in enumerate(graph.nodes):
            if node.op != "placeholder":
                self._add(node, number)
        names, types = (
            ", ".join(getattr(v, key) for v in self.results) for key in ("name", "type")
        )
        lines = "\n  ".join([*self.lines, f"return {names}{names and ' : '}{types}"])
        signature = f"({', '.join(self.parameters)}) -> ({types})"
        return f"func.func @main{signature} attributes {{npu.eager}} {{\n  {lines}\n}}\n"

    def _add(self, node: Node, number: int) -> None:
        location = _location(*source_line(node))
        self.body = Body(f"n{number}_", location)
        try:
            self.add_node(node)
        except Unsupported as reason:
            self.tables.clear()  # One may be among the lines that go.
            self.body = Body(f"n{number}_", location)
            self.add_call(node, str(reason))
        self.lines += self.body.lines

    def add_node(self, node: Node) -> None:
        """Raises Unsupported if the node is for PyTorch to run."""
        target = node.target
        if node.op == "get_attr":
            node.meta["val"] = node.meta.get("val", self._attribute(node))
            self.add_constant(node, self._attribute(node))
        elif node.op == "output":
            self.add_outputs(_as_list(node.args[0]))
        elif target is operator.getitem and isinstance(self.places[node.all_input_nodes[0]], list):
            self.places[node] = self.places[node.all_input_nodes[0]][node.args[1]]
        elif target in (aten.sym_size.int, aten.sym_numel.default):
            self._add_size(node)
        elif _views.is_view(target):
            self._add_view(node)
        elif _ops.is_translated(target):
            self.add_op(node, _ops.translate)
        elif target not in (aten.new_empty.default, aten.empty.memory_format) or node.users:
            is_pointwise = torch.Tag.pointwise in getattr(target, "tags", ())
            raise Unsupported(
                "there is no graph op for it" if is_pointwise else "it is not pointwise"
            )

    # What an op's translator may ask for.

    def read(self, argument: Any) -> Value:
        if not isinstance(argument, Node):
            return self.body.number(argument)
        place = self.places[argument]
        if not isinstance(place, Value) or place.element == OBJECT:
            raise Unsupported(self.obstacle(argument.meta.get("val")))
        return place if place.shape is None else self.body.read(place)

    def read_size(self, size: Node) -> Value:
        return self.body.add(f"arith.index_cast {self.read(size).name} : i64 to index", "index")

    def write(self, node: Node, value: Value) -> None:
        tensor = node.meta["val"]
        if _layouts.may_overlap_itself(tensor):
            raise Unsupported("it writes to elements that may share memory")
        self.body.store(value, self.places[node])

    def is_on_host(self, tensor: torch.Tensor) -> bool:
        """Where the CPU stands in for a device, only 0-D tensors are the host's."""
        return tensor.ndim == 0 if self.device == CPU else tensor.device == CPU

    def mark(self, tensor: torch.Tensor) -> str:
        """The attribute that places a tensor, unless its rank does."""
        on_host = self.is_on_host(tensor)
        side = "cpu" if on_host else "npu"
        return "" if on_host == (tensor.ndim == 0) else f' {{npu.device = "{side}"}}'

    def obstacle(self, tensor: Any) -> str | None:
        """Why kernels cannot take the value, if they cannot."""
        if (
            not isinstance(tensor, PLAIN_TENSORS)
            or tensor.layout != torch.strided
            or tensor.is_nested
        ):
            return "kernels take only dense tensors"
        if tensor.dtype not in ELEMENT_TYPES:
            return f"kernels do not take {tensor.dtype}"
        if tensor.device not in (CPU, self.device):
            return f"kernels cannot run on {tensor.device}"
        is_lazy = tensor.is_neg() or tensor._is_zerotensor()
        return (
            "kernels do not take this kind of tensor" if is_lazy or tensor.ndim > MAX_RANK else None
        )

    # The kinds of node.

    def _attribute(self, node: Node) -> Any:
        return operator.attrgetter(str(node.target))(self.module)

    def _declare(self, name: str, example: Any) -> Value:
        for kinds, element in NUMBER_TYPES:
            if isinstance(example, kinds):
                return Value(name, element)
        if self.obstacle(example):
            return Value(name, OBJECT)
        return Value(name, ELEMENT_TYPES[example.dtype], shape_of(example), "memref")

    def _note_size(self, example: Any, value: Value) -> None:
        if isinstance(example, torch.SymInt):
            self.sizes.setdefault(example.node.expr, value)

    def add_input(self, node: Node) -> None:
        example: Any = node.meta.get("val")
        value = self.places[node] = self._declare(f"%arg{len(self.parameters)}", example)
        mark = "" if value.shape is None else self.mark(example)
        self.parameters.append(f"{value.name}: {value.type}{mark}")
        self._note_size(example, value)

    def add_constant(self, node: Node, constant: Any) -> None:
        self.add_input(node)
        self.constants.append(constant)

    def add_outputs(self, outputs: list[Any]) -> None:
        for output in outputs:
            if not isinstance(output, Node):
                assert not nodes_in(output), "tracing flattens a graph's outputs"
                self.outputs.append(output)
                continue
            place = self.places[output]
            if place.shape is None and place.element != OBJECT:  # A run gives only objects.
                self._add_callee(output, (lambda number: number, (_C.OPERAND,), None, False))
                (place,) = self.body.call("identity", [place], [Value("", OBJECT)], self._known(-1))
            self.results.append(place)
            self.outputs.append(_C.OPERAND)

    def _add_size(self, node: Node) -> None:
        example, tensor = node.meta["val"], node.args[0]
        if isinstance(example, int):
            self.places[node] = self.body.number(example)
        elif example.node.expr in self.sizes:
            self.places[node] = self.sizes[example.node.expr]
        else:
            value = self.read(tensor)
            dims: Any = node.args[1:] or range(len(value.dims))
            product = self.body.number(1)
            for dim in dims:
                size = self.body.size(value, dim % len(value.dims))
                size = self.body.add(f"arith.index_cast {size.name} : index to i64", "i64")
                product = self.body.add(f"arith.muli {product.name}, {size.name} : i64", "i64")
            self.places[node] = self.sizes[example.node.expr] = product

    def _add_view(self, node: Node) -> None:
        base, example = self.places[node.all_input_nodes[0]], node.meta["val"]
        parts = _as_list(example)
        rules = (
            None if base.shape is None or any(map(self.obstacle, parts)) else _views.rules_of(node)
        )
        if rules is None:
            raise Unsupported("it is not a plain view")
        views = []
        for (kind, entries), part in zip(rules, parts, strict=True):
            numbers = [self.read(each).name if isinstance(each, Node) else each for each in entries]
            side = "cpu" if self.is_on_host(part) else "npu"
            views.append(self.body.view(kind, base, numbers, shape_of(part), side))
        self.places[node] = views if isinstance(example, list | tuple) else views[0]

    def _check_sources(self, node: Node, written: torch.Tensor) -> None:
        for source in node.all_input_nodes[1:]:
            value = source.meta.get("val")
            if (
                isinstance(value, torch.Tensor)
                and _layouts.share_storage(value, written)
                and not _layouts.are_same_view(value, written)
                and not _layouts.are_apart(value, written)
            ):
                raise Unsupported("it reads what it writes, in another order")

    def add_op(self, node: Node, translate: "_ops.Translator") -> None:
        example, in_place = node.meta.get("val"), writes_first_argument(node)
        parts = _as_list(example)
        for value in (*parts, *(source.meta.get("val") for source in node.all_input_nodes)):
            if not isinstance(value, (*_calls.NUMBERS, type(None))) and (
                reason := self.obstacle(value)
            ):
                raise Unsupported(reason)
        assert isinstance(node.target, torch._ops.OpOverload)
        call = _ops.Call(self, _ops.base_name(node.target), _calls.bind(node), example, in_place)
        values = _as_list(translate(call))
        if in_place:
            written = node.all_input_nodes[0]
            self._check_sources(node, parts[0])
            self.write(written, values[0])
            self.places[node] = self.places[written]
        else:
            buffers = [*map(self.add_buffer, values, parts)]
            missing = [i for i, each in enumerate(buffers) if each is None]
            if missing and any(user.users and user.args[1] in missing for user in node.users):
                raise Unsupported("kernels do not give one of its results")
            self.places[node] = buffers if isinstance(example, list | tuple) else buffers[0]
        self.compiled.append(node)

    def add_buffer(self, value: Value | None, example: Any) -> Value | None:
        if value is None or value.kind == "memref":
            return value
        order = _layouts.dense_order(example)
        if order is None:
            raise Unsupported("its result has gaps in memory")
        return self.body.buffer(value, shape_of(example), order)

    def _add_callee(self, node: Node, callee: tuple[Any, ...]) -> None:
        self.calls.append(node)
        self.callees.append(callee)

    def _known(self, *aliases: int) -> list[str]:
        return [f"number = {len(self.calls) - 1}", f"aliases = {_array(aliases)}"]

    def _describe_call(
        self, node: Node, sources: list[Node], examples: list[Any], effects: Effects | None
    ) -> list[str]:
        attributes = [f"number = {len(self.calls) - 1}"]
        if effects:
            aliases = (-1 if each is None else sources.index(each) for each in effects.aliases)
            attributes = self._known(*aliases)
            if effects.writes:
                attributes.append(f"writes = {_array(map(sources.index, effects.writes))}")
        tensors = {i: each for i, each in enumerate(examples) if not self.obstacle(each)}
        if on_host := [i for i, each in tensors.items() if self.is_on_host(each)]:
            attributes.append(f"on_host = {_array(on_host)}")
        if tensors:
            orders = (
                i in tensors and _layouts.dense_order(each) for i, each in enumerate(examples)
            )
            texts = (_array(order) if isinstance(order, list) else "unit" for order in orders)
            attributes.append(f"orders = [{', '.join(texts)}]")
        if self.moves_convolutions and node.target is aten.convolution.default:
            attributes.append("keeps_layout")
        return attributes

    def add_call(self, node: Node, reason: str) -> None:
        example, sources = node.meta.get("val"), nodes_in((node.args, node.kwargs))
        is_sequence = isinstance(example, list | tuple) and all(
            user.target is operator.getitem for user in node.users
        )
        returns_operand = writes_first_argument(node)
        examples = (
            _as_list(example)
            if is_sequence
            else [example] * bool(node.users and not returns_operand)
        )
        self._add_callee(node, _calls.callee_of(node, is_sequence))
        effects = _calls.effects_of(node, examples)
        results = self.body.call(
            str(node.target)
            if isinstance(node.target, str | torch._ops.OpOverload)
            else node.target.__name__,
            [self.places[source] for source in sources],
            [self._declare("", each) for each in examples],
            self._describe_call(node, sources, examples, effects),
        )
        for each, value in zip(examples, results, strict=True):
            self._note_size(each, value)
        if returns_operand:
            self.places[node] = self.places[sources[0]]
        elif is_sequence or results:
            self.places[node] = results if is_sequence else results[0]
        if (
            node.target is not operator.getitem
            and not is_number(node)
            and not _views.is_view(node.target)
        ):
            self.left.append((node, reason))
