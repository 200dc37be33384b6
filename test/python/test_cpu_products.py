"""Matrix products on the CPU, against f64."""

import random

import pytest
import torch

from npu_mlir import _C, _cpu_products

DTYPES = [torch.float32, torch.bfloat16]
needs_ours = pytest.mark.skipif(not _C.has_products(), reason="this CPU's products are PyTorch's")


def matrix(rng, *sizes, dtype):
    """Dense along either axis, amid NaNs that show any read beyond it."""
    *batch, rows, columns = sizes
    flips, margin = rng.random() < 0.5, rng.choice([0, 1, 3])
    outer, inner = (columns, rows) if flips else (rows, columns)
    whole = torch.full((*batch, outer + 2, inner + margin), torch.nan, dtype=dtype)
    part = whole[..., 1:-1, margin:].normal_()
    return part.mT if flips else part


def assert_as_exact_as_eager(answer, function, *operands):
    eager = function(*operands)
    exact = function(*(each.double() for each in operands))
    assert (answer.dtype, answer.shape, answer.stride()) == (
        eager.dtype,
        eager.shape,
        eager.stride(),
    )
    few_ulp = 4 * torch.finfo(eager.dtype).eps * exact.abs().max()
    assert (answer - exact).abs().max() <= max(2 * (eager - exact).abs().max(), few_ulp)


@needs_ours
@pytest.mark.parametrize("dtype", DTYPES)
def test_shapes_and_layouts(dtype):
    rng = random.Random(0)
    torch.manual_seed(0)
    sizes = [1, 2, 3, 4, 5, 7, 16, 17, 33, 64, 65, 130]
    for _ in range(300):
        shape = [rng.choice(sizes) for _ in range(3)]
        shape[rng.randrange(3)] = rng.choice([*sizes, 257, 801, 4200])
        (m, k, n), batch = shape, rng.choice([(), (), (3,)])
        left, right = matrix(rng, *batch, m, k, dtype=dtype), matrix(rng, *batch, k, n, dtype=dtype)
        addend = torch.randn(rng.choice([(n,), (1, n), (*batch, m, n)]), dtype=dtype)
        result = torch.full((*batch, m, n), torch.nan, dtype=dtype)
        assert _C.multiply(result, left, right, addend), (batch, shape)
        assert_as_exact_as_eager(
            result, torch.baddbmm if batch else torch.addmm, addend, left, right
        )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("rows", [1, 40])
def test_a_model_trains_and_sees_new_weights(dtype, rows):
    torch._dynamo.reset()
    layer = torch.nn.Linear(70, 90, dtype=dtype)
    x = torch.randn(rows, 70, dtype=dtype, requires_grad=True)
    compiled = torch.compile(layer, backend="npu_mlir")
    for _ in range(2):
        answers = [torch.autograd.grad(f(x).sum(), [x, layer.weight]) for f in (compiled, layer)]
        torch.testing.assert_close(*answers)
        with torch.no_grad():
            torch.testing.assert_close(compiled(x), layer(x))
        layer.weight.data.mul_(-2)


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: a[:0] @ b,
        lambda a, b: a[:, :0] @ b[:0],
        lambda a, b: a[::2, ::2] @ b[::2, ::2],
        lambda a, b: a[:1].expand(9, -1) @ b[:, :1].expand(-1, 9),
        lambda a, b: torch.addmm(a[:, :1], a, b),
        lambda a, b: torch.addmm(a[0, 0], a, b),
        lambda a, b: torch.addmm(a.t(), a, b),
        lambda a, b: torch.addmm(a * torch.nan, a, b, beta=0, alpha=2),
        lambda a, b: a.log() @ b,
        lambda a, b: (a / 0).triu() @ b,
        lambda a, b: torch._neg_view(a) @ b,
    ],
)
def test_unusual_operands(function):
    torch._dynamo.reset()
    a, b = torch.randn(2, 20, 20)
    answer = torch.compile(function, backend="npu_mlir")(a, b)
    torch.testing.assert_close(answer, function(a, b), equal_nan=True, check_stride=True)


def test_what_eager_refuses_is_refused():
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        _cpu_products._mm(torch.ones(2, 3), torch.ones(4, 2))
    with pytest.raises(RuntimeError, match="dtype"):
        _cpu_products._mm(torch.ones(2, 3), torch.ones(3, 2).bfloat16())


@needs_ours
@pytest.mark.parametrize("rows", [1, 200])
def test_threads_change_no_bit(rows):
    left, right, usual = torch.randn(rows, 600), torch.randn(600, 600), torch.get_num_threads()
    answers = []
    try:
        for threads in (1, 2, 5):
            torch.set_num_threads(threads)
            answers.append(
                torch.cat([_cpu_products._mm(left, each) for each in (right, right.t())])
            )
    finally:
        torch.set_num_threads(usual)
    assert all(torch.equal(each, answers[0]) for each in answers)
