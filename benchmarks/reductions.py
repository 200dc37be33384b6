"""Times programs with reductions in eager, Inductor and npu_mlir, in turns.

    reductions.py [--device cuda] [--set tuned|held-out] [--sizes small large] [NAME ...]

Each program runs at three sizes, whose rows are the model's own and whose batch varies.
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from types import FunctionType
from typing import Any

import torch
from models import keep_freed_pages
from reduction_programs import HELD_OUT, TUNED, Data, Program
from torch import Tensor
from torch.utils._pytree import tree_leaves

ELEMENTS = {"small": 1 << 14, "cached": 1 << 19, "large": 1 << 24}
LARGE_ON_A_GPU = 1 << 27  # So that no peer waits for the host.
ROUNDS, SECONDS_PER_ROUND = 7, 0.02


def _seconds(call: Callable[[], Any], count: int, device: str) -> float:
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    wait()
    start = time.perf_counter()
    for _ in range(count):
        call()
    wait()
    return (time.perf_counter() - start) / count


def _caller(program: Program, peer: str, args: tuple[Tensor, ...]) -> Callable[[], Any]:
    # Dynamo keeps one list of entries for each code object, and a longer list is slower to search.
    run: Any = FunctionType(program.run.__code__.replace(), program.run.__globals__)
    if peer == "graphs":
        run = torch.compile(run, mode="reduce-overhead", dynamic=False)
    elif peer != "eager":
        run = torch.compile(run, backend=peer, dynamic=False)
    if not program.trains:
        return lambda: run(*args)
    leaves = [each.requires_grad_() for each in args if each.is_floating_point()]
    torch.manual_seed(1)
    result = program.run(*args)
    seed = torch.randn_like(result, dtype=torch.float32).to(result.dtype)
    return lambda: torch.autograd.grad(run(*args), leaves, seed)


def _copier(tensors: list[Tensor]) -> Callable[[], Any]:
    """Moves as many bytes as one pass over the tensors does."""
    source = tensors[0].new_zeros(sum(each.nbytes for each in tensors) // 8, dtype=torch.float32)
    destination = torch.zeros_like(source)
    return lambda: destination.copy_(source)


def _check(got: Any, want: Any) -> None:
    """Loosely: the tests hold the bounds, and a quantised value may round the other way."""
    pairs = zip(
        *([each] if isinstance(each, Tensor) else each for each in (got, want)), strict=True
    )
    for ours, theirs in pairs:
        error = (ours.double() - theirs.double()).norm()
        assert error <= 0.03 * theirs.double().norm(), "the results differ from eager's"


def measure(program: Program, size: str, options: argparse.Namespace) -> dict[str, float]:
    torch.compiler.reset()
    torch.manual_seed(0)
    elements = LARGE_ON_A_GPU if (size, options.device) == ("large", "cuda") else ELEMENTS[size]
    args = program.make(Data(elements, options.device))
    calls = {peer: _caller(program, peer, args) for peer in ("npu_mlir", *options.peers)}
    figures = {f"first {peer}": _seconds(call, 1, options.device) for peer, call in calls.items()}
    # Eager sums some gradients in bf16, which is no reference for a long sum.
    widens = [program.trains and each.is_floating_point() for each in args]
    exact = tuple(x.detach().float() if wide else x for x, wide in zip(args, widens, strict=True))
    _check(calls["npu_mlir"](), _caller(program, "eager", exact)())
    if size == "large" and not program.trains:
        calls["copy"] = _copier([*args, *tree_leaves(program.run(*args))])
    counts = {
        peer: max(int(SECONDS_PER_ROUND / _seconds(call, 3, options.device)), 1)
        for peer, call in calls.items()
    }
    rounds = [
        {peer: _seconds(call, counts[peer], options.device) for peer, call in calls.items()}
        for _ in range(ROUNDS)
    ]
    pick = min if options.least else statistics.median
    return figures | {peer: pick([each[peer] for each in rounds]) for peer in calls}


def _summarise(title: str, ratios: list[float]) -> None:
    if ratios:
        mean = statistics.geometric_mean(ratios)
        print(f"{title}: geometric mean {mean:.2f}x, least {min(ratios):.2f}x, of {len(ratios)}")


def _report(results: list[dict[str, Any]], options: argparse.Namespace) -> None:
    for size in options.sizes:
        for group in ("tuned", "held-out"):
            rows = [each for each in results if (each["size"], each["set"]) == (size, group)]
            _summarise(
                f"{size}, {group}, against the faster peer", [each["ratio"] for each in rows]
            )
    if "inductor" in options.peers:
        firsts = [each["first inductor"] / each["first npu_mlir"] for each in results[1:]]
        _summarise("first call against Inductor, with the caches as they were", firsts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="parts of the programs' names (default: all)")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--set", choices=("tuned", "held-out"))
    parser.add_argument("--sizes", nargs="+", choices=ELEMENTS, default=[*ELEMENTS])
    parser.add_argument("--peers", nargs="+", default=["eager", "inductor"], help="or graphs")
    parser.add_argument("--least", action="store_true", help="the least time, on a busy machine")
    parser.add_argument("--json", help="also write the figures to this file")
    options = parser.parse_args()
    keep_freed_pages()
    results: list[dict[str, Any]] = []
    for group, programs in (("tuned", TUNED), ("held-out", HELD_OUT)):
        for name, program in programs.items():
            is_named = not options.names or any(part in name for part in options.names)
            for size in options.sizes if is_named and options.set in (None, group) else ():
                figures = measure(program, size, options)
                ratio = min(figures[peer] for peer in options.peers) / figures["npu_mlir"]
                results.append(
                    {"name": name, "set": group, "size": size, "ratio": ratio, **figures}
                )
                peers = [each for each in ("npu_mlir", *options.peers, "copy") if each in figures]
                times = "  ".join(f"{peer} {figures[peer] * 1e6:8.1f} us" for peer in peers)
                first = f"first call {figures['first npu_mlir']:.2f} s"
                print(f"{name:33}{size:7}{ratio:6.2f}x  {times}  {first}", flush=True)
    _report(results, options)
    if options.json:
        with open(options.json, "w") as file:
            json.dump(results, file, indent=1)


if __name__ == "__main__":
    main()
