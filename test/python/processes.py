"""For tests that start processes: the tools, a new Python, and a small program for it."""

import os
import subprocess
import sys
from pathlib import Path

TOOLS = Path(os.environ.get("NPU_MLIR_BUILD", Path(__file__).parents[2] / "build")) / "bin"
SCALE = """
func.func @scale(%x: tensor<?x3xf32>, %s: f64) -> tensor<?x3xf32> {
  %y = npu.mul %x, %s : (tensor<?x3xf32>, f64) -> tensor<?x3xf32>
  return %y : tensor<?x3xf32>
}
"""
RUN_SCALE = f"""
import numpy, npu_mlir
scale = npu_mlir.compile({SCALE!r})
x = numpy.ones((100000, 3), "f")
assert (scale(x, 2.0) == 2).all()
"""


def python(code, cache, **settings):
    environment = {**os.environ, "XDG_CACHE_HOME": str(cache), **settings}
    done = subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True, timeout=100
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
