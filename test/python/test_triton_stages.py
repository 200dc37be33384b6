"""Runs kernels that reduce, in Triton's interpreter and in PyTorch's own ops, against eager."""

import math

import pytest
import torch
import triton_interpreter
from triton_cases import FORMS, Reduction, code_for, launcher

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

RUNS = [*((t, form) for t in ("cuda", "ascend910b4") for form in FORMS[:2]), ("cuda", "pytorch")]


@pytest.fixture(autouse=True)
def interpret(monkeypatch):
    triton_interpreter.enable(monkeypatch)


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


SHAPES = {
    "short rows": (noise(300, 5), [1]),
    "one row": (noise(1, 777), [1]),
    "rows beyond a tile": (noise(2, 20001), [1]),
    "very long rows": (noise(2, 70001), [1]),
    "columns": (noise(37, 130), [0]),
    "long columns": (noise(3001, 70), [0]),
    "transposed": (noise(90, 33).T, [1]),
    "a middle axis": (noise(3, 50, 7), [1]),
    "sliced": (noise(4, 6, 100)[:, 1:, ::2], [2]),
}


@pytest.mark.parametrize(("target", "form"), RUNS)
@pytest.mark.parametrize("op", ["mean", "softmax"])
@pytest.mark.parametrize("name", SHAPES)
def test_each_schedule(name, op, target, form, tmp_path):
    case = Reduction(op, *SHAPES[name], dynamic=op == "mean" and form != "pytorch")
    torch.testing.assert_close(case.run(target, form, tmp_path), case.in_eager())


def with_nan(x):
    x[1, 3], x[2] = math.nan, -math.inf
    return x


OPS = {
    "sum of all": ("sum", noise(300, 301), [0, 1]),
    "sum around an axis": ("sum", noise(5, 6, 70), [0, 2]),
    "sum of bytes": ("sum", (noise(5, 300) * 50).char(), [1]),
    "sum of halves": ("sum", torch.ones(2, 4100).bfloat16(), [1]),
    "product": ("prod", noise(9, 11), [1]),
    "amax": ("amax", with_nan(noise(4, 37) - 9), [1]),
    "amin of columns": ("amin", with_nan(noise(4, 37) + 9), [0]),
    "amax of unsigned": ("amax", (noise(4, 37) * 50).long().byte(), [1]),
    "amin of shorts": ("amin", (noise(4, 37) * 50).short(), [1]),
    "argmax": ("argmax", with_nan(noise(4, 37).round()), [1]),
    "argmin of a long row": ("argmin", noise(1, 70001).round(), [1]),
    "any": ("any", noise(40, 9) > 1.5, [1]),
    "all": ("all", noise(40, 9) < 1.5, [1]),
    "logsumexp": ("logsumexp", noise(3, 100), [1]),
}


@pytest.mark.parametrize(("target", "form"), [run for run in RUNS if run[1] != "translated"])
@pytest.mark.parametrize("name", OPS)
def test_each_way_to_combine(name, target, form, tmp_path):
    case = Reduction(*OPS[name])
    got = case.run(target, form, tmp_path)
    torch.testing.assert_close(got, case.in_eager(), equal_nan=True, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize(("target", "form"), RUNS)
@pytest.mark.parametrize("shape", [(3, 0), (3, 1), (1, 1), (0, 5)])
@pytest.mark.parametrize("op", ["mean", "softmax"])
def test_rows_of_one_element_or_none(op, shape, target, form, tmp_path):
    case = Reduction(op, noise(*shape), [1], dynamic=True)
    torch.testing.assert_close(case.run(target, form, tmp_path), case.in_eager(), equal_nan=True)


@pytest.mark.parametrize("length", [40, 3001, 20000, 70001])
def test_a_row_has_the_same_bits_in_any_batch(length, tmp_path):
    x = noise(600 if length == 40 else 3, length)
    sums = [
        Reduction("sum", x[:n], [1], n == 2).run("cuda", "scheduled", tmp_path) for n in (1, 2, 600)
    ]
    assert len({each[0].item() for each in sums}) == 1


@pytest.mark.parametrize("target", ["cuda", "ascend910b4"])
def test_a_row_that_fits_is_read_once(target):
    case = Reduction("softmax", torch.empty(64, 2048), [1])
    code = code_for(case.source(), target, case.x, case.x)
    assert code.count("tl.load") == 1 and "atomic" not in code


@pytest.mark.parametrize("target", ["cuda", "ascend910b4"])
def test_an_output_may_lie_over_its_input(target, tmp_path):
    case = Reduction("softmax", noise(2, 70001), [1])
    want = case.in_eager()
    launcher("scheduled", case.source(), target, tmp_path, case.x, case.x)(case.x, case.x)
    torch.testing.assert_close(case.x, want)


def at_the_edges(length):
    x = (noise(9, length) * 3).round()
    x[0], x[1, :-2], x[2, 7::5000], x[3, 9::9000] = -math.inf, -math.inf, math.inf, math.nan
    x[4], x[5], x[6] = x[4] - 3e38, torch.arange(length) / 500, x[6] * 1e30
    x[7, : length // 2] = torch.finfo().min
    return x


@pytest.mark.parametrize("op", ["log_softmax", "logsumexp", "argmax", "argmin"])
@pytest.mark.parametrize(("length", "axis"), [(20001, 1), (70001, 1), (9001, 0)])
def test_what_needs_only_the_largest_shares_its_walk(op, length, axis, tmp_path):
    x = at_the_edges(length)
    case = Reduction(op, x if axis else x.T.contiguous(), [axis])
    got = case.run("cuda", "scheduled", tmp_path)
    exact = Reduction(op, case.x.double(), [axis]).in_eager().to(got.dtype)
    torch.testing.assert_close(got, exact, equal_nan=True)
    code = code_for(case.source(), "cuda", case.x, got)
    walks = 1 if op != "log_softmax" else 3 if length == 20001 else 2
    assert code.count("tl.load(arg0") == walks
