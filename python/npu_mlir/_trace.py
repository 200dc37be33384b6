"""Traces Dynamo's graph down to ATen ops, once, where no gradient is needed."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses import FakeTensor
from torch.fx import GraphModule, Interpreter, Node
from torch.fx.experimental.proxy_tensor import get_proxy_mode, make_fx

from npu_mlir._decompositions import decompositions
from npu_mlir._predictions import corrected
from npu_mlir._whole_ops import kept_whole


@contextlib.contextmanager
def _tracing_state(fake_mode: Any) -> Iterator[None]:
    grad_enabled, caches_casts = torch.is_grad_enabled(), torch.is_autocast_cache_enabled()
    torch.set_autocast_cache_enabled(False)  # A cached cast would not be in the graph.
    context = torch._guards.TracingContext.get()
    own_mode, context.fake_mode = context.fake_mode, fake_mode  # Tracing insists on only one.
    try:
        yield
    finally:
        context.fake_mode = own_mode
        torch._C._set_grad_enabled(grad_enabled)
        torch.set_autocast_cache_enabled(caches_casts)


class _KeepsLines(Interpreter):
    """Gives each ATen op the source line and the module of the node that it comes from."""

    def run_node(self, node: Node) -> Any:
        graph = get_proxy_mode().tracer.graph  # type: ignore[union-attr]
        last = next(iter(reversed(graph.nodes)), None)
        result = getattr(self, node.op)(node.target, *self.fetch_args_kwargs_from_env(node))
        for new in reversed(graph.nodes):
            if new is last:
                break
            new.meta.update({key: node.meta.get(key) for key in ("stack_trace", "nn_module_stack")})
        return result


def trace(module: GraphModule) -> tuple[GraphModule, bool] | None:
    """Return the ATen graph, and whether gradients are enabled once it has run.

    Returns None if a tensor was made where tracing cannot see.
    """
    examples = [node.meta["example_value"] for node in module.graph.find_nodes(op="placeholder")]
    modes = [each.fake_mode for each in examples if isinstance(each, FakeTensor)]
    fake_mode: Any = modes[0] if modes else torch._guards.TracingContext.get().fake_mode
    run = lambda *args: _KeepsLines(module).run(*args)
    with (
        _tracing_state(fake_mode),
        fake_mode,
        corrected(fake_mode),
        kept_whole(),
        enable_python_dispatcher(),
    ):
        traced = make_fx(run, decompositions())(*examples)
        grad_enabled = torch.is_grad_enabled()
    constants = (getattr(traced, node.target) for node in traced.graph.find_nodes(op="get_attr"))
    return (
        None if any(isinstance(each, FakeTensor) for each in constants) else (traced, grad_enabled)
    )
