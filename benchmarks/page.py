"""Measures everything, and rewrites docs/benchmarks.md and its plot."""

import os
import platform
import re
import tempfile
import textwrap
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import first_call
import interfaces
import run_time
import stock
import torch
from held_out import HELD_OUT
from models import MODELS, peak_megabytes, training_step
from torch._inductor.cpu_vec_isa import pick_vec_isa
from workloads import WORKLOADS

DOCS = Path(__file__).resolve().parents[1] / "docs"
SIZES = dict(zip(run_time.SIZES, ("4K", "256K", "16M"), strict=True))


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows))


def prose(text: str) -> str:
    return textwrap.fill(" ".join(text.split()), 100, break_on_hyphens=False)


def times(ratios: Iterable[float]) -> str:
    return f"{geometric_mean(ratios):.2f}x"


def losses(named: Iterable[tuple[str, int, float]]) -> str:
    return (
        ", ".join(
            f"`{name}` at {SIZES[size]} ({ratio:.2f}x)" for name, size, ratio in named if ratio < 1
        )
        or "none"
    )


def plot(rows: list[list[run_time.Timing]]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 12), layout="constrained")
    axes = figure.subplots()
    for column, label in enumerate(SIZES.values()):
        axes.plot(
            [row[column].ratio("inductor") for row in rows],
            [row[0].name for row in rows],
            "osD"[column],
            label=f"{label} elements",
        )
    axes.axvline(1, color="black", linewidth=1)
    axes.axhline(len(WORKLOADS) - 0.5, color="black", linewidth=1, linestyle=":")
    axes.margins(y=0.01)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_xlabel("Inductor's time over npu_mlir's; held out below the dotted line")
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(DOCS / "benchmarks.png", dpi=90)


def against_inductor() -> list[str]:
    workloads = [*WORKLOADS, *HELD_OUT]
    rows = [[run_time.measure(workload, size) for size in SIZES] for workload in workloads]
    tuned = len(WORKLOADS)
    plot(rows)

    lost = losses((t.name, t.size, t.ratio("inductor")) for row in rows for t in row)
    as_eager = ", ".join(
        f"`{t.name}` at {SIZES[t.size]} is "
        f"{run_time.measure(workload, t.size, rounds_as_eager=True).ratio('inductor'):.2f}x"
        for workload, row in zip(workloads, rows, strict=True)
        for t in row
        if t.name.endswith("f16") and t.ratio("inductor") < 1
    )
    summary = [
        [
            f"{peer}, {name}",
            *(times(row[i].ratio(peer) for row in part) for i in range(len(SIZES))),
            times(t.ratio(peer) for row in part for t in row),
        ]
        for peer, name, part in (
            ("inductor", "all workloads", rows),
            ("inductor", "those tuned on", rows[:tuned]),
            ("inductor", "those held out", rows[tuned:]),
            ("eager", "all workloads", rows),
        )
    ]
    details = [
        [
            f"`{row[0].name}`",
            *(f"{t.seconds['npu_mlir'] * 1e6:,.0f} µs, {t.ratio('inductor'):.2f}x" for t in row),
            f"{row[-1].ratio('copy'):.0%}",
        ]
        for row in rows
    ]
    return [
        "## Run time through torch.compile",
        prose(
            f"""The whole call is timed, with Dynamo's guards and the allocation of results.
            Kernels were tuned on the first {tuned} workloads, and on none of the others. The copy
            moves as many bytes between buffers that are already mapped. A ratio at 16M can change
            severalfold between runs, with whether malloc gives Inductor fresh pages."""
        ),
        table(["geometric mean against", *SIZES.values(), "all sizes"], summary),
        prose(f"Slower than Inductor: {lost}."),
        prose(
            f"""Inductor skips the rounding of f16 and bf16 intermediates, so its answers are not
            eager's. With its `emulate_precision_casts`, which rounds them as we do:
            {as_eager or "no loss is left to compare"}."""
        ),
        "![Speed against Inductor, for each workload and size](benchmarks.png)",
        table(
            [
                "our time, and speed against Inductor",
                *SIZES.values(),
                "share of a copy's speed at 16M",
            ],
            details,
        ),
    ]


def with_avx2() -> list[str]:
    timings = run_time.measure_with_avx2()
    lost = losses((t.name, t.size, t.ratio("inductor")) for t in timings)
    tuned, held_out = (
        times(t.ratio("inductor") for t in part)
        for part in (timings[: len(WORKLOADS)], timings[len(WORKLOADS) :])
    )
    return [
        "## Without AVX-512",
        prose(
            f"""The same CPU, with both compilers and ATen kept to x86-64-v3, at 256K. The geometric
            mean against Inductor is {tuned} on the workloads tuned on and {held_out} on those held
            out. Slower than Inductor: {lost}."""
        ),
    ]


def model_row(name: str, make: Callable[[Callable[..., Any]], Callable[[], Any]]) -> list[str]:
    torch._dynamo.reset()
    calls = {
        "npu_mlir": make(lambda fn: torch.compile(fn, backend="npu_mlir")),
        "inductor": make(torch.compile),
        "eager": make(lambda fn: fn),
    }
    seconds = run_time.in_turns(calls, rounds=41)
    ratios = [f"{seconds[peer] / seconds['npu_mlir']:.2f}x" for peer in ("inductor", "eager")]
    return [
        name,
        f"{seconds['npu_mlir'] * 1e3:.1f} ms",
        *ratios,
        *(f"{peak_megabytes(calls[who]):.1f} MB" for who in ("npu_mlir", "inductor")),
    ]


def inference_row(name: str) -> list[str]:
    model, args = MODELS[name]()

    def make(wrap: Callable[..., Any]) -> Callable[[], Any]:
        function = torch.no_grad()(wrap(model))
        return lambda: function(*args)

    return model_row(name, make)


def whole_models() -> list[str]:
    rows = [*map(inference_row, MODELS), model_row("training step", training_step)]
    return [
        "## Whole models",
        prose(
            """Inference in f32 on 128 tokens or four images, and a step of two transformer
            layers with Adam. The first three have their public weights. Matrix products,
            convolutions and reductions are PyTorch's
            own. Memory is the peak of the tensors that one call allocates."""
        ),
        table(
            ["model", "our time", "against Inductor", "against eager", "our memory", "Inductor's"],
            rows,
        ),
    ]


def cold(backend: str, subject: str, runs: int = 1) -> list[dict[str, float]]:
    with tempfile.TemporaryDirectory() as cache:
        return [first_call.measure(backend, subject, cache) for _ in range(runs)]


def first_calls() -> list[str]:
    ours, inductor, aot = (
        cold(backend, "graphs")[0] for backend in ("npu_mlir", "inductor", "aot_eager")
    )
    row = lambda name, a, b, rest: [name, f"{a:.3f} s", f"{b:.2f} s", f"{b / a:.1f}x", rest]
    rows = [
        row(name, ours[key], inductor[key], f"`aot_eager` takes {aot[key]:.3f} s")
        for name, key in (("first graph in a process", "first"), ("each later graph", "later"))
    ]
    for name in ("bert", "distilgpt2", "resnet18"):
        (empty, warm), (peer,) = cold("npu_mlir", name, 2), cold("inductor", name)
        rows.append(
            row(
                name,
                empty["first"],
                peer["first"],
                f"kernels compiled: {empty['kernels_compiled']}; "
                f"with a warm cache, {warm['kernels_compiled']}",
            )
        )
    return [
        "## The first call",
        prose(
            """Each figure is from a new process with empty caches, after `import torch`. A
            later graph is the geometric mean of twelve workloads. `aot_eager` traces but
            compiles nothing."""
        ),
        table(["first call of", "npu_mlir", "Inductor", "ratio", "note"], rows),
    ]


def against_stock() -> list[str]:
    rows = [[stock.measure(*workload, size) for size in SIZES] for workload in stock.WORKLOADS]
    ratio = lambda timing, peer="stock": timing.microseconds[peer] / timing.microseconds["npu-mlir"]
    details = [
        [
            f"`{row[0].name}`",
            *(f"{t.microseconds['npu-mlir']:,.1f} µs, {ratio(t):.2f}x" for t in row),
            f"{ratio(row[-1], 'copy'):.0%}",
            str(max(t.allocations for t in row)),
        ]
        for row in rows
    ]
    every = [timing for row in rows for timing in row]
    return [
        "## Kernels against stock MLIR",
        prose(
            f"""`npu-run --benchmark --peers` times our kernels, and the same program through
            upstream's elementwise fusion, its loops and LLVM at -O3 for this CPU, which
            gives one thread and scalar math functions. `npu-run` reuses freed blocks, and
            stock code calls malloc. The geometric mean is {times(map(ratio, every))}.
            Slower than stock: {losses((t.name, t.size, ratio(t)) for t in every)}. The one
            allocation is the result."""
        ),
        table(
            [
                "our time, and speed against stock",
                *SIZES.values(),
                "share of a copy's speed at 16M",
                "allocations",
            ],
            details,
        ),
    ]


def each_interface() -> list[str]:
    cell = lambda ours, peer: f"{ours * 1e3:,.0f} ms, {peer / ours:.2f}x"
    columns = [interfaces.measure(ops) for ops in interfaces.OPS]
    rows = [
        [timings[0][0], *(cell(*timing[1:]) for timing in timings)]
        for timings in zip(*columns, strict=True)
    ]
    return [
        "## Each interface",
        prose(
            """A whole process is timed, with no kernel cache, on a chain of pointwise ops with a
            matmul after every eight. `npu-opt` and the plugin run the whole pipeline, against
            `mlir-opt` with upstream's fusion alone. `npu-run` and Python compile and call the
            function once, against `mlir-opt` and then `mlir-runner`, which by default does not
            optimise. `npu-translate` is against `mlir-translate` on that program. Loading MLIR's
            libraries takes most of a small run, for every tool."""
        ),
        table(["our time, and speed against stock", *(f"{n:,} ops" for n in interfaces.OPS)], rows),
    ]


def main() -> None:
    if not pick_vec_isa():
        raise SystemExit("Inductor is not vectorised here, so it would be no fair peer")
    cpu = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [
        platform.machine()
    ]
    pages = re.findall(
        r"\[(\w+)\]", Path("/sys/kernel/mm/transparent_hugepage/enabled").read_text()
    )[0]
    parts = [
        "# Benchmarks",
        prose(
            f"""`tools/dev.sh bench` writes this page. All of it ran on a CPU: {cpu[0]},
            {os.cpu_count()} cores, {torch.get_num_threads()} threads for us and for PyTorch
            {torch.__version__}, transparent huge pages set to `{pages}`. Inductor used
            `{pick_vec_isa()}`. Peers are timed in turns in one process, and each figure is
            a median; above 1x we are faster. The passes' own speed is in
            [Passes](passes.md), and the GPU's in [Triton](triton.md)."""
        ),
    ]
    for section in (
        against_inductor,
        with_avx2,
        whole_models,
        first_calls,
        against_stock,
        each_interface,
    ):
        measured = section()
        print(*measured, sep="\n\n", flush=True)
        parts += measured
    (DOCS / "benchmarks.md").write_text("\n\n".join(parts) + "\n")


if __name__ == "__main__":
    main()
