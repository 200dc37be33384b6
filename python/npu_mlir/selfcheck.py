"""Checks our kernels on a device against PyTorch on the CPU: python -m npu_mlir.selfcheck."""

import argparse
import importlib
import math
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_leaves

from npu_mlir import _triton
from npu_mlir._backend import backend

FLOATS = (torch.float32, torch.float16, torch.bfloat16)
INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
EXACT = "add sub mul div fmod remainder maximum minimum copysign lt eq"
EXACT_UNARY = "neg abs floor ceil trunc round sign reciprocal relu"
FUNCTIONS = "exp exp2 expm1 log log2 log10 log1p sqrt rsqrt sin cos tan asin acos atan"
FUNCTIONS += " sinh cosh tanh asinh acosh atanh erf erfc sigmoid"
ON_INTEGERS = "add sub mul floor_divide remainder maximum lt bitwise_xor bitwise_right_shift"
FULL_SIZE = (1024, 4096)

Tensor = torch.Tensor
Operand = tuple[tuple[int, ...], torch.dtype]
Place = Callable[[Tensor], Tensor]  # Copies a tensor to where the call runs.


class Check(NamedTuple):
    name: str
    function: Callable[..., Any]
    calls: Callable[[Place], list[tuple[Any, ...]]]  # The arguments of each call, in order.
    ulps: int = 0
    reference: Callable[..., Any] | None = None  # By default, `function`.
    slack: float = 0  # An absolute error that is allowed too.


def ramp(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.linspace(-4, 5, math.prod(shape)).reshape(shape).to(dtype)


def noise_of(operands: list[Operand]) -> Callable[[Place], list[tuple[Any, ...]]]:
    def calls(place: Place) -> list[tuple[Any, ...]]:
        generator = torch.Generator().manual_seed(0)

        def noise(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
            if dtype.is_floating_point:
                return torch.randn(shape, generator=generator).to(dtype)
            return torch.randint(-(2**31), 2**31, shape, generator=generator).to(dtype)

        return [tuple(place(noise(*operand)) for operand in operands)]

    return calls


def pairs(dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    if dtype.is_floating_point:
        tiny = torch.finfo(dtype).smallest_normal / 4
        values = [0.0, -0.0, math.inf, -math.inf, math.nan, tiny, 0.3, -0.5, 1, 2.5, -7, 300.7]
    else:
        values = [1, 2, 3, 7, 100, torch.iinfo(dtype).max, *([-2, -100] * dtype.is_signed)]
    a, b = torch.cartesian_prod(*[torch.tensor(values, dtype=dtype)] * 2).T
    return a.clone(), b.clone()


def each_op(names: str, dtype: torch.dtype, arity: int, ulps: int = 0) -> Iterator[Check]:
    def on_pairs(place: Place) -> list[tuple[Any, ...]]:
        return [tuple(map(place, pairs(dtype)[:arity]))]

    def applying(op: Callable[..., Tensor]) -> Callable[..., Tensor]:
        return lambda *operands: op(*operands)

    def in_f64(op: Callable[..., Tensor]) -> Callable[..., Tensor]:
        """PyTorch's narrower forms of fmod and erf go wrong at the edges of their ranges."""
        return lambda *operands: op(*(x.double() for x in operands)).to(op(*operands).dtype)

    for name in names.split():
        op = getattr(torch, name)
        reference = in_f64(op) if dtype.is_floating_point else op
        yield Check(f"{name} on {dtype}", applying(op), on_pairs, ulps, reference)


def core_faults() -> Iterator[Check]:
    scales = [torch.tensor(value, dtype=torch.float64) for value in (0.3, -1.7)]
    yield Check(
        "a host f64 scales bf16",
        lambda x, s: x * s,
        lambda place: [(place(ramp(6528, dtype=torch.bfloat16)), s) for s in scales],
    )
    yield Check(
        "zero_ as sizes change",
        lambda x: x.zero_(),
        lambda place: [(place(ramp(size)),) for size in (1, 2, 4, 2)],
    )
    yield Check(
        "where of two floats",
        lambda c: torch.where(c, 1.0, 0.0),
        lambda place: [(place(ramp(3, 3) > 0),)],
    )


def layouts() -> Iterator[Check]:
    views: dict[str, Callable[[Tensor], Tensor]] = {
        "dense": lambda x: x,
        "transposed": lambda x: x.T.contiguous().T,
        "row": lambda x: x[1],
        "column": lambda x: x[:, :1],
        "rank 0": lambda x: x[1, 1],
        "unaligned": lambda x: torch.cat([x, x], 1)[:, 1 : 1 + x.shape[1]],
        "every other": lambda x: torch.cat([x, x], 1)[:, ::2],
    }

    def calls_with(view: Callable[[Tensor], Tensor]) -> Callable[[Place], list[tuple[Any, ...]]]:
        shapes = [(33, 48), (33, 48), (701, 1031), (701, 1031), (70001, 3)]
        return lambda place: [(place(ramp(*s)), view(place(-ramp(*s)))) for s in shapes]

    for name, view in views.items():
        yield Check(f"{name} operand", lambda x, y: x * y - x, calls_with(view))
        yield Check(f"{name} operand, in place", lambda x, y: x.mul_(y), calls_with(view))


def rewrites() -> Iterator[Check]:
    """What the Ascend's compiler would compute in another way, at a size that fills its tiles."""
    real, whole = (torch.float32,), (torch.int32,)
    programs: dict[str, tuple[Callable[..., Any], tuple[torch.dtype, ...], int]] = {
        "a quotient by a constant": (lambda x: x / 3.0, real, 0),
        "a product with a reciprocal": (lambda a, b: a * b.reciprocal(), real * 2, 0),
        "a fused multiply-add": (lambda a, b: torch.add(a, b, alpha=1 / 3), real * 2, 0),
        "the sign of -0 + 0": (lambda x: torch.copysign(x, x * -0.0 + 0.0), real, 0),
        "rounding through bf16": (lambda x: x.bfloat16().float() - x, real, 0),
        "rounding to even": (lambda x: (x * 4).bfloat16().float().round(), real, 0),
        "wrapping through int8": (lambda n: n.to(torch.int8).to(torch.int32), whole, 0),
        "a quotient of large integers": (lambda n: n // 7, whole, 0),
        "a remainder of large floats": (lambda x: (x * 1e9).fmod(0.7), real, 0),
        "log1p near 0": (lambda x: (x * 1e-6).log1p(), real, 4),
        "expm1 near 0": (lambda x: (x * 1e-6).expm1(), real, 4),
        "the sine of a large angle": (lambda x: (x * 1e6).sin(), real, 4),
    }
    for name, (function, dtypes, ulps) in programs.items():
        yield Check(name, function, noise_of([(FULL_SIZE, dtype) for dtype in dtypes]), ulps)


def full_size() -> Iterator[Check]:
    """Programs whose tiles need workspace or padding in local memory."""
    x, row = (FULL_SIZE, torch.float32), (FULL_SIZE[1:], torch.int8)
    yield Check("sin + cos", lambda x: x.sin() + x.cos(), noise_of([x]), slack=1e-6)
    yield Check("tan", lambda x: x.tan(), noise_of([x]), 4)
    yield Check("atan2", lambda a, b: a.atan2(b), noise_of([x, x]), 4)
    yield Check("to bytes", lambda x: (x * 255).clamp(0, 255).to(torch.uint8), noise_of([x]))
    yield Check("every other column", lambda x: x[:, ::2] * 2, noise_of([x]))
    yield Check("a row of int8", lambda a, b: a + b, noise_of([(FULL_SIZE, torch.int8), row]))


def rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    wide = x.float()
    return (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype) * weight


def to_int8(x: Tensor, scale: Tensor | float) -> Tensor:
    return (x.float() / scale).round().clamp(-128, 127).to(torch.int8)


def per_token(x: Tensor) -> tuple[Tensor, Tensor]:
    scale = x.float().abs().amax(-1, keepdim=True) / 127
    return to_int8(x, scale), scale


def swiglu(x: Tensor) -> Tensor:
    gate, up = x.chunk(2, -1)
    return F.silu(gate) * up


def norm_and_rotate(qkv: Tensor, weight: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    q = rms_norm(qkv[:, :4096].unflatten(1, (32, 128)), weight)
    return q * cos + torch.cat([-q[..., 64:], q[..., :64]], -1) * sin


def layers() -> Iterator[Check]:
    """What serving frameworks fuse by hand. Sums may round otherwise, so each has some slack."""
    half, single = torch.bfloat16, torch.float32
    x, weight, wide = (FULL_SIZE, half), (FULL_SIZE[1:], half), (FULL_SIZE, single)
    angles = ((FULL_SIZE[0], 1, 128), half)
    programs: dict[str, tuple[Callable[..., Any], list[Operand], float]] = {
        "add, RMS norm": (lambda x, r, w: (x + r, rms_norm(x + r, w)), [x, x, weight], 0.13),
        "add, RMS norm, bias, static quantisation": (
            lambda x, r, w, b: (x + r, to_int8(rms_norm(x + r, w) + b, 0.25)),
            [x, x, weight, weight],
            1,
        ),
        "add, RMS norm, quantisation per token": (
            lambda x, r, w: (x + r, *per_token(rms_norm(x + r, w))),
            [x, x, weight],
            2,
        ),
        "norm for each head, rotary embedding": (
            norm_and_rotate,
            [((FULL_SIZE[0], 6144), half), ((128,), half), angles, angles],
            0.26,
        ),
        "SwiGLU, quantisation": (lambda x: per_token(swiglu(x)), [x], 2),
        "dequantisation, SwiGLU, quantisation": (
            lambda n, rows, columns: per_token(swiglu(n * (rows * 1e-9) * columns)),
            [(FULL_SIZE, torch.int32), ((FULL_SIZE[0], 1), single), (FULL_SIZE[1:], single)],
            1,
        ),
        "gated layer norm": (
            lambda x, z, w, b: F.layer_norm(x, w.shape, w, b) * F.silu(z),
            [x, x, weight, weight],
            0.26,
        ),
        "L2 norm": (lambda x: F.normalize(x, dim=-1), [((32768, 128), single)], 1e-6),
        "softmax over experts": (lambda x: x.float().softmax(-1), [((16384, 64), half)], 1e-6),
        "softmax over a vocabulary": (lambda x: x.log_softmax(-1), [((4, 151936), single)], 1e-5),
        "means of columns": (lambda x: x.mean(0), [wide], 1e-6),
        "the largest of all": (lambda x: (x.amax(), x.argmax()), [wide], 0),
    }
    for name, (function, operands, slack) in programs.items():
        yield Check(name, function, noise_of(operands), slack=slack)


def checks() -> Iterator[Check]:
    yield from core_faults()
    yield from layouts()
    yield from rewrites()
    yield from full_size()
    yield from layers()
    for dtype in FLOATS:
        yield from each_op(EXACT, dtype, 2)
        yield from each_op(EXACT_UNARY, dtype, 1)
        yield from each_op(FUNCTIONS, dtype, 1, ulps=4 if dtype == torch.float32 else 1)
        yield from each_op("pow atan2", dtype, 2, ulps=4 if dtype == torch.float32 else 1)
    for dtype in INTEGERS:
        yield from each_op(ON_INTEGERS, dtype, 2)


def compare(got: Tensor, want: Tensor, ulps: int, slack: float = 0) -> None:
    rtol = ulps * torch.finfo(want.dtype).eps if ulps else 0
    atol = rtol * torch.finfo(want.dtype).smallest_normal if ulps else 0
    torch.testing.assert_close(got.cpu(), want, rtol=rtol, atol=atol + slack, equal_nan=True)


def run(check: Check, device: torch.device, target: str | None) -> None:
    torch.compiler.reset()
    options: dict[str, Any] = {"target": target, "check": False}  # It would hide a wrong kernel.
    compiled = torch.compile(check.function, backend=backend, options=options)
    given, reference = check.calls(lambda x: x.to(device)), check.calls(lambda x: x)
    for arguments, on_cpu in zip(given, reference, strict=True):
        results = compiled(*arguments), (check.reference or check.function)(*on_cpu)
        for got, want in zip(*map(tree_leaves, results), strict=True):
            compare(got, want, check.ulps, check.slack)
        compare(arguments[0], on_cpu[0], check.ulps)


def open_device(name: str) -> torch.device:
    if name.startswith("npu"):
        importlib.import_module("torch_npu")  # It teaches PyTorch the name.
    device = torch.empty(1, device=name).device
    if device.type != "cpu" and (reason := _triton.obstacle(device)):
        raise RuntimeError(reason)
    return device


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m npu_mlir.selfcheck", description=__doc__)
    parser.add_argument("--device", required=True, help="npu, cuda or cpu, with an index or none")
    parser.add_argument("--target", help="a name or a YAML file (default: the device's own)")
    parser.add_argument("--only", default="", help="run the checks whose names hold this text")
    options = parser.parse_args(argv)
    try:
        device = open_device(options.device)
    except (ImportError, RuntimeError, AssertionError) as error:
        print(f"error: cannot use {options.device}: {error}", file=sys.stderr)
        return 1
    target = options.target or _triton.target_of(device)
    print(f"PyTorch {torch.__version__}, {device}, target {target or 'by default'}")
    warnings.filterwarnings("error", "npu_mlir ")  # Work that is left to PyTorch checks nothing.
    chosen, failed = [check for check in checks() if options.only in check.name], 0
    for check in chosen:
        try:
            run(check, device, target)
        except Exception as error:
            failed += 1
            print(f"FAIL {check.name}: {' '.join(str(error).split())[:600]}", flush=True)
    print(f"{len(chosen) - failed} passed, {failed} failed")
    return 1 if failed or not chosen else 0


if __name__ == "__main__":
    sys.exit(main())
