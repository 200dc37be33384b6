"""Runs `npu-run --seed 1 --check` on each public function of a file."""

import re
import subprocess
import sys
from pathlib import Path

path, *flags = sys.argv[1:]
entries = re.findall(r"^func\.func @(\w+)", Path(path).read_text(), re.M)
assert entries, f"{path} has no public function"
for entry in entries:
    command = ["npu-run", path, "--entry", entry, "--seed", "1", "--check", *flags]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
