"""Runs the tests with `lit test`. Parameters: build=DIR, and driver=plugin for stock mlir-opt.

With emulated=1, DIR/bin holds scripts that run another processor's tools.
"""

import os
import sys
from pathlib import Path

import lit.formats

root = Path(__file__).resolve().parent.parent
build = Path(lit_config.params.get("build", root / "build")).resolve()
driver = lit_config.params.get("driver", "npu-opt")
plugin = build / "lib" / "libNPUPlugin.so"
stock_opt = f"{sys.executable} -S {root / 'test' / 'Inputs' / 'stock_opt.py'} {plugin}"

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
# Stock tools cannot load, and plain C programs cannot link, code that needs a sanitizer's runtime.
is_emulated = "emulated" in lit_config.params
is_plain = not is_emulated and "NPU_SANITIZE:BOOL=ON" not in (build / "CMakeCache.txt").read_text()
if is_plain:
    config.available_features.add("plain-build")
else:
    config.environment["ASAN_OPTIONS"] = "allocator_may_return_null=1"
if (root / "build" / "jax").exists():
    config.available_features.add("jax")
# Five seconds of CPU time and 2 GB. ASan reserves terabytes of addresses, so it gets no such cap.
capped = "prlimit --cpu=5 --core=0" + " --as=2000000000" * is_plain
config.substitutions += [
    ("%opt", stock_opt if driver == "plugin" else "npu-opt"),
    ("%stock_opt", stock_opt),
    ("%capped", capped),
    ("%check_all", f"{sys.executable} {root / 'test' / 'Inputs' / 'check_all.py'}"),
    ("%plugin", str(plugin)),
    ("%python", sys.executable),
    ("%root", str(root)),
    ("%build", str(build)),
]
