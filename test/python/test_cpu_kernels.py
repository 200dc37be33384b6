"""The CPU's own code paths: strides, short loops, transposes and inline math, at each level."""

import ctypes
import math
import mmap
import os
import random

import pytest
import torch
from harness import assert_same, run_without_dynamo
from test_values import special, ulps

SIZED = [torch.uint8, torch.bfloat16, torch.float32, torch.int64]
LAYOUTS = int(os.environ.get("NPU_RANDOM_LAYOUTS", "12"))


def before_a_guard_page(count, dtype):
    """Reading or writing past the last element kills the process."""
    size = count * dtype.itemsize
    usable = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = torch.frombuffer(mmap.mmap(-1, usable + mmap.PAGESIZE), dtype=torch.uint8)
    end = ctypes.c_void_p(memory.data_ptr() + usable)
    assert ctypes.CDLL(None).mprotect(end, mmap.PAGESIZE, 0) == 0
    return memory[usable - size : usable].view(dtype)


def random_view(rng, shape, dtype, broadcasts):
    """Returns the memory, and a view that ends with it."""
    order = list(range(len(shape)))
    if rng.random() < 0.3:
        rng.shuffle(order)
    strides, step = [0] * len(shape), rng.choice([1, 1, 1, 1, 2, 3, 4, 5, 8, 9])
    for dim in reversed(order):
        if not broadcasts or rng.random() < 0.75:
            strides[dim], step = step, step * (shape[dim] + rng.choice([0, 0, 0, 1]))
    count = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    memory = before_a_guard_page(count, dtype)
    memory.copy_((torch.arange(count) + rng.randrange(9)) % 11)
    return memory, memory.as_strided(shape, strides)


def random_operands(seed, dtype):
    rng = random.Random(seed)
    while True:
        shape = rng.choices([2, 2, 3, 4, 7, 9, 12, 16, 33, 64, 130, 1030], k=rng.randint(1, 4))
        if math.prod(shape) < 200_000:
            return zip(*(random_view(rng, shape, dtype, i < 2) for i in range(3)), strict=True)


def mix(a, b, out):
    counter = torch.arange(a.shape[-1], dtype=torch.int32).remainder(5).to(a.dtype)
    out.mul_(a).add_(b)
    return a * 2 + b + counter


@pytest.mark.parametrize("dtype", SIZED, ids=str)
def test_random_layouts(dtype):
    for seed in range(SIZED.index(dtype), 4 * LAYOUTS, 4):
        (ours, views), (theirs, copies) = (random_operands(seed, dtype) for _ in range(2))
        (got,), _ = run_without_dynamo(mix, *views)
        assert_same((got, ours), (mix(*copies), theirs), same_strides=False)


@pytest.mark.parametrize("dtype", SIZED, ids=str)
@pytest.mark.parametrize("parts", [2, 3, 4, 5])
def test_interleaved_parts(dtype, parts):
    def fn(x):
        return torch.stack([x[:, i] * 2 + x[:, i - 1] for i in range(parts)], -1) + 1

    x = before_a_guard_page(1037 * parts, dtype).view(-1, parts)
    x.copy_(torch.arange(x.numel()).view_as(x) % 23)
    assert_same(run_without_dynamo(fn, x)[0], fn(x))


def test_unrolled_rows_that_only_look_interleaved():
    fn = lambda x, out: out[:, ::2].copy_(x + torch.arange(2, dtype=torch.int32).unsqueeze(1))
    x, ours, theirs = torch.arange(100.0), torch.zeros(2, 200), torch.zeros(2, 200)
    run_without_dynamo(fn, x, ours)
    fn(x, theirs)
    assert_same(ours, theirs)


@pytest.mark.parametrize("columns", [3, 9, 15, 100])
def test_spare_lanes_raise_no_fault(columns):
    def fn(x, padded):
        counter = torch.arange(columns, 0, -1, dtype=torch.int32)
        return x.floor_divide_(padded[:, :columns]) % counter

    def make():
        padded = torch.zeros(40, columns + 1, dtype=torch.int32)
        padded[:, :columns] = 3
        return before_a_guard_page(40 * columns, torch.int32).view(40, -1).fill_(1000), padded

    ours, theirs = make(), make()
    assert_same((run_without_dynamo(fn, *ours)[0], ours), (fn(*theirs), theirs))


def test_results_larger_than_the_cache():
    def fn(x, pairs):
        return x.t().contiguous(), torch.stack((pairs[:, 1], -pairs[:, 0]), -1) * 2

    x = torch.arange(64 * 80_000.0).view(64, -1)
    pairs = torch.arange(5_000_006.0).view(-1, 2)
    assert_same(run_without_dynamo(fn, x, pairs)[0], fn(x, pairs))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_rounding_is_skipped_only_for_small_whole_numbers(dtype):
    def sums(x, add):
        sources = (x, x >> 4, x & 15, x >> 1, x.to(torch.int8), x.to(torch.int16) * 9)
        return [add(a.to(dtype), b).float() for a in sources for b in (-8, 130, 1794, 2047, 0.5)]

    x = torch.arange(256).byte()
    got, _ = run_without_dynamo(lambda x: sums(x, torch.add), x)
    assert_same(got, sums(x, lambda a, b: (a.float() + b).to(dtype)))


def test_every_tie_rounds_to_even_in_bf16():
    upper = torch.arange(-(1 << 15), 1 << 15, dtype=torch.int32) << 16
    x = (upper[:, None] | torch.tensor([0, 0x7FFF, 0x8000, 0x8001, 0xFFFF]).int()).view(
        torch.float32
    )
    assert_same(run_without_dynamo(lambda x: x.bfloat16(), x)[0], x.bfloat16())


def pairs_of_floats(first, second):
    specials = torch.cartesian_prod(special(torch.float32), special(torch.float32))
    return torch.cat([specials, torch.stack([first, second], -1)]).T.contiguous()


def random_floats(count, seed):
    generator = torch.Generator().manual_seed(seed)
    return (
        torch.randint(-(1 << 31), 1 << 31, (count,), generator=generator).int().view(torch.float32)
    )


def test_remainders_are_exact():
    divisors = random_floats(200_000, 0)
    multiples = divisors * torch.logspace(-1, 26, 200_000, 2).round()
    a, b = pairs_of_floats(
        torch.cat([multiples, multiples.nextafter(divisors), random_floats(200_000, 1)]),
        divisors.repeat(3),
    )
    want = a.double().fmod(b.double()).float()
    assert_same(run_without_dynamo(torch.fmod, a, b)[0], want)


def test_powers_are_rounded_from_f64():
    bases = torch.cat([random_floats(200_000, 2), torch.linspace(0.6, 1.5, 200_000)])
    exponents = torch.linspace(-155, 135, 1000).repeat(400) / bases.abs().log2()
    a, b = pairs_of_floats(bases.repeat(2), torch.cat([exponents, exponents.round()]))
    (got,), _ = run_without_dynamo(torch.pow, a, b)
    exact = a.double() ** b.double()
    assert ulps(got, exact).max() < 1
    assert torch.equal(got.signbit() & ~got.isnan(), exact.signbit() & ~exact.isnan())


def test_a_call_runs_where_any_lane_needs_it():
    x = torch.full((1000,), 0.5)
    x[[3, 500, 999]] = torch.tensor([1e9, -3e20, 7e5])
    fn = lambda x: (
        x.sin(),
        x.cos(),
        torch.where(x > 1, x.atan(), x),
        torch.where(x < 1, x, x.tan()),
    )
    got, _ = run_without_dynamo(fn, x)
    assert max(ulps(*pair).max() for pair in zip(got, fn(x.double()), strict=True)) <= 4
