"""A program's three inputs: any dtype and layout, special values, and perhaps one storage."""

import math
import random
from typing import NamedTuple

import torch
from harness import DTYPES
from layouts import relaid

SPECIAL = [0.0, -0.0, math.inf, -math.inf, math.nan, 1e-40, 6e-8, 65504.0, 3e38]
TARGETS = ["ascend910b4", "ascend910b1", "ascend-a5", "ascend310p", "trainium", "cuda", "cpu"]


class Setting(NamedTuple):
    seed: int
    target: str
    trains: bool
    uses_dynamo: bool  # The others are traced directly, which is several times faster.
    is_dynamic: bool


def setting_of(seed):
    trains, uses_dynamo = seed % 10 == 0, seed % 10 in (0, 5) or seed % 20 == 1
    target = TARGETS[seed % len(TARGETS)]
    return Setting(seed, target, trains, uses_dynamo, uses_dynamo and seed % 3 == 0)


def _extremes(dtype):
    if dtype.is_floating_point:
        return SPECIAL
    return [1] if dtype == torch.bool else [torch.iinfo(dtype).min, torch.iinfo(dtype).max]


def _values(shape, dtype, choose, is_tame):
    generator = torch.Generator().manual_seed(choose.getrandbits(32))
    values = torch.randn(shape, generator=generator) * 5
    # Our rule for a host scalar is not the CPU's, unless half types hold it exactly.
    if is_tame or not shape or not dtype.is_floating_point:
        values = values.round().clamp(-8, 8).to(torch.int64)
    values = values.to(dtype)
    for _ in range(3 if shape and values.numel() and not is_tame else 0):
        extreme = torch.tensor(choose.choice(_extremes(dtype)), dtype=dtype)
        values.view(-1)[choose.randrange(values.numel())] = extreme
    return values


def _tensors(setting):
    choose = random.Random(setting.seed)
    sizes = [1, 2, 3, 3, 4, 4, 6, 33, 0 if setting.seed % 9 == 0 else 2]
    shape = [choose.choice(sizes) for _ in range(choose.randint(1, 4))]
    is_tame = setting.trains or choose.random() < 0.4
    for i in range(3):
        is_parameter = setting.trains and (i == 0 or choose.random() < 0.4)
        dtype = choose.choice([torch.float32, torch.float64] if is_parameter else DTYPES)
        own = [size if choose.random() < 0.85 else 1 for size in shape]
        values = _values(own[choose.choice([0, 0, 0, 1, 4]) :], dtype, choose, is_tame)
        yield relaid(values, choose, choose.random() < 0.4).detach().requires_grad_(is_parameter)


def make_inputs(setting, may_share=True):
    """Without `may_share`, the inputs have the same layouts, and no storage in common."""
    first, second, third = _tensors(setting)
    choose = random.Random(-setting.seed)
    if second.ndim and second.numel() and not second.requires_grad and choose.random() < 0.15:
        source = second if may_share else [*_tensors(setting)][1]
        third = choose.choice([source[:], source[-1:], source.transpose(0, -1), source[-1]])
    return [first, second, third]
