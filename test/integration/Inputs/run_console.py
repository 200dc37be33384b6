"""Runs the console blocks of a page. Each line after a command must be part of its output.

The blocks that need JAX's environment run only with --jax, and then only they do.
"""

import re
import subprocess
import sys
from pathlib import Path

blocks = re.findall(r"^```console\n(.*?)^```", Path(sys.argv[1]).read_text(), re.M | re.S)
blocks = [block for block in blocks if ("build/jax" in block) == ("--jax" in sys.argv)]
assert blocks, "the page has no commands"
for block in blocks:
    lines = block.splitlines()
    script = [line.removeprefix("$ ") for line in lines if line.startswith(("$ ", "    "))]
    output = subprocess.run(
        ["bash", "-e", "-o", "pipefail", "-c", "\n".join(["exec 2>&1", *script])],
        stdout=subprocess.PIPE,
        text=True,
    )
    assert output.returncode == 0, output.stdout
    rest = output.stdout
    for expected in (line for line in lines if not line.startswith(("$ ", "    "))):
        _, found, rest = rest.partition(expected)
        assert found, f"expected {expected!r} in:\n{output.stdout}"
