"""Compiles a segment for the device that its tensors are on."""

import functools
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from npu_mlir import _C, _pool, _triton
from npu_mlir._function import TYPE_NAMES
from npu_mlir._mlir import Unsupported, module, shape_of
from npu_mlir._segment import Segment, hint

DTYPES = tuple(getattr(torch, name) for name in TYPE_NAMES)


@functools.cache
def _warn_once(kind: str, reason: str) -> None:
    message = f"npu_mlir cannot drive {kind} tensors ({reason}); their ops run in PyTorch"
    warnings.warn(message, stacklevel=2)


def _runs_triton(device: torch.device) -> bool:
    return device.type != "cpu"


def check(device: torch.device) -> None:
    if _runs_triton(device) and (reason := _triton.obstacle(device)):
        _warn_once(device.type, reason)
        raise Unsupported(f"kernels cannot run on {device.type}")


class Target(NamedTuple):
    name: str
    element_types: list[str]
    attribute: str


_targets: dict[str | None, Target] = {}


def read_target(request: str | None) -> Target:
    """Reads it afresh, since a file may change. Raises CompileError if there is no such target."""
    _targets[request] = Target(*_C.read_target(request))
    return _targets[request]


def last_read(request: str | None) -> Target:
    return _targets.get(request) or read_target(request)


@functools.lru_cache(maxsize=1024)
def _program(source: str) -> _C.Program:
    return _C.Program(source, None, None, None)


_driver = functools.lru_cache(maxsize=1024)(_triton.driver)


def _may_be_large(outputs: Sequence[Node]) -> bool:
    """Small results skip the pool, whose Python would slow their call."""
    tensors = [node.meta["val"] for node in outputs]
    return any(
        None in shape_of(each) or math.prod(map(hint, each.shape)) * each.itemsize >= _pool.SMALLEST
        for each in tensors
    )


def _program_for(source: str, outputs: Sequence[Node]) -> _C.Program:
    program = _program(source)
    _, results, needs_stock_lowering = program.signature()
    if needs_stock_lowering:
        raise _C.CompileError("its host code would need stock lowering")
    dtypes = [DTYPES[kind] for kind, _, _ in results]
    if dtypes != [node.meta["val"].dtype for node in outputs]:
        raise _C.CompileError(f"its results would be {dtypes}")
    return program


def compile_segment(
    segment: Segment, outputs: Sequence[Node], target: str | None
) -> Callable[..., Any]:
    in_pytorch, device = segment.in_pytorch(outputs), segment.device
    allocate = on_host = _pool.allocate if _may_be_large(outputs) else _pool.allocate_fresh
    if _runs_triton(device):
        target, allocate = target or _triton.target_of(device), _triton.allocator(device)
    try:
        source = module(segment.function("main", outputs), last_read(target).attribute)
        program = _program_for(source, outputs)
        driver = [_driver(source, device)] if _runs_triton(device) else []
    except _C.CompileError as error:
        warnings.warn(f"npu_mlir leaves {segment.op_count} ops to PyTorch: {error}", stacklevel=2)

        def uncompiled(*arguments: Any) -> Any:
            return in_pytorch(arguments)

        return uncompiled
    before_write = torch._C._increment_version
    return _C.Call(program, DTYPES, allocate, on_host, before_write, in_pytorch, *driver).run
