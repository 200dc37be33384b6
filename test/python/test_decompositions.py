"""Ops that tracing takes apart give eager's values and strides."""

import math

import pytest
import torch
from harness import DTYPES, assert_same, check, ramp, run_without_dynamo


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_triangles(dtype):
    def fn(x):
        return [op(y, k) for op in (torch.tril, torch.triu) for y in (x, x.mT) for k in (0, 2, -40)]

    x = ramp(2, 19, 37, low=1, high=9).to(dtype)
    if dtype.is_floating_point:
        x[0, ::3, ::4] = math.nan
    got, tally = run_without_dynamo(fn, x)
    assert not tally.left
    assert_same(got, fn(x))


def test_a_causal_mask_of_changing_size():
    fn = lambda x: x + torch.full_like(x, -math.inf).triu(1)
    tally = check(fn, lambda: [(ramp(n, n + 3),) for n in (5, 40, 7)], dynamic=True)
    assert not tally.left


@pytest.mark.parametrize(("dim", "index"), [(0, 1), (1, -1), (-1, 0), (2, 5)])
def test_the_gradient_of_a_selection(dim, index):
    def fn(gradient):
        return torch.ops.aten.select_backward(gradient, [3, 4, 35], dim, index)

    gradient = ramp(3, 4, 35).select(dim, 0).mT.contiguous().mT
    got, tally = run_without_dynamo(fn, gradient)
    assert not tally.left
    assert_same(got, fn(gradient))
