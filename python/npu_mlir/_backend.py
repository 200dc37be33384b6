"""The torch.compile back end."""

import contextlib
import dataclasses
import functools
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch._C._autograd import CreationMeta, _get_creation_meta, _set_creation_meta
from torch._dynamo.exc import SkipFrame, TorchDynamoException
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._guards import TracingContext, detect_fake_mode
from torch.fx import GraphModule, Node

from npu_mlir import _devices, _routes, _saved, _trace
from npu_mlir._decompositions import decompositions
from npu_mlir._devices import Compiled, Settings
from npu_mlir._fallbacks import unless_inputs_alias, unless_strides_are_wrong
from npu_mlir._functional import strides_kept
from npu_mlir._predictions import corrected
from npu_mlir._views import is_view
from npu_mlir._whole_ops import kept_whole

Runnable = Callable[..., Any]


def _compile(module: GraphModule, settings: Settings, can_start_over: bool = True) -> Compiled:
    return (settings.compiler or _devices.compile_module)(module, settings, can_start_over)


def _output_examples(module: GraphModule) -> dict[int, torch.Tensor]:
    outputs: Any = module.graph.output_node().args[0]
    examples = (
        node.meta.get("example_value") if isinstance(node, Node) else None for node in outputs
    )
    return {i: each for i, each in enumerate(examples) if isinstance(each, torch.Tensor)}


def _writable_views(module: GraphModule) -> list[int]:
    """The outputs that are views, and that autograd would let the caller write to."""
    return [
        i
        for i, each in _output_examples(module).items()
        if each._is_view() and _get_creation_meta(each) == CreationMeta.DEFAULT
    ]


def _with_modes(function: Runnable, grad_enabled_after: bool, views: list[int]) -> Runnable:
    """The trace holds autocast's casts already, and must not be recorded for autograd."""

    def run(*args: Any) -> Any:
        grad_enabled = torch.is_grad_enabled()
        try:
            torch._C._set_grad_enabled(False)
            with torch._C._DisableAutocast():
                results = function(*args)
            grad_enabled = grad_enabled_after
        finally:
            torch._C._set_grad_enabled(grad_enabled)
        for i in views:
            if results[i]._is_view():
                _set_creation_meta(results[i], CreationMeta.DEFAULT)
        return results

    return run


def _without_false_views(function: Runnable, traced: GraphModule, plain: Iterable[int]) -> Runnable:
    """Autograd must not take the `plain` outputs for views, or it refuses writes to them."""
    outputs: Any = traced.graph.output_node().args[0]
    views = [i for i in plain if isinstance(outputs[i], Node) and is_view(outputs[i].target)]

    def run(*args: Any) -> Any:
        results = [*function(*args)]
        for i in views:
            results[i] = results[i].detach()
        return tuple(results)

    return run if views else function


def _boxed(function: Runnable) -> Runnable:
    function._boxed_call = True  # type: ignore[attr-defined]
    return function


def _compile_backward(module: GraphModule, settings: Settings) -> Runnable:
    """No guard covers a backward pass: neither the gradients that it gets, nor autocast."""
    function = _compile(module, settings, can_start_over=False).run_emptying
    placeholders = module.graph.find_nodes(op="placeholder")
    gradients = [i for i, node in enumerate(placeholders) if node.name.startswith("tangents")]

    def run(inputs: list[Any]) -> Any:
        for i in gradients:
            inputs[i] = _in_memory(inputs[i])
        with torch._C._DisableAutocast():
            return function(inputs)

    return _boxed(run)


def _in_memory(value: Any) -> Any:
    """Negated views and zero tensors keep their values in a flag, which kernels do not see."""
    is_lazy = isinstance(value, torch.Tensor) and (value.is_neg() or value._is_zerotensor())
    return value.clone() if is_lazy else value


def _compile_directly(module: GraphModule, inputs: Sequence[Any], settings: Settings) -> Runnable:
    found = _trace.trace(module)
    if found is None:
        return _compile_with_autograd(module, inputs, settings)
    traced, grad_enabled_after = found
    plain = [i for i, each in _output_examples(module).items() if not each._is_view()]
    function = _without_false_views(_compile(traced, settings).run, traced, plain)
    may_record = torch.is_grad_enabled() and any(
        getattr(each, "requires_grad", False) for each in inputs
    )
    if (
        may_record
        or torch._C._is_any_autocast_enabled()
        or grad_enabled_after != torch.is_grad_enabled()
    ):
        function = _with_modes(function, grad_enabled_after, _writable_views(module))
    return unless_strides_are_wrong(function, module, traced)


def _keeping_versions(function: Runnable, positions: list[int]) -> Runnable:
    """Autograd must not learn of a write through `.data`."""

    def run(*args: Any) -> Any:
        tensors = tuple(args[i] for i in positions if not args[i].is_inference())
        versions = tuple(each._version for each in tensors)
        try:
            return function(*args)
        finally:
            torch._C._autograd._unsafe_set_version_counter(tensors, versions)

    return run if positions else function


@contextlib.contextmanager
def _sizes_from_data(mode: Any) -> Iterator[None]:
    """A gradient may need them where its op does not, as that of `x[mask] = y` does."""
    shapes, usual = mode.shape_env, mode.shape_env.settings
    shapes.settings = dataclasses.replace(usual, allow_dynamic_output_shape_ops=True)
    try:
        yield
    finally:
        shapes.settings = usual


def _compile_with_autograd(
    module: GraphModule, inputs: Sequence[Any], settings: Settings
) -> Runnable:
    from torch._dynamo.backends.common import aot_autograd

    if _routes.misleads_autograd(module):
        return module.forward
    # A backward pass reads the images that were saved, in the layout that tracing gave them.
    settings = settings._replace(moves_convolutions=False)
    forwards: list[tuple[GraphModule, Any]] = []

    def compile_forward(half: GraphModule, _: Sequence[Any]) -> Runnable:
        facts: Any = TracingContext.get().fw_metadata
        forwards.append((half, facts.input_info))
        # AOTAutograd makes the real views anew. After the user's outputs come the saved tensors.
        own = range(facts.num_forward)
        compiled = _compile(half, settings._replace(public_results=len(own)))
        function = _without_false_views(compiled.run, half, own)
        return _boxed(lambda inputs: function(*inputs))

    is_leaf = [getattr(each, "requires_grad", False) and each.is_leaf for each in inputs]
    compiler = aot_autograd(
        fw_compiler=compile_forward,
        bw_compiler=lambda half, _: _compile_backward(half, settings),
        partition_fn=functools.partial(_saved.halves, is_leaf),
        decompositions=decompositions(),
        keep_inference_input_mutations=True,
    )
    mode = detect_fake_mode(inputs)
    with corrected(mode), kept_whole(), strides_kept(), _sizes_from_data(mode):
        function = _keeping_versions(compiler(module, inputs), _routes.written_as_data(module))
    for half, uses in forwards:
        written = [i for i, use in enumerate(uses) if use.mutates_data]
        if written and len(uses) != len(inputs):  # It has merged some inputs, or split some.
            written = [*range(len(inputs))]
        function = unless_inputs_alias(function, module, inputs, written)
        function = unless_strides_are_wrong(function, module, half)
    return function


def compile_graph(module: GraphModule, inputs: Sequence[Any], settings: Settings) -> Runnable:
    _devices.read_target(settings.target)  # A wrong one is the user's to mend, whatever the graph.
    # With `fullgraph`, Dynamo would raise an error where it cannot skip.
    if _routes.misleads_dynamo(module) and not InstructionTranslator.current_tx().one_graph:
        raise SkipFrame("npu_mlir leaves the function to PyTorch")
    if _routes.needs_eager(module, inputs if settings.needs_memory else []):
        return module.forward
    compiler = _compile_with_autograd if _routes.needs_autograd(module) else _compile_directly
    try:
        return compiler(module, inputs, settings)
    except (RuntimeError, AssertionError) as error:
        if isinstance(error, TorchDynamoException):  # Such as a request to trace again.
            raise
        reason = str(error).partition("\n")[0] or repr(error)
        warnings.warn(f"npu_mlir leaves a graph to PyTorch: {reason}", stacklevel=2)
        return module.forward


def _path(name: str, value: Any) -> str | None:
    if not isinstance(value, str | os.PathLike):
        raise TypeError(f"npu_mlir's option {name!r} takes a string or a path, not {value!r}")
    return os.fspath(value) or None


def _flag(name: str, value: Any) -> bool:
    if value not in (True, False):
        raise TypeError(f"npu_mlir's option {name!r} takes True or False, not {value!r}")
    return bool(value)


OPTIONS: dict[str, Callable[[str, Any], Any]] = {
    "target": _path,
    "check": _flag,
    "dump": _path,
    "replay": _flag,
}


def backend(
    module: GraphModule,
    inputs: Sequence[Any],
    *,
    options: dict[str, Any] | None = None,
    mode: str | None = None,
    **_: Any,
) -> Runnable:
    """docs/pytorch.md describes the options. Each may be None, for its default.

    Of the modes that Dynamo passes on, those that mean CUDA graphs to Inductor ask for replay.
    """
    given: dict[str, Any] = {"replay": True} if mode in ("reduce-overhead", "max-autotune") else {}
    for name, value in (options or {}).items():
        if name not in OPTIONS:
            known = ", ".join(map(repr, OPTIONS))
            raise ValueError(f"npu_mlir has no option {name!r}; it has {known}")
        if value is not None:
            given[name] = OPTIONS[name](name, value)
    return compile_graph(module, inputs, Settings(**given))
