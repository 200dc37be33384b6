"""Compiles a segment for the device that its tensors are on."""

import functools
import math
import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Node

from npu_mlir import _C, _pool, _triton
from npu_mlir._function import TYPE_NAMES
from npu_mlir._mlir import Unsupported, shape_of
from npu_mlir._segment import Segment, hint, module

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


@functools.lru_cache(maxsize=1024)
def _program(source: str, target: str | None, _target_file: bytes) -> _C.Program:
    return _C.Program(source, None, None, target)


def _contents(target: str | None) -> bytes:
    """A target file may change between compilations."""
    try:
        with open(target or "", "rb") as file:
            return file.read(1 << 17)
    except OSError:
        return b""


@functools.lru_cache(maxsize=64)
def _profile(target: str | None, _target_file: bytes) -> tuple[str, list[str]]:
    recorded, _ = _C.translate("", target, 0)
    types = re.findall(r"element_types = \[(.*?)\]", recorded)[0]
    return re.findall(r'name = "(.*?)"', recorded)[0], re.findall(r"\w+", types)


def profile(target: str | None) -> tuple[str, list[str]]:
    """The target's name and element types. Raises CompileError if there is no such target."""
    return _profile(target, _contents(target))


def compile_program(source: str, target: str | None) -> _C.Program:
    return _program(source, target, _contents(target))


@functools.lru_cache(maxsize=1024)
def _driver(
    source: str, target: str | None, _target_file: bytes, device: torch.device
) -> _C.Device:
    return _triton.driver(source, target, device)


def _may_be_large(outputs: Sequence[Node]) -> bool:
    """Small results skip the pool, whose Python would slow their call."""
    tensors = [node.meta["val"] for node in outputs]
    return any(
        None in shape_of(each) or math.prod(map(hint, each.shape)) * each.itemsize >= _pool.SMALLEST
        for each in tensors
    )


def compile_segment(
    segment: Segment, outputs: Sequence[Node], target: str | None
) -> Callable[..., Any]:
    in_pytorch = segment.in_pytorch(outputs)
    device = segment.device
    allocate = on_host = _pool.allocate if _may_be_large(outputs) else _pool.allocate_fresh
    driver = []
    try:
        source = module(segment.function("main", outputs))
        if _runs_triton(device):
            target = target or _triton.target_of(device)
            allocate = _triton.allocator(device)
            driver = [_driver(source, target, _contents(target), device)]
        program = compile_program(source, target)
        if program.signature()[2]:
            raise _C.CompileError("its host code would need stock lowering")
        results = [DTYPES[kind] for kind, _, _ in program.signature()[1]]
        if results != [node.meta["val"].dtype for node in outputs]:
            raise _C.CompileError(f"its results would be {results}")
    except _C.CompileError as error:
        warnings.warn(f"npu_mlir leaves {segment.op_count} ops to PyTorch: {error}", stacklevel=2)

        def uncompiled(*arguments: Any) -> Any:
            return in_pytorch(arguments)

        return uncompiled
    after_write = torch._C._increment_version
    return _C.Call(program, DTYPES, allocate, on_host, after_write, in_pytorch, *driver).run
