"""Convolutions that move to channels-last, and max pools that are taken apart."""

import math

import pytest
import torch
from harness import assert_same, check, compiled
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional

from npu_mlir import _channels_last

POOL = torch.ops.aten.max_pool2d_with_indices.default
LAST = torch.channels_last


def numbers(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def weights():
    return numbers(32, 3, 3, 3), numbers(32, 1, 3, 3), numbers(32, 32, 1, 1), numbers(32, 32, 3, 3)


def network(x, stem, depthwise, pointwise, full):
    a = functional.conv2d(x, stem, padding=1).relu_()
    a = functional.max_pool2d(a, 3, 2, 1)
    b = functional.conv2d(a, depthwise, padding=1, groups=32).clamp(0, 6)
    b = b * (b.amax((2, 3), keepdim=True) > 5)
    c = functional.conv2d(b, pointwise, depthwise[:, 0, 0, 0].contiguous())
    c += a
    return functional.conv2d(c.relu(), full) * 2, c.abs()


def seen_through_a_view(x, stem, *_):
    a = functional.conv2d(x, stem)
    flat = a.view(-1)
    a.mul_(2)
    return flat, a + 1


def returned_after_a_write(x, stem, *_):
    return functional.conv2d(x, stem).relu_()


def written_between_reads(x, stem, depthwise, *_):
    a = functional.conv2d(x, stem)
    before = a.flip(1)
    a.neg_()
    x[:, :, 1:-1, 1:-1].copy_(functional.conv2d(a, depthwise, padding=1, groups=32)[:, :3])
    return before, a.flip(1), (a * 3).view(-1)


def written_by_pytorch(x, stem, *_):
    a = functional.conv2d(x, stem)
    torch._foreach_lgamma_([a])
    return a * 2


@pytest.mark.parametrize(
    "fn",
    [
        network,
        seen_through_a_view,
        returned_after_a_write,
        written_between_reads,
        written_by_pytorch,
    ],
)
def test_no_value_or_stride_changes(fn):
    check(fn, lambda: [(numbers(2, 3, 40, 36), *weights())])


@pytest.mark.parametrize("sums_alike", [False, True])
def test_the_trial_decides(monkeypatch, sums_alike):
    monkeypatch.setattr(_channels_last, "_sums_alike", lambda *_: sums_alike)
    fn = lambda x, stem: functional.conv2d(x, stem).relu() + 1
    graph = make_fx(fn, tracing_mode="fake")(numbers(2, 3, 40, 36), weights()[0]).graph
    _channels_last.move_convolutions(graph)
    (node,) = graph.find_nodes(op="call_function", target=torch.ops.aten.convolution.default)
    assert node.args[0].meta["val"].is_contiguous(memory_format=LAST) == sums_alike


def test_the_trial_leaves_the_random_state_alone():
    args = numbers(2, 3, 40, 36), *weights()
    state = torch.get_rng_state()
    compiled(network)[0](*args)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("layout", [torch.contiguous_format, LAST], ids=str)
@pytest.mark.parametrize(
    ("options", "is_taken_apart"),
    [
        ({"kernel_size": 2}, True),
        ({"kernel_size": 3, "stride": 2, "padding": 1}, True),
        ({"kernel_size": 3, "stride": 1, "padding": 1}, True),
        ({"kernel_size": (3, 2), "stride": (2, 3), "ceil_mode": True}, True),
        ({"kernel_size": (1, 3), "stride": 2, "dilation": 2, "padding": (0, 1)}, True),
        ({"kernel_size": 5, "stride": 1, "padding": 2}, False),
        ({"kernel_size": 2, "return_indices": True}, False),
    ],
    ids=str,
)
def test_max_pools(options, is_taken_apart, layout):
    values = torch.tensor([0.0, -0.0, -0.0, -1, -1, -2, -math.inf, -math.inf] * 4 + [math.nan, 1])
    x = values[(numbers(2, 20, 18, 37) * 1000).long() % len(values)].to(memory_format=layout)
    fn = lambda x: functional.max_pool2d(x * 2, **options)
    function, tally = compiled(fn)
    assert_same(function(x), fn(x))
    assert (POOL not in tally.left) == is_taken_apart


def test_gradients_pass_through():
    def gradients(fn):
        args = [each.requires_grad_() for each in (numbers(2, 3, 40, 36), *weights())]
        return torch.autograd.grad(fn(*args)[0].sum(), args)

    for ours, theirs in zip(gradients(compiled(network)[0]), gradients(network), strict=True):
        torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-5 * float(theirs.abs().max()))
