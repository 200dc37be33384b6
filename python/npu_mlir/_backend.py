"""The torch.compile back end."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from npu_mlir import _devices, _trace
from npu_mlir._codegen import as_function
from npu_mlir._decompositions import decompositions
from npu_mlir._partition import Listener, partition

Compiled = Callable[..., Any]


def _with_modes(function: Compiled, grad_enabled_after: bool) -> Compiled:
    """The trace holds autocast's casts already, and must not be recorded for autograd."""

    def run(*args: Any) -> Any:
        torch._C._set_grad_enabled(False)
        try:
            with torch._C._DisableAutocast():
                return function(*args)
        finally:
            torch._C._set_grad_enabled(grad_enabled_after)

    return run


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

    def compile_graph(aten_module: GraphModule, _: Sequence[Any]) -> Compiled:
        return as_function(partition(aten_module, target, listener), aten_module, boxed=True)

    compiler = aot_autograd(
        fw_compiler=compile_graph,
        partition_fn=min_cut_rematerialization_partition,
        decompositions=decompositions(),
        keep_inference_input_mutations=True,
    )
    return compiler(module, inputs)


def compile_graph(
    module: GraphModule, inputs: Sequence[Any], target: str | None, listener: Listener
) -> Compiled:
    _devices.read_target(target)  # A wrong one is the user's to mend, whatever the graph holds.
    compiler = _compile_with_autograd if _trace.needs_autograd(module) else _compile_directly
    return compiler(module, inputs, target, listener)


def backend(
    module: GraphModule, inputs: Sequence[Any], *, options: dict[str, Any] | None = None, **_: Any
) -> Compiled:
    """`options={"target": ...}` names a built-in target or a YAML file."""
    options = dict(options or {})
    target = options.pop("target", None)
    if options:
        raise ValueError(f"npu_mlir has no option {next(iter(options))!r}; it has 'target'")
    return compile_graph(module, inputs, target and os.fspath(target), Listener())
