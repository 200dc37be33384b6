"""What reductions promise: their accuracy, their fixed order, and how much is one kernel."""

import random

import pytest
import torch
import torch.nn.functional as F
from harness import assert_same, check, compiled, run_without_dynamo, without_dynamo

BF16 = torch.bfloat16


def whole_numbers(*shape, dtype=torch.float32):
    """Their sums are exact in any order."""
    return torch.randint(-4, 5, shape, generator=torch.Generator().manual_seed(0)).to(dtype)


def normal(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(len(shape))).to(dtype)


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def laid_out(choose, shape, dtype):
    """With its dimensions in any order in memory, and now and then with gaps or repeats."""
    order = choose.sample(range(len(shape)), len(shape))
    steps = [choose.choice([1, 1, 1, 1, 2, 11]) if size < 300 else 1 for size in shape]
    whole = whole_numbers(*(shape[dim] * steps[dim] for dim in order), dtype=dtype)
    tensor = whole.permute([order.index(dim) for dim in range(len(shape))])
    tensor = tensor[tuple(slice(None, None, step) for step in steps)]
    return tensor[:1].expand(shape) if choose.random() < 0.1 else tensor


@pytest.mark.parametrize("seed", range(24))
def test_every_schedule_gives_eager_values(seed, threads):
    choose = random.Random(seed)
    threads(choose.choice([1, 2, 3, 5]))
    shape = [choose.choice([1, 2, 3, 7, 16, 33]) for _ in range(choose.randint(0, 2))]
    shape.insert(choose.randint(0, len(shape)), choose.choice([5, 64, 197, 700, 4099, 40000]))
    while torch.Size(shape).numel() > 1 << 19:
        shape.remove(min(shape))
    axes = choose.sample(range(len(shape)), choose.randint(1, len(shape)))
    dtype = choose.choice([torch.float32, torch.float32, torch.float64, BF16, torch.int8])

    def fn(x, y):
        total = x * y + x
        low = total.amin(axes, keepdim=True)
        return total, (total - low).sum(axes), total.argmax(axes[0]), total - low, x.any(axes)

    tensors = [laid_out(choose, shape, dtype) for _ in range(2)]
    got, tally = run_without_dynamo(fn, *tensors)
    assert_same(got, fn(*tensors), same_strides=False)
    assert not tally.left


@pytest.mark.parametrize("shape", [(1, 300_001), (3, 70_000), (5000, 40), (700, 700)])
def test_bits_do_not_depend_on_threads(shape, threads):
    x = normal(*shape)
    function, _ = without_dynamo(lambda x: (x.sum(0), x.sum(1), x.var(), x.softmax(1)), x)
    results = []
    for count in (1, 2, 3, 7):
        threads(count)
        results.append(function(x))
    for each in results[1:]:
        assert_same(each, results[0])


@pytest.mark.parametrize("length", [3, 16, 100, 4097, 50_257])
def test_bits_of_a_row_do_not_depend_on_the_batch_or_the_kernel(length):
    x = normal(9, length)
    alone, _ = run_without_dynamo(lambda row: row.sum(-1), x[4:5].clone())
    costly = lambda x: (x.sum(-1), x.sin().tanh().erf().exp().cos().log1p().amax(-1))
    together, tally = run_without_dynamo(costly, x)
    assert tally.launches == 1
    assert_same(together[0][4:5], alone)


@pytest.mark.parametrize("shape, dim", [((1 << 21,), 0), ((1 << 17, 16), 0), ((4, 250_000), 1)])
def test_a_long_sum_of_one_value_does_not_drift(shape, dim):
    x = torch.full(shape, 0.1)
    (got,), _ = run_without_dynamo(lambda x: x.sum(dim), x)
    torch.testing.assert_close(got.double(), x.double().sum(dim), rtol=6e-7, atol=0)


def test_variance_does_not_cancel():
    x = normal(5, 1000) + 30_000
    (got,), _ = run_without_dynamo(lambda x: x.var(1), x)
    torch.testing.assert_close(got.double(), x.double().var(1), rtol=1e-6, atol=0)


def rms_norm(x, weight):
    wide = x.float()
    return weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def quantise(x):
    scale = x.abs().amax(-1, keepdim=True).float() / 127
    return (x / scale).round().to(torch.int8), scale


def split_norm_rotate(x, y, weight):
    heads = x.view(2, 12, 2, 128)[:, :, :, :].chunk(2, 1)[0]
    low, high = (normed := rms_norm(heads, weight[:128]).transpose(1, 2)).chunk(2, -1)
    return normed * y[0, :6, :128] + torch.cat((-high, low), -1) * y[1, :6, 128:]


ONE_KERNEL = {
    "add, norm, bias, quantise": lambda x, y, w: (*quantise(rms_norm(x + y, w) + w), x + y),
    "norm, static quantisation": lambda x, y, w: (F.rms_norm(x + y, (256,), w) * 9).to(torch.int8),
    "split, norm, rotate": split_norm_rotate,
    "norm, repeat heads": lambda x, y, w: rms_norm(x[:, :2], w).repeat_interleave(2, 1),
    "SwiGLU, quantise": lambda x, y, w: quantise(F.silu(x[..., :128]) * x[..., 128:]),
    "dequantise, SwiGLU, quantise": lambda x, y, w: quantise(
        F.silu((wide := x.float() * w * y[..., :1])[..., :128]) * wide[..., 128:]
    ),
    "gated layer norm": lambda x, y, w: F.layer_norm(x, (256,), w, w) * F.silu(y),
    "L2 norm": lambda x, y, w: F.normalize(x, dim=-1),
    "routing": lambda x, y, w: (x + w).softmax(-1, dtype=torch.float32),
    "two norms in a row": lambda x, y, w: rms_norm(rms_norm(x, w) + y, w),
    "softmax by hand": lambda x, y, w: (e := (x - x.amax(2, True)).exp()) / e.sum(2, True),
    "group norm, SiLU": lambda x, y, w: F.silu(F.group_norm(x, 3, w[:12], w[12:24])),
}


@pytest.mark.parametrize("target", [None, "ascend910b4"])
@pytest.mark.parametrize("name", ONE_KERNEL)
def test_is_one_kernel(name, target):
    tensors = (
        normal(2, 12, 256, dtype=BF16),
        normal(2, 12, 256).flip(2).to(BF16),
        normal(256).to(BF16),
    )
    got, tally = run_without_dynamo(ONE_KERNEL[name], *tensors, target=target)
    want = torch.utils._pytree.tree_leaves(ONE_KERNEL[name](*tensors))
    for ours, theirs in zip(got, want, strict=True):
        steps = 1 if theirs.dtype == torch.int8 else 0.02
        torch.testing.assert_close(ours, theirs, rtol=0.02, atol=steps)
    assert (tally.launches, tally.left) == (1, [])


@pytest.mark.parametrize("name", ["SwiGLU", "split"])
def test_halves_of_a_dynamic_row_stay_in_the_kernel(name):
    def fn(x, w):
        wide, half = x * w, x.shape[1] // 2
        gate, up = wide.chunk(2, -1) if name == "SwiGLU" else wide.split([half, half], 1)
        return (gate * up).amax(-1)

    shapes = [(3, 40), (5, 66), (2, 1000)]
    tally = check(fn, lambda: [(normal(*s), normal(s[1])) for s in shapes], dynamic=True)
    assert (tally.graphs, tally.launches, tally.left) == (1, 1, [])


def test_a_dynamic_split_has_eager_s_last_part():
    check(lambda x: (x + 1).split(4), lambda: [(normal(n),) for n in (9, 12, 5, 3)], dynamic=True)


def test_dynamic_sizes_share_one_program():
    def fn(x, w, labels):
        hidden = F.layer_norm(x, w.shape, w) + F.embedding(labels, x)
        return hidden.mean(0), hidden.var(1), F.cross_entropy(hidden, labels), x.max(1).indices

    calls = lambda: [(normal(n, m), normal(m), torch.arange(n) % 3) for n, m in ((5, 7), (70, 200))]
    tally = check(fn, calls, exact=False, dynamic=True)
    assert (tally.graphs, tally.left) == (1, [])


def test_a_norm_may_overwrite_its_input():
    def fn(x, y):
        x += y
        x -= x.amax(1, keepdim=True)
        y.copy_(x - x.sum(0))

    check(fn, lambda: [(whole_numbers(37, 100), whole_numbers(100, 37).t())])


GATHERS = {
    "embedding": lambda x, i: F.embedding(i, x).sum(1),
    "index_select": lambda x, i: x.index_select(1, i),
    "gather": lambda x, i: x.gather(1, i[:, None]),
    "index": lambda x, i: x[i, i],
    "cross entropy": lambda x, i: F.cross_entropy(x, i),
    "likelihood": lambda x, i: F.nll_loss(x, i),
    "scatter": lambda x, i: x.scatter(1, i[:, None], 2.0),
}


@pytest.mark.parametrize("name", GATHERS)
def test_an_index_out_of_range_is_an_error(name):
    x, good = normal(20, 20), torch.arange(20).flip(0)
    function, tally = without_dynamo(GATHERS[name], x, good)
    assert not tally.left
    for bad in (20, -21, 1 << 32):
        with pytest.raises((IndexError, RuntimeError), match="out of range"):
            function(x, good.where(good != 3, bad))
    assert_same(function(x, good), GATHERS[name](x, good), exact=False)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("dtype", [torch.float32, BF16])
def test_norms_of_images_train_as_in_eager(layout, dtype):
    def model():
        torch.manual_seed(0)
        nn = torch.nn
        layers = nn.BatchNorm2d(12), nn.AvgPool2d(3, 1, 1), nn.GroupNorm(3, 12), nn.LayerNorm(9)
        return nn.Sequential(*layers)  # Its parameters stay f32.

    ours, theirs = model(), model()
    function, tally = compiled(ours)
    results = []
    for run, own in ((function, ours), (theirs, theirs)):
        x = normal(4, 12, 7, 9, dtype=dtype).contiguous(memory_format=layout).requires_grad_()
        y = run(x)
        y.backward(whole_numbers(*y.shape, dtype=dtype))
        results.append([y, x.grad, *own.buffers(), *(each.grad for each in own.parameters())])
    bound = 1e-4 if dtype == torch.float32 else 0.05
    for got, want in zip(*results, strict=True):
        torch.testing.assert_close(got, want, rtol=0, atol=bound * max(want.abs().max().item(), 20))
    assert [op.__name__ for op in tally.left] == ["avg_pool2d_backward.default"]


def test_a_cache_grows_in_kernels():
    def fn(cache, new):
        return torch.cat([cache, new * 2], 2), torch.cat([torch.empty(0), new + 1, cache], -2)

    calls = lambda: [(normal(2, 3, n, 16), normal(2, 3, 1, 16)) for n in (5, 6, 70)]
    tally = check(fn, calls, dynamic=True)
    assert (tally.graphs, tally.left) == (1, [torch.ops.aten.empty.memory_format])


@pytest.mark.parametrize("cut", [slice(8), slice(8, None), slice(3, -4), slice(None), slice(99)])
def test_the_gradient_of_a_slice_is_a_kernel(cut):
    fn = lambda x, seed: torch.func.vjp(lambda x: x[:, cut], x)[1](seed)[0] + 1
    tensors = normal(5, 16, 3), whole_numbers(5, 16, 3)[:, cut]
    got, tally = run_without_dynamo(fn, *tensors)
    assert_same(got, fn(*tensors))
    assert not tally.left


FP8 = [torch.float8_e4m3fn, torch.float8_e5m2]


@pytest.mark.parametrize("target", [None, "cpu"])
@pytest.mark.parametrize("small", FP8)
def test_fp8_casts_are_eager_s(small, target):
    """Each f16 and the two f32 values beside it cover every tie, and both sides of it."""
    halves = torch.arange(-(1 << 15), 1 << 15).short().view(torch.float16).float()
    wide = torch.cat(
        [halves, halves.nextafter(halves * 2), halves.nextafter(halves / 2), halves * 9]
    )
    codes = torch.arange(256).byte().view(small)

    def fn(wide, codes):
        narrowed = (wide, wide.bfloat16(), wide.double(), codes.float().int(), codes.to(FP8[0]))
        return *(each.to(small) for each in narrowed), codes.half(), codes.view(16, 16).t().clone()

    got, tally = run_without_dynamo(fn, wide, codes, target=target)
    assert_same([each.float() for each in got], [each.float() for each in fn(wide, codes)])
    assert not tally.left


def test_quantising_to_fp8_is_part_of_the_norm():
    def fn(x, weight):
        scale = (normed := rms_norm(x, weight).float()).abs().amax(-1, keepdim=True) / 448
        return (normed / scale).to(FP8[0]), scale

    tensors = normal(7, 300, dtype=BF16), normal(300, dtype=BF16)
    (codes, _), tally = run_without_dynamo(fn, *tensors, target="cpu")
    torch.testing.assert_close(codes.float(), fn(*tensors)[0].float(), rtol=0.13, atol=0.01)
    assert (codes.dtype, tally.launches) == (FP8[0], 1)


def test_a_loss_reads_its_scores_as_they_are_by_then():
    def fn(x, labels):
        scores = x.log_softmax(1)
        first = F.nll_loss(scores, labels)
        x.mul_(2)
        scores.add_(1)
        return first, F.nll_loss(scores, labels)

    check(fn, lambda: [(normal(6, 9), torch.arange(6))], exact=False)


@pytest.mark.parametrize(
    ("shape", "axes", "dtype"),
    [
        ((4300, 1001), [1], torch.float32),
        ((170, 50257), [1], BF16),
        ((70, 64, 961), [0, 2], torch.float32),
        ((230, 96, 197), [1], torch.float32),
    ],
)
def test_odd_rows_beyond_the_cache(shape, axes, dtype):
    def fn(x):
        lowered = x - x.amax(axes, keepdim=True)
        return lowered, (lowered > -3).to(torch.int8), lowered * x

    x = whole_numbers(*shape, dtype=dtype)
    assert_same(run_without_dynamo(fn, x)[0], fn(x))


@pytest.mark.parametrize("dtype", [torch.float32, BF16])
@pytest.mark.parametrize(("dim", "shape"), [(-1, (3, 5, 1)), (1, (3, 9, 70)), (2, (2, 5, 4))])
def test_picked_scores_have_the_bits_of_all_the_scores(dim, shape, dtype):
    x, ids = normal(3, 5, 70, dtype=dtype), whole_numbers(*shape).abs().long()
    for fn in (lambda x: x.log_softmax(dim), lambda x: x.float().log_softmax(dim)):
        (scores,), _ = run_without_dynamo(fn, x)
        (picked,), tally = run_without_dynamo(lambda x, i, fn=fn: fn(x).gather(dim, i), x, ids)
        assert_same(picked, scores.gather(dim, ids))
        assert not tally.left


def test_bits_do_not_depend_on_what_is_prefetched():
    def fn(x):
        y = x.tanh()
        return (y - y.mean((0, 2), keepdim=True)).square().sum((0, 2))

    x = normal(50, 96, 101)  # Only the whole of it is large enough to be prefetched.
    (few,), _ = run_without_dynamo(fn, x[:, :16])
    (many,), _ = run_without_dynamo(fn, x)
    assert torch.equal(few, many[:16])
