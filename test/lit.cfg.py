"""Runs the tests with `lit test`. Parameters: build=DIR, and driver=plugin for stock mlir-opt."""

import os
import sys
from pathlib import Path

import lit.formats

root = Path(__file__).resolve().parent.parent
build = Path(lit_config.params.get("build", root / "build")).resolve()
driver = lit_config.params.get("driver", "npu-opt")

config.name = driver
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".test"]
config.excludes = ["Inputs"]
config.test_source_root = str(root / "test")
config.test_exec_root = str(build / "test" / driver)
config.environment["PATH"] = os.pathsep.join(
    [str(build / "bin"), "/usr/lib/llvm-22/bin", os.environ["PATH"]]
)
config.environment["XDG_CACHE_HOME"] = str(build / "test" / "cache")
config.substitutions += [
    ("%opt", "npu-opt"),
    ("%plugin", str(build / "lib" / "libNPUPlugin.so")),
    ("%python", sys.executable),
    ("%root", str(root)),
    ("%build", str(build)),
]
