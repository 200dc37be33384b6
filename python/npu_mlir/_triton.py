"""Runs a program's kernels on CUDA and NPU tensors, through the Triton module emitted for them."""

import ctypes
import functools
import hashlib
import importlib.util
import linecache
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from npu_mlir import _C
from npu_mlir._function import TYPE_NAMES
from npu_mlir._recipe import recipe

if TYPE_CHECKING:
    from npu_mlir._C import _View

# By the start of torch.npu.get_device_name(). A3 parts have the vector cores of a 910B.
ASCEND_TARGETS = {
    "Ascend910B1": "ascend910b1",
    "Ascend910B2": "ascend910b1",
    "Ascend910B3": "ascend910b4",
    "Ascend910B4": "ascend910b4",
    "Ascend910_93": "ascend910b4",
    "Ascend910_95": "ascend-a5",
    "Ascend950": "ascend-a5",
}


def target_of(device: torch.device) -> str | None:
    if device.type == "npu":
        name = torch.get_device_module(device).get_device_name(device.index)
        return next((to for chip, to in ASCEND_TARGETS.items() if name.startswith(chip)), None)
    return "cuda" if device.type == "cuda" and torch.version.cuda else None


@functools.cache
def obstacle(device: torch.device) -> str | None:
    """Why kernels cannot run on the device, if they cannot."""
    if target_of(device) is None:
        return "no target describes the device"
    package, backend = ("triton-ascend", "ascend") if device.type == "npu" else ("triton", "nvidia")
    if not all(map(importlib.util.find_spec, ["triton", f"triton.backends.{backend}"])):
        return f"{package} is not installed"
    import triton

    is_recent = tuple(map(int, triton.__version__.split(".")[:2])) >= (3, 6)
    return None if is_recent else f"{package} is older than 3.6"


def allocator(device: torch.device) -> Callable[..., torch.Tensor]:
    def anywhere(sizes: Any, strides: Any, dtype: torch.dtype) -> torch.Tensor:
        return torch.empty_strided(sizes, strides, dtype=dtype, device=device)

    if device.type != "cuda":
        return anywhere
    # What Inductor allocates with. It skips the dispatcher.
    on_current = torch._C._dynamo.guards._empty_strided_cuda  # type: ignore[attr-defined]
    if torch.cuda.device_count() == 1:
        return on_current
    return lambda *a: (on_current if torch._C._cuda_getDevice() == device.index else anywhere)(*a)


def _import(code: str) -> types.ModuleType:
    module = types.ModuleType(f"npu_mlir_{hashlib.sha256(code.encode()).hexdigest()[:16]}")
    path = f"{module.__name__}.py"
    # Triton reads a kernel's source back. An entry with no time is never checked against a file.
    linecache.cache[path] = (len(code), None, code.splitlines(keepends=True), path)
    exec(compile(code, path, "exec"), vars(module))
    return module


def _tensor(view: "_View") -> torch.Tensor:
    owner, address, kind, sizes, strides = view
    dtype = getattr(torch, TYPE_NAMES[kind])
    if 0 in sizes:
        return torch.empty(sizes, dtype=dtype, device="cpu")
    if owner is None:
        reach = 1 + sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))
        memory = (ctypes.c_char * (reach * dtype.itemsize)).from_address(address)
        return torch.frombuffer(memory, dtype=dtype).as_strided(sizes, strides)
    start = owner.storage_offset() + (address - owner.data_ptr()) // dtype.itemsize
    return owner.detach().as_strided(sizes, strides, start)


def _operand(view: "_View") -> Any:
    owner, _, _, sizes, _ = view
    if owner is None and sizes:
        raise RuntimeError("a kernel on a device cannot read a constant tensor of the program")
    return _tensor(view).item() if owner is None else _tensor(view)


def _copy(to: "_View", source: "_View") -> None:
    destination, values = _tensor(to), _tensor(source)
    may_overlap = to[0] is source[0]
    destination.copy_(values.clone() if may_overlap else values)


def driver(source: str, device: torch.device) -> _C.Device:
    launchers = _import(_C.translate(source, _C.EMIT_TRITON)[0]).LAUNCHERS
    is_cuda = device.type == "cuda"

    def launch(kernel: int, views: list["_View"]) -> bytes | None:
        done = launchers[kernel](*map(_operand, views))
        return recipe(done, len(views)) if is_cuda and done and done.kernel else None

    current_stream = torch._C._cuda_getCurrentRawStream if is_cuda else None
    return _C.Device(launch, _copy, current_stream, device.index or 0)
