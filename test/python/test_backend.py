"""torch.compile: each kind of fault, and each feature that programs lean on."""

import math
import threading
from pathlib import Path

import pytest
import torch
from harness import assert_same, check, compiled, ramp, small_model

import npu_mlir

BF16, F16, F64 = torch.bfloat16, torch.float16, torch.float64


def host(value, dtype=F64):
    return torch.tensor(value, dtype=dtype)


def test_a_pointwise_graph_is_one_call():
    tally = check(lambda x, y: (x * y + 1).relu() - y, lambda: [(ramp(7, 9), ramp(9))])
    assert (tally.launches, tally.left) == (1, [])


@pytest.mark.parametrize("dtype", [F16, BF16, torch.float32], ids=str)
def test_host_scalars_keep_the_tensors_dtype(dtype):
    fn = lambda x, s: (x * s, x / s, x > s, torch.where(x > 0, x, s), x * (s * s).float(), s + 1)
    check(fn, lambda: [(ramp(300, dtype=dtype), host(s)) for s in (0.7, -3.3)])


def test_half_plus_a_number_keeps_the_number_in_f32():
    function, _ = compiled(lambda x, s: x + s)
    for s in (1.7, 2.9, 0.3):
        assert_same(function(ramp(99, dtype=BF16), s), (ramp(99, dtype=BF16).float() + s).to(BF16))


def test_where_of_numbers_has_the_default_dtype():
    fn = lambda c, a: (torch.where(c, a, -0.0), torch.where(c, 2, 3))
    check(fn, lambda: [(ramp(4, 5) > 0, a) for a in (0.1, 0.2, 0.3)])
    torch.set_default_dtype(F64)
    try:
        check(lambda c: torch.where(c, 0.1, 0.2) + c.int() / 3, lambda: [(ramp(9) > 0,)])
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("dynamic", [None, True])
def test_sizes_may_change(dynamic):
    def fn(x, y):
        x.zero_()
        return y.new_ones(y.shape[0] * 2) * y.shape[0] ** 0.5, y + torch.arange(y.shape[0])[:, None]

    check(fn, lambda: [(ramp(n), ramp(n, 3)) for n in (4, 2, 1, 0, 70, 3)], dynamic=dynamic)


def test_a_computed_size_of_one_broadcasts():
    fn = lambda x, y: (x[2:].expand_as(y) * 2, x[2:] + y)
    check(fn, lambda: [(ramp(3), ramp(5)), (ramp(7), ramp(5))], all_compiled=False, dynamic=True)


def test_changing_numbers_do_not_recompile():
    tally = check(lambda x, s, n: x * s + n, lambda: [(ramp(9), k / 7, k) for k in range(2, 12)])
    assert tally.graphs <= 2


def test_numbers_that_pytorch_specialises_are_not_stale():
    fn = lambda x, s: torch.nn.functional.leaky_relu(x.clamp(max=s) * s, s).add(x, alpha=s)
    check(fn, lambda: [(ramp(64), s) for s in (0.5, 1.5, 2.0, 0.25)])


def test_a_run_time_exponent_takes_the_special_forms():
    x = lambda: torch.tensor([-math.inf, -0.0, 0.0, 4.0, 0.25, math.inf])
    check(lambda x, e: x**e, lambda: [(x(), e) for e in (2.0, 3.0, 0.5, -0.5, -1.0, -2.0)])


def test_half_intermediates_are_rounded():
    fn = lambda a, b: ((a * b - a) * b, (a * b).floor(), (a.float() * 1.001).half() + b.half())
    check(
        fn,
        lambda: [
            (ramp(999, dtype=dtype), ramp(999, dtype=dtype, low=1.0)) for dtype in (F16, BF16)
        ],
    )


def test_narrow_integers_wrap():
    fn = lambda u, i: (
        u * u + 200,
        -u,
        (u - 5).float(),
        u > 130,
        u + i,
        u >> 3,
        (i * i).to(torch.uint8),
    )
    check(fn, lambda: [(torch.arange(256).byte(), torch.arange(256).char())])


def test_f64_that_is_needed_stays_exact():
    check(lambda x: ((x.double() + 1e9) - 1e9).float() * 2, lambda: [(ramp(500),)])


def test_a_fill_value_that_overflows_is_an_error():
    function, _ = compiled(lambda x, m, v: x.masked_fill(m, v))
    x = ramp(4, dtype=F16)
    assert_same(function(x, x > 0, host(-6e4)), x.masked_fill(x > 0, -6e4))
    with pytest.raises(RuntimeError, match="overflow"):
        function(x, x > 0, host(-1e9))


LAYOUTS = {
    "channels_last": lambda: ramp(2, 5, 6, 7).to(memory_format=torch.channels_last),
    "permuted": lambda: ramp(7, 2, 6, 5).permute(1, 3, 2, 0),
    "stepped": lambda: ramp(2, 10, 6, 22)[:, ::2, :, 1::3],
    "expanded": lambda: ramp(2, 1, 6, 1).expand(2, 5, 6, 7),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_results_have_eagers_strides(layout):
    fn = lambda x, y: (
        x * 2 + y,
        y - x,
        x.half(),
        x.contiguous() + 1,
        torch.zeros_like(x),
        y[..., :1].logical_or(x),
    )
    check(fn, lambda: [(LAYOUTS[layout](), ramp(2, 5, 6, 7))])


@pytest.mark.parametrize("dtype", [torch.uint8, BF16, torch.float32, torch.int64], ids=str)
@pytest.mark.parametrize("shape", [(3, 5), (700, 3), (65, 33), (130, 1031), (40000, 2)], ids=str)
def test_every_mix_of_strides_in_and_out(dtype, shape):
    def fn(dense, turned, row, column, out):
        out.add_(turned).mul_(row)
        return (
            dense * column
            + turned
            + torch.arange(dense.shape[1], dtype=torch.int32).to(dense.dtype)
        )

    def make():
        numbers = lambda *sizes: (torch.arange(math.prod(sizes)) % 11).view(sizes).to(dtype)
        m, n = shape
        return [
            (numbers(m, n), numbers(n, m).t(), numbers(n), numbers(m, 1), numbers(m, 2 * n)[:, ::2])
        ]

    check(fn, make)


@pytest.mark.parametrize("dynamic", [False, True])
def test_views_and_concatenations_fuse(dynamic):
    def fn(q, cos):
        q = (q + 1).view(q.shape[0], 4, 8).transpose(0, 1)
        turned = torch.cat((-q[..., 4:], q[..., :4]), -1)
        a, b = (q * cos + turned).unsqueeze(0).chunk(2, 1)
        return a * b, torch.cat((a, b[..., :3] * 2), -1), q.select(2, 1).abs()

    tally = check(fn, lambda: [(ramp(n, 32), ramp(8)) for n in (6, 9)], dynamic=dynamic)
    assert not tally.left


def swap(a, b):
    kept = a.clone()
    a.copy_(b)
    b.copy_(kept)


def write_through_views(a, b):
    c = a + b
    c[1:3].mul_(2)
    row = c[2]
    c.add_(1)
    a[0] = row
    return row * 2, c, a.t()


def read_before_and_after(a, b):
    before = a[1] * 1
    a.mul_(b)
    return before, a[1] + 0, a.sum(0), a.add_(1)


def write_own_transpose(a, b):
    a.copy_(a.t() + b)


def add_a_neighbour(a, b):
    a[:, 0] += a[:, 1]
    return torch.nn.functional.pad(a * b, (1, 2, 0, 3), value=-0.5) + 1


def reshape_in_place(a, b):
    c = (a * b).t_().unsqueeze_(0)
    return c.add_(1)


@pytest.mark.parametrize(
    "fn",
    [
        swap,
        write_through_views,
        read_before_and_after,
        write_own_transpose,
        add_a_neighbour,
        reshape_in_place,
    ],
)
def test_mutation_is_seen_where_eager_sees_it(fn):
    check(fn, lambda: [(ramp(40, 40).round(), ramp(40, 40, low=1.0).round())])


def test_inputs_that_overlap_on_a_later_call():
    def fn(a, b):
        a.mul_(2)
        return a + b

    def make():
        shared = ramp(100)
        return [(ramp(60), ramp(60)), (shared[:60], shared[40:]), (ramp(60), ramp(60))]

    assert check(fn, make).graphs == 1


def test_results_are_ordinary_tensors(tmp_path):
    x = ramp(1 << 21).clone()
    function, _ = compiled(lambda x: (x + 0, x + 0, x[1:]))
    a, b, view = function(x)
    assert len({each.data_ptr() for each in (a, b, x)}) == 3
    assert view._base is x and a._base is None
    torch.save(a.resize_(1 << 22)[:9].clone(), tmp_path / "a.pt")
    assert_same((torch.load(tmp_path / "a.pt"), b.share_memory_()), (x[:9], x))


def test_other_ops_run_between_kernels():
    def fn(x, w):
        y = torch.fft.rfft((x * 2) @ w).abs()
        return (y - y.amax(-1, keepdim=True)).exp() + torch.rand_like(y).floor(), x.nonzero().shape[
            0
        ]

    tally = check(fn, lambda: [(ramp(5, 8), ramp(8, 8))], exact=False, all_compiled=False)
    assert tally.launches >= 2


@pytest.mark.parametrize("dynamic", [False, True])
def test_only_dead_products_are_overwritten(dynamic):
    def fn(x, w):
        dead, kept, turned = x @ w, x @ w.t(), x[0] @ w
        early = (dead * 2).relu() @ w + (kept + 1) @ w
        return early @ w, kept, (turned + turned.t()) @ w, (x @ w).neg_() @ w

    check(
        fn,
        lambda: [(ramp(n, 64, 64).round(), ramp(64, 64, low=-1, high=1).round()) for n in (3, 5)],
        dynamic=dynamic,
    )


def test_many_inputs_and_reused_values():
    def fn(*xs):
        total = sum(xs)
        for _ in range(60):
            total = (total + total) * 0.5
        return total

    check(fn, lambda: [tuple(ramp(6, high=k) for k in range(300))])


@pytest.mark.parametrize("foreach", [False, True])
def test_training_with_a_compiled_optimizer(foreach):
    def train(wrap):
        model = small_model()
        optimizer = torch.optim.AdamW(model.parameters(), lr=0.01, eps=1e-4, foreach=foreach)
        loss_of, step = wrap(lambda x: model(x).square().mean()), wrap(optimizer.step)
        for k in range(5):
            optimizer.zero_grad()
            loss_of(ramp(3 + k, 2, 8).sin()).backward()
            step()
        return model.state_dict()

    tallies = []

    def wrap(fn):
        function, tally = compiled(fn)
        tallies.append(tally)
        return function

    torch.testing.assert_close(train(wrap), train(lambda fn: fn), rtol=1e-4, atol=1e-4)
    assert [(tally.ops > 0, tally.pointwise_left) for tally in tallies] == [(True, [])] * 2


def test_calls_from_several_threads():
    function, _ = compiled(lambda x: (x * x + 1).sqrt(), dynamic=True)
    function(ramp(10))
    right = []

    def work(size):
        x = ramp(size)
        right.extend(torch.allclose(function(x), (x * x + 1).sqrt()) for _ in range(30))

    threads = [threading.Thread(target=work, args=(size,)) for size in (7, 999, 70000, 300000)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert right == [True] * 120


@pytest.mark.parametrize("target", ["ascend310p", "ascend-a5", "trainium", "cpu"])
def test_every_target_gives_the_same_answers(target):
    fn = lambda x, i: (
        x * 0.3 - x,
        torch.cat((i * 3, i)) // 2,
        x.double() / 7,
        torch.where(i > 0, x, 1),
    )
    check(fn, lambda: [(ramp(70, dtype=BF16), torch.arange(-30, 40))], target=target)


def test_a_target_file_is_read_once_a_compilation(tmp_path):
    path, small = tmp_path / "chip.yaml", (Path(__file__).parents[1] / "Inputs" / "small.yaml")
    fn = lambda x: ((x * 2).tan().sum(0) + 1).relu()
    for name, on_host in (("math.tan", True), ("math.cos", False)):
        path.write_text(small.read_text().replace("math.tan", name))
        report = npu_mlir.explain(fn, ramp(2, 3), target=path)
        assert ("small has no 'math.tan'" in str(report)) == on_host
    ours, theirs = ramp(2, 3).requires_grad_(), ramp(2, 3).requires_grad_()
    loss = compiled(fn, str(path))[0](ours).sum()
    path.unlink()  # The backward pass is compiled later.
    loss.backward()
    fn(theirs).sum().backward()
    assert_same(ours.grad, theirs.grad, exact=False)


def test_a_device_that_we_cannot_drive_warns_once():
    function = torch.compile(lambda x: (x + 1).relu() * 2, backend="npu_mlir")
    with pytest.warns(UserWarning, match="meta") as caught:
        assert function(torch.ones(3, device="meta")).is_meta
    assert sum("npu_mlir" in str(each.message) for each in caught) == 1


@pytest.mark.parametrize("dtype", [torch.uint8, F16, torch.float32, F64], ids=str)
def test_short_loops_and_large_transposes(dtype):
    def fn(x, pairs, square):
        turned = torch.stack((pairs[..., 1::2], pairs[..., ::2]), -1).flatten(-2)
        return x + x[:, :1], turned * pairs[0], square + square.t()

    numbers = lambda *sizes: (torch.arange(math.prod(sizes)) % 13).view(sizes).to(dtype)
    sizes = ((1000, 1501), (257, 70))
    check(
        fn,
        lambda: [(numbers(n, 3, 70), numbers(3, n, 130), numbers(m, m)) for n, m in sizes],
        dynamic=False,
    )


def test_a_write_can_make_an_input_need_gradients():
    def fn(x, w):
        x[0] = w

    x, w = torch.zeros(2, 3), ramp(3).requires_grad_()
    compiled(fn)[0](x, w)
    (x * 2).sum().backward()
    assert_same(w.grad, torch.full((3,), 2.0))


def through_data(x, y):
    x.data.mul_(2)
    return x.data + y


def into_out(x, y):
    return torch.add(x * 2, 1, out=y) * 3


def by_a_value(x, y):
    return x * y[0].item() + torch.tensor([1.0, 2.0, 3.0, 4.0])


def under_vmap(x, y):
    return torch.vmap(lambda a, b: a * b + 1)(x, y)


@pytest.mark.parametrize("fn", [through_data, into_out, by_a_value, under_vmap])
@pytest.mark.parametrize("fullgraph", [False, True])
def test_less_usual_programs(fn, fullgraph):
    check(
        fn,
        lambda: [(ramp(4), ramp(4, low=k)) for k in (1, 2)],
        all_compiled=False,
        fullgraph=fullgraph,
    )


def test_branches_and_checkpoints():
    def fn(x):
        y = torch.utils.checkpoint.checkpoint(lambda x: (x * 2).relu(), x, use_reentrant=False)
        return torch.cond(y.sum() > 0, lambda y: y * 3, lambda y: y - 1, (y,)) + 1

    ours, theirs = ramp(9).requires_grad_(), ramp(9).requires_grad_()
    compiled(fn, fullgraph=True)[0](ours).sum().backward()
    ((theirs * 2).relu() * 3).sum().backward()
    assert_same(ours.grad, theirs.grad)
