"""Runs a program's kernels on CUDA and NPU tensors, through the Triton emitted for each launch."""

import contextlib
import ctypes
import functools
import hashlib
import importlib.util
import linecache
import types
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from npu_mlir import _C, _torch_npu
from npu_mlir._function import TYPE_NAMES
from npu_mlir._recipe import recipe

if TYPE_CHECKING:
    from npu_mlir._C import _View

HALVINGS = (0, 1, 2, 4)  # Of the tile, at each try. A try takes about a second.
MOST_LAYOUTS = 4096

_Layouts = tuple[tuple[tuple[int, ...], tuple[int, ...]], ...]  # Sizes and strides.


def target_of(device: torch.device) -> str | None:
    if device.type == "npu":
        return _torch_npu.target_of(device)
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

    oldest = (3, 2) if device.type == "npu" else (3, 6)
    is_recent = tuple(map(int, triton.__version__.split(".")[:2])) >= oldest
    return None if is_recent else f"{package} is older than {oldest[0]}.{oldest[1]}"


def can_overlap(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (9, 0)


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


@functools.cache  # For good: recipes point into its compiled kernels.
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
    may_overlap = to[0] is source[0]
    with _torch_npu.in_plain_memory([source, to], 1) as plain:
        values, destination = map(_tensor, plain)
        destination.copy_(values.clone() if may_overlap else values)


class Refused(Exception):
    """The device's compiler did not take a kernel. Nothing has run."""


_refusals: dict[str, str] = {}  # By the kernels' text, so that a compiler fails once on each.
_warned: set[str] = set()


def _in_triton(code: str) -> Callable[[list[Any]], Any]:
    """Launches that differ only in their sizes share all but the last definition, `run`."""
    kernels, start, rest = code.rpartition("\ndef run(")
    names: dict[str, Any] = {}

    def launcher(operands: list[Any]) -> Any:
        if kernels in _refusals:
            raise Refused(_refusals[kernels])
        try:
            if not names:
                exec(start + rest, dict(vars(_import(kernels))), names)
            return names["run"](*operands)
        except (torch.OutOfMemoryError, IndexError):  # These are not the compiler's.
            raise
        except Exception as error:  # Each stage of each vendor's compiler has its own type.
            _refusals[kernels] = f"{type(error).__name__}: {' '.join(str(error).split())[-400:]}"
            raise Refused(_refusals[kernels]) from error

    return launcher


def _warn_once(kind: str, cause: str) -> None:
    if kind not in _warned:
        _warned.add(kind)
        message = f"npu_mlir leaves to PyTorch the ops that Triton cannot compile for {kind}"
        warnings.warn(f"{message}. The first failed with {cause}", stacklevel=2)


class _Launcher:
    """Runs each of a program's kernels in the first form that the device's compiler takes."""

    def __init__(self, source: str, device: torch.device) -> None:
        self.kernels, self.device = _C.Kernels(source), device
        self.cores = _torch_npu.cores(device) if device.type == "npu" else 0
        self.overlaps = can_overlap(device)
        self.launchers: dict[tuple[int, _Layouts, int], Callable[..., Any]] = {}

    def launch(self, kernel: int, views: list["_View"]) -> bytes | None:
        if self.device.type == "npu":
            with _torch_npu.in_plain_memory(views, self.kernels.first_destination(kernel)) as plain:
                self.run(kernel, plain)
            return None
        launches = self.run(kernel, views)
        return recipe(launches, len(views)) if launches and self.device.type == "cuda" else None

    def run(self, kernel: int, views: list["_View"]) -> Any:
        operands = list(map(_operand, views))
        layouts = tuple((sizes, strides) for *_, sizes, strides in views)
        weights = (i for i, view in enumerate(views[:64]) if type(view[0]) is torch.nn.Parameter)
        steady = sum(1 << i for i in weights) if self.overlaps else 0
        key = kernel, layouts, steady
        if known := self.launchers.get(key):
            # Another alignment is another compilation, which may be refused too.
            with contextlib.suppress(Refused):
                return known(operands)
        if len(self.launchers) >= MOST_LAYOUTS:
            self.launchers.clear()
        for halvings in HALVINGS:
            bounds = self.cores, halvings, self.overlaps, steady
            launcher = _in_triton(self.kernels.in_triton(kernel, layouts, *bounds))
            try:
                launches = launcher(operands)
            except Refused as refusal:
                cause = str(refusal)
                continue
            self.launchers[key] = launcher
            return launches
        _warn_once(self.device.type, cause)
        in_pytorch = _import(self.kernels.in_pytorch(kernel)).run
        self.launchers[key] = lambda operands: in_pytorch(*operands)
        return in_pytorch(*operands)


def driver(source: str, device: torch.device) -> _C.Device:
    allocate = allocator(device)

    def allocate_bytes(count: int) -> torch.Tensor:
        return allocate((count,), (1,), torch.uint8)

    stream = torch._C._cuda_getCurrentRawStream if device.type == "cuda" else None
    launch = _Launcher(source, device).launch
    return _C.Device(launch, _copy, stream, device.index or 0, allocate_bytes)
