"""Damages a target file and a module at random. Each must be accepted, or get an error."""

import random
import re
import subprocess
import sys
from pathlib import Path

TOKEN = re.compile(r"\w+|\s+|.")
rng = random.Random(0)


def mangled(text: str) -> str:
    tokens = TOKEN.findall(text)
    for _ in range(rng.randint(1, 2)):
        at = rng.randrange(len(tokens))
        alike = [token for token in tokens if token.isalnum() == tokens[at].isalnum()]
        tokens[at] = rng.choice([*alike, "", "?", "0", "-1", "9" * 20])
    return "".join(tokens)


def check(flags: list[str], text: str) -> None:
    done = subprocess.run(["npu-opt", *flags], input=text, capture_output=True, text=True)
    assert done.returncode == (1 if "error:" in done.stderr else 0), done.stderr[-3000:]
    assert "Sanitizer" not in done.stderr and "runtime error" not in done.stderr, done.stderr


target, module, scratch = map(Path, sys.argv[1:4])
count = int(sys.argv[4])
for _ in range(count):
    scratch.write_text(mangled(target.read_text()))
    check([f"--npu-pipeline=target={scratch}"], "")
code = re.sub(r"//.*", "", module.read_text())
check(
    ["--split-input-file", "--npu-pipeline", "--npu-lower-to-upstream"],
    "// -----\n".join(mangled(code) for _ in range(20 * count)),
)
