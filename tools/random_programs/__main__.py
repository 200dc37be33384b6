"""Checks the compiler on seeded random programs, and shrinks those that fail."""

import argparse
import random
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from generate import generate
from program import Program

HERE = Path(__file__).resolve().parent
TARGETS = ["ascend910b4", "ascend910b4", "cpu", "ascend310p", str(HERE / "cramped.yaml")]
PASSES = ["promote-types", "legalize-scalars", "fuse-pointwise", "concretize-allocs"]
BATCH = 50
TIME_LIMIT = 300  # Seconds, only so that a hang is reported.


class Failure(Exception):
    pass


def run(command: list[str], text: str) -> str:
    try:
        done = subprocess.run(
            command, input=text, capture_output=True, text=True, timeout=TIME_LIMIT
        )
    except subprocess.TimeoutExpired:
        raise Failure(f"{command[0]} does not end") from None
    if done.returncode or "warning:" in done.stderr:
        lines = [line for line in done.stderr.splitlines() if "error" in line or "warning" in line]
        raise Failure(f"{command[0]} exits with {done.returncode}: {lines[:1]}")
    return done.stdout


def optimise(passes: list[str], target: str, text: str) -> str:
    flags = [f"--npu-{name}=target={target}" for name in passes]
    return run(["npu-opt", "--split-input-file", "--mlir-print-local-scope", *flags], text)


def check_ir(target: str, *programs: Program) -> None:
    """Each pass is idempotent, and the pipeline gives the same verified IR every time."""
    text = "// -----\n".join(program.text() for program in programs)
    lowered = optimise(["pipeline"], target, text)
    if optimise(["pipeline"], target, lowered) != lowered:
        raise Failure("--npu-pipeline changes its own output")
    for name in [*PASSES, "lower-to-kernels"]:
        text = optimise([name], target, text)
        if optimise([name], target, text) != text:
            raise Failure(f"--npu-{name} changes its own output")
    if text != lowered:
        raise Failure("the passes give other IR one at a time than as a pipeline")


def check_values(target: str, first_passes: list[str], program: Program) -> None:
    """After any passes and then the pipeline, the results are those of stock MLIR."""
    text = program.text()
    with tempfile.NamedTemporaryFile("w", suffix=".mlir") as reference:
        reference.write(text)
        reference.flush()
        flags = [f"--input={literal}" for literal in program.inputs()]
        flags += ["--target", target, "--reference", reference.name]
        run(
            ["npu-run", "-", *flags], optimise(first_passes, target, text) if first_passes else text
        )


def failure_of(check: Callable[..., None], *programs: Program) -> str | None:
    try:
        check(*programs)
    except Failure as failure:
        return str(failure)
    return None


def shrink(check: Callable[..., None], program: Program) -> Program:
    position = 0
    while position < len(candidates := list(program.smaller())):
        if failure_of(check, candidates[position]):
            program = candidates[position]
        else:
            position += 1
    return program


def passes(seed: int, check: "partial[None]", shrinks: bool) -> bool:
    program = generate(seed)
    if not (failure := failure_of(check, program)):
        return True
    if shrinks:
        program = shrink(check, program)
        failure = failure_of(check, program)
    print(f"// seed {seed}, {check.args}: {failure}", flush=True)
    if shrinks:
        inputs = shlex.join(f"--input={literal}" for literal in program.inputs())
        print(f"// {inputs}\n{program.text()}", flush=True)
    return False


def main() -> int:
    parser = argparse.ArgumentParser("random_programs", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--only", choices=["ir", "values"], help="run one kind of check")
    parser.add_argument("--no-shrink", dest="shrinks", action="store_false")
    parser.add_argument("--print", action="store_true", help="print the programs and check nothing")
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.count)
    if options.print:
        print("// -----\n".join(generate(seed).text() for seed in seeds))
        return 0
    failed: set[int] = set()
    for start in range(0, len(seeds), BATCH * len(TARGETS)):
        for number, target in enumerate(TARGETS):
            batch = [s for s in seeds[start:][: BATCH * len(TARGETS)] if s % len(TARGETS) == number]
            check = partial(check_ir, target)
            if batch and options.only != "values" and failure_of(check, *map(generate, batch)):
                failed.update(failing(batch, check, options.shrinks))
            for seed in batch if options.only != "ir" else []:
                rng = random.Random(seed)
                first = rng.sample([*PASSES, "lower-to-kernels"], rng.choice([0, 0, 1, 3]))
                # Kernels are final, so what the target lacks must be gone before they are made.
                if "lower-to-kernels" in first:
                    first.insert(first.index("lower-to-kernels"), "legalize-scalars")
                if not passes(seed, partial(check_values, target, first), options.shrinks):
                    failed.add(seed)
    print(f"{len(seeds) - len(failed)} programs passed, {len(failed)} failed")
    return int(bool(failed))


def failing(seeds: list[int], check: "partial[None]", shrinks: bool) -> list[int]:
    """Bisects a batch that failed."""
    if len(seeds) == 1:
        return [] if passes(seeds[0], check, shrinks) else seeds
    halves = seeds[: len(seeds) // 2], seeds[len(seeds) // 2 :]
    bad = [half for half in halves if failure_of(check, *map(generate, half))]
    return [seed for half in bad for seed in failing(half, check, shrinks)]


if __name__ == "__main__":
    sys.exit(main())
