"""Every op that takes a number, against eager, over each dtype's edges and beyond them.

A number is tried as a constant and as a run-time argument. Values must agree, and so must what is
refused. The usual run takes a few dtypes of the most delicate ops; --thorough takes all.
"""

import math

import pytest
import torch
import torch.nn.functional as F
from harness import DTYPES, INTEGERS, assert_same, compiled, run_without_dynamo, without_dynamo

aten = torch.ops.aten
HALVES = (torch.float16, torch.bfloat16)


EXACT = {
    "add": lambda x, y, c, n: x + n,
    "add_": lambda x, y, c, n: x.clone().add_(n),
    "add_alpha": lambda x, y, c, n: torch.add(x, y, alpha=n),
    "sub": lambda x, y, c, n: x - n,
    "sub_alpha": lambda x, y, c, n: torch.sub(x, y, alpha=n),
    "rsub": lambda x, y, c, n: n - x,
    "rsub_alpha": lambda x, y, c, n: torch.rsub(x, y, alpha=n),
    "mul": lambda x, y, c, n: x * n,
    "div": lambda x, y, c, n: x / n,
    "trunc_divide": lambda x, y, c, n: torch.div(x, n, rounding_mode="trunc"),
    "floor_divide": lambda x, y, c, n: x // n,
    "fmod": lambda x, y, c, n: torch.fmod(x, n),
    "remainder": lambda x, y, c, n: x % n,
    "remainder_of_number": lambda x, y, c, n: torch.remainder(n, x),
    "copysign": lambda x, y, c, n: torch.copysign(x, n),
    "clamp_min": lambda x, y, c, n: x.clamp_min(n),
    "clamp_max": lambda x, y, c, n: x.clamp_max(n),
    "clamp_only_min": lambda x, y, c, n: x.clamp(min=n),
    "clamp_only_max": lambda x, y, c, n: x.clamp(max=n),
    "clamp_low": lambda x, y, c, n: x.clamp(n, 100),
    "clamp_high": lambda x, y, c, n: x.clamp(1, n),
    "hardtanh_low": lambda x, y, c, n: aten.hardtanh(x, n, 100),
    "hardtanh_high": lambda x, y, c, n: aten.hardtanh(x, 1, n),
    "hardtanh_backward": lambda x, y, c, n: aten.hardtanh_backward(y, x, n, 100),
    "eq": lambda x, y, c, n: x == n,
    "ne": lambda x, y, c, n: x != n,
    "lt": lambda x, y, c, n: x < n,
    "le": lambda x, y, c, n: x <= n,
    "gt": lambda x, y, c, n: x > n,
    "ge": lambda x, y, c, n: x >= n,
    "and": lambda x, y, c, n: x & n,
    "or": lambda x, y, c, n: x | n,
    "xor": lambda x, y, c, n: x ^ n,
    "left_shift": lambda x, y, c, n: torch.bitwise_left_shift(x, n),
    "right_shift": lambda x, y, c, n: torch.bitwise_right_shift(x, n),
    "shift_of_number": lambda x, y, c, n: torch.bitwise_left_shift(n, x),
    "where": lambda x, y, c, n: torch.where(c, x, n),
    "where_numbers": lambda x, y, c, n: torch.where(c, n, 1),
    "masked_fill": lambda x, y, c, n: x.masked_fill(c, n),
    "fill": lambda x, y, c, n: x.clone().fill_(n),
    "full_like": lambda x, y, c, n: torch.full_like(x, n),
    "full": lambda x, y, c, n: torch.full((3,), n, dtype=x.dtype) != x[:3],
    "scalar_tensor": lambda x, y, c, n: torch.where(c, x, torch.scalar_tensor(n, dtype=x.dtype)),
    "pad": lambda x, y, c, n: F.pad(x, (1, 1), value=n).clone(),
    "nan_to_num": lambda x, y, c, n: x.nan_to_num(n, n, n),
    "threshold_at": lambda x, y, c, n: F.threshold(x, n, 3),
    "threshold_to": lambda x, y, c, n: F.threshold(x, 1, n),
    "threshold_backward": lambda x, y, c, n: aten.threshold_backward(y, x, n),
    "hardshrink": lambda x, y, c, n: F.hardshrink(x, n),
    "hardshrink_backward": lambda x, y, c, n: aten.hardshrink_backward(y, x, n),
    "softshrink_backward": lambda x, y, c, n: aten.softshrink_backward(y, x, n),
}
ROUNDED = {
    "pow": lambda x, y, c, n: x**n,
    "pow_of_number": lambda x, y, c, n: n**x,
    "addcmul": lambda x, y, c, n: torch.addcmul(x, x, y, value=n),
    "addcdiv": lambda x, y, c, n: torch.addcdiv(x, x, y, value=n),
    "lerp": lambda x, y, c, n: torch.lerp(x, y, n),
    "xlogy": lambda x, y, c, n: torch.xlogy(x, n),
    "xlogy_of_number": lambda x, y, c, n: torch.xlogy(n, x),
    "xlog1py": lambda x, y, c, n: torch.special.xlog1py(x, n),
    "logit": lambda x, y, c, n: torch.logit(x, n),
    "round": lambda x, y, c, n: torch.round(x, decimals=n),
    "leaky_relu": lambda x, y, c, n: F.leaky_relu(x, n),
    "leaky_relu_backward": lambda x, y, c, n: aten.leaky_relu_backward(y, x, n, False),
    "elu": lambda x, y, c, n: F.elu(x, n),
    "elu_backward": lambda x, y, c, n: aten.elu_backward(y, n, 1, 1, False, x),
    "celu": lambda x, y, c, n: F.celu(x, n),
    "softplus_beta": lambda x, y, c, n: F.softplus(x, n, 20),
    "softplus_threshold": lambda x, y, c, n: F.softplus(x, 1, n),
    "softplus_backward": lambda x, y, c, n: aten.softplus_backward(y, x, n, 20),
    "softshrink": lambda x, y, c, n: F.softshrink(x, n),
    "dropout_backward": lambda x, y, c, n: aten.native_dropout_backward(x, c, n),
}
FORMS = EXACT | ROUNDED
# As docs/ops.md lists, these do not round the number to f16 or bf16.
COMPUTED_IN_F32 = {
    "add",
    "add_",
    "add_alpha",
    "sub",
    "sub_alpha",
    "rsub",
    "rsub_alpha",
    "floor_divide",
    "logit",
}


def numbers(dtype):
    """Those near the dtype's own edges, and the edges of the types that numbers travel in."""
    whole = [0, 1, -1, 2, -3, 2**24 + 1, 2**31, 2**53 + 1, 2**63 - 1, -(2**63)]
    reals = [-0.0, 0.1, -0.5, 2.5, 3e-40, 1e39, -1e300, math.inf, -math.inf, math.nan]
    if dtype.is_floating_point:
        largest = torch.finfo(dtype).max
        whole += [257, 2049, 65505, 70001]
        reals += [largest, -largest * 1.0001, 2.0**24 + 1, 1e-50]
    elif dtype != torch.bool:
        low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
        whole += [n for n in (high, high + 1, low, low - 1, -high, -high - 1) if abs(n) < 2**63]
        reals += [high + 0.5, high + 1.0, low - 0.5, low - 1.0]
    return [True, *dict.fromkeys(whole), *reals]


def operands(dtype):
    if dtype == torch.bool:
        x = torch.tensor([False, True, True])
    elif dtype.is_floating_point:
        values = [0.0, -0.0, 0.1, 0.5, -0.5, 1, -1, 2.5, -3, 257, math.inf, -math.inf, math.nan]
        x = torch.tensor(values, dtype=dtype)
    else:
        limits = torch.iinfo(dtype)
        x = torch.tensor([1, 2, 3, 5, 100, -1, -2, limits.max, limits.min + 1]).to(dtype)
    return x, x.roll(2), torch.arange(len(x)) % 2 == 1


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except (RuntimeError, TypeError, ValueError, OverflowError) as refusal:
        return refusal


def is_refusal(result):
    return isinstance(result, Exception)


def eager_answers(name, tensors, n):
    """Eager's scalar and vector code differ at some edges, and either's answer will do."""
    form, (x, y, c) = FORMS[name], tensors
    if x.dtype in HALVES and name in COMPUTED_IN_F32:
        return [form(x.float(), y.float(), c, n).to(x.dtype)]
    whole = form(x, y, c, n)
    if whole.shape != x.shape:
        return [whole]
    singles = [
        form(*(t[i : i + 1].expand(2).clone() for t in tensors), n)[:1] for i in range(len(x))
    ]
    return [whole, torch.cat(singles), form(*(t.repeat(16) for t in tensors), n)[: len(x)]]


def agrees(name, got, want):
    if name in ROUNDED and want.is_floating_point():
        bound = {torch.float16: 2e-3, torch.bfloat16: 2e-2}.get(want.dtype, 1e-5)
        return torch.isclose(got, want, bound, torch.finfo(want.dtype).tiny, equal_nan=True)
    return (got == want) & (got.signbit() == want.signbit()) | (got.isnan() & want.isnan())


def fault(name, tensors, got, answers):
    if is_refusal(answers):
        return None if is_refusal(got) else f"eager refuses it: {str(answers)[:70]}"
    if is_refusal(got):
        return f"refused: {str(got)[:120]}"
    want = answers[0]
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"{got.dtype} {got.shape} is not {want.dtype} {want.shape}"
    wrong = ~torch.stack([agrees(name, got, each) for each in answers]).any(0)
    if "remainder" in name or name == "fmod":  # Eager's is NaN where the quotient overflows.
        wrong &= ~(want.isnan() & got.isfinite())
    if not wrong.any():
        return None
    at = tensors[0][wrong].tolist()[:3] if wrong.shape == tensors[0].shape else "some"
    return f"at {at}: {got[wrong].tolist()[:3]} is not {want[wrong].tolist()[:3]}"


def as_constants(form, tensors, wanted):
    """All that eager accepts go into one graph, since that is much faster."""

    def run(values):
        return without_dynamo(lambda *t: [form(*t, n) for n in values], *tensors)[0](*tensors)

    together = outcome(run, [n for n, answers in wanted if not is_refusal(answers)])
    rest = iter([] if is_refusal(together) else together)
    for n, answers in wanted:
        alone = is_refusal(answers) or is_refusal(together)
        yield outcome(lambda n: run([n])[0], n) if alone else next(rest)


def call_with_each(function, tensors, wanted):
    for tensor in tensors:
        torch._dynamo.mark_static(tensor)
    with torch._dynamo.config.patch(recompile_limit=len(wanted)):
        return [outcome(function, *tensors, n) for n, _ in wanted]


def at_run_time(form, tensors, wanted):
    """Dynamo passes the number in, unless the op or its tracing makes it look at the value."""
    return call_with_each(compiled(form, dynamic=True, fullgraph=True)[0], tensors, wanted)


def through_pytorch_alone(form, tensors, wanted):
    torch._dynamo.reset()
    function = torch.compile(form, backend="aot_eager", dynamic=True, fullgraph=True)
    return call_with_each(function, tensors, wanted)


def faults(name, dtype, way):
    tensors = operands(dtype)
    values = [n for n in numbers(dtype) if (name, dtype, n) != ("pow", torch.float16, -0.5)]
    wanted = [(n, outcome(eager_answers, name, tensors, n)) for n in values]
    if all(is_refusal(answers) for _, answers in wanted):
        return {}
    results = zip(wanted, way(FORMS[name], tensors, wanted), strict=True)
    found = {repr(n): fault(name, tensors, got, answers) for (n, answers), got in results}
    return {n: text for n, text in found.items() if text}


QUICK_CONSTANTS = {
    "add_alpha": [torch.int8],
    "rsub_alpha": [torch.int16, torch.float64],
    "trunc_divide": [torch.float16],
    "clamp_low": [torch.uint8, torch.float16],
    "clamp_high": [torch.int8, torch.int64],
    "hardtanh_high": [torch.uint8],
    "hardtanh_backward": [torch.float32],
    "where": [torch.float16, torch.uint8],
    "masked_fill": [torch.bfloat16, torch.int64],
    "scalar_tensor": [torch.float16],
    "threshold_at": [torch.int8],
    "pow": [torch.uint8, torch.float32],
    "pow_of_number": [torch.uint8],
    "celu": [torch.float32],
    "softshrink": [torch.bfloat16],
    "round": [torch.float32],
}
QUICK_ARGUMENTS = {"clamp_only_max": [torch.uint8], "pow": [torch.float32], "fill": [torch.int8]}


def pytest_generate_tests(metafunc):
    if "dtypes" in metafunc.fixturenames:
        quick = QUICK_CONSTANTS if "constants" in metafunc.function.__name__ else QUICK_ARGUMENTS
        cases = dict.fromkeys(FORMS, DTYPES) if metafunc.config.getoption("--thorough") else quick
        metafunc.parametrize(("name", "dtypes"), cases.items(), ids=list(cases))


def test_numbers_as_constants(name, dtypes):
    for dtype in dtypes:
        assert not faults(name, dtype, as_constants), dtype


def test_numbers_at_run_time(name, dtypes):
    for dtype in dtypes:
        found = faults(name, dtype, at_run_time)
        # PyTorch's guards take -0.0 for 0, and it rewrites some ops before a back end sees them.
        excused = faults(name, dtype, through_pytorch_alone) if found else {}
        assert not {n: text for n, text in found.items() if n not in excused}, dtype


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integer_powers_of_every_size(dtype):
    limits = torch.iinfo(dtype)
    values = [0, 1, 2, 3, -1, -2, 127, limits.max - 1, limits.max, limits.max // 2 + 1, limits.min]
    values = torch.tensor(values).to(dtype)
    bases, exponents = torch.cartesian_prod(values, values).T.contiguous()
    got, tally = run_without_dynamo(torch.pow, bases, exponents)
    assert tally.ops == 1
    assert_same(got, bases**exponents)


def test_the_angle_of_signed_zeros():
    x = torch.tensor([0.0, -0.0, -1e-45, -math.inf, math.nan])
    assert_same(run_without_dynamo(torch.angle, x)[0], x.angle())


@pytest.mark.parametrize(
    "fn",
    [lambda x: x * 3.1e-40, lambda x: x + torch.full_like(x, 1.3e-20) * 1e-20],
    ids=["rounded", "folded"],
)
def test_flush_to_zero_in_the_first_call_stays_out_of_the_code(fn):
    x = torch.tensor([0.0, 1.0] * 32)
    assert torch.set_flush_denormal(True)
    try:
        function, _ = compiled(fn)
        function(x)
        assert torch.tensor(1e-30) * 1e-10 == 0, "the caller's mode is lost"
    finally:
        torch.set_flush_denormal(False)
    assert_same(function(x), fn(x))
