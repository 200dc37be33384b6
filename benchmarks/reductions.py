"""Times programs with reductions in eager, Inductor and npu_mlir, in turns.

    reductions.py [--device cuda] [--set tuned|held-out] [--sizes small large] [NAME ...]

Each program runs at three sizes, whose rows are the model's own and whose batch varies. Schedules
were tuned on the first half of the programs only.
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from types import FunctionType
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

BF16, F16, F32 = torch.bfloat16, torch.float16, torch.float32
ELEMENTS = {"small": 1 << 14, "cached": 1 << 19, "large": 1 << 24}
ROUNDS, SECONDS_PER_ROUND = 7, 0.02


class Data:
    """Makes a program's arguments, with about `elements` in the largest."""

    def __init__(self, elements: int, device: str) -> None:
        self.elements, self.device = elements, device

    def plain(self, *shape: int, dtype: torch.dtype = F32) -> Tensor:
        return torch.randn(shape, device=self.device).to(dtype)

    def batch(self, *row: int, dtype: torch.dtype = F32) -> Tensor:
        return self.plain(max(self.elements // torch.Size(row).numel(), 1), *row, dtype=dtype)

    def image(self, *row: int, dtype: torch.dtype = F32) -> Tensor:
        return self.batch(*row, dtype=dtype).contiguous(memory_format=torch.channels_last)

    def ids(self, like: Tensor, end: int) -> Tensor:
        return torch.randint(end, like.shape[:1], device=self.device)


class Program(NamedTuple):
    run: Callable[..., Any]
    make: Callable[[Data], tuple[Tensor, ...]]
    trains: bool = False  # Its time is that of the forward and the backward pass.


def llama_norm(x: Tensor, weight: Tensor) -> Tensor:
    wide = x.float()
    return weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def quantise(x: Tensor) -> tuple[Tensor, Tensor]:
    scale = x.abs().amax(-1, keepdim=True).float().clamp(min=1e-5) / 127
    return (x / scale).round().clamp(-128, 127).to(torch.int8), scale


def add_norm(x: Tensor, residual: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    total = x + residual
    return llama_norm(total, weight), total


def add_norm_quantise(x: Tensor, residual: Tensor, weight: Tensor) -> tuple[Tensor, ...]:
    normal, total = add_norm(x, residual, weight)
    return *quantise(normal), total


def norm_and_rotate(x: Tensor, weight: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    normal = llama_norm(x, weight)
    low, high = normal.chunk(2, -1)
    return normal * cos + torch.cat((-high, low), -1) * sin


def swiglu_quantise(x: Tensor) -> tuple[Tensor, Tensor]:
    gate, up = x.chunk(2, -1)
    return quantise(F.silu(gate) * up)


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.layer_norm(x, weight.shape, weight, bias)


def embed(ids: Tensor, words: Tensor, position: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return layer_norm(F.embedding(ids, words) + position, weight, bias)


def route(scores: Tensor) -> tuple[Tensor, ...]:
    return tuple(scores.softmax(-1, dtype=F32).max(-1))


def convnext_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    deviation = x - x.mean(1, keepdim=True)
    normal = deviation / torch.sqrt(deviation.pow(2).mean(1, keepdim=True) + 1e-6)
    return weight[:, None, None] * normal + bias[:, None, None]


def mean_pool(x: Tensor, mask: Tensor) -> Tensor:
    return F.normalize((x * mask[..., None]).sum(1) / mask.sum(1, keepdim=True).clamp(min=1e-9))


def batch_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.batch_norm(x, None, None, weight, bias, training=True).relu()


def normed(size: int, count: int, *more: int, dtype: torch.dtype = F32, inputs: int = 1) -> Any:
    """`inputs` batches of `size` x `more`, and `count` parameters of `size`."""
    return lambda d: (
        *(d.batch(size, *more, dtype=dtype) for _ in range(inputs)),
        *(d.plain(size, dtype=dtype) for _ in range(count)),
    )


def labelled(classes: int, dtype: torch.dtype = F32) -> Any:
    return lambda d: (scores := d.batch(classes, dtype=dtype), d.ids(scores, classes))


def heads(d: Data) -> tuple[Tensor, ...]:
    x = d.batch(16, 128, dtype=BF16)
    return x, d.plain(128, dtype=BF16), *(d.plain(len(x), 1, 128, dtype=BF16) for _ in "cs")


def tokens(d: Data) -> tuple[Tensor, ...]:
    position = d.batch(768)
    return d.ids(position, 30522), d.plain(30522, 768), position, d.plain(768), d.plain(768)


TUNED = {
    "Llama: add, RMS norm, bf16": Program(add_norm, normed(4096, 1, dtype=BF16, inputs=2)),
    "add, RMS norm, quantise, bf16": Program(
        add_norm_quantise, normed(5120, 1, dtype=BF16, inputs=2)
    ),
    "BERT: add, layer norm": Program(
        lambda x, r, w, b: layer_norm(x + r, w, b), normed(768, 2, inputs=2)
    ),
    "BERT: scale, mask, softmax": Program(
        lambda x, mask: (x * 0.125 + mask).softmax(-1), normed(384, 1)
    ),
    "Qwen3: head norm, rotary, bf16": Program(norm_and_rotate, heads),
    "GPT-2: cross entropy": Program(lambda x, t: F.cross_entropy(x, t), labelled(50257)),
    "routing over 16 experts": Program(route, normed(16, 0)),
    "ResNet: relu, average pool": Program(lambda x: x.relu().mean((2, 3)), normed(512, 0, 7, 7)),
    "gradient of a bias": Program(lambda x: x.sum(0), normed(3072, 0)),
    "U-Net: group norm, SiLU": Program(
        lambda x, w, b: F.silu(F.group_norm(x, 32, w, b)), normed(320, 2, 16, 16)
    ),
    "layer norm, trained": Program(layer_norm, normed(1024, 2), True),
    "RMS norm, trained, bf16": Program(llama_norm, normed(2048, 1, dtype=BF16), True),
    "cross entropy, trained": Program(lambda x, t: F.cross_entropy(x, t), labelled(32000), True),
    "batch norm, relu, trained": Program(batch_norm, normed(64, 2, 28, 28), True),
}
HELD_OUT = {
    "SwiGLU, quantise, bf16": Program(swiglu_quantise, normed(2 * 3072, 0, dtype=BF16)),
    "Mamba: gated norm, f16": Program(
        lambda x, z, w: llama_norm(x * F.silu(z), w), normed(1536, 1, dtype=F16, inputs=2)
    ),
    "BERT: embed, layer norm": Program(embed, tokens),
    "ViT: softmax of 197, bf16": Program(
        lambda x: (x * 0.125).softmax(-1), normed(197, 0, dtype=BF16)
    ),
    "Swin: layer norm of 96": Program(layer_norm, normed(96, 2)),
    "XLM-R: log-softmax of 250,002": Program(
        lambda x: (x / 0.7).log_softmax(-1), normed(250002, 0)
    ),
    "greedy token, bf16": Program(lambda x: x.argmax(-1), normed(151936, 0, dtype=BF16)),
    "sentence: mean pool, L2 norm": Program(
        mean_pool, lambda d: (x := d.batch(37, 384), (x[..., 0] > -1).float())
    ),
    "ConvNeXt: norm over channels": Program(convnext_norm, normed(96, 2, 14, 14)),
    "norm of a gradient": Program(lambda x: torch.linalg.vector_norm(x), normed(1001, 0)),
    "group norm, channels last": Program(
        lambda x, w, b: F.silu(F.group_norm(x, 32, w, b)),
        lambda d: (d.image(256, 15, 15), d.plain(256), d.plain(256)),
    ),
    "softmax, trained": Program(lambda x: (x * 0.125).softmax(-1), normed(513, 0), True),
    "GELU, layer norm, trained, bf16": Program(
        lambda x, w, b: layer_norm(F.gelu(x), w, b), normed(1280, 2, dtype=BF16), True
    ),
    "smoothed cross entropy, trained": Program(
        lambda x, t: F.cross_entropy(x, t, label_smoothing=0.1), labelled(1000), True
    ),
}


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
    if peer != "eager":
        run = torch.compile(run, backend=peer, dynamic=False)
    if not program.trains:
        return lambda: run(*args)
    leaves = [each.requires_grad_() for each in args if each.is_floating_point()]
    torch.manual_seed(1)
    seed = torch.randn_like(program.run(*args))
    return lambda: torch.autograd.grad(run(*args), leaves, seed)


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
    args = program.make(Data(ELEMENTS[size], options.device))
    calls = {peer: _caller(program, peer, args) for peer in ("npu_mlir", *options.peers)}
    figures = {f"first {peer}": _seconds(call, 1, options.device) for peer, call in calls.items()}
    _check(calls["npu_mlir"](), _caller(program, "eager", args)())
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
    parser.add_argument("--peers", nargs="+", default=["eager", "inductor"])
    parser.add_argument("--least", action="store_true", help="the least time, on a busy machine")
    parser.add_argument("--json", help="also write the figures to this file")
    options = parser.parse_args()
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
                peers = ("npu_mlir", *options.peers)
                times = "  ".join(f"{peer} {figures[peer] * 1e6:8.1f} us" for peer in peers)
                first = f"first call {figures['first npu_mlir']:.2f} s"
                print(f"{name:33}{size:7}{ratio:6.2f}x  {times}  {first}", flush=True)
    _report(results, options)
    if options.json:
        with open(options.json, "w") as file:
            json.dump(results, file, indent=1)


if __name__ == "__main__":
    main()
