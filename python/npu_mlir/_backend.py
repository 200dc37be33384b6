"""The torch.compile back end."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import GlobalStateSource
from torch._guards import TracingContext
from torch._subclasses import FakeTensor
from torch.fx import GraphModule

from npu_mlir import _devices, _trace
from npu_mlir._codegen import as_function
from npu_mlir._decompositions import decompositions
from npu_mlir._partition import Listener, partition

Compiled = Callable[..., Any]


def _with_modes(function: Compiled, grad_enabled_after: bool) -> Compiled:
    """The trace holds autocast's casts already, and must not be recorded for autograd."""

    def run(*args: Any) -> Any:
        grad_enabled = torch.is_grad_enabled()
        try:
            torch._C._set_grad_enabled(False)
            with torch._C._DisableAutocast():
                results = function(*args)
            grad_enabled = grad_enabled_after
            return results
        finally:
            torch._C._set_grad_enabled(grad_enabled)

    return run


def _as_backward(function: Compiled, module: GraphModule) -> Compiled:
    """No guard covers a backward pass: neither the gradients that it gets, nor autocast."""
    placeholders = module.graph.find_nodes(op="placeholder")
    gradients = [i for i, node in enumerate(placeholders) if node.name.startswith("tangents")]

    def run(inputs: list[Any]) -> Any:
        for i in gradients:
            inputs[i] = _in_memory(inputs[i])
        with torch._C._DisableAutocast():
            return function(inputs)

    run._boxed_call = True  # type: ignore[attr-defined]
    return run


def _in_memory(value: Any) -> Any:
    """Negated views and zero tensors keep their values in a flag, which kernels do not see."""
    is_lazy = isinstance(value, torch.Tensor) and (value.is_neg() or value._is_zerotensor())
    return value.clone() if is_lazy else value


def _compile_directly(
    module: GraphModule, inputs: Sequence[Any], target: str | None, listener: Listener
) -> Compiled:
    found = _trace.trace(module, keeps_lines=type(listener) is not Listener)
    if found is None:
        return _compile_with_autograd(module, inputs, target, listener)
    traced, grad_enabled_after = found
    function = as_function(partition(traced, target, listener), traced, boxed=False)
    may_record = torch.is_grad_enabled() and any(
        getattr(each, "requires_grad", False) for each in inputs
    )
    if (
        may_record
        or torch._C._is_any_autocast_enabled()
        or grad_enabled_after != torch.is_grad_enabled()
    ):
        return _with_modes(function, grad_enabled_after)
    return function


def _compile_with_autograd(
    module: GraphModule, inputs: Sequence[Any], target: str | None, listener: Listener
) -> Compiled:
    from torch._dynamo.backends.common import aot_autograd
    from torch._functorch.partitioners import min_cut_rematerialization_partition

    def compile_half(half: GraphModule, _: Sequence[Any]) -> Compiled:
        return as_function(partition(half, target, listener), half, boxed=True)

    compiler = aot_autograd(
        fw_compiler=compile_half,
        bw_compiler=lambda half, examples: _as_backward(compile_half(half, examples), half),
        partition_fn=min_cut_rematerialization_partition,
        decompositions=decompositions(),
        keep_inference_input_mutations=True,
    )
    return compiler(module, inputs)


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


def compile_graph(
    module: GraphModule, inputs: Sequence[Any], target: str | None, listener: Listener
) -> Compiled:
    _devices.read_target(target)  # A wrong one is the user's to mend, whatever the graph holds.
    if _may_have_tangents() or any(map(_lacks_memory, inputs)):
        return module.forward
    compiler = _compile_with_autograd if _trace.needs_autograd(module) else _compile_directly
    return compiler(module, inputs, target, listener)


def backend(
    module: GraphModule, inputs: Sequence[Any], *, options: dict[str, Any] | None = None, **_: Any
) -> Compiled:
    """`options={"target": ...}` names a built-in target or a YAML file.

    Dynamo also passes `mode` and `name`, which are for Inductor and change no result.
    """
    options = dict(options or {})
    target = options.pop("target", None)
    if options:
        raise ValueError(f"npu_mlir has no option {next(iter(options))!r}; it has 'target'")
    return compile_graph(module, inputs, target and os.fspath(target), Listener())
