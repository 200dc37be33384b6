"""Compares torch.compile's back ends on a GPU: throughput when large, time per call when small."""

import math
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

BF16, F32 = torch.bfloat16, torch.float32
Function = Callable[..., torch.Tensor]


def random(*shape: int, dtype: torch.dtype = BF16) -> torch.Tensor:
    return torch.randn(shape, dtype=dtype, device="cuda")


def programs(rows: int, columns: int) -> dict[str, tuple[Function, tuple[Any, ...]]]:
    x, y, wide = random(rows, columns), random(rows, columns), random(rows, columns, dtype=F32)
    side = math.isqrt(columns)
    image = random(rows // 16, 16, side, side)
    per_channel = random(16, 1, 1), random(16, 1, 1)
    nhwc = image.contiguous(memory_format=torch.channels_last)
    return {
        "host f64 * bf16": (lambda x, s: x * s, (x, torch.tensor(0.3, dtype=torch.float64))),
        "where(c, 1.0, 0.0)": (lambda c: torch.where(c, 1.0, 0.0), (x > 0,)),
        "a * b + a, f32": (lambda a, b: a * b + a, (wide, -wide)),
        "in place, f32": (lambda a, b: a.mul_(0.5).add_(b), (wide.clone(), wide)),
        "bias + gelu, bf16": (lambda x, b: F.gelu(x + b), (x, random(columns))),
        "tanh gelu, bf16": (lambda x: F.gelu(x, approximate="tanh"), (x,)),
        "x ** 1.3, f32": (lambda x: x**1.3, (wide.abs(),)),
        "x ** 1.5, f32": (lambda x: x**1.5, (wide.abs(),)),
        "silu(a) * b, bf16": (lambda a, b: F.silu(a) * b, (x, y)),
        "affine relu, NCHW": (lambda x, a, b: (x * a + b).relu(), (image, *per_channel)),
        "affine relu, NHWC": (lambda x, a, b: (x * a + b).relu(), (nhwc, *per_channel)),
        "a + b.T, f32": (lambda a, b: a + b.T, (wide, random(columns, rows, dtype=F32))),
        "a + b.T, bf16": (lambda a, b: a + b.T, (x, random(columns, rows))),
        "odd rows + bias, bf16": (
            lambda x, b: x + b,
            (random(rows - 1, columns - 1), x[0, 1:].clone()),
        ),
    }


def seconds_per_call(function: Function, arguments: tuple[Any, ...], calls: int) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(calls):
        function(*arguments)
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / calls


def measure(function: Function, arguments: tuple[Any, ...], calls: int, dynamic: bool) -> Any:
    """Ours, Inductor's and eager's: medians of rounds that take turns."""
    torch.compiler.reset()
    peers = [torch.compile(function, backend=b, dynamic=dynamic) for b in ("npu_mlir", "inductor")]
    rounds = [
        [seconds_per_call(peer, arguments, calls) for peer in (*peers, function)] for _ in range(8)
    ]
    return [statistics.median(times) for times in zip(*rounds[1:], strict=True)]


def large(dynamic: bool) -> None:
    print(f"\n| 2^27 elements, {dynamic=} | ours, TB/s | Inductor | eager | ours / Inductor |")
    for name, (function, arguments) in programs(8192, 16384).items():
        moved = sum(tensor.nbytes for tensor in (*arguments, function(*arguments)))
        times = measure(function, arguments, 30, dynamic)
        rates = " | ".join(f"{moved / each / 1e12:.2f}" for each in times)
        print(f"| {name} | {rates} | {times[1] / times[0]:.2f} |", flush=True)


def small() -> None:
    print("\n| 4096 elements | ours, µs a call | Inductor | eager | ours / Inductor |")
    for name, (function, arguments) in programs(64, 64).items():
        times = measure(function, arguments, 1000, dynamic=False)
        micros = " | ".join(f"{each * 1e6:.1f}" for each in times)
        print(f"| {name} | {micros} | {times[0] / times[1]:.2f} |", flush=True)


if __name__ == "__main__":
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    small()
    large(dynamic=False)
    large(dynamic=True)
