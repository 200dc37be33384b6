"""Products, attention and convolutions on the CPU, against f64."""

import itertools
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


def assert_as_exact(answer, eager, exact):
    assert (answer.dtype, answer.shape) == (eager.dtype, eager.shape)
    assert answer.squeeze().stride() == eager.squeeze().stride()
    few_ulp = (
        (8 if eager.dtype == torch.float32 else 2)
        * torch.finfo(eager.dtype).eps
        * exact.abs().max()
    )
    assert (answer - exact).abs().max() <= max(2 * (eager - exact).abs().max(), few_ulp)


def assert_as_exact_as_eager(answer, function, *operands):
    assert_as_exact(answer, function(*operands), function(*(each.double() for each in operands)))


@needs_ours
@pytest.mark.parametrize("dtype", DTYPES)
def test_shapes_and_layouts(dtype):
    rng = random.Random(0)
    torch.manual_seed(0)
    sizes = [1, 2, 3, 4, 5, 7, 16, 17, 33, 64, 65, 130]
    for _ in range(150):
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
    a, b = torch.randn(2, 48, 48)
    answer = torch.compile(function, backend="npu_mlir")(a, b)
    torch.testing.assert_close(answer, function(a, b), equal_nan=True, check_stride=True)


def test_what_eager_refuses_is_refused():
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        _cpu_products._mm(torch.ones(2, 3), torch.ones(4, 2))
    with pytest.raises(RuntimeError, match="dtype"):
        _cpu_products._mm(torch.ones(2, 3), torch.ones(3, 2).bfloat16())


@needs_ours
def test_threads_change_no_bit():
    matrices, heads = torch.randn(2, 600, 600), torch.randn(3, 1, 1, 400, 32)
    x, weight = torch.randn(2, 64, 20, 20), torch.randn(64, 64, 3, 3)
    settings = ([1, 1], [1, 1], [1, 1], False, [0, 0], 1)

    def everything():
        for rows, right in itertools.product((1, 200), (matrices[1], matrices[1].t())):
            yield _cpu_products._mm(matrices[0, :rows], right)
        yield from _cpu_products._attention(*heads, 0.0, True)
        yield _cpu_products._convolution(x, weight, None, *settings)
        wanted = [True, True, False]
        yield from _cpu_products._convolution_backward(x, x, weight, None, *settings, wanted)[:2]

    answers, usual = [], torch.get_num_threads()
    try:
        for threads in (1, 2, 5):
            torch.set_num_threads(threads)
            answers.append(torch.cat([each.flatten() for each in everything()]))
    finally:
        torch.set_num_threads(usual)
    assert all(torch.equal(each, answers[0]) for each in answers)


@needs_ours
@pytest.mark.parametrize("dtype", DTYPES)
def test_attention(dtype):
    rng = random.Random(0)
    torch.manual_seed(0)
    for _ in range(60):
        length, keys = rng.choice([1, 3, 7, 80, 150]), rng.choice([1, 5, 33, 150, 300])
        features, is_causal = rng.choice([2, 24, 64, 160]), rng.random() < 0.4
        query = torch.randn(2, length, 4, features, dtype=dtype).transpose(1, 2)
        key, value = torch.randn(2, 2, rng.choice([1, 2, 4]), keys, features, dtype=dtype)
        mask = torch.randn(rng.choice([(length, keys), (2, 1, 1, keys), (1, 4, length, keys)]))
        mask = mask.masked_fill(mask < 0, -torch.inf).to(dtype) if rng.random() < 0.6 else None
        scale = rng.choice([None, 0.3])

        def attend(op, *operands, mask=mask, is_causal=is_causal, scale=scale):
            own = mask if mask is None else mask.to(operands[0].dtype)
            return op(*operands, 0.0, is_causal, attn_mask=own, scale=scale)

        answers = attend(_cpu_products._attention, query, key, value)
        eager = attend(_cpu_products.ATTENTION, query, key, value)
        exact = attend(_cpu_products.ATTENTION, query.double(), key.double(), value.double())
        for each in zip(answers, eager, exact, strict=True):
            assert_as_exact(*each)


def test_attention_to_nan_and_infinity_is_eagers():
    query, key, value = torch.randn(3, 1, 2, 40, 32)
    query[0, 0, 2, 1], key[0, 1, 3, 0] = torch.nan, torch.inf
    attend = torch.nn.functional.scaled_dot_product_attention
    answer = torch.compile(attend, backend="npu_mlir")(query, key, value)
    torch.testing.assert_close(answer, attend(query, key, value), equal_nan=True)


def image(rng, *sizes, dtype):
    whole = torch.randn(*sizes[:3], sizes[3] + rng.choice([0, 0, 0, 2]), dtype=dtype)
    layout = rng.choice([torch.contiguous_format, torch.channels_last])
    return whole.clone(memory_format=layout)[..., : sizes[3]]


def widened(operands):
    return [each.double() if isinstance(each, torch.Tensor) else each for each in operands]


@needs_ours
@pytest.mark.parametrize("dtype", DTYPES)
def test_convolutions_and_their_gradients(dtype):
    rng = random.Random(0)
    torch.manual_seed(0)
    forward, backward = torch.convolution, torch.ops.aten.convolution_backward
    for _ in range(60):
        taps = rng.choice([(1, 1), (3, 3), (3, 3), (3, 3), (2, 5)])
        channels, filters = rng.choice([1, 3, 32, 70, 130]), rng.choice([1, 8, 40, 64, 130])
        x = image(rng, rng.choice([1, 3]), channels, *rng.sample([9, 10, 17, 40], 2), dtype=dtype)
        groups = channels if rng.random() < 0.3 else 1
        filters = filters if groups == 1 else channels * rng.choice([1, 1, 1, 2])
        weight = image(rng, filters, channels // groups, *taps, dtype=dtype)
        bias = rng.choice([None, torch.randn(filters, dtype=dtype)])
        stride, dilation = (rng.choice([[1, 1]] * 4 + [[2, 1], [1, 2]]) for _ in range(2))
        padding = rng.choice([[0, 0], [0, 0], [1, 1], [3, 0]])
        settings = (stride, padding, dilation, False, [0, 0], groups)
        operands = (x, weight, bias, *settings)
        answer = _cpu_products._convolution(*operands)
        assert_as_exact(answer, forward(*operands), forward(*widened(operands)))
        if dtype == torch.bfloat16 and dilation != [1, 1]:
            continue  # PyTorch's own gradient of such a weight can be garbage.
        operands = (
            image(rng, *answer.shape, dtype=dtype),
            x,
            weight,
            [filters],
            *settings,
            [True] * 3,
        )
        answers = _cpu_products._convolution_backward(*operands)
        for each in zip(answers, backward(*operands), backward(*widened(operands)), strict=True):
            assert_as_exact(*each)


@pytest.mark.parametrize("unusual", [torch.inf, torch.nan, 3e38])
def test_a_convolution_keeps_infinities_apart_from_nan(unusual):
    torch._dynamo.reset()
    x, weight = torch.ones(1, 32, 12, 12), torch.full((32, 32, 3, 3), 0.25)
    x[0, 3, 5, 5:7] = unusual
    answer = torch.compile(torch.conv2d, backend="npu_mlir")(x, weight)
    torch.testing.assert_close(answer, torch.conv2d(x, weight), equal_nan=True)
