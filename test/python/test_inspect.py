"""npu_mlir.export."""

import subprocess

from harness import ramp
from processes import TOOLS

import npu_mlir


def test_export_is_read_by_the_tools():
    source = npu_mlir.export(lambda x: (x * 2).relu(), ramp(2, 3))
    lowered = subprocess.run(
        [TOOLS / "npu-opt", "--npu-pipeline"],
        input=source,
        capture_output=True,
        text=True,
        check=True,
    )
    assert lowered.stdout.count("npu.launch") == 1
    assert npu_mlir.compile(lowered.stdout)(ramp(2, 3)).tolist() == (ramp(2, 3) * 2).relu().tolist()
