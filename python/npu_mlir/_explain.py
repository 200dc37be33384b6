"""explain: runs a program once, and asks the compiler about all that ran, in graphs or not."""

import contextlib
import dataclasses
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch._guards import TracingContext, tracing
from torch._subclasses import FakeTensor, FakeTensorMode
from torch.fx import Graph, GraphModule, Node
from torch.utils._pytree import tree_leaves, tree_map

from npu_mlir import _C, _devices, _host, _trace
from npu_mlir._backend import compile_graph
from npu_mlir._facts import Reporter, read_facts
from npu_mlir._mlir import ELEMENT_TYPES
from npu_mlir._mlir import module as module_text
from npu_mlir._report import Report, Site
from npu_mlir._state import Undo
from npu_mlir._translate import CPU, Translator, located_by_node, source_line
from npu_mlir._watch import Caller, EagerOp, Layout, NeedsData, Watcher, caller

META = torch.device("meta")
ATTENTION = torch.nn.functional.scaled_dot_product_attention
OTHER_TYPES = {torch.uint16: "ui16", torch.uint32: "ui32", torch.uint64: "ui64"}
OUTSIDE_GRAPHS = "it runs outside any graph"


@dataclasses.dataclass
class _Piece:
    """A graph of ATen ops."""

    module: GraphModule
    runs: int = 0
    is_backward: bool = False
    caller: Caller = Caller("unknown", None)  # noqa: RUF009 It cannot change.


@dataclasses.dataclass
class Recording:
    pieces: list[_Piece]
    eager_ops: Sequence[EagerOp] = ()
    unseen: Sequence[tuple[str, str, str, Caller]] = ()  # A cause, its way out, an op.
    module_names: dict[int, str] = dataclasses.field(default_factory=dict)  # By id.

    def site_of_call(self, op: str, caller: Caller) -> Site:
        name = "" if caller.module is None else type(caller.module).__name__
        return Site(op, caller.place, self.module_names.get(id(caller.module), name))

    def site_of_node(self, node: Node, caller: Caller) -> Site:
        site = self.site_of_call(str(node.target), caller)
        if node.meta.get("stack_trace"):
            site = dataclasses.replace(site, place=":".join(source_line(node)))
        stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack")
        if not stack:
            return site
        # Dynamo's keys are ids, and its paths start at a variable. torch.export's paths are names.
        ids = (key.partition("@")[0] for key in reversed(stack))
        names = (self.module_names.get(int(each)) for each in ids if each.isdigit())
        path = re.sub(r"^[LG]\['\w+'\]\.?", "", [*stack.values()][-1][0])
        return dataclasses.replace(site, module=next((x for x in names if x is not None), path))


def _name_modules(objects: Sequence[Any]) -> dict[int, str]:
    """Outer modules come first among the objects."""
    names: dict[int, str] = {}
    for root in objects:
        if isinstance(root, torch.nn.Module) and id(root) not in names:
            names |= {
                id(each): name for name, each in root.named_modules() if id(each) not in names
            }
    return names


@contextlib.contextmanager
def _compiling_everything(backend: Callable[..., Any]) -> Iterator[None]:
    limits = {"recompile_limit": 1 << 20, "accumulated_recompile_limit": 1 << 20}
    eagerly = {"force_non_lazy_backward_lowering": True}
    # The kernels of another back end, which parts of the program may have, could not be seen.
    only_ours = torch.compiler.set_stance(force_backend=backend)
    try:
        with only_ours, torch._dynamo.config.patch(limits), torch._functorch.config.patch(eagerly):
            yield
    finally:
        # Our entries would count against the limit on the user's own compilations.
        torch._dynamo.reset_code_caches()


def _attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **named: Any,
) -> Any:
    """One op, as on real tensors. For meta tensors, PyTorch would spell it out in f32."""
    if dropout_p or query.ndim != 4 or query.shape[-1] != value.shape[-1]:
        return ATTENTION(query, key, value, attn_mask, dropout_p, is_causal, **named)
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        hidden = torch.scalar_tensor(-torch.inf, dtype=query.dtype, device=META)
        attn_mask = torch.where(attn_mask, 0.0, hidden)
    whole = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
    return whole(query, key, value, 0.0, is_causal, attn_mask=attn_mask, scale=named.get("scale"))[
        0
    ]


def _backend(pieces: list[_Piece], watcher: Watcher) -> Callable[..., Any]:
    """It traces as ours does, but PyTorch runs each graph, so that tensors need no memory."""

    def compiler(module: GraphModule, _: Any, is_forward: bool) -> _devices.Compiled:
        piece = _Piece(module, is_backward=not is_forward)
        pieces.append(piece)

        def run(inputs: Sequence[Any]) -> Any:
            piece.caller = piece.caller if piece.runs else caller()
            piece.runs += 1
            with watcher.recording(False):
                return _host.run_in_pytorch(module, inputs)

        return _devices.Compiled(lambda *inputs: run(inputs), run)

    settings = _devices.Settings(compiler=compiler, needs_memory=False)

    def backend(module: GraphModule, inputs: Sequence[Any], **_: Any) -> Any:
        for node in module.graph.find_nodes(op="call_function", target=ATTENTION):
            node.target = _attention if node.meta["example_value"].is_meta else ATTENTION
        module.recompile()
        return compile_graph(module, inputs, settings)

    return backend


def record(fn: Callable[..., Any], args: Any, kwargs: Any) -> Recording:
    pieces: list[_Piece] = []
    args = [*args]  # So that its items can be replaced.
    with Undo() as undo:
        undo.keep_globals()
        undo.keep_reachable(fn, args, kwargs)
        names = _name_modules([*undo.objects.values()])
        fakes = (each.fake_mode for each in undo.tensors.values() if isinstance(each, FakeTensor))
        fake_mode: Any = next(fakes, contextlib.nullcontext())
        undo.cut_histories()
        watcher = Watcher(undo)
        backend = _backend(pieces, watcher)
        compiled = torch.compile(lambda: fn(*args, **kwargs), backend=backend, dynamic=False)
        with _compiling_everything(backend), contextlib.suppress(NeedsData), fake_mode, watcher:
            compiled()
    way_out = "explain it with real tensors"
    unseen = [("A custom op's body did not run", way_out, *each) for each in watcher.opaque]
    if watcher.stop:
        unseen.append(("The run stopped where it needs a tensor's values", way_out, *watcher.stop))
    return Recording(pieces, [*watcher.ops.values()], unseen, names)


def record_program(program: torch.export.ExportedProgram) -> Recording:
    """An exported program holds all that it runs, so it is only traced."""
    module = program.graph_module
    placeholders = module.graph.find_nodes(op="placeholder")
    values = [node.meta["val"] for node in placeholders]
    mode = torch._guards.detect_fake_mode(values) or FakeTensorMode()
    examples = tree_leaves(program.example_inputs) if program.example_inputs else []
    if len(examples) == len(program.graph_signature.user_inputs):  # They have definite sizes.
        values[len(values) - len(examples) :] = examples
    for node, value in zip(placeholders, values, strict=True):
        is_real = torch.is_tensor(value) and not isinstance(value, FakeTensor)
        node.meta["example_value"] = (
            mode.from_tensor(value.detach(), static_shapes=True) if is_real else value
        )
    with tracing(TracingContext(mode)), torch.no_grad():
        found = _trace.trace(module)
    for node in placeholders:
        del node.meta["example_value"]
    return Recording([_Piece(found[0] if found else module, runs=1)])


class _Describer(Translator):
    """Meta tensors count as the CPU's."""

    def is_on_host(self, tensor: torch.Tensor) -> bool:
        return tensor.ndim == 0 if self.device == META else super().is_on_host(tensor)


def _by_place(sites: dict[Node, list[Site]]) -> dict[str, list[Site]]:
    return {f"node:{number}": each for number, each in enumerate(sites.values())}


def _values(nodes: Any) -> list[torch.Tensor]:
    return [*filter(torch.is_tensor, tree_leaves([node.meta.get("val") for node in nodes]))]


def _graph_of(eager: EagerOp, mode: FakeTensorMode) -> GraphModule:
    """The op alone, on fake tensors."""
    graph = Graph()

    def fake(value: Any) -> Any:
        if not isinstance(value, Layout):
            return value
        with torch._C._DisableTorchDispatch():
            meta = torch.empty_strided(value.shape, value.strides, dtype=value.dtype, device=META)
        return FakeTensor(mode, meta, value.device)

    def operand(value: Any) -> Any:
        if not isinstance(value, Layout):
            return value if not isinstance(value, torch.Generator) else None
        node = graph.placeholder(f"operand_{len(graph.nodes)}")
        node.meta["val"] = fake(value)
        return node

    is_layout = lambda value: isinstance(value, Layout)
    node = graph.call_function(eager.op, *tree_map(operand, eager.arguments, is_leaf=is_layout))
    node.meta["val"] = tree_map(fake, eager.results, is_leaf=is_layout)
    outputs = [node]
    if type(node.meta["val"]) in (list, tuple):
        outputs = [
            graph.call_function(operator.getitem, (node, i)) for i in range(len(node.meta["val"]))
        ]
        for output, value in zip(outputs, node.meta["val"], strict=True):
            output.meta["val"] = value
    graph.output([each for each in outputs if torch.is_tensor(each.meta["val"])])
    holder: Any = torch.nn.Module()  # A GraphModule would generate code, which takes time.
    holder.graph = graph
    return holder  # type: ignore[no-any-return]


class _Assessor:
    def __init__(self, recording: Recording, target: str | None) -> None:
        self.recording, self.target = recording, _devices.read_target(target)
        self.reporter = Reporter(self.target.name, self.target.element_types)
        mode = FakeTensorMode()
        self.eager = [(each, _graph_of(each, mode)) for each in recording.eager_ops]
        modules = [each.module for each in recording.pieces] + [each for _, each in self.eager]
        devices = (value.device for each in modules for value in _values(each.graph.nodes))
        self.device = next((each for each in devices if each != CPU), CPU)

    def report(self) -> Report:
        recording, graphs = self.recording, 0
        for piece in recording.pieces:
            # Besides the graph, there are the branches and bodies of its control flow.
            for module in piece.module.modules() if piece.runs or piece.is_backward else ():
                if isinstance(module, GraphModule):
                    self._add_graph(module, piece, graphs)
                    graphs += 1
        for eager, module in self.eager:
            self._add_eager_op(eager, module)
        for cause, way_out, op, where in recording.unseen:
            self.reporter.add_finding("unseen", cause, way_out, [recording.site_of_call(op, where)])
        return self.reporter.report()

    def _add_graph(self, module: GraphModule, piece: _Piece, number: int) -> None:
        site_of = self.recording.site_of_node
        sites = {node: [site_of(node, piece.caller)] for node in module.graph.nodes}
        if found := self._check(module, sites):
            translator, source, facts = found
            runs = max(piece.runs, 1)
            self.reporter.add_estimates(read_facts(source, fused=False), facts, runs)
            self.reporter.add_kernels(facts, _by_place(sites), runs, f"graph{number}.")
            for node, reason in translator.left:
                self.reporter.add_left(reason, sites[node])

    def _add_eager_op(self, eager: EagerOp, module: GraphModule) -> None:
        sites = [self.recording.site_of_call(str(eager.op), each) for each in eager.callers]
        self.reporter.add_left(OUTSIDE_GRAPHS, sites)
        if found := self._check(module, dict.fromkeys(module.graph.nodes, sites)):
            self.reporter.add_estimates(found[2], found[2], len(sites))

    def _check(
        self, module: GraphModule, sites: dict[Node, list[Site]]
    ) -> tuple[Translator, str, Any] | None:
        translator = _Describer(module, self.device, self.target.element_types)
        translator.product_rows = self.target.product_rows
        translator.attention_keys = self.target.attention_keys
        source = module_text(located_by_node(translator.function()), self.target.attribute)
        for node, _ in translator.left:
            for name in self._types_without_a_form(node):
                self.reporter.add_lacking_type(name, sites[node])
        try:
            facts = read_facts(source)
        except _C.CompileError as error:
            place, _, message = str(error).partition("\n")[0].rpartition("error: ")
            where = _by_place(sites).get(place.removesuffix(": ")) or [*sites.values()][-1]
            cause = f"A graph could not be compiled ({message})"
            self.reporter.add_finding("unseen", cause, "please report it", where)
            return None
        self.reporter.add_misfits(facts, _by_place(sites))
        return translator, source, facts

    def _types_without_a_form(self, node: Node) -> list[str]:
        """The compiler sees such tensors, and sparse ones, only as objects."""
        tensors = _values([node, *node.all_input_nodes])
        dtypes = {
            x.dtype for x in tensors if x.dtype not in ELEMENT_TYPES or x.layout != torch.strided
        }
        types = {**OTHER_TYPES, **ELEMENT_TYPES}
        names = (types.get(dtype, str(dtype).removeprefix("torch.")) for dtype in dtypes)
        # PyTorch itself runs them on the targets that are its own devices.
        has_all = self.target.name in _devices.PYTORCH_TARGETS
        return [] if has_all else sorted(set(names).difference(self.target.element_types))


def assess(recording: Recording, target: str | None) -> Report:
    return _Assessor(recording, target).report()


def explain(fn: Callable[..., Any], args: Any, kwargs: Any, target: str | None) -> Report:
    _devices.read_target(target)  # A wrong one should not wait for the run.
    if isinstance(fn, torch.export.ExportedProgram):
        return assess(record_program(fn), target)
    return assess(record(fn, args, kwargs), target)
