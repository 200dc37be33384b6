"""Seeded random PyTorch programs against eager, bit for bit.

They use only ops that are exact in both, over all dtypes, with host scalars, broadcasts, views,
mutation, dynamic and zero sizes, and special values. NPU_RANDOM_PROGRAMS sets how many.
"""

import math
import os
import random

import pytest
import torch
from harness import DTYPES, assert_same, compiled, run_without_dynamo

COUNT, BATCH = int(os.environ.get("NPU_RANDOM_PROGRAMS", "200")), 50
TARGETS = ["ascend910b4", "ascend910b1", "ascend-a5", "ascend310p", "trainium", "cuda", "cpu"]
SPECIAL = [0.0, -0.0, math.inf, -math.inf, math.nan, 1e-40, 6e-8, 65504.0, 3e38]

# {a} and {b} are tensors, {n} a number, {t} a dtype, and {d} and {e} dimensions of {a}.
TEMPLATES = [
    *(
        "{a} + {b}",
        "{a} - {b}",
        "{a} * {b}",
        "{a} / {b}",
        "{a} + {n}",
        "{a} * {n}",
        "{n} - {a}",
        "-{a}",
    ),
    *(
        "{a}.abs()",
        "{a}.floor()",
        "{a}.round()",
        "{a}.sign()",
        "{a}.isnan()",
        "{a} < {b}",
        "{a} >= {n}",
    ),
    *(
        "{a} & {b}",
        "{a} ^ {b}",
        "{a} % 3",
        "{a}.logical_or({b})",
        "{a}.to({t})",
        "{a}.to({t})",
        "{a}.clone()",
    ),
    *(
        "torch.where({a} > {n}, {a}, {b})",
        "torch.where({a} == {b}, {n}, 0.5)",
        "{a}.masked_fill({b} < 1, 2)",
    ),
    *("torch.full_like({a}, {n})", "{a}.new_ones({a}.shape[::-1])", "{a} * {a}.shape[{d}]"),
    *("{a} + torch.arange({a}.shape[-1])", "{a}.flip({d})", "({a} != 0).sum({d}, keepdim=True)"),
    *(
        "{a}.transpose({d}, {e})",
        "{a}.unsqueeze({d})",
        "{a}.flatten()",
        "{a}.reshape({a}.shape[::-1])",
    ),
    *(
        "{a}[..., 1:]",
        "{a}[::2]",
        "{a}.select({d}, -1)",
        "{a}.chunk(2, {d})[-1]",
        "{a}.expand_as({b})",
    ),
    *("torch.cat(({a}, {b}), {d})", "torch.cat(({a}, -{a}), {d})", "torch.stack(({a}, {b}), {d})"),
    *("torch.stack(({a}, {b}, {a} * 2), -1)", "{a}[..., ::3]", "{a}.tril()", "{a}.triu(1)"),
    "torch.nn.functional.pad({a}, (1, 2), value=1)",
    *(
        "{a}.add_({b})",
        "{a}.mul_({n})",
        "{a}.copy_({b})",
        "{a}.zero_()",
        "{a}.neg_()",
        "{a}.fill_({n})",
    ),
]


def make_inputs(seed):
    choose, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    shape = [
        choose.choice([1, 2, 3, 4, 4, 6, 33, 64, 0 if seed % 9 == 0 else 2])
        for _ in range(choose.randint(1, 3))
    ]
    for _ in range(3):
        dtype = choose.choice(DTYPES)
        own = [size if choose.random() < 0.85 else 1 for size in shape][
            choose.choice([0, 0, 0, 1, 3]) :
        ]
        values = (
            (torch.randn(own, generator=generator) * 5)
            .to(dtype if dtype.is_floating_point else torch.int64)
            .to(dtype)
        )
        extremes = (
            SPECIAL
            if dtype.is_floating_point
            else [1]
            if dtype == torch.bool
            else [torch.iinfo(dtype).min, torch.iinfo(dtype).max]
        )
        for _ in range(3 if own and values.numel() else 0):
            values.view(-1)[choose.randrange(values.numel())] = torch.tensor(
                choose.choice(extremes), dtype=dtype
            )
        # Our rule for a host scalar is not the CPU's, unless half types hold it exactly.
        if not own:
            values = values.double().round().clamp(-8, 8).to(dtype)
        yield values.mT.contiguous().mT if len(own) > 1 and choose.random() < 0.3 else values


def function_of(lines):
    names = [line.split(" = ")[0] for line in lines]
    scope = {"torch": torch}
    exec("\n    ".join(["def fn(v0, v1, v2):", *lines, f"return {', '.join(names[-3:])},"]), scope)
    return scope["fn"]


def is_defined(template, a, b, result):
    """Whether eager's answer is one that does not depend on its implementation."""
    sources = (a, b) if "{b}" in template else (a,)
    is_half = result.dtype in (torch.float16, torch.bfloat16)
    if is_half and any(
        each.numel() == 1 and (each.float() != each.to(result.dtype).float()).any()
        for each in sources
    ):
        return False
    if ".to(" in template or "copy_" in template:
        source = sources[-1].double()
        return (
            result.is_floating_point()
            or not sources[-1].is_floating_point()
            or bool((source.abs() < 100).all())
        )
    return "%" not in template or not a.is_floating_point() or bool((a.abs() < 1e4).all())


def make_program(seed):
    choose, lines = random.Random(seed), []
    scope = {"torch": torch, **{f"v{i}": value for i, value in enumerate(make_inputs(seed))}}
    names = ["v0", "v1", "v2"]
    for _ in range(choose.randint(3, 24)):
        template, a, b = choose.choice(TEMPLATES), choose.choice(names[-4:]), choose.choice(names)
        dims = range(max(scope[a].ndim, 1))
        text = template.format(
            a=a,
            b=b,
            n=choose.choice([2, 3, -1, 0.5, -1.25, 0]),
            t=choose.choice(DTYPES),
            d=choose.choice(dims),
            e=choose.choice(dims),
        )
        writes = "_(" in template
        shared = scope[a].untyped_storage()._cdata == scope[b].untyped_storage()._cdata
        if writes and (0 in scope[a].stride() or (shared and "{b}" in template)):
            continue
        try:
            trial = eval(text, {**scope, a: scope[a].clone()})
        except (RuntimeError, IndexError, TypeError, NotImplementedError):
            continue
        if trial.numel() <= 1 << 18 and is_defined(template, scope[a], scope[b], trial):
            names.append(f"v{len(names)}")
            lines.append(f"{names[-1]} = {text}")
            exec(lines[-1], scope)
    return lines


def strides_are_predicted(seed, fn, want):
    """For a few mixes of layouts, PyTorch's own tracing disagrees with eager."""
    inputs = list(make_inputs(seed))
    with torch._subclasses.FakeTensorMode() as mode:
        traced = fn(*map(mode.from_tensor, inputs))
    return all(a.stride() == b.stride() for a, b in zip(traced, want, strict=True))


def difference(seed, lines):
    fn, ours, theirs = function_of(lines), list(make_inputs(seed)), list(make_inputs(seed))
    target = TARGETS[seed % len(TARGETS)]
    want = fn(*theirs)
    try:
        if seed % 5:
            got = run_without_dynamo(fn, *ours, target=target)[0]
        else:
            got = compiled(fn, target, dynamic=seed % 2 == 0)[0](*ours)
        assert_same((got, ours), (want, theirs), same_strides=strides_are_predicted(seed, fn, want))
    except Exception as error:
        return " ".join(str(error).split())[:300] or repr(error)
    return None


def shrink(seed, lines):
    for i in reversed(range(len(lines))):
        try:
            shorter = lines[:i] + lines[i + 1 :]
            lines = shorter if shorter and difference(seed, shorter) else lines
        except Exception:  # Eager does not take what is left.
            continue
    return lines


@pytest.mark.parametrize("first", range(0, COUNT, BATCH))
def test_random_programs(first):
    failures = []
    for seed in range(first, first + BATCH):
        lines = make_program(seed)
        if lines and difference(seed, lines):
            lines = shrink(seed, lines)
            inputs = [(each.dtype, tuple(each.shape), each.stride()) for each in make_inputs(seed)]
            failures.append(f"seed {seed}: {inputs} {'; '.join(lines)}: {difference(seed, lines)}")
    assert not failures, "\n".join(failures)
