"""Which way a graph of Dynamo's can go: our own tracing, AOTAutograd, or only eager."""

import collections
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import GlobalStateSource
from torch._guards import TracingContext
from torch._subclasses import FakeTensor
from torch.fx import GraphModule, Node, map_arg
from torch.utils._pytree import tree_leaves

from npu_mlir._calls import is_custom, nodes_in
from npu_mlir._layouts import are_apart, are_same_view, may_overlap_itself, storage_of

aten = torch.ops.aten

# After these, a tensor's example no longer has the history that it began with.
HISTORY_WRITERS = {"detach_", "requires_grad_", "register_hook", "retain_grad"}
# After these, it has other memory, which neither way of tracing follows in full.
MEMORY_WRITERS = {"set_", "set_data", "shallow_copy_data_", "resize_storage_bytes_"}
# PyTorch's own ops outside ATen, which keep to their schemas.
PYTORCH_NAMESPACES = ("_c10d_functional", "c10d", "fsdp", "inductor")
STATEFUL_MODULES = (
    "torch._C._autograd",
    "torch._C._functorch",
    "torch._functorch",
    "torch.autograd",
    "torch._dynamo",
)


def _name(node: Node) -> str:
    if node.op not in ("call_function", "call_method"):
        return ""
    name = node.target if isinstance(node.target, str) else getattr(node.target, "__name__", "")
    return name.partition(".")[0]  # Without an ATen op's overload.


def _overloads(op: Any) -> list[torch._ops.OpOverload]:
    if isinstance(op, torch._ops.OpOverloadPacket):
        return [getattr(op, each) for each in op.overloads()]
    return [op] if isinstance(op, torch._ops.OpOverload) else []


def _changes_shape(name: str) -> bool:
    packet = getattr(aten, name, None) if name.endswith("_") else None
    return any(torch.Tag.inplace_view in each.tags for each in _overloads(packet))


def _is_plain(node: Node, may_record: bool) -> bool:
    target, name = node.target, _name(node)
    if node.op in ("get_attr", "call_module") or isinstance(target, torch._ops.HigherOrderOperator):
        return False
    if name in HISTORY_WRITERS or _changes_shape(name) or "dual" in name:
        return False
    if (getattr(target, "__module__", None) or "").startswith(STATEFUL_MODULES):
        return False
    if node.op == "placeholder" and not isinstance(
        node.meta.get("example_value"), torch.Tensor | torch.SymInt | torch.SymFloat | int | float
    ):
        return False
    for value in tree_leaves(node.meta.get("example_value")):
        if isinstance(value, torch.Tensor):
            if not isinstance(value, FakeTensor):
                return False
            if may_record and value.requires_grad and _has_history(value):
                return False
    return node.kwargs.get("out") is None and not node.meta.get("unbacked_bindings")


def _has_history(tensor: torch.Tensor) -> bool:
    try:
        return tensor.grad_fn is not None
    except RuntimeError:  # A view taken without gradients, of a tensor that was written to since.
        return False


def needs_autograd(module: GraphModule) -> bool:
    """Whether the graph needs gradients, or anything else that only AOTAutograd provides."""
    nodes = module.graph.nodes
    may_record = torch.is_grad_enabled() or any(
        node.target is torch._C._set_grad_enabled for node in nodes
    )
    return not all(_is_plain(node, may_record) for node in nodes)


def _lacks_memory(value: Any) -> bool:
    if isinstance(value, FakeTensor):  # The compilation's own only stand in for real tensors.
        context = TracingContext.try_get()
        return context is not None and value.fake_mode is not context.fake_mode
    return isinstance(value, torch.Tensor) and value._is_zerotensor()


def _may_have_tangents() -> bool:
    """Kernels would drop them, and no guard of Dynamo's tells a dual tensor from a plain one."""
    if TracingContext.try_get():
        install_guard(GlobalStateSource().make_guard(GuardBuilder.DUAL_LEVEL))
    return torch.autograd.forward_ad._current_level >= 0


def needs_eager(module: GraphModule, inputs: Sequence[Any]) -> bool:
    if _may_have_tangents() or any(map(_lacks_memory, inputs)):
        return True
    repoints = any(_name(node) in MEMORY_WRITERS for node in module.graph.nodes)
    return repoints or any(_narrows(*write) for write in _writes(module))


def misleads_dynamo(module: GraphModule) -> bool:
    """Whether Dynamo's own code around the graph would go wrong, whatever runs the graph."""
    read_as_data = set()
    for node in module.graph.nodes:
        first, name = next(iter(node.args), None), _name(node)
        if (example := _strided_example(first)) is None:
            continue
        if name == "_get_data_attr":
            read_as_data.add(id(example))
        # It would fetch that `.data` again after the graph, and get the new memory.
        if name in MEMORY_WRITERS and id(example) in read_as_data:
            return True
        # Its guards would describe the strides that the input has afterwards.
        is_dynamic = any(isinstance(size, torch.SymInt) for size in example.shape)
        if _overloads(node.target) and _changes_shape(name) and is_dynamic:
            return True
    return False


def _strided_example(node: Any) -> torch.Tensor | None:
    value = node.meta.get("example_value") if isinstance(node, Node) else None
    is_plain = isinstance(value, FakeTensor) and value.layout == torch.strided
    return value if is_plain else None


def _writes_in_place(node: Node) -> bool:
    name = _name(node)
    if name == "setitem" or node.kwargs.get("inplace") is True:
        return True
    returns_first = node.args and _strided_example(node) is _strided_example(node.args[0])
    is_augmented = name.startswith("i") and node.target is getattr(operator, name, None)
    return bool(returns_first) and (name.endswith("_") or is_augmented)


def _is_impure_custom_op(node: Node) -> bool:
    """AOTAutograd refuses one that gives a view, and misses it if one sets a storage."""
    return any(
        argument.alias_info
        for each in _overloads(node.target)
        if is_custom(each) and each.namespace not in PYTORCH_NAMESPACES
        for argument in each._schema.arguments
    )


def _writes(module: GraphModule) -> list[tuple[Node, torch.Tensor]]:
    """Each node that writes in place, with its first operand."""
    nodes = [node for node in module.graph.nodes if node.args and _writes_in_place(node)]
    examples = [_strided_example(node.args[0]) for node in nodes]
    return [(node, each) for node, each in zip(nodes, examples, strict=True) if each is not None]


def _example(node: Node) -> Any:
    return node.meta.get("example_value")


def _narrows(node: Node, written: Any) -> bool:
    """Eager refuses to store floats in integers, or integers in bools. Tracing may not."""
    if written.is_floating_point() or written.is_complex() or "inplace" in node.kwargs:
        return False
    name = _name(node)
    name = name[:-1] if name.endswith("_") else name.removeprefix("i").replace("truediv", "div")
    overloads = _overloads(getattr(aten, f"{name}_", None))
    is_pointwise = any(torch.Tag.pointwise in each.tags for each in overloads)
    if not is_pointwise or not hasattr(torch.Tensor, name):
        return False
    args, kwargs = map_arg((node.args, node.kwargs), _example)
    with written.fake_mode:
        result = getattr(torch.Tensor, name)(*args, **kwargs)
    return not torch.can_cast(result.dtype, written.dtype)


def _reads_what_it_writes(node: Node, written: Any) -> bool:
    sources = map(_strided_example, nodes_in((node.args[1:], node.kwargs)))
    shared = [
        each for each in sources if each is not None and storage_of(each) == storage_of(written)
    ]
    if shared and _name(node) == "setitem":
        index = map_arg(node.args[1], _example)
        if not any(map(torch.is_tensor, tree_leaves(index))):
            with written.fake_mode:
                written = written[index]
    return not all(are_same_view(each, written) or are_apart(each, written) for each in shared)


def _sources(write: Node) -> Iterator[Node]:
    """The written tensor, the one that it is a view of, and so on."""
    node: Any = write.args[0]
    storage = storage_of(_example(node))
    while (example := _strided_example(node)) is not None and storage_of(example) == storage:
        yield node
        node = next(iter(node.all_input_nodes), None)


def _may_repeat(node: Node) -> bool:
    """A write through any expansion becomes a sum of differences, which rounds."""
    maker = node.all_input_nodes[0] if node.target is operator.getitem else node
    return _name(maker).startswith(("expand", "broadcast")) or may_overlap_itself(_example(node))


def _is_through_data(write: Node) -> bool:
    return any(_name(node) == "_get_data_attr" for node in _sources(write))


def written_as_data(module: GraphModule) -> list[int]:
    """The inputs that the graph writes to, but only through `.data`."""
    storages: dict[bool, set[int]] = {False: set(), True: set()}
    for node, written in _writes(module):
        storages[_is_through_data(node)].add(storage_of(written))
    hidden = storages[True] - storages[False]
    inputs = map(_strided_example, module.graph.find_nodes(op="placeholder"))
    return [i for i, each in enumerate(inputs) if each is not None and storage_of(each) in hidden]


def _returns_reshaped_twice(module: GraphModule) -> bool:
    """AOTAutograd gives two objects for `x` and `x.t_()`, where eager has one."""
    if not any(_changes_shape(_name(node)) for node in module.graph.nodes):
        return False
    outputs = map(_strided_example, module.graph.output_node().all_input_nodes)
    identities = [id(each) for each in outputs if each is not None]
    return len(set(identities)) < len(identities)


def misleads_autograd(module: GraphModule) -> bool:
    """Whether it writes where AOTAutograd's functional graph would part from eager."""
    if any(map(_is_impure_custom_op, module.graph.nodes)) or _returns_reshaped_twice(module):
        return True
    inputs = map(_strided_example, module.graph.find_nodes(op="placeholder"))
    storages = collections.Counter(storage_of(each) for each in inputs if each is not None)
    computed = (_strided_example(node) for node in module.graph.nodes if node.op != "placeholder")
    records = any(
        each is not None and each.requires_grad and _has_history(each) for each in computed
    )
    return any(
        any(map(_may_repeat, _sources(node)))
        or storages[storage_of(written)] > 1
        or _reads_what_it_writes(node, written)
        or (records and _is_through_data(node))  # Eager's backward pass sees the new values.
        for node, written in _writes(module)
    )
