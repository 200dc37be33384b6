"""Checks our kernels on a device against PyTorch on the CPU: python -m npu_mlir.selfcheck."""

import argparse
import importlib
import math
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from npu_mlir import _triton
from npu_mlir._backend import backend

FLOATS = (torch.float32, torch.float16, torch.bfloat16)
INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
EXACT = "add sub mul div fmod remainder maximum minimum copysign lt eq"
EXACT_UNARY = "neg abs floor ceil trunc round sign reciprocal relu"
FUNCTIONS = "exp exp2 expm1 log log2 log10 log1p sqrt rsqrt sin cos tan asin acos atan"
FUNCTIONS += " sinh cosh tanh asinh acosh atanh erf erfc sigmoid"
ON_INTEGERS = "add sub mul floor_divide remainder maximum lt bitwise_xor bitwise_right_shift"

Tensor = torch.Tensor
Place = Callable[[Tensor], Tensor]  # Copies a tensor to where the call runs.


class Check(NamedTuple):
    name: str
    function: Callable[..., Any]
    calls: Callable[[Place], list[tuple[Any, ...]]]  # The arguments of each call, in order.
    ulps: int = 0
    reference: Callable[..., Any] | None = None  # By default, `function`.


def ramp(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.linspace(-4, 5, math.prod(shape)).reshape(shape).to(dtype)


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


def checks() -> Iterator[Check]:
    yield from core_faults()
    yield from layouts()
    for dtype in FLOATS:
        yield from each_op(EXACT, dtype, 2)
        yield from each_op(EXACT_UNARY, dtype, 1)
        yield from each_op(FUNCTIONS, dtype, 1, ulps=4 if dtype == torch.float32 else 1)
        yield from each_op("pow atan2", dtype, 2, ulps=4 if dtype == torch.float32 else 1)
    for dtype in INTEGERS:
        yield from each_op(ON_INTEGERS, dtype, 2)


def compare(got: Tensor, want: Tensor, ulps: int) -> None:
    rtol = ulps * torch.finfo(want.dtype).eps if ulps else 0
    atol = rtol * torch.finfo(want.dtype).smallest_normal if ulps else 0
    torch.testing.assert_close(got.cpu(), want, rtol=rtol, atol=atol, equal_nan=True)


def run(check: Check, device: torch.device, target: str | None) -> None:
    torch.compiler.reset()
    options: dict[str, Any] = {"target": target}
    compiled = torch.compile(check.function, backend=backend, options=options)
    given, reference = check.calls(lambda x: x.to(device)), check.calls(lambda x: x)
    for arguments, on_cpu in zip(given, reference, strict=True):
        compare(compiled(*arguments), (check.reference or check.function)(*on_cpu), check.ulps)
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
