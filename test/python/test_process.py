"""The package's life in a process: forks, long runs and older CPUs."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest
from processes import RUN_SCALE, SCALE, python


def test_a_forked_child_runs_kernels(tmp_path):
    child = (
        "import os\nif not os.fork(): os._exit(int(scale(x, 3.0).mean()))\nprint(os.wait()[1] >> 8)"
    )
    assert python(RUN_SCALE + child, tmp_path) == "3"


def test_memory_stays_flat_over_many_calls(tmp_path):
    calls = """
import resource
def peak_after(count):
    for k in range(count):
        scale(x[: k % 997], 2.0)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
before = peak_after(2000)
print(peak_after(100000) - before)
"""
    assert int(python(RUN_SCALE + calls, tmp_path)) < 1024


def test_kernels_share_their_mappings(tmp_path):
    """Linux gives a process about 65,000, and a kernel's code stays for good."""
    kernels = f"""
def mappings_after(constants):
    for k in constants:
        scaled = f"%k = arith.constant {{k}}.5 : f64 %y = npu.mul %x, %k"
        source = {SCALE!r}.replace("%y = npu.mul %x, %s", scaled)
        assert npu_mlir.compile(source)(x[:1], 0.0)[0, 0] == k + 0.5
    return len(open("/proc/self/maps").readlines())
before = mappings_after(range(10))
print(mappings_after(range(10, 110)) - before)
assert npu_mlir.statistics()["kernels_compiled"] > 110
"""
    assert int(python(RUN_SCALE + kernels, tmp_path)) < 10


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the levels are x86's")
@pytest.mark.parametrize("level", ["x86-64", "x86-64-v3"])
def test_older_cpus_give_the_same_values(level):
    selection = "every_half or casts or (math and (exp or tanh or erf or sin or log))"
    selection += " or (test_cpu_kernels and not larger)"
    files = [Path(__file__).with_name(f"test_{name}.py") for name in ("values", "cpu_kernels")]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", *files, "-k", selection],
        env={**os.environ, "NPU_MLIR_CPU": level, "NPU_RANDOM_LAYOUTS": "4"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-3000:]
