"""Gives triton-ascend the kernels of torch.compile at full size, and reports how far they get.

    PYTHONPATH=build/triton-ascend tools/ascend_sweep.py ops layouts reductions programs models

Equal kernels are compiled once. The results are kept in --folder, so a run can be resumed.
"""

import argparse
import contextlib
import functools
import hashlib
import importlib
import itertools
import json
import math
import pickle
import re
import statistics
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import ascend_acceptance
import torch
import without_device
from torch.utils._pytree import tree_map_only

from npu_mlir import _C, _backend, _devices, _triton, selfcheck
from npu_mlir._mlir import ELEMENT_TYPES

TESTS = Path(__file__).resolve().parents[1] / "test"
sys.path += [str(TESTS / "python"), str(TESTS / "sweeps")]

TARGETS = [*without_device.CHIPS]
ROWS, COLUMNS = selfcheck.FULL_SIZE
DTYPES = [torch.bool, *selfcheck.INTEGERS, *selfcheck.FLOATS]
TORCH_TYPES = {name: dtype for dtype, name in ELEMENT_TYPES.items()}
TORCH_TYPES |= {f"ui{bits}": getattr(torch, f"uint{bits}") for bits in (16, 32, 64)}
EMIT_MANIFEST = 4  # As in npu/Program.h.
LARGE = 1 << 20  # With so many elements, a kernel has work enough to fill every core's memory.
STRIDES = {
    "dense": (COLUMNS, 1),
    "transposed": (1, ROWS),
    "row": (0, 1),
    "column": (1, 0),
    "one element": (0, 0),
    "padded": (COLUMNS + 5, 1),
    "every other": (2 * COLUMNS, 2),
}
# The first five take every type, and the rest floats.
REDUCTIONS = ["sum", "prod", "amax", "argmax", "any", "mean", "logsumexp", "softmax", "log_softmax"]
REDUCED_SHAPES = [
    ((262144, 16), 1),
    ((1024, 4096), 1),
    ((1024, 4096), 0),
    ((131, 32003), 1),
    ((17, 250000), 1),
    ((65536, 64), 0),
    ((8192, 509), 1),
]
# They take long at real widths, and only their results' layout matters here.
HEAVY_OPS = "mm addmm bmm baddbmm convolution convolution_backward embedding_dense_backward"
HEAVY_OPS += " _scaled_dot_product_flash_attention_for_cpu"
HEAVY_OPS += " _scaled_dot_product_flash_attention_for_cpu_backward"


class Job(NamedTuple):
    """One launch."""

    label: str
    target: str
    source: str
    kernel: int
    layouts: tuple[Any, ...]
    operands: list[Any]  # A dtype for a tensor, or a scalar.

    def tensors(self) -> list[Any]:
        """Enough to compile with, since the code has the sizes and strides."""
        return [torch.empty(1, dtype=x) if isinstance(x, torch.dtype) else x for x in self.operands]

    def code(self, halvings: int) -> str:
        return kernels_of(self.source).in_triton(self.kernel, self.layouts, 0, halvings)


kernels_of = functools.lru_cache(maxsize=4)(_C.Kernels)


@contextlib.contextmanager
def recording(label: str) -> Iterator[list[Job]]:
    """CPU tensors then take the path for devices, once for each target. No kernel runs."""
    jobs: list[Job] = []
    real_compile = _devices.compile_module

    def driver(target: str, source: str, _device: torch.device) -> _C.Device:
        kernels = _C.Kernels(source)

        def launch(kernel: int, views: list[Any]) -> None:
            operands = [*map(_triton._operand, views)]
            for written in operands[kernels.first_destination(kernel) :]:
                if not written.is_floating_point():  # A later op may index with it.
                    written.zero_()
            kinds = [each.dtype if torch.is_tensor(each) else each for each in operands]
            jobs.append(Job(label, target, source, kernel, tuple(v[3:] for v in views), kinds))

        return _C.Device(launch, _triton._copy, None, 0)

    def compile_for_all(module: Any, settings: Any, *rest: Any, **options: Any) -> Any:
        compiled = []
        for target in TARGETS:
            with mock.patch.object(_devices, "_driver", functools.partial(driver, target)):
                own = settings._replace(target=target, moves_convolutions=False, check=False)
                compiled.append(real_compile(module, own, *rest, **options))

        def run(*inputs: Any) -> Any:
            return [each.run(*inputs) for each in compiled][-1]

        return _devices.Compiled(run, lambda inputs: run(*inputs))

    torch.compiler.reset()
    with (
        mock.patch.object(_devices, "compile_module", compile_for_all),
        mock.patch.object(_devices, "_runs_triton", lambda _device: True),
        mock.patch.object(_triton, "obstacle", lambda _device: None),
    ):
        yield jobs


def jobs_of(label: str, function: Callable[..., Any], *arguments: Any, dynamic: bool) -> list[Job]:
    with recording(label) as jobs:
        torch.compile(function, backend=_backend.backend, dynamic=dynamic)(*arguments)
    return jobs


def module_job(label: str, target: str, function: str, first_strides: Any = None) -> Iterator[Job]:
    """The kernel of some MLIR, if it has one. Its `?` sizes are the full size."""
    source = f"module attributes {{npu.target = {_C.read_target(target)[2]}}} {{ {function} }}"
    for kernel in json.loads(_C.translate(source, EMIT_MANIFEST)[0])["kernels"]:
        layouts = []
        for argument in kernel["arguments"]:
            sizes = zip(argument["shape"], (ROWS, COLUMNS), strict=False)
            tensor = torch.empty([size or full for size, full in sizes], device="meta")
            layouts.append((tuple(tensor.shape), tensor.stride()))
        layouts[0] = layouts[0][0], first_strides or layouts[0][1]
        kinds = [TORCH_TYPES[argument["dtype"]] for argument in kernel["arguments"]]
        yield Job(label, target, source, 0, tuple(layouts), kinds)


def op_jobs() -> Iterator[Job]:
    """Each scalar op on each type, with its first operand in each layout, static and dynamic."""
    cases = importlib.import_module("ascend_cases")
    for layout, shape, target in itertools.product(STRIDES, ([ROWS, COLUMNS], ["?", "?"]), TARGETS):
        for name in [*cases.INTEGERS, *cases.FLOATS]:
            for op in cases.claimed_ops(target, name):
                kinds = dict(a=name, b=name, c=name, p="i1").items()
                inputs = [(x, shape, kind, "i, j") for x, kind in kinds if f"%{x}" in op.text]
                function = cases.generic("f", inputs, [("r", shape, op.result, "i, j")], op.text, 2)
                label = f"{op.text}, {layout}, {shape}"
                yield from module_job(label, target, function, STRIDES[layout])


def layout_jobs() -> Iterator[Job]:
    """Each layout of each type, static and dynamic."""
    for target in TARGETS:
        for name, layout, size in itertools.product(
            _C.read_target(target)[1], STRIDES, (f"{ROWS}x{COLUMNS}", "?x?")
        ):
            t = f"tensor<{size}x{name}>"
            function = f"""func.func @f(%x: {t}, %y: {t}) -> {t} {{
              %r = npu.maximum %x, %y : ({t}, {t}) -> {t}
              return %r : {t} }}"""
            if name.startswith("f8"):  # It is only converted.
                wide = f"tensor<{size}xf32>"
                function = f"""func.func @f(%x: {wide}) -> {t} {{
                  %r = npu.convert_element_type %x : ({wide}) -> {t}
                  return %r : {t} }}"""
            yield from module_job(f"{t}, {layout}", target, function, STRIDES[layout])


def reduction_jobs() -> Iterator[Job]:
    """Each way to reduce, on each type. They take turns at each shape, and at being dynamic."""
    cases = importlib.import_module("triton_cases")
    for target in TARGETS:
        turns = zip(itertools.cycle(REDUCED_SHAPES), itertools.cycle([False, True]))
        for op, dtype in itertools.product(REDUCTIONS, DTYPES):
            if op in REDUCTIONS[:5] or dtype.is_floating_point:
                (shape, axis), dynamic = next(turns)
                case = cases.Reduction(
                    op, torch.empty(shape, dtype=dtype, device="meta"), [axis], dynamic
                )
                if op == "argmax" and dtype == torch.bool:
                    continue
                (job,) = module_job(f"{op} of {dtype}{shape} along {axis}", target, case.source())
                tensors = case.x, case.in_eager()
                yield job._replace(layouts=tuple((tuple(x.shape), x.stride()) for x in tensors))


def check_jobs(checks: Iterable[selfcheck.Check], dynamic: bool) -> Iterator[Job]:
    for check in checks:
        yield from jobs_of(
            check.name, check.function, *check.calls(lambda x: x)[0], dynamic=dynamic
        )


def program_jobs() -> Iterator[Job]:
    """The full-size programs of selfcheck."""
    for dynamic in (False, True):
        for group in (selfcheck.rewrites, selfcheck.full_size, selfcheck.layers):
            yield from check_jobs(group(), dynamic)


def hollow(op: Any, *arguments: Any, **options: Any) -> Any:
    def moved(device: str, values: Any) -> Any:
        def like(x: torch.Tensor) -> torch.Tensor:
            return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=device)

        return tree_map_only(torch.Tensor, like, values)

    return moved("cpu", op(*moved("meta", arguments), **moved("meta", options)))


def model_jobs(name: str) -> Iterator[Job]:
    """Inference and a training step in bf16, with weights that are never read."""
    architecture = importlib.import_module("architectures").ARCHITECTURES[name]
    with torch.device("meta"):
        model, *_ = architecture.build(real_widths=True)
    model = model.bfloat16().to_empty(device="cpu")
    for buffer in model.buffers():
        buffer.zero_()
    inputs, labels = architecture.make_inputs(model.model, 2, architecture.extents[True])
    inputs = {key: x.bfloat16() if x.is_floating_point() else x for key, x in inputs.items()}
    with torch.library._scoped_library("aten", "IMPL") as library, recording(name) as jobs:
        for op in HEAVY_OPS.split():
            library.impl(op, functools.partial(hollow, getattr(torch.ops.aten, op).default), "CPU")
        compiled = torch.compile(model, backend=_backend.backend)
        with torch.no_grad():
            compiled(inputs)
        model.train()
        compiled(inputs, labels)[0].backward()
    yield from jobs


def through_triton(job: Job) -> dict[str, Any]:
    error = ""
    for halvings in _triton.HALVINGS:
        with without_device.for_ascend(job.target) as done:
            try:
                _triton._import.__wrapped__(job.code(halvings)).run(*job.tensors())
            except Exception as refusal:
                error = error or " ".join(
                    re.findall(r"(?:rror|Assertion).{0,110}", str(refusal))[-3:]
                    or [str(refusal)[-300:]]
                )
                continue
        share = (
            max((each.local_bits for each in done), default=0)
            / without_device.LOCAL_BITS[job.target]
        )
        is_double = all(each.is_double_buffered for each in done)
        return {"halvings": halvings, "share": share, "is_double": is_double, "error": error}
    return {"halvings": None, "error": error}


@functools.lru_cache(maxsize=4)
def exported(source: str) -> list[str]:
    return _C.translate(source, _C.EMIT_ASCEND)[0].split("// -----\n")


def text_of(job: Job, compiler: str) -> str:
    """Equal for launches that compile the same kernel."""
    if compiler == "triton":
        return job.code(0).rpartition("def run(")[0] + str(
            [x for x in job.operands if isinstance(x, torch.dtype)]
        )
    return re.sub(r"@\w+", "@kernel", exported(job.source)[job.kernel].strip())


def through_hfusion(job: Job) -> dict[str, Any]:
    text = text_of(job, "hfusion")
    error = ascend_acceptance.refusal(text, text.splitlines()[0].split()[2:])
    return {"halvings": None if error else 0, "error": error}


def elements(job: Job) -> int:
    return max(math.prod(sizes) for sizes, _ in job.layouts)


def report(name: str, outcomes: list[dict[str, Any]]) -> str:
    reached = [each for each in outcomes if each["halvings"] is not None]
    first = sum(each["halvings"] == 0 for each in reached)
    line = f"{name}: {len(reached)} of {len(outcomes)} accepted, {first} on the first tile"
    shares = [each["share"] for each in reached if each.get("share") and each["elements"] >= LARGE]
    if len(shares) > 1:
        tenth, *_, median = statistics.quantiles(shares, n=10)[:5]
        single = sum(not each["is_double"] for each in reached)
        line += f"; local memory used by {len(shares)} large ones: median {median:.0%}"
        line += f", tenth percentile {tenth:.0%}; {single} lost their second buffers"
    return line


def stored_jobs(folder: Path, name: str, make: Callable[[], Iterable[Job]]) -> list[Job]:
    path = folder / f"{name}.jobs"
    if not path.exists():
        path.write_bytes(pickle.dumps([tuple(job) for job in make()]))
    return [Job(*fields) for fields in pickle.loads(path.read_bytes())]


def parts_of(group: str, models: list[str] | None) -> dict[str, Callable[[], Iterable[Job]]]:
    if group != "models":
        return {group: GROUPS[group]}
    names = models or importlib.import_module("architectures").ARCHITECTURES
    return {name: functools.partial(model_jobs, name) for name in names}


GROUPS = {
    "ops": op_jobs,
    "layouts": layout_jobs,
    "reductions": reduction_jobs,
    "programs": program_jobs,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="+", choices=[*GROUPS, "models"])
    parser.add_argument("--compiler", choices=["triton", "hfusion"], default="triton")
    parser.add_argument("--folder", type=Path, default=TESTS.parent / "build" / "ascend-sweep")
    parser.add_argument("--models", nargs="+", help="only these architectures")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    log = options.folder / f"{options.compiler}.jsonl"
    known = dict(map(json.loads, log.read_text().splitlines())) if log.exists() else {}
    through = through_triton if options.compiler == "triton" else through_hfusion
    seen: dict[str, dict[str, Any]] = {}
    for group in options.groups:
        for name, make in parts_of(group, options.models).items():
            for job in stored_jobs(options.folder, name, make):
                key = hashlib.sha256(
                    f"{job.target}{text_of(job, options.compiler)}".encode()
                ).hexdigest()
                if key not in known:
                    known[key] = {**through(job), "elements": elements(job)}
                    with log.open("a") as file:
                        print(json.dumps([key, known[key]]), file=file)
                outcomes = seen.setdefault(f"{group}, {job.target}", {})
                if key not in outcomes and known[key]["error"]:
                    print(
                        f"{job.target}, {job.label}, kernel {job.kernel}: {known[key]}", flush=True
                    )
                outcomes[key] = known[key]
    for name, outcomes in seen.items():
        print(report(name, [*outcomes.values()]))
    return int(any(x["halvings"] is None for each in seen.values() for x in each.values()))


if __name__ == "__main__":
    sys.exit(main())
