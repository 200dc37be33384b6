"""export: a whole function, with its weights, as MLIR that needs no Python."""

import itertools
import re
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._subclasses import FakeTensorMode
from torch.fx import GraphModule, Node
from torch.fx.experimental import _config as fx_config
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import (
    DimDynamic,
    GuardOnDataDependentSymNode,
    ShapeEnv,
    StatelessSymbolicContext,
)
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from npu_mlir import _C, _linalg, _views
from npu_mlir._calls import writes_first_argument
from npu_mlir._export_decompositions import export_decompositions
from npu_mlir._export_sizes import write_expression
from npu_mlir._layouts import dense_order
from npu_mlir._mlir import (
    ELEMENT_TYPES,
    Body,
    Unsupported,
    Value,
    element_of,
    module,
    quoted,
    shape_of,
)
from npu_mlir._translate import CPU, Translator
from npu_mlir._whole_ops import kept_whole

aten = torch.ops.aten

MOST_INLINE_ELEMENTS = 16
BYTES_AT_ONCE = 1 << 20
ALIGNMENT = (64).to_bytes(4, "little").hex()  # Each resource starts with its own.
# MLIR may add a suffix to a resource's name.
RESOURCE = re.compile(r"dense_resource<weight(\d+)x\w*>")


def _bytes_of(tensor: torch.Tensor) -> Any:
    dense = tensor.detach().to(CPU).resolve_neg().contiguous()
    return dense.as_strided([dense.numel()], [1]).view(torch.uint8).numpy().data


def _written(graph: torch.fx.Graph) -> list[Node]:
    return [node.all_input_nodes[0] for node in graph.nodes if writes_first_argument(node)]


class _Exporter(Translator):
    """Weights, results and the arguments that are only read are tensors, and not memory."""

    def __init__(self, traced: GraphModule, device: torch.device) -> None:
        super().__init__(traced, device, [*ELEMENT_TYPES.values()])
        self.has_memory = False
        self.written = set(_written(traced.graph))
        self.arguments = traced.graph.find_nodes(op="placeholder")
        self.symbols: dict[Any, tuple[Node, int]] = {}  # The argument and dimension of each.
        self.weights: list[torch.Tensor] = []
        self.known: dict[int, Value] = {}  # Each weight's place, by its identity.

    def _keep(self, node: Node, value: Value) -> Value:
        place = self.places[node] = self.body.buffer(value, value.dims, range(len(value.dims)))
        return place

    def _size_of(self, symbol: Any) -> Value:
        if symbol not in self.symbols:
            raise Unsupported("it depends on a tensor's values")
        node, dim = self.symbols[symbol]
        size = self.body.size(self.read(node), dim)
        return self.body.add(f"arith.index_cast {size.name} : index to i64", "i64")

    def _assert_conditions(self) -> None:
        """Tracing took one way at each test of a size. Other sizes must not go that way."""
        self.body = Body("size")
        shapes = next(
            (node.meta["val"].fake_mode.shape_env for node, _ in self.symbols.values()), None
        )
        for condition in dict.fromkeys(guard.expr for guard in shapes.guards) if shapes else ():
            text = str(condition)
            for symbol, (node, dim) in self.symbols.items():
                text = re.sub(
                    rf"\b{symbol}\b", f"args[{self.arguments.index(node)}].shape[{dim}]", text
                )
            try:
                holds = write_expression(self.body, condition, self._size_of)
            except Unsupported as reason:
                raise ValueError(f"cannot export a function that needs {text}: {reason}") from None
            message = quoted(f"the function was exported only for sizes with {text}")
            self.body.lines.append(f"cf.assert {holds.name}, {message}")
        self.lines += self.body.lines

    def add_input(self, node: Node) -> None:
        self._add_argument(node)
        for dim, size in enumerate(node.meta["val"].shape):
            if isinstance(size, torch.SymInt):
                self.symbols[size.node._expr] = node, dim  # The symbol as it was first made.
        if node.next.op != "placeholder":
            self._assert_conditions()

    def _add_argument(self, node: Node) -> None:
        example = node.meta["val"]
        if node in self.written or self.obstacle(example):
            return super().add_input(node)
        value = Value(f"%arg{len(self.parameters)}", element_of(example.dtype), shape_of(example))
        self.parameters.append(f"{value.name}: {value.type}{self.mark(example)}")
        self.body = Body(f"in{len(self.parameters)}_")
        self._keep(node, value)
        self.lines += self.body.lines

    def add_constant(self, node: Node, constant: Any) -> None:
        if reason := self.obstacle(constant):
            raise ValueError(
                f"cannot export a {type(constant).__name__} that the function holds: {reason}"
            )
        if id(constant) in self.known:
            self.places[node] = self.known[id(constant)]
            return
        element = element_of(constant.dtype)
        # arith.constant takes no unsigned type, and MLIR packs bools into bits.
        stored = Value("", "i8" if element in ("i1", "ui8") else element, shape_of(constant))
        if constant.numel() > MOST_INLINE_ELEMENTS:
            elements = f"dense_resource<weight{len(self.weights)}x>"
            self.weights.append(constant)
        else:
            elements = f'dense<"0x{_bytes_of(constant).hex()}">' if constant.numel() else "dense<>"
        value = self.body.add(
            f"arith.constant {elements} : {stored.type}", stored.element, stored.shape
        )
        value = value if value.element == element else self.body.convert(value, element)
        self.known[id(constant)] = self._keep(node, value)

    def add_node(self, node: Node) -> None:
        if node.target is aten._assert_tensor_metadata.default:
            return
        if isinstance(number := node.meta.get("val"), torch.SymInt | torch.SymBool):
            self.places[node] = write_expression(self.body, number.node.expr, self._size_of)
            return
        try:
            super().add_node(node)
        except Unsupported:
            if node.target not in _linalg.TRANSLATORS:
                raise
            self.body.lines.clear()
            self.add_op(node, _linalg.TRANSLATORS[node.target])

    def add_buffer(self, value: Value | None, example: Any) -> Value | None:
        """A result need not have eager's strides, such as the gaps that a slice's copy keeps."""
        has_gaps = value is not None and dense_order(example) is None
        return super().add_buffer(value, example.new_empty(example.shape) if has_gaps else example)

    def add_outputs(self, outputs: list[Any]) -> None:
        self.results = [
            self.places[node] if self.places[node].shape is None else self.read(node)
            for node in outputs
        ]


class _KeepWeights(TorchDispatchMode):
    """Tracing would really run `count.add_(1)`, since none of its operands is fake. An alias is."""

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op._schema.is_mutable and args and type(args[0]) in (torch.Tensor, torch.nn.Parameter):
            op(aten.alias(args[0]), *args[1:], **kwargs or {})
            return args[0]
        return op(*args, **kwargs or {})


def _stand_in(mode: FakeTensorMode, tensor: torch.Tensor) -> torch.Tensor:
    marked = getattr(tensor, "_dynamo_dynamic_indices", ())
    sizes = [
        DimDynamic.DYNAMIC if dim in marked else DimDynamic.STATIC for dim in range(tensor.ndim)
    ]
    context: Any = StatelessSymbolicContext(dynamic_sizes=sizes)
    # Each argument gets memory of its own, also where the caller gives one tensor twice.
    alone = torch.empty_like(tensor, device="meta", requires_grad=False)
    sized = mode.from_tensor(alone, static_shapes=False, symbolic_context=context)
    with mode:
        return torch.empty_like(sized, device=tensor.device)


def _trace(fn: Callable[..., Any], stand_ins: list[torch.Tensor]) -> GraphModule:
    trace = make_fx(fn, export_decompositions(), "symbolic", _allow_non_fake_inputs=True)
    uncompiled = torch._dynamo.config.patch(error_on_nested_fx_trace=False)
    try:
        with torch.no_grad(), kept_whole(), uncompiled:
            traced: GraphModule = trace(*stand_ins)
    except GuardOnDataDependentSymNode as error:
        raise ValueError(
            "cannot export a function that branches on a tensor's values; use torch.where, or "
            "export the part on each side of the branch"
        ) from error
    traced.graph.eliminate_dead_code()
    return traced


def _without_writes(traced: GraphModule) -> Callable[..., Any]:
    """Writes to views become new values. Each call starts from the weights as they are now."""

    class OnCopies(torch.fx.Interpreter):
        def get_attr(self, target: Any, args: Any, kwargs: Any) -> Any:
            weight = super().get_attr(target, args, kwargs)
            if id(weight) not in wrapped:
                wrapped[id(weight)] = torch._C._functorch._wrap_functional_tensor(
                    weight, torch._C._functorch.current_level()
                )
            return wrapped[id(weight)]

    wrapped: dict[int, torch.Tensor] = {}
    return torch.func.functionalize(lambda *tensors: OnCopies(traced).run(*tensors))


def _writes_shared_memory(traced: GraphModule) -> bool:
    return any(
        node.op == "get_attr" or _views.is_view(node.target) or writes_first_argument(node)
        for node in _written(traced.graph)
    )


def _resources(weights: dict[int, torch.Tensor]) -> Iterator[str]:
    yield "\n{-#\n  dialect_resources: {\n    builtin: {"
    for position, (number, weight) in enumerate(weights.items()):
        yield f'{"," if position else ""}\n      weight{number}: "0x{ALIGNMENT}'
        data = _bytes_of(weight)
        for start in range(0, len(data), BYTES_AT_ONCE):
            yield data[start : start + BYTES_AT_ONCE].hex()
        yield '"'
    yield "\n    }\n  }\n#-}\n"


def export(fn: Callable[..., Any], args: Any, kwargs: Any) -> str:
    leaves, spec = tree_flatten((args, kwargs))
    tensors = [*filter(torch.is_tensor, leaves)]

    def on_tensors(*stand_ins: torch.Tensor) -> list[Any]:
        given = iter(stand_ins)
        args, kwargs = tree_unflatten(
            [next(given) if torch.is_tensor(x) else x for x in leaves], spec
        )
        with _KeepWeights():
            return [*filter(torch.is_tensor, tree_leaves(fn(*args, **kwargs)))]

    # Without the patch, tracing takes it for granted that no marked size is 1.
    with fx_config.patch(backed_size_oblivious=True):  # type: ignore[attr-defined]
        mode = FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv(), static_shapes=True)
        stand_ins = [_stand_in(mode, tensor) for tensor in tensors]
        traced = _trace(on_tensors, stand_ins)
        if _writes_shared_memory(traced):
            traced = _trace(_without_writes(traced), stand_ins)
    exporter = _Exporter(traced, next((t.device for t in tensors if t.device != CPU), CPU))
    # The compiler sees only the weights' names, so that their text is made once.
    function, _ = _C.translate(module(exporter.function()), _C.EMIT_VALUES)
    weights = {int(number): exporter.weights[int(number)] for number in RESOURCE.findall(function)}
    function = RESOURCE.sub(r"dense_resource<weight\1>", function) + "\n"
    return _C.join_text(itertools.chain([function], _resources(weights) if weights else ()))
