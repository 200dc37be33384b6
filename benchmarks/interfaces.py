"""Times each tool as users call it, from start to exit, beside what they would use instead."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from passes import UPSTREAM, synthetic

BUILD = Path(__file__).resolve().parents[1] / "build"
STOCK_OPT = "mlir-opt-22"
STOCK_RUN = [
    "mlir-runner-22",
    "-e",
    "call",
    "--entry-point-result=void",
    "--shared-libs=/usr/lib/llvm-22/lib/libmlir_c_runner_utils.so",
]
OPS = (10, 2000)
REPEATS = 5

# Stock MLIR's way to run a program: it needs a caller, and takes no arguments of its own.
CALLER = """
func.func @call() {
  %rows = arith.constant 8 : index
  %one = arith.constant 1.0 : f32
  %x = tensor.splat %one[%rows] : tensor<?x64xf32>
  %weights = arith.constant dense<0.01> : tensor<64x64xf32>
  func.call @main(%x, %x, %weights)
    : (tensor<?x64xf32>, tensor<?x64xf32>, tensor<64x64xf32>) -> tensor<?x64xf32>
  return
}"""
TO_LLVM = [
    "--one-shot-bufferize=bufferize-function-boundaries",
    *("--convert-linalg-to-loops", "--expand-strided-metadata", "--lower-affine"),
    *("--convert-scf-to-cf", "--convert-to-llvm", "--reconcile-unrealized-casts"),
]
IN_PYTHON = """
import sys, numpy, npu_mlir
x = numpy.ones((8, 64), "float32")
npu_mlir.compile(open(sys.argv[1]).read())(x, x, numpy.full((64, 64), 0.01, "float32"))
"""

Command = list[str | Path]


def seconds(*commands: Command) -> float:
    """The best of a few runs of the commands, one after another, with the kernel cache off."""
    times: list[float] = []
    while len(times) < REPEATS and sum(times) < REPEATS:
        start = time.perf_counter()
        for command in commands:
            subprocess.run(
                command,
                check=True,
                capture_output=True,
                env=os.environ | {"NPU_MLIR_CACHE_MB": "0"},
            )
        times.append(time.perf_counter() - start)
    return min(times)


def measure(ops: int) -> Iterator[tuple[str, float, float]]:
    """Each interface, its time, and its peer's."""
    tool, plugin = lambda name: BUILD / "bin" / name, BUILD / "lib" / "libNPUPlugin.so"
    with tempfile.TemporaryDirectory() as folder:
        source, called, lowered, llvm = (Path(folder, f"{name}.mlir") for name in "abcd")
        source.write_text(synthetic("layers", ops))
        called.write_text(source.read_text() + CALLER)

        fusing = seconds([STOCK_OPT, source, *UPSTREAM])
        yield (
            "`npu-opt`",
            seconds([tool("npu-opt"), source, "--npu-pipeline", "-o", lowered]),
            fusing,
        )
        loads = [f"--load-{kind}-plugin={plugin}" for kind in ("dialect", "pass")]
        pipeline = "--pass-pipeline=builtin.module(npu-pipeline)"
        yield "the plugin", seconds([STOCK_OPT, *loads, pipeline, source]), fusing

        running = seconds(
            [STOCK_OPT, called, *UPSTREAM, *TO_LLVM, "-o", llvm],
            [*STOCK_RUN, llvm],
        )
        yield "`npu-run`", seconds([tool("npu-run"), source, "--seed=1"]), running
        yield "`npu_mlir.compile`", seconds([sys.executable, "-c", IN_PYTHON, source]), running

        translating = seconds(["mlir-translate-22", "--mlir-to-llvmir", llvm])
        for kind in ("ascend", "triton"):
            ours = seconds([tool("npu-translate"), f"--emit={kind}", lowered])
            yield f"`npu-translate --emit={kind}`", ours, translating


if __name__ == "__main__":
    for count in map(int, sys.argv[1:]) if sys.argv[1:] else OPS:
        for row in measure(count):
            print(count, *row, flush=True)
