"""The checks. A process takes a whole batch of programs, since starting one costs the most."""

import os
import re
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from program import Program

PASSES = [
    "promote-types",
    "legalize-scalars",
    "fuse-pointwise",
    "concretize-allocs",
    "lower-to-kernels",
]
QUICK = {"NPU_MLIR_OPTIMISE_HOST": "0", "NPU_MLIR_CACHE_MB": "0", "OMP_NUM_THREADS": "1"}
Texts = dict[int, str]  # By seed.


def run(command: list[str], text: str) -> subprocess.CompletedProcess[str]:
    """The limit on CPU seconds is only there so that a hang is reported."""
    limited = ["prlimit", "--cpu=300", *command]
    return subprocess.run(
        limited, input=text, capture_output=True, text=True, env=os.environ | QUICK
    )


def problem(done: subprocess.CompletedProcess[str]) -> str | None:
    if found := re.search(r"(error|warning): .*", done.stderr):
        return found[0]
    return f"exit status {done.returncode}" if done.returncode else None


@dataclass
class Batch:
    programs: dict[int, Program]
    target: str
    first_passes: list[str]
    failures: dict[int, str] = field(default_factory=dict)

    def sources(self) -> Texts:
        return {seed: f"module {{\n{program.text()}}}\n" for seed, program in self.programs.items()}

    def optimise(self, passes: list[str], modules: Texts) -> Texts:
        """Leaves out the modules that fail."""
        if not passes or not modules:
            return modules
        pipeline = ",".join(f"npu-{name}{{target={self.target}}}" for name in passes)
        flags = ["--mlir-disable-threading", "--mlir-print-local-scope"]
        flags.append("--mlir-diagnostic-verbosity-level=warnings")
        flags.append(f"--pass-pipeline=builtin.module(builtin.module({pipeline}))")
        done = run(["npu-opt", *flags], f"module {{\n{''.join(modules.values())}}}")
        if not (failure := problem(done)):
            printed = re.findall(r"^  module .*?^  }\n", done.stdout, re.DOTALL | re.MULTILINE)
            return dict(zip(modules, printed, strict=True))
        items = list(modules.items())
        if len(items) == 1:
            self.failures.setdefault(items[0][0], f"{', '.join(passes)}: {failure}")
            return {}
        left, right = dict(items[::2]), dict(items[1::2])
        return self.optimise(passes, left) | self.optimise(passes, right)

    def expect_equal(self, found: Texts, expected: Texts, failure: str) -> None:
        for seed in found.keys() & expected.keys():
            if found[seed] != expected[seed]:
                self.failures.setdefault(seed, failure)

    def optimise_twice(self, name: str, modules: Texts) -> Texts:
        once = self.optimise([name], modules)
        self.expect_equal(self.optimise([name], once), once, f"--npu-{name} changes its own output")
        return once

    def check_ir(self) -> None:
        """Each pass is idempotent, and the pipeline gives the same verified IR every time."""
        modules = self.sources()
        lowered = self.optimise_twice("pipeline", modules)
        for name in PASSES:
            modules = self.optimise_twice(name, modules)
        self.expect_equal(modules, lowered, "the passes one at a time differ from the pipeline")

    def check_values(self) -> None:
        """After any passes and then the pipeline, the results are those of stock MLIR."""
        sources = self.sources()
        with tempfile.TemporaryDirectory() as folder:
            runs = {}
            for seed, module in self.optimise(self.first_passes, sources).items():
                ours, stock = Path(folder, f"{seed}.mlir"), Path(folder, f"{seed}.stock.mlir")
                ours.write_text(module)
                stock.write_text(sources[seed])
                words = [str(ours), f"--reference={stock}", f"--target={self.target}"]
                runs[seed] = "\t".join([*words, "-o", os.devnull, *self.programs[seed].flags()])
            while runs:
                done = run(["npu-run", "--batch", "-"], "\n".join(runs.values()))
                passed = done.stderr.count("check passed")
                if failure := problem(done):
                    self.failures.setdefault(list(runs)[min(passed, len(runs) - 1)], failure)
                elif passed != len(runs):
                    raise RuntimeError(f"npu-run checked {passed} of {len(runs)} programs")
                runs = dict(list(runs.items())[passed + 1 :])
