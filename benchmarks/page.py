"""Measures, and rewrites docs/benchmarks.md and its plot: `page.py [SECTION ...]`.

Sections that are not named stay as they are, and so does the one that needs a GPU.
"""

import os
import platform
import re
import sys
import tempfile
import textwrap
from collections.abc import Callable, Iterable, Sequence
from importlib.metadata import version
from pathlib import Path
from statistics import geometric_mean

import cpu_models
import first_call
import interfaces
import run_time
import stock
import torch
from cpu_models import OURS, RUNTIME, Result
from held_out import HELD_OUT
from models import keep_freed_pages
from torch._inductor.cpu_vec_isa import pick_vec_isa
from whole_models import CACHE_LENGTH, PROMPT_LENGTH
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
        prose(
            f"""The whole call is timed, with Dynamo's guards and the allocation of results.
            Kernels were tuned on the first {tuned} workloads, and on none of the others. The copy
            moves as many bytes between buffers that are already mapped."""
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
        prose(
            f"""The same CPU, with both compilers and ATen kept to x86-64-v3, at 256K. The geometric
            mean against Inductor is {tuned} on the workloads tuned on and {held_out} on those held
            out. Slower than Inductor: {lost}."""
        ),
    ]


def _milliseconds(result: Result) -> str:
    return f"{result.seconds[OURS] * 1e3:,.1f} ms"


def _against(result: Result, peer: str) -> str:
    return f"{result.ratio(peer):.2f}x" if peer in result.seconds else ""


def _summary(results: list[Result]) -> str:
    def cell(kind: str | None, dtype: str, peer: str | None) -> str:
        chosen = [
            each
            for each in results
            if kind in (None, each.case.kind)
            and each.case.dtype == dtype
            and (peer or OURS) in each.seconds
        ]
        halves = ([r.ratio(peer) for r in chosen if r.is_held_out == out] for out in (False, True))
        return " / ".join(times(half) for half in halves if half)

    columns = (("f32", None), ("bf16", None), ("f32", RUNTIME))
    return table(
        [
            "tuned on / held out",
            "f32, against PyTorch",
            "bf16, against PyTorch",
            f"f32, against {RUNTIME}",
        ],
        (
            [kind or "**all**", *(cell(kind, *column) for column in columns)]
            for kind in (*cpu_models.MODELS, None)
        ),
    )


def _model_row(result: Result) -> list[str]:
    kind, model, dtype = result.case
    return [
        kind,
        model + "†" * result.is_held_out,
        dtype,
        _milliseconds(result),
        *(_against(result, peer) for peer in (*cpu_models.PYTORCH, RUNTIME)),
        f"{result.megabytes[OURS]:,.1f} / {result.megabytes[result.fastest]:,.1f}",
    ]


def whole_models() -> list[str]:
    results = [each for kind in cpu_models.MODELS for each in cpu_models.measure_apart(kind)]
    lost = ", ".join(
        f"{r.case.model} ({r.case.kind}, {r.case.dtype}, {r.ratio():.2f}x)"
        for r in results
        if r.ratio() < 1
    )
    return [
        prose(
            """The table has geometric means. "PyTorch" is whichever of eager, Inductor and Inductor
            with frozen weights is fastest on each model. Half of the architectures were held out
            from tuning."""
        ),
        _summary(results),
        prose(f"Slower than PyTorch's fastest mode: {lost or 'none'}."),
        prose(
            """**Much of the gain in f32 is particular to AMD.** PyTorch multiplies f32 matrices
            with MKL, which reaches less than half of this CPU's speed, and we use our own code.
            On other CPUs the products stay PyTorch's, so expect far less there. Decoding is
            bound by reading the weights, and in bf16 every side has fast products."""
        ),
        prose(
            f"""The models have their real widths and random weights. Language models are cut to
            {cpu_models.LAYERS} layers, and to {cpu_models.TRAINED_LAYERS} for training. Decoding
            is one token with a static cache of {CACHE_LENGTH}; {RUNTIME} {version("onnxruntime")}
            gets only the {PROMPT_LENGTH} keys that are in use.
            Prefill and encoders read {cpu_models.TOKENS}
            tokens, and image models {cpu_models.IMAGES} images. Training is the forward and the
            backward pass, on two such sequences or as many images. Memory is the peak of the
            tensors that one call allocates, for us and for the fastest PyTorch mode. It leaves out
            scratch memory that does not come from PyTorch's allocator, and frozen copies of
            weights. † marks the models held out."""
        ),
        table(
            [
                "work",
                "model",
                "type",
                "our time",
                *cpu_models.PYTORCH,
                RUNTIME,
                "MB, ours / theirs",
            ],
            map(_model_row, results),
        ),
    ]


def generation() -> list[str]:
    results = cpu_models.measure_apart("generate")
    lengths = ", ".join(map(str, cpu_models.PROMPTS))
    return [
        prose(
            f"""`generate` of Transformers is timed from end to end, with only `forward` compiled,
            on {results[0].case.model} in f32 with {cpu_models.LAYERS} layers. It adds
            {cpu_models.NEW_TOKENS} tokens to each of three prompts, of {lengths} tokens."""
        ),
        table(
            ["work", "our time", *cpu_models.PYTORCH],
            (
                [r.case.kind, _milliseconds(r), *(_against(r, peer) for peer in cpu_models.PYTORCH)]
                for r in results
            ),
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
        prose(
            """Each figure is from a new process with empty caches, after `import torch`. A
            later graph is the geometric mean of twelve workloads.
            The models are whole, and have their public weights.
            `aot_eager` traces but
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


def introduction() -> str:
    cpu = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [
        platform.machine()
    ]
    pages = re.findall(
        r"\[(\w+)\]", Path("/sys/kernel/mm/transparent_hugepage/enabled").read_text()
    )[0]
    return "# Benchmarks\n\n" + prose(
        f"""`tools/dev.sh bench` writes this page, but for its sections on the H100 and
        on reductions. The CPU is an {cpu[0]}, {os.cpu_count()} cores,
        {torch.get_num_threads()} threads for us and for
        PyTorch {torch.__version__}, transparent huge pages set to `{pages}`. Inductor used
        `{pick_vec_isa()}`. For every side, malloc keeps the pages that are freed, as tcmalloc and
        jemalloc do, so no figure counts page faults. Peers are timed in turns in one process, and
        each figure is a median; above 1x we are faster. The passes' own speed is in
        [Passes](passes.md)."""
    )


SECTIONS: dict[str, Callable[[], list[str]] | None] = {
    "Whole models": whole_models,
    "Generating text": generation,
    "On an H100": None,
    "Reductions": None,
    "The first call": first_calls,
    "Pointwise graphs": against_inductor,
    "Without AVX-512": with_avx2,
    "Kernels against stock MLIR": against_stock,
    "Each interface": each_interface,
}


def rewrite(title: str, text: str) -> None:
    path = DOCS / "benchmarks.md"
    parts = re.split(r"^(?=## )", path.read_text(), flags=re.MULTILINE)
    known = {part.partition("\n")[0][3:]: part.strip() for part in parts[1:]} | {title: text}
    kept = (known[each] for each in SECTIONS if each in known)
    path.write_text("\n\n".join([introduction(), *kept]) + "\n")


def main(titles: list[str]) -> None:
    if unknown := set(titles) - set(SECTIONS):
        raise SystemExit(f"there is no section {min(unknown)!r}; there are {[*SECTIONS]}")
    if not pick_vec_isa():
        raise SystemExit("Inductor is not vectorised here, so it would be no fair peer")
    keep_freed_pages()
    for title in titles or SECTIONS:
        if section := SECTIONS[title]:
            text = "\n\n".join([f"## {title}", *section()])
            print(text, flush=True)
            rewrite(title, text)


if __name__ == "__main__":
    main(sys.argv[1:])
