"""What the host spends on each op that PyTorch runs, and on compiling each op of a long graph."""

import time
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx

from npu_mlir._devices import Settings, compile_module

LEFT_OPS: dict[str, Callable[[Tensor], Tensor]] = {
    "cumsum": lambda x: x.cumsum(0),
    "mm": lambda x: x.mm(x),
    "t, mm": lambda x: x.t().mm(x),
    "sort": lambda x: x.sort()[0],
}


def repeated(step: Callable[[Tensor], Tensor], count: int, x: Tensor) -> Tensor:
    for _ in range(count):
        x = step(x)
    return x


def micros_for_each(step: Callable[[Tensor], Tensor], wrap: Callable[..., Any]) -> float:
    x, times = torch.zeros(4, 4), []
    for count in (2, 102):
        torch.compiler.reset()
        call = partial(wrap(partial(repeated, step, count)), x)
        times.append(min(timeit.repeat(call, number=20, repeat=30)) / 20)
    return (times[1] - times[0]) / 100 * 1e6


def layer(x: Tensor) -> Tensor:
    """Ten ops."""
    y = x.t().mm(x).relu_()
    return (y - y.amax(1, keepdim=True)).exp().view(8, 8) * 0.5 + x + 1


def main() -> None:
    print("| µs for each | npu_mlir | eager |")
    for name, step in LEFT_OPS.items():
        ours = micros_for_each(step, partial(torch.compile, backend="npu_mlir"))
        print(f"| {name} | {ours:.2f} | {micros_for_each(step, lambda f: f):.2f} |")
    print("\n| ops | seconds to compile, after tracing |")
    for layers in (20, 200, 2000):
        module = make_fx(lambda x, count: repeated(layer, count, x), tracing_mode="fake")
        traced = module(torch.zeros(8, 8), layers)
        start = time.perf_counter()
        compile_module(traced, Settings())
        print(f"| {10 * layers} | {time.perf_counter() - start:.2f} |")


if __name__ == "__main__":
    main()
