"""Convolutions that move to channels-last, and max pools."""

import math

import pytest
import torch
from harness import assert_same, check, compiled
from torch.nn import functional

from npu_mlir import _C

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
    # Small whole numbers, whose sums are exact in any order.
    check(fn, lambda: [[each.round() for each in (numbers(2, 3, 40, 36), *weights())]])


def test_a_convolution_gives_what_eager_gives_in_one_of_the_layouts():
    x, (stem, *_) = numbers(2, 3, 40, 36), weights()
    stem[0, 0, 0, 0] = math.inf
    fn = lambda x, stem: functional.conv2d(x, stem, padding=1).relu() + 1
    function, tally = compiled(fn)
    got = function(x, stem)
    assert "order [0, 2, 3, 1]" in _C.translate(tally.sources[0], _C.EMIT_VALUES)[0]
    assert got.is_contiguous()
    assert_same(got, fn(x.contiguous(memory_format=LAST), stem), same_strides=False)


@pytest.mark.parametrize("layout", [torch.contiguous_format, LAST], ids=str)
@pytest.mark.parametrize(
    "options",
    [
        {"kernel_size": 2},
        {"kernel_size": 3, "stride": 2, "padding": 1},
        {"kernel_size": 3, "stride": 1, "padding": 1},
        {"kernel_size": (3, 2), "stride": (2, 3), "ceil_mode": True},
        {"kernel_size": (1, 3), "stride": 2, "dilation": 2, "padding": (0, 1)},
        {"kernel_size": 5, "stride": 1, "padding": 2},
        {"kernel_size": 2, "return_indices": True},
    ],
    ids=str,
)
def test_max_pools(options, layout):
    values = torch.tensor([0.0, -0.0, -0.0, -1, -1, -2, -math.inf, -math.inf] * 4 + [math.nan, 1])
    x = values[(numbers(2, 20, 18, 37) * 1000).long() % len(values)].to(memory_format=layout)
    fn = lambda x: functional.max_pool2d(x * 2, **options)
    assert_same(compiled(fn)[0](x), fn(x))


def test_gradients_pass_through():
    def gradients(fn):
        args = [each.requires_grad_() for each in (numbers(2, 3, 40, 36), *weights())]
        return torch.autograd.grad(fn(*args)[0].sum(), args)

    for ours, theirs in zip(gradients(compiled(network)[0]), gradients(network), strict=True):
        torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-5 * float(theirs.abs().max()))
