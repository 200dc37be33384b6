"""Single ops against eager: promotion, special values, and every f16 and bf16 input."""

import itertools
import math
import platform

import numpy
import pytest
import torch
from harness import DTYPES, FLOATS, INTEGERS, assert_same, run_without_dynamo

import npu_mlir
from npu_mlir._mlir import ELEMENT_TYPES
from npu_mlir._ops import GRAPH_OPS

aten = torch.ops.aten

MATH = [
    "exp",
    "exp2",
    "expm1",
    "log",
    "log2",
    "log10",
    "log1p",
    "sin",
    "cos",
    "tan",
    "asin",
    "acos",
    "atan",
    "sinh",
    "cosh",
    "tanh",
    "asinh",
    "acosh",
    "atanh",
    "erf",
    "erfc",
    "rsqrt",
    "sigmoid",
]
EXACT_UNARY = [
    "neg",
    "abs",
    "sign",
    "ceil",
    "floor",
    "round",
    "trunc",
    "frac",
    "sqrt",
    "reciprocal",
    "relu",
    "isnan",
    "isinf",
    "isposinf",
    "isneginf",
    "signbit",
    "logical_not",
    "bitwise_not",
    "nan_to_num",
]
EXACT_BINARY = [
    "add",
    "sub",
    "mul",
    "div",
    "fmod",
    "remainder",
    "floor_divide",
    "copysign",
    "heaviside",
    "eq",
    "ne",
    "lt",
    "le",
    "gt",
    "ge",
    "clamp_min",
    "clamp_max",
    "logical_and",
    "logical_or",
    "logical_xor",
    "bitwise_and",
    "bitwise_or",
    "bitwise_xor",
    "bitwise_left_shift",
    "bitwise_right_shift",
]
ACTIVATIONS = [
    "gelu",
    "silu",
    "mish",
    "softplus",
    "elu",
    "leaky_relu",
    "hardswish",
    "hardsigmoid",
    "hardtanh",
    "hardshrink",
    "softshrink",
    "logsigmoid",
]


def special(dtype):
    if dtype == torch.bool:
        return torch.tensor([False, True])
    if not dtype.is_floating_point:
        limits = torch.iinfo(dtype)
        return torch.tensor([0, 1, 2, 7, 8, 63, 64, 100, -1, -2, -7, limits.max, limits.min]).to(
            dtype
        )
    limits = torch.finfo(dtype)
    values = [
        0,
        limits.tiny / 4,
        limits.tiny,
        0.1,
        0.5,
        1,
        1.5,
        2.5,
        3,
        7,
        100,
        1e4,
        limits.max,
        math.inf,
    ]
    return torch.tensor([*values, *(-float(v) for v in values), math.nan], dtype=torch.float64).to(
        dtype
    )


def pairs(dtype):
    return [each.contiguous() for each in torch.cartesian_prod(special(dtype), special(dtype)).T]


def takes(name, dtype):
    row = GRAPH_OPS[name]
    return (
        row.promotion == "float"
        or ("f" if dtype in FLOATS else "i" if dtype in INTEGERS else "b") in row.takes
    )


def exact_unary(name):
    if name == "relu" and platform.machine() == "aarch64":
        # Eager keeps -0 in its scalar code there, and not in its vector code.
        return lambda x: torch.relu(x) + 0
    return getattr(torch, name)


def ulps(got, exact):
    """How far each result is from an f64 reference, in units of its own type."""
    limits = torch.finfo(got.dtype)
    rounded = exact.to(got.dtype)
    unit = torch.exp2(exact.abs().clamp(limits.tiny, limits.max).log2().floor()) * limits.eps
    same = (got == rounded) | (got.isnan() & rounded.isnan())
    return (
        ((got.double().clamp(-2 * limits.max, 2 * limits.max) - exact).abs() / unit)
        .masked_fill(same, 0)
        .nan_to_num(math.inf)
    )


@pytest.mark.parametrize("name", EXACT_UNARY)
def test_exact_unary_ops_on_special_values(name):
    op = exact_unary(name)
    inputs = [special(dtype) for dtype in DTYPES if takes(name, dtype)]
    got, tally = run_without_dynamo(lambda *xs: [op(x) for x in xs], *inputs)
    assert not tally.pointwise_left
    if name == "sqrt":  # Eager's is not correctly rounded.
        want = [numpy.sqrt(x.double().numpy()) for x in inputs]
        assert_same(
            got, [torch.from_numpy(w).to(op(x).dtype) for w, x in zip(want, inputs, strict=True)]
        )
    else:
        assert_same(got, [op(x) for x in inputs])


@pytest.mark.parametrize("name", EXACT_BINARY)
def test_exact_binary_ops_on_special_values(name):
    op = getattr(torch, name)
    for dtype in (
        each
        for each in DTYPES
        if takes(name, each) and not (name.startswith("clamp") and each == torch.bool)
    ):
        a, b = pairs(dtype)
        if name in ("fmod", "remainder", "floor_divide"):
            if dtype in INTEGERS:
                b[(b == 0) | ((b == -1) & (a == torch.iinfo(dtype).min))] = 3
            else:  # Eager's vector code gives NaN where the quotient overflows.
                a[(a.double() / b.double()).abs() > torch.finfo(dtype).max / 2] = math.inf
        want = op(a, b)
        if name == "floor_divide" and dtype in (torch.float16, torch.bfloat16):
            want = op(a.float(), b.float()).to(dtype)
        (got,), tally = run_without_dynamo(op, a, b)
        assert not tally.pointwise_left
        if name.startswith("clamp"):  # Eager's zeros differ between its scalar and vector code.
            got, want = got + 0, want + 0
        assert_same(got, want)


@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_casts_between_all_dtypes(source):
    x = special(source)
    cast = lambda x: [x.to(dtype, copy=True) for dtype in DTYPES]
    got, _ = run_without_dynamo(cast, x)
    assert_same(got, [torch.cat([each.to(dtype) for each in x.split(1)]) for dtype in DTYPES])


@pytest.mark.parametrize("name", MATH)
def test_math_within_its_bounds(name):
    op = getattr(torch, name)
    every_half = torch.arange(-(1 << 15), 1 << 15, dtype=torch.int16)
    spread = torch.arange(-(1 << 31), 1 << 31, 10007).int().view(torch.float32)
    inputs = [
        every_half.view(torch.float16),
        every_half.view(torch.bfloat16),
        torch.cat([spread, special(torch.float32)]),
    ]
    for x, bound in zip(inputs, (1, 1, 4), strict=True):
        (got,), tally = run_without_dynamo(op, x)
        exact = op(x.double())
        errors = ulps(got, exact)
        if name == "sigmoid":  # As in eager, a subnormal result may be 0.
            errors[exact < torch.finfo(torch.float32).tiny] = 0
        assert tally.ops == 1 and errors.max() <= bound, x[errors.argmax()]
        assert torch.equal(got[x == 0].signbit(), op(x[x == 0]).signbit())


@pytest.mark.parametrize("name", [name for name in EXACT_UNARY if takes(name, torch.float16)])
def test_exact_ops_on_every_half(name):
    op = exact_unary(name)
    every = torch.arange(-(1 << 15), 1 << 15, dtype=torch.int16)
    inputs = [every.view(torch.float16), every.view(torch.bfloat16)]
    assert_same(
        run_without_dynamo(lambda *xs: [op(x) for x in xs], *inputs)[0], [op(x) for x in inputs]
    )


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_activations_and_their_gradients(name, dtype):
    x = torch.cat([torch.linspace(-30, 30, 4801), torch.tensor([-100.0, 100.0, 1e4, -1e4])]).to(
        dtype
    )

    def both(x):
        x = x.detach().requires_grad_()
        y = getattr(torch.nn.functional, name)(x)
        return y.detach(), torch.autograd.grad(y, x, torch.full_like(y, 0.75))[0]

    got, tally = run_without_dynamo(both, x)
    assert not tally.left
    torch.testing.assert_close(got, list(both(x)))


def test_powers_are_exact_where_they_can_be():
    bases, exponents = torch.cartesian_prod(
        torch.arange(-9.0, 10.0), torch.arange(0.0, 8.0)
    ).T.contiguous()
    whole = torch.arange(-149.0, 128.0)
    fn = lambda a, b, n: (a**b, torch.exp2(n), torch.ldexp(torch.ones_like(n), n.int()))
    got, _ = run_without_dynamo(fn, bases, exponents, whole)
    assert_same(
        got, [each.float() for each in fn(bases.double(), exponents.double(), whole.double())]
    )


def test_promotion_is_result_type_for_every_pair():
    forms = [(dtype, shape) for dtype in DTYPES for shape in ((1,), ())]
    operands = [
        (torch.ones(shape, dtype=dtype), f"tensor<{'1x' * len(shape)}{ELEMENT_TYPES[dtype]}>")
        for dtype, shape in forms
    ]
    operands += [(True, "i1"), (1, "i64"), (1.0, "f64")]
    parameters = ", ".join(f"%v{i}: {kind}" for i, (_, kind) in enumerate(operands))
    lines, results, expected = [], [], []
    for (i, (a, x)), (j, (b, y)) in itertools.product(enumerate(operands), repeat=2):
        results.append(f"tensor<{'1x' * ('1x' in x + y)}f32>")
        lines.append(f"%r{len(lines)} = npu.mul %v{i}, %v{j} : ({x}, {y}) -> {results[-1]}")
        expected.append(str(torch.result_type(a, b)).removeprefix("torch."))
    names, kinds = ", ".join(f"%r{i}" for i in range(len(lines))), ", ".join(results)
    source = (
        f"func.func @f({parameters}) -> ({kinds}) {{\n"
        + "\n".join(lines)
        + f"\nreturn {names} : {kinds}\n}}"
    )
    signature = npu_mlir._C.Program(source, None, None, "cpu").signature()[1]
    assert [npu_mlir._function.TYPE_NAMES[kind] for kind, _, _ in signature] == expected


@pytest.mark.parametrize("dtype", [torch.int8, torch.int32, torch.int64], ids=str)
def test_integer_division_never_traps(dtype):
    smallest = torch.full((40,), torch.iinfo(dtype).min, dtype=dtype)
    fn = lambda a, b: (a // b, torch.div(a, b, rounding_mode="trunc"), a % b)
    got, _ = run_without_dynamo(fn, smallest, torch.full_like(smallest, -1))
    assert_same(got, [smallest, smallest, torch.zeros_like(smallest)])
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        run_without_dynamo(fn, smallest, torch.tensor(numpy.arange(40), dtype=dtype))
