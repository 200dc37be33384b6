"""Gives each distinct kernel of some models to Huawei's compiler, and prints the share accepted.

Needs `pip install --no-deps ascendnpu-ir`. Finds npu-opt in $NPU_MLIR_BUILD/bin or build/bin.
"""

import argparse
import collections
import functools
import importlib.util
import json
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

BUILD = Path(os.environ.get("NPU_MLIR_BUILD", Path(__file__).resolve().parent.parent / "build"))
SECONDS = 120
LOWER_TOSA = (
    "--pass-pipeline=builtin.module(func.func("
    "tosa-to-linalg-named,tosa-to-linalg,tosa-to-arith,tosa-to-tensor))"
)


@dataclass
class Kernel:
    text: str
    manifest: dict[str, Any]


def run(command: list[str | Path], text: str = "") -> str:
    done = subprocess.run(command, input=text, capture_output=True, text=True, timeout=300)
    if done.returncode:
        raise RuntimeError(f"{Path(command[0]).name} failed: {done.stderr[:2000]}")
    return done.stdout


def tool(name: str) -> Path:
    return BUILD / "bin" / name


def vendor_folder() -> Path:
    spec = importlib.util.find_spec("ascendnpuir")
    if spec is None or spec.origin is None:
        raise RuntimeError("no vendor compiler; run pip install --no-deps ascendnpu-ir")
    return Path(spec.origin).parent


def export(program: str, target: str, lowering: str = "--npu-pipeline") -> list[Kernel]:
    if re.search(r'= "?tosa\.', program):
        program = run([tool("npu-opt"), LOWER_TOSA], program)
    lowered = run([tool("npu-opt"), f"{lowering}=target={target}"], program)
    with tempfile.TemporaryDirectory() as folder:
        manifest = Path(folder, "manifest.json")
        text = run([tool("npu-translate"), "--emit=ascend", "--manifest", manifest], lowered)
        entries = json.loads(manifest.read_text())["kernels"]
    parts = text.split("// -----\n") if entries else []
    return [Kernel(*pair) for pair in zip(parts, entries, strict=True)]


@functools.cache
def library_has(architecture: str, function: str) -> bool:
    return f"_mlir_ciface_{function.removeprefix('_mlir_ciface_')}".encode() in library(
        architecture
    )


@functools.cache
def library(architecture: str) -> bytes:
    return (vendor_folder() / "lib" / f"meta_op.aiv.{architecture}.bc").read_bytes()


def unfinished_work(module: str) -> str | None:
    """The compiler passes on ops that it cannot lower, and calls that nothing will resolve."""
    if left := re.search(r'(?:= |  )"?((linalg|hfusion|tensor|bufferization)\.\w+)', module):
        return f"{left[1]} is not lowered"
    architecture = "c310" if "dav-c310" in module else "c220"
    for function in re.findall(r"func\.func private @(\w+)\(.*[^{]$", module, re.MULTILINE):
        if not library_has(architecture, function):
            return f"the vendor's library lacks {function}"
    return None


def refusal(text: str, flags: list[str], seconds: int = SECONDS) -> str | None:
    """Why bishengir-compile does not get as far as its closed last stage, or None if it does."""
    binaries = vendor_folder() / "bin"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.mlir").write_text(text)
        # It starts its A5 variant by name, and coreutils' timeout stops both.
        done = subprocess.run(
            ["timeout", str(seconds), "bishengir-compile", "kernel.mlir", *flags]
            + ["--save-temps=.", "-o", "kernel"],
            cwd=folder,
            env=os.environ | {"PATH": f"{binaries}{os.pathsep}{os.environ['PATH']}"},
            capture_output=True,
            text=True,
            errors="replace",
        )
        module = Path(folder, "module.hivm.opt.mlir")
        if module.exists():
            return unfinished_work(module.read_text())
    lines = [line for line in done.stderr.splitlines() if line and "hivmc" not in line]
    causes = [line for line in lines if "Failed to run" not in line]
    return (causes or lines or [f"exit status {done.returncode}"])[0]


def report(models: list[Path], target: str) -> bool:
    """Prints a line for each model and each refusal, and returns whether all were accepted."""
    verdicts: dict[str, bool] = {}
    forms: collections.Counter[str] = collections.Counter()
    for model in models:
        kernels = {
            kernel.text.strip().replace(f"@{kernel.manifest['name']}(", "@kernel("): kernel.manifest
            for kernel in export(model.read_text(), target)
        }
        for text, manifest in kernels.items():
            if text not in verdicts:
                cause = refusal(text, manifest["flags"])
                verdicts[text] = cause is None
                forms[manifest["form"]] += 1
                if cause:
                    print(f"  refused {manifest['name']} ({manifest['form']}): {cause}")
        print(f"{model.name}: {sum(verdicts[text] for text in kernels)} of {len(kernels)}")
    accepted, total = sum(verdicts.values()), len(verdicts)
    print(f"{target}: {accepted} of {total} distinct kernels ({accepted / max(total, 1):.1%})")
    print("forms:", ", ".join(f"{count} {form}" for form, count in forms.most_common()))
    return accepted == total


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, help="MLIR files, in linalg or TOSA")
    parser.add_argument("--target", default="ascend910b4")
    options = parser.parse_args()
    try:
        return 0 if report(options.models, options.target) else 1
    except (OSError, RuntimeError, subprocess.TimeoutExpired) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
