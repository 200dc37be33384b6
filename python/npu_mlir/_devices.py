"""Compiles a graph of ATen ops for the device that its tensors are on."""

import functools
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.fx import GraphModule
from torch.utils._pytree import tree_leaves

from npu_mlir import _C, _dump, _host, _launches, _replay, _triton
from npu_mlir._function import TYPE_NAMES
from npu_mlir._mlir import module as module_text
from npu_mlir._translate import CPU, Translator

DTYPES = tuple(getattr(torch, name) for name in TYPE_NAMES)
PYTORCH_TARGETS = ("cpu", "cuda")  # Of all targets, only these have run on their hardware.


@functools.cache
def _warn_once(kind: str, reason: str) -> None:
    message = f"npu_mlir cannot drive {kind} tensors ({reason}); their ops run in PyTorch"
    warnings.warn(message, stacklevel=2)


def _runs_triton(device: torch.device) -> bool:
    return device.type != "cpu"


def device_of(module: GraphModule) -> torch.device:
    """The first device in the graph that we can drive, or else the CPU."""
    values = tree_leaves([node.meta.get("val") for node in module.graph.nodes])
    for device in dict.fromkeys(each.device for each in values if isinstance(each, torch.Tensor)):
        if _runs_triton(device) and (reason := _triton.obstacle(device)):
            _warn_once(device.type, reason)
        elif device != CPU:
            return device
    return CPU


class Target(NamedTuple):
    name: str
    element_types: list[str]
    attribute: str
    product_rows: int
    attention_keys: int


_targets: dict[str | None, Target] = {}


def read_target(request: str | None) -> Target:
    """Reads it afresh, since a file may change. Raises CompileError if there is no such target."""
    _targets[request] = Target(*_C.read_target(request))
    return _targets[request]


def last_read(request: str | None) -> Target:
    return _targets.get(request) or read_target(request)


class Settings(NamedTuple):
    target: str | None = None
    # Is shown each graph's translation, and its MLIR.
    observe: Callable[[Translator, str], None] | None = None
    moves_convolutions: bool = True
    compiler: "Callable[[GraphModule, Settings, bool], Compiled] | None" = None  # If not the usual.
    needs_memory: bool = True  # Whether the graph's inputs must be real.
    check: bool | None = None  # None checks a first call, on a device with an unproven target.
    dump: str | None = None
    replay: bool | None = None  # None leaves it to the device and the graph.
    public_results: int | None = None  # If only a backward pass sees the others.


class Compiled(NamedTuple):
    run: Callable[..., Any]
    run_emptying: Callable[[list[Any]], Any]  # Empties the list, so that each input can go early.


@functools.lru_cache(maxsize=256)
def _program(source: str) -> _C.Program:
    program = _C.Program(source, None, None, None)
    if program.signature()[2]:
        raise _C.CompileError("its host code would need stock lowering")
    return program


_driver = functools.lru_cache(maxsize=256)(_triton.driver)


def compile_module(
    module: GraphModule, settings: Settings, can_start_over: bool = True
) -> Compiled:
    device, request = device_of(module), settings.target
    allocate = on_host = _host.allocate_on_cpu
    if _runs_triton(device):
        request, allocate = request or _triton.target_of(device), _triton.allocator(device)
    target = last_read(request)
    translator = Translator(module, device, target.element_types)
    translator.product_rows, translator.attention_keys = target.product_rows, target.attention_keys
    translator.moves_convolutions = settings.moves_convolutions and device.type != "npu"
    source = module_text(translator.function(), target.attribute)
    if settings.observe:
        settings.observe(translator, source)
    folder = _dump.dump(module, source, settings.dump, "forward" if can_start_over else "backward")
    try:
        program = _program(source)
        driver = [_driver(source, device)] if _runs_triton(device) else []
    except _C.CompileError as error:
        warnings.warn(f"npu_mlir leaves a graph to PyTorch: {error}", stacklevel=2)
        run = functools.partial(_host.run_in_pytorch, module)
        return Compiled(lambda *inputs: run(inputs), run)

    def call_for(translator: Translator) -> _C.Call:
        host = _host.host_of(translator, can_start_over)
        return _C.Call(program, DTYPES, allocate, on_host, host, *driver)

    launches = _launches.Launches(module, source)
    call: Any = launches.shown_to_profiler(call_for(translator))
    if _replay.is_wanted(translator, settings.replay):
        call = _replay.Replayer(translator, call, settings.public_results, bool(settings.replay))
    is_unproven = _runs_triton(device) and target.name not in PYTORCH_TARGETS
    if settings.check or (settings.check is None and is_unproven):
        from npu_mlir._check import Checker

        case = Checker.Case(request, folder, every_call=bool(settings.check))
        call = Checker(translator, launches, call, call_for, case)
    return Compiled(call.run, call.run_emptying)
