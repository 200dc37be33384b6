"""Measures the passes beside upstream's fusion: steps, bytes, peak memory and compile time."""

import argparse
import math
import os
import random
import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

NPU_OPT = os.environ.get("NPU_OPT", str(Path(__file__).resolve().parents[1] / "build/bin/npu-opt"))
UPSTREAM = ["--convert-elementwise-to-linalg", "--linalg-fuse-elementwise-ops"]
CLEAN = ["--canonicalize", "--cse"]
BUFFERIZE = ["--one-shot-bufferize=bufferize-function-boundaries", *CLEAN, "--canonicalize"]
DEALLOCATE = ["--buffer-deallocation-pipeline", "--optimize-allocation-liveness"]
STEP = re.compile(
    r"^\s*(npu\.launch|memref\.copy|linalg\.(copy|fill|map|broadcast|transpose|generic))\b.*", re.M
)
MEMREF = re.compile(r"memref<((?:\d+x)*)[a-z]+(\d+)")
MIB = 1 << 20


def optimise(path: Path, flags: list[str]) -> str:
    command = [NPU_OPT, str(path), "--mlir-elide-elementsattrs-if-larger=16", *flags]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def bytes_named(line: str) -> int:
    """A table counts only as many elements as the last operand, the destination, has."""
    operands = [
        (math.prod(map(int, shape.split("x")[:-1])), math.ceil(int(bits) / 8))
        for shape, bits in MEMREF.findall(line)
    ]
    return sum(min(elements, operands[-1][0]) * width for elements, width in operands)


def steps(buffered: str) -> list[int]:
    """The bytes of the operands of each pass over memory. A kernel counts at its launches."""
    host = re.sub(r"^  npu\.kernel .*?^  }", "", buffered, flags=re.M | re.S)
    return [bytes_named(step[0]) for step in STEP.finditer(host) if '"reduction"' not in step[0]]


def peak_bytes(deallocated: str) -> int:
    live: dict[str, int] = {}
    peak = 0
    for line in deallocated.splitlines():
        if allocation := re.match(r"\s*(%\w+) = memref\.alloc\(", line):
            live[allocation[1]] = bytes_named(line)
            peak = max(peak, sum(live.values()))
        elif release := re.match(r"\s*memref\.dealloc (%\w+)", line):
            live.pop(release[1], None)
    return peak


@dataclass
class Cost:
    seconds: float  # In the passes alone: no parsing, verifying or printing.
    resident_bytes: int


def cost(path: Path, flags: list[str], repeats: int) -> Cost:
    quiet = ["--mlir-disable-threading", "--verify-each=false", "--emit-bytecode", "-o", os.devnull]
    runs = []
    for _ in range(repeats):
        command = [NPU_OPT, str(path), *flags, *quiet, "--mlir-timing"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            report = process.stderr.read() if process.stderr else ""
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise SystemExit(report)
        rows = re.findall(r"^ +([\d.]+) \( *[\d.]+%\)  (\S+)", report, re.M)
        seconds = sum(
            float(s) for s, name in rows if name not in ("Parser", "Output", "Rest", "Total")
        )
        runs.append(Cost(seconds, usage.ru_maxrss * 1024))
    return min(runs, key=lambda run: run.seconds)


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))


def measure_models(paths: list[Path], repeats: int) -> None:
    header("model (upstream → ours)", "steps", "MiB moved", "peak MiB", "fusion, ms", "speed-up")
    for path in paths:
        both = [*UPSTREAM, *CLEAN, *BUFFERIZE], ["--npu-pipeline", *BUFFERIZE]
        moved = [steps(optimise(path, flags)) for flags in both]
        peaks = [peak_bytes(optimise(path, flags + DEALLOCATE)) for flags in both]
        times = [cost(path, f, repeats).seconds for f in (UPSTREAM, ["--npu-fuse-pointwise"])]
        row(
            path.stem,
            " → ".join(str(len(each)) for each in moved),
            " → ".join(f"{sum(each) / MIB:.1f}" for each in moved),
            " → ".join(f"{each / MIB:.2f}" for each in peaks),
            " → ".join(f"{each * 1000:.1f}" for each in times),
            f"{times[0] / times[1]:.1f}x" if times[1] else "too fast to tell",
        )


def synthetic(shape: str, count: int) -> str:
    """Binary ops in a chain; in a dag, each also reads one of the last 16; layers adds matmuls."""
    rng = random.Random(0)
    tensor, weights = "tensor<?x64xf32>", "tensor<64x64xf32>"
    lines = [
        "#map = affine_map<(row, column) -> (row, column)>",
        '#loops = {indexing_maps = [#map, #map, #map], iterator_types = ["parallel", "parallel"]}',
        f"func.func @main(%t0: {tensor}, %t1: {tensor}, %weights: {weights}) -> {tensor} {{",
        "%zero = arith.constant 0 : index",
        f"%rows = tensor.dim %t1, %zero : {tensor}",
        f"%empty = tensor.empty(%rows) : {tensor}",
    ]
    for last in range(1, count + 1):
        other = rng.randint(max(0, last - 15), last) if shape == "dag" else 0
        if shape == "layers" and last % 9 == 0:
            op = f"matmul ins(%t{last}, %weights : {tensor}, {weights}) outs(%t0 : {tensor})"
        else:
            scalar = rng.choice(["addf", "subf", "mulf", "maximumf"])
            op = (
                f"generic #loops ins(%t{last}, %t{other} : {tensor}, {tensor})"
                f" outs(%empty : {tensor}) {{ ^bb0(%p: f32, %q: f32, %old: f32):"
                f" %new = arith.{scalar} %p, %q : f32 linalg.yield %new : f32 }}"
            )
        lines.append(f"%t{last + 1} = linalg.{op} -> {tensor}")
    return "\n".join([*lines, f"return %t{count + 1} : {tensor}", "}"])


def measure_growth(count: int, repeats: int, with_upstream: bool) -> None:
    header("shape", "fusion, ms", "upstream, ms", "pipeline, ms", "at 10x the ops", "MiB", "at 10x")
    for shape in ("chain", "dag", "layers"):
        with tempfile.TemporaryDirectory() as folder:
            small, large = Path(folder, "small.mlir"), Path(folder, "large.mlir")
            small.write_text(synthetic(shape, count))
            large.write_text(synthetic(shape, 10 * count))
            fusion = cost(small, ["--npu-fuse-pointwise"], repeats).seconds
            theirs = cost(small, UPSTREAM, 1).seconds if with_upstream else None
            first, second = (cost(path, ["--npu-pipeline"], repeats) for path in (small, large))
        row(
            f"{shape} {count}",
            f"{fusion * 1000:.0f}",
            f"{theirs * 1000:.0f} ({theirs / fusion:.0f}x)" if theirs else "not run",
            f"{first.seconds * 1000:.0f}",
            f"{second.seconds / first.seconds:.1f}x",
            first.resident_bytes // MIB,
            f"{second.resident_bytes / first.resident_bytes:.1f}x",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, help="linalg files with static shapes")
    parser.add_argument("--ops", type=int, default=10_000, help="in each synthetic program, or 0")
    parser.add_argument("--repeats", type=int, default=3, help="the best time counts")
    parser.add_argument("--quick", action="store_true", help="skip upstream's quadratic runs")
    options = parser.parse_args()
    if options.models:
        measure_models(options.models, options.repeats)
    if options.ops:
        measure_growth(options.ops, options.repeats, not options.quick)


if __name__ == "__main__":
    main()
