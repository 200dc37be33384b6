"""Traces Dynamo's graph down to ATen ops, once, where no gradient is needed."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses import FakeTensor
from torch.fx import GraphModule, Node
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_leaves

from npu_mlir._decompositions import decompositions

# After these, a tensor's example no longer has the shape or the history that it began with.
METADATA_WRITERS = {
    *("as_strided_", "detach_", "requires_grad_", "resize_", "resize_as_", "set_", "squeeze_"),
    *("swapaxes_", "swapdims_", "t_", "transpose_", "unsqueeze_", "register_hook", "retain_grad"),
}
STATEFUL_MODULES = (
    "torch._C._autograd",
    "torch._C._functorch",
    "torch._functorch",
    "torch.autograd",
    "torch._dynamo",
)


def _is_plain(node: Node, may_record: bool) -> bool:
    target = node.target
    if node.op in ("get_attr", "call_module") or isinstance(target, torch._ops.HigherOrderOperator):
        return False
    name = target if isinstance(target, str) else getattr(target, "__name__", "")
    if node.op != "placeholder" and (
        name in METADATA_WRITERS or node.kwargs.get("out") is not None or "dual" in name
    ):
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
    return not node.meta.get("unbacked_bindings")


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


@contextlib.contextmanager
def _tracing_state() -> Iterator[None]:
    grad_enabled, caches_casts = torch.is_grad_enabled(), torch.is_autocast_cache_enabled()
    torch.set_autocast_cache_enabled(False)  # A cached cast would not be in the graph.
    try:
        yield
    finally:
        torch._C._set_grad_enabled(grad_enabled)
        torch.set_autocast_cache_enabled(caches_casts)


def trace(module: GraphModule, keeps_lines: bool) -> tuple[GraphModule, bool] | None:
    """Return the ATen graph, and whether gradients are enabled once it has run.

    Returns None if a tensor was made where tracing cannot see.
    """
    examples = [node.meta["example_value"] for node in module.graph.find_nodes(op="placeholder")]
    modes = [each.fake_mode for each in examples if isinstance(each, FakeTensor)]
    fake_mode: Any = modes[0] if modes else torch._guards.TracingContext.get().fake_mode
    lines = torch.fx.traceback.preserve_node_meta() if keeps_lines else contextlib.nullcontext()
    with _tracing_state(), fake_mode, enable_python_dispatcher(), lines:
        function = torch.fx.Interpreter(module).run if keeps_lines else module.forward
        traced = make_fx(lambda *args: function(*args), decompositions())(*examples)
        grad_enabled = torch.is_grad_enabled()
    constants = (getattr(traced, node.target) for node in traced.graph.find_nodes(op="get_attr"))
    return (
        None if any(isinstance(each, FakeTensor) for each in constants) else (traced, grad_enabled)
    )
