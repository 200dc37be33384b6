"""Whether a kernel's values differ from PyTorch's by more than rounding can explain.

Where a sum cancels, or a step follows an inexact function, no fixed tolerance is right. So PyTorch
also computes with values that are nudged by a few units in the last place, and a kernel may be as
far off as that moves the result.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

TOLERANCES = {
    torch.float64: 1e-10,
    torch.float32: 1e-4,
    torch.float16: 2e-3,
    torch.bfloat16: 1.6e-2,
}
NUDGES = {
    torch.float64: 2**-47,
    torch.float32: 2**-18,
    torch.float16: 2**-10,
    torch.bfloat16: 2**-7,
}
GOLDEN_RATIO = 1.618034
SPREAD_FACTOR = 3
PERIOD = 4099  # A prime, so that no two rows are nudged alike.


@functools.cache
def _signs() -> torch.Tensor:
    generator = torch.Generator().manual_seed(0)  # The program's own must not move.
    return torch.randint(2, (PERIOD,), generator=generator, device="cpu") * 2.0 - 1


def nudged(value: Any, direction: int, pattern: int) -> Any:
    """The opposite direction moves each element the other way."""
    if not isinstance(value, torch.Tensor) or value.dtype not in NUDGES or not direction:
        return value
    count = value.numel()
    factors = 1 + _signs().double().roll(pattern * 997) * (direction * NUDGES[value.dtype])
    factors = factors.to(value.dtype).to(value.device).repeat(count // PERIOD + 1)[:count]
    return torch.mul(value, factors.view(value.shape), out=torch.empty_like(value))


def nudged_terms(value: Any, direction: int, pattern: int) -> Any:
    """For the terms of a sum, whose error grows with the sum of their magnitudes."""
    if direction and getattr(value, "dtype", None) in (torch.float32, torch.float64):
        scale = 0.5 + pattern * GOLDEN_RATIO % 1  # Equal nudges to two sums could cancel.
        return value + _finite(value.abs()) * (direction * scale * NUDGES[value.dtype])
    return nudged(value, direction, pattern)  # Halves are summed in f32, so this is far more.


def _distance(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """0 where both are NaN, or the same infinity."""
    if a.is_floating_point():
        wide = torch.float64 if a.dtype == torch.float64 else torch.float32
        a, b = a.to(wide), b.to(wide)
        gap = (a - b).abs().nan_to_num(torch.inf, torch.inf)
        return gap.masked_fill((a == b) | (a.isnan() & b.isnan()), 0)
    return (a.float() - b.float()).abs().clamp(min=1).masked_fill(a == b, 0)


def _finite(sizes: torch.Tensor) -> torch.Tensor:
    return sizes.nan_to_num(0, 0, 0)


def difference(
    got: torch.Tensor, want: torch.Tensor, nudged_wants: Callable[[], Sequence[torch.Tensor]]
) -> str | None:
    """Describes it, if there is one."""
    if not want.numel():
        return None
    distance = _distance(got, want)
    allowed = torch.zeros_like(distance)
    if want.dtype in TOLERANCES:
        sizes = _finite(want.to(distance.dtype).abs())
        # Some chips flush the smallest numbers to zero.
        allowed = TOLERANCES[want.dtype] * (sizes + sizes.mean() / 8) + torch.finfo(want.dtype).tiny
    is_wrong = distance > allowed
    if not is_wrong.any():
        return None
    if others := [_distance(each, want) for each in nudged_wants()]:
        spread = functools.reduce(torch.maximum, others)
        is_wrong &= distance > allowed + SPREAD_FACTOR * spread
        # Where nudges move many elements, they miss a few others by chance.
        is_far = distance > allowed + SPREAD_FACTOR * spread.max()
        if is_wrong.sum() * 4 <= (spread > allowed).sum() and not is_far.any():
            return None
    wrong = is_wrong.cpu().nonzero()
    if not len(wrong):
        return None
    index = tuple(wrong[0].tolist())
    return (
        f"{len(wrong):,} of {want.numel():,} elements differ. At {list(index)} it gave "
        f"{got[index].item():.9g}, and PyTorch {want[index].item():.9g}."
    )
