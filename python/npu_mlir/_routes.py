"""Which way a graph of Dynamo's can go: our own tracing, AOTAutograd, or only eager."""

from collections.abc import Sequence
from typing import Any

import torch
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import GlobalStateSource
from torch._guards import TracingContext
from torch._subclasses import FakeTensor
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_leaves

from npu_mlir._calls import is_custom
from npu_mlir._layouts import may_overlap_itself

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


def _changes_shape(name: str) -> bool:
    packet = getattr(aten, name, None) if name.endswith("_") else None
    overloads = packet.overloads() if isinstance(packet, torch._ops.OpOverloadPacket) else ()
    return any(torch.Tag.inplace_view in getattr(packet, each).tags for each in overloads)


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
    return any(_name(node) in MEMORY_WRITERS for node in module.graph.nodes)


def _strided_example(node: Any) -> torch.Tensor | None:
    value = node.meta.get("example_value") if isinstance(node, Node) else None
    is_plain = isinstance(value, FakeTensor) and value.layout == torch.strided
    return value if is_plain else None


def _writes_in_place(node: Node) -> bool:
    name = _name(node)
    if name == "setitem" or node.kwargs.get("inplace") is True:
        return True
    returns_first = node.args and _strided_example(node) is _strided_example(node.args[0])
    return bool(returns_first) and (name.endswith("_") or name.startswith("i"))


def _is_impure_custom_op(node: Node) -> bool:
    """AOTAutograd refuses one that gives a view, and misses it if one sets a storage."""
    op: Any = node.target
    is_packet = isinstance(op, torch._ops.OpOverloadPacket)
    overloads = [getattr(op, each) for each in op.overloads()] if is_packet else [op]
    return any(
        argument.alias_info
        for each in overloads
        if is_custom(each) and each.namespace not in PYTORCH_NAMESPACES
        for argument in each._schema.arguments
    )


def misleads_autograd(module: GraphModule) -> bool:
    """Whether it writes where AOTAutograd's functional graph would part from eager.

    That is to a tensor that repeats its elements, to inputs that share a storage, or in a
    custom op.
    """
    if any(map(_is_impure_custom_op, module.graph.nodes)):
        return True
    inputs = map(_strided_example, module.graph.find_nodes(op="placeholder"))
    storages = [each.untyped_storage()._cdata for each in inputs if each is not None]
    for node in filter(_writes_in_place, module.graph.nodes):
        written = _strided_example(node.args[0]) if node.args else None
        if written is not None and (
            may_overlap_itself(written) or storages.count(written.untyped_storage()._cdata) > 1
        ):
            return True
    return False
