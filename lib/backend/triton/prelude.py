"""What emitted modules call. Each gets these imports, and the definitions that it names."""

import contextlib
from typing import Any

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice


@triton.jit
def integer_power(base: tl.tensor, exponent: tl.tensor, BITS: tl.constexpr) -> tl.tensor:
    one = tl.full((), 1, base.dtype)
    power = tl.where((exponent < 0) & (base != 1) & (base != -1), one - one, one)
    for bit in tl.static_range(BITS - 1):
        power = power * tl.where((exponent >> bit) & 1 != 0, base, one)
        base = base * base
    return power


@triton.jit
def power_by_halves(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """For a multiple of 1/2 below 32. Only a square has an exact odd power of its root."""
    halves = (tl.abs(b) * 2).to(tl.int32)
    base, power = a.to(tl.float64), tl.full(a.shape, 1, tl.float64)
    if halves & 1 != 0:  # As in C, -0 and -inf count as positive.
        root = tl.sqrt_rn(tl.where(a == float("-inf"), float("inf"), a))
        base, power = tl.abs(base), tl.abs(root).to(tl.float64)
    for bit in tl.static_range(1, 6):
        power = tl.where((halves >> bit) & 1 != 0, power * base, power)
        base = base * base
    if b < 0:
        power = 1 / power
    return power.to(tl.float32)


@triton.jit
def power_in_f64(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return libdevice.pow(a.to(tl.float64), b.to(tl.float64)).to(tl.float32)


@triton.jit
def exact_power(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """An f32 power that is exact wherever it can be: only if b is a multiple of 1/128."""
    if len(b.shape) != 0:
        power = power_in_f64(a, b)
    elif tl.floor(b * 128) != b * 128:
        power = libdevice.pow(a, b)
    elif (tl.floor(b * 2) == b * 2) & (tl.abs(b) < 32):
        power = power_by_halves(a, b)
    else:
        power = power_in_f64(a, b)
    return power


@triton.jit
def sum_of(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return a + b


@triton.jit
def product_of(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return a * b


@triton.jit
def larger_of(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.maximum(a, b)


@triton.jit
def smaller_of(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.minimum(a, b)


@triton.jit
def larger_or_nan(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.maximum(a, b, tl.PropagateNan.ALL)


@triton.jit
def smaller_or_nan(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.minimum(a, b, tl.PropagateNan.ALL)


@triton.jit
def finite(a: tl.tensor) -> tl.tensor:
    return tl.minimum(tl.maximum(a, -3.4028234663852886e38), 3.4028234663852886e38)


@triton.jit
def add_exponential(total: tl.tensor, largest: tl.tensor, x: tl.tensor) -> tl.tensor:
    """`total` is a sum of exp(each - largest). The result has x too, and a new largest."""
    gap = x - finite(largest)
    ratio = libdevice.exp(tl.abs(gap) * -1.0)
    return tl.where(gap > 0, tl.fma(total, ratio, 1.0), total + ratio)


@triton.jit
def position_if(x: tl.tensor, best: tl.tensor, position: tl.tensor, none: tl.tensor) -> tl.tensor:
    return tl.where((x == best) | (x != x), position, none)


@triton.jit
def and_of(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return a & b


@triton.jit
def or_of(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return a | b


@triton.jit
def xor_of(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return a ^ b


def contiguous(name: str, tensor: torch.Tensor, dtype: torch.dtype, *shape: Any) -> torch.Tensor:
    fits = tensor.dtype == dtype and tensor.dim() == len(shape)
    if not fits or any(size not in (None, tensor.shape[i]) for i, size in enumerate(shape)):
        raise ValueError(f"{name} must be {dtype}{[*shape]}, not {tensor.dtype}{[*tensor.shape]}")
    return tensor.contiguous()


def write_back(given: torch.Tensor, written: torch.Tensor) -> None:
    if given is not written:
        given.copy_(written)


def launch(grids: list[Any], arguments: list[Any], device: torch.device, **options: Any) -> Any:
    """Runs each kernel on its number of blocks. Gives each as compiled, with what it was given."""
    if device.type != "npu":  # triton-ascend ignores it, and 3.2 prints a warning.
        options["enable_fp_fusion"] = False
    if device.type == "cuda":
        options["enable_reflect_ftz"] = False  # Or the math library flushes subnormals.
    is_host = device.type == "cpu"  # In Triton's interpreter.
    with contextlib.nullcontext() if is_host else torch.get_device_module(device).device(device):
        for kernel, blocks in grids[1:]:  # If one is refused, none may have run.
            kernel.warmup(*arguments, grid=(blocks,), **options)
        return [(k[(blocks,)](*arguments, **options), blocks, arguments) for k, blocks in grids]


def over_loop(tensor: torch.Tensor, sizes: list[int], *indices: list[int]) -> Any:
    """A view with a dimension for each axis, and those of them that run backwards.

    Each of `indices` is an offset, and then a scale for each axis."""
    start, *steps = (
        sum(index[i] * stride for index, stride in zip(indices, tensor.stride(), strict=True))
        for i in range(1 + len(sizes))
    )
    shape = [size if any(index[1 + i] for index in indices) else 1 for i, size in enumerate(sizes)]
    backwards = [i for i, step in enumerate(steps) if step < 0]
    start += tensor.storage_offset() + sum(steps[i] * (sizes[i] - 1) for i in backwards)
    return tensor.as_strided(shape, [abs(step) for step in steps], max(start, 0)), backwards


def read_loop(tensor: torch.Tensor, sizes: list[int], *indices: list[int]) -> Any:
    view, backwards = over_loop(tensor, sizes, *indices)
    return view.flip(backwards) if backwards else view


def write_loop(value: Any, tensor: torch.Tensor, sizes: list[int], *indices: list[int]) -> None:
    view, backwards = over_loop(tensor, sizes, *indices)
    view.copy_(value.expand_as(view).flip(backwards) if backwards else value)


def fold_loop(value: Any, sizes: list[int], axes: list[int], combine: Any, identity: Any) -> Any:
    value = value.expand(sizes)
    for axis in axes:
        while (size := value.shape[axis]) != 1:
            if size % 2 or not size:
                one = identity.expand(*value.shape[:axis], 1, *value.shape[axis + 1 :])
                value = torch.cat([value, one], axis)
            value = combine(*value.chunk(2, axis)) if size else value
    return value
