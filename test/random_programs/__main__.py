"""Checks the compiler on seeded random programs, and shrinks those that fail."""

import argparse
import random
import shlex
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from checks import PASSES, Batch
from generate import generate
from program import Program

HERE = Path(__file__).resolve().parent
BUILT_IN_TARGETS = sorted(path.stem for path in HERE.parents[1].glob("targets/*.yaml"))
TARGETS = [*BUILT_IN_TARGETS, str(HERE / "cramped.yaml")]
ROUND = 250 * len(TARGETS)  # In a round of seeds, each target has one batch and one pass order.
CHECKS = {"ir": Batch.check_ir, "values": Batch.check_values}


def first_passes(rng: random.Random) -> list[str]:
    passes = rng.sample(PASSES, rng.choice([0, 0, 0, 1, 1, 2, 3, 5]))
    # Kernels are final, so what the target lacks must be gone before they are made.
    if "lower-to-kernels" in passes:
        passes.insert(passes.index("lower-to-kernels"), "legalize-scalars")
    return passes


def batches(seeds: range) -> Iterator[Batch]:
    """A seed alone decides its program, target and pass order."""
    groups: dict[int, list[int]] = {}
    for seed in seeds:
        groups.setdefault(seed - seed % ROUND + seed % len(TARGETS), []).append(seed)
    for key, group in groups.items():
        programs = {seed: generate(seed) for seed in group}
        yield Batch(programs, TARGETS[key % len(TARGETS)], first_passes(random.Random(key)))


def shrink(check: Callable[[Batch], None], batch: Batch, seed: int) -> tuple[Program, str]:
    program, failure = batch.programs[seed], batch.failures[seed]
    while True:
        smaller = Batch(dict(enumerate(program.smaller())), batch.target, batch.first_passes)
        check(smaller)
        if not smaller.failures:
            return program, failure
        best = min(smaller.failures, key=lambda n: len(smaller.programs[n].statements))
        program, failure = smaller.programs[best], smaller.failures[best]


def main() -> int:
    parser = argparse.ArgumentParser("random_programs", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--only", choices=CHECKS, help="run one kind of check")
    parser.add_argument("--no-shrink", dest="shrinks", action="store_false")
    parser.add_argument("--print", action="store_true", help="print the programs and check nothing")
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.count)
    if options.print:
        print("// -----\n".join(generate(seed).text() for seed in seeds))
        return 0
    failed: set[int] = set()
    for batch in batches(seeds):
        for kind in [options.only] if options.only else CHECKS:
            batch.failures.clear()
            CHECKS[kind](batch)
            failed.update(batch.failures)
            for seed, failure in sorted(batch.failures.items()):
                order = f" after {batch.first_passes}" if kind == "values" else ""
                print(f"// seed {seed}, {kind} on {batch.target}{order}: {failure}", flush=True)
                if options.shrinks:
                    program, failure = shrink(CHECKS[kind], batch, seed)
                    print(f"// {failure}\n// {shlex.join(program.flags())}\n{program.text()}")
    print(f"{len(seeds) - len(failed)} programs passed, {len(failed)} failed")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
