"""Compiles Triton kernels for a chip that is not there, with the Triton that is installed.

Stock Triton makes a binary for an H100. triton-ascend goes through its front end,
bishengir-compile and hivmc, up to the call of `bisheng`, which only CANN has.
"""

import contextlib
import importlib.util
import os
import platform
import re
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

import triton
from triton.backends.compiler import GPUTarget

IS_ASCEND = importlib.util.find_spec("triton.backends.ascend") is not None
CHIPS = {"ascend910b4": "Ascend910B4", "ascend-a5": "Ascend950PR_9579"}
LOCAL_BITS = {"ascend910b4": 8 * 196608, "ascend-a5": 8 * 253952}


class NoDevice:
    """Stands in for a driver, of which compiling needs only the chip's name."""

    def __init__(self, chip: GPUTarget) -> None:
        self.get_current_target = lambda: chip
        self.get_current_device = lambda: chip.arch  # Triton keeps its kernels by this.
        self.get_current_stream = lambda _device: 0


@dataclass
class Compilation:
    """One kernel that has reached `bisheng`."""

    local_bits: int
    is_double_buffered: bool  # Short of memory, the vendor's compiler gives that up unasked.
    lowered: str = field(repr=False)  # What it hands to hivmc.


@contextlib.contextmanager
def compiling_for(chip: GPUTarget, run: Any) -> Iterator[None]:
    def at_grid(kernel: Any, grid: Any) -> Any:
        return lambda *arguments, **options: run(kernel, arguments, grid, options)

    triton.runtime.driver.set_active(NoDevice(chip))
    try:
        with mock.patch.object(triton.JITFunction, "__getitem__", at_grid):
            yield
    finally:
        triton.runtime.driver.set_active(None)


def for_gpu() -> contextlib.AbstractContextManager[None]:
    """A launch then only compiles."""

    def run(kernel: Any, arguments: Any, grid: Any, options: Any) -> Any:
        return kernel.warmup(*arguments, grid=grid, enable_reflect_ftz=False, **options)

    return compiling_for(GPUTarget("cuda", 90, 32), run)


@contextlib.contextmanager
def for_ascend(target: str) -> Iterator[list[Compilation]]:
    """A launch then only compiles, and raises the vendor's error unless that reaches `bisheng`."""
    done: list[Compilation] = []
    real_run, real_warmup = subprocess.run, triton.JITFunction.warmup

    def run_and_look(command: list[str], **options: Any) -> Any:
        if not any(word.startswith("--target=") for word in map(str, command)):
            return real_run(command, **options)
        with tempfile.TemporaryDirectory() as kept:
            flags = [f"--save-temps={kept}", "--enable-print-memory-allocated-size"]
            options |= {"check": False, "cwd": kept}  # It leaves a report where it runs.
            ran = real_run([*command, *flags], **options)
            said = (ran.stdout + ran.stderr).decode(errors="replace")
            if "Cannot find bisheng" in said:
                bits = re.findall(r"UB\s+size\s*=\s*(\d+)", said)
                lowered = Path(kept, "module.hivm.opt.mlir").read_text()
                is_double = "enable-auto-multi-buffer to false" not in said
                done.append(Compilation(int(bits[-1]) if bits else 0, is_double, lowered))
        ran.check_returncode()
        return ran

    def warmup(kernel: Any, *arguments: Any, **options: Any) -> None:
        try:
            real_warmup(kernel, *arguments, **options)
        except Exception as error:
            if "Cannot find bisheng" not in str(error):
                raise

    def run(kernel: Any, arguments: Any, grid: Any, options: Any) -> None:
        warmup(kernel, *arguments, grid=grid, **options)

    with tempfile.TemporaryDirectory() as home, contextlib.ExitStack() as stack:
        # The two facts that triton-ascend reads from CANN and from the device.
        toolkit = Path(home, f"{platform.machine()}-linux")
        toolkit.mkdir()
        (toolkit / "ascend_toolkit_install.info").write_text("version=9.0.0")
        limits = "triton.backends.ascend.compiler._compile_device_limit"
        for patch in (
            mock.patch.dict(os.environ, ASCEND_HOME_PATH=home, TRITON_CACHE_DIR=home),
            mock.patch.dict(os.environ, TRITON_DUMP_DIR=home),
            mock.patch(limits, lambda _options: (False, 28, 56)),
            mock.patch.object(subprocess, "run", run_and_look),
            mock.patch.object(triton.JITFunction, "warmup", lambda *_, **__: None),
            compiling_for(GPUTarget("npu", CHIPS[target], 0), run),
        ):
            stack.enter_context(patch)
        yield done
