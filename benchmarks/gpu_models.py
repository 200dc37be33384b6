"""Whole models in bf16 on a GPU, against Inductor with CUDA graphs.

Each workload has a process of its own. All compile at once, and then take turns on the device.
"""

import argparse
import multiprocessing
import statistics
import time
import traceback
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import whole_models as models

BF16 = torch.bfloat16
WORKLOADS: dict[tuple[str, str], Callable[[], models.Subject]] = {
    **{("decoding, batch 1", n): partial(models.decoding, n, BF16, 1) for n in models.DECODERS},
    **{
        ("decoding, batch 4", n): partial(models.decoding, n, BF16, 4)
        for n in ("Qwen2.5-0.5B", "Pythia-410M")
    },
    **{("encoder, 1x128", n): partial(models.reading, n, BF16, 1, 128) for n in models.ENCODERS},
    **{
        ("prefill, 8x1024", n): partial(models.reading, n, BF16, 8, 1024, 8)
        for n in ("Qwen2.5-0.5B", "Pythia-410M")
    },
    **{("images, batch 32", n): partial(models.seeing, n, BF16, 32) for n in models.IMAGE_MODELS},
    **{
        ("training, 8x256", n): partial(models.training, n, BF16, 8, 256, 6)
        for n in ("GPT-2 medium", "SmolLM2-360M")
    },
}
GENERATION = {(f"generate, {c} cache", "Qwen2.5-0.5B"): c for c in ("static", "dynamic")}
SIDES: dict[str, Any] = {"ours": {"backend": "npu_mlir"}, "Inductor": {"mode": "reduce-overhead"}}


def step_of(subject: models.Subject, function: Callable[..., torch.Tensor]) -> Callable[[], Any]:
    def infer() -> torch.Tensor:
        with torch.no_grad():
            return function(*subject.arguments)

    def train() -> torch.Tensor:
        for parameter in parameters:
            parameter.grad = None
        loss = function(*subject.arguments)
        loss.backward()  # type: ignore[no-untyped-call]
        return loss.detach()

    parameters = [*subject.model.parameters()]
    return train if subject.model.training else infer


def generation(name: str, cache: str, side: str) -> Callable[[], Any]:
    """64 tokens after prompts of changing lengths. CUDA graphs would overwrite a growing cache."""
    from transformers import CompileConfig

    with torch.device("cuda"):
        model = models.language_model(name, BF16)
        prompts = [torch.randint(3, 1000, (1, length)) for length in (96, 17, 50)]
    backend = SIDES[side].get("backend", "inductor")
    options = {"max_new_tokens": 64, "min_new_tokens": 64, "do_sample": False, "pad_token_id": 0}
    if cache == "static":
        options |= {"cache_implementation": cache, "compile_config": CompileConfig(backend=backend)}  # type: ignore[dict-item]
    else:
        model.forward = torch.compile(model.forward, backend=backend, dynamic=True)
    return lambda: [model.generate(prompt, **options) for prompt in prompts]


def seconds(step: Callable[[], Any], calls: int = 1) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(calls):
        step()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / calls


def warm_up(subject: models.Subject, step: Callable[[], Any]) -> dict[str, float]:
    subject.rewind()
    expected = step_of(subject, subject.function)().float()
    subject.model.zero_grad()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    before, first_call = torch.cuda.memory_reserved(), seconds(step)
    seconds(step, 16)
    megabytes = (torch.cuda.max_memory_reserved() - before) / 1e6
    subject.rewind()
    error = float((step().float() - expected).abs().max() / expected.abs().max())
    return {"first call": first_call, "megabytes": megabytes, "error": error}


def profile_of(step: Callable[[], Any]) -> str:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        seconds(step)
    events = sorted(profile.events() or [], key=lambda event: event.time_range.start)
    kernels = [each for each in events if each.device_type == torch.autograd.DeviceType.CUDA]
    start = kernels[0].time_range.start
    return "\n".join(
        f"{each.time_range.start - start:9.1f} {each.device_time:7.1f} {each.name[:80]}"
        for each in kernels
    )


def measure(key: tuple[str, str], options: Any, barrier: Any, turn: Any, rows: Any) -> None:
    warnings.simplefilter("ignore", FutureWarning)
    try:
        if key in GENERATION:
            steps = {side: generation(key[1], GENERATION[key], side) for side in options.sides}
            facts = {side: {"first call": seconds(step)} for side, step in steps.items()}
            rewind, calls = lambda: None, 1
        else:
            with torch.device("cuda"):
                subject = WORKLOADS[key]()
            steps = {
                side: step_of(subject, torch.compile(subject.function, **SIDES[side]))
                for side in options.sides
            }
            facts = {side: warm_up(subject, step) for side, step in steps.items()}
            rewind, calls = subject.rewind, 20
    except Exception:
        traceback.print_exc()
        steps, facts, calls = {}, {}, 0
    barrier.wait()
    with turn:
        rounds: dict[str, list[float]] = {side: [] for side in steps}
        for side, step in [*steps.items()] * (5 if calls > 1 else 3):
            rewind()
            rounds[side].append(seconds(step, calls))
        for side, step in steps.items():
            facts[side]["seconds"] = statistics.median(rounds[side])
            if options.profiles and calls > 1:
                with open(
                    f"{options.profiles}/{'-'.join((*key, side))}.txt".replace(" ", "_").replace(
                        ",", ""
                    ),
                    "w",
                ) as file:
                    print(profile_of(step), file=file)
        rows[key] = facts


def row(key: tuple[str, str], facts: dict[str, dict[str, float]]) -> str:
    both = lambda name, form, unit=1: " / ".join(
        format(side[name] * unit, form) for side in facts.values() if name in side
    )
    times = [side["seconds"] for side in facts.values()] or [1.0]
    cells = (
        key[0],
        key[1] + (" (held out)" if key[1] in models.HELD_OUT else ""),
        both("seconds", ".2f", 1000),
        f"{times[-1] / times[0]:.2f}x",
        both("first call", ".0f"),
        both("megabytes", ".0f"),
        both("error", ".3f"),
    )
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="words that a workload's name must have one of")
    parser.add_argument("--sides", nargs="+", default=[*SIDES], choices=[*SIDES])
    parser.add_argument("--profiles", help="a folder for the list of each side's kernels")
    options = parser.parse_args()
    keys = [
        key
        for key in [*WORKLOADS, *GENERATION]
        if any(word in " ".join(key) for word in options.only or [""])
    ]
    context = multiprocessing.get_context("spawn")
    barrier, turn, rows = context.Barrier(len(keys)), context.Lock(), context.Manager().dict()
    workers = [
        context.Process(target=measure, args=(key, options, barrier, turn, rows)) for key in keys
    ]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    print(
        f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}: {' / '.join(options.sides)}"
    )
    print("| work | model | ms | speed-up | first call, s | peak MB | error against eager |")
    print(*(row(key, rows.get(key, {})) for key in keys), sep="\n")


if __name__ == "__main__":
    main()
