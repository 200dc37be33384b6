"""npu_mlir.export gives one function that runs with no Python, and with eager's values."""

import copy
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
from processes import TOOLS
from torch import nn
from torch.utils._pytree import tree_leaves

import npu_mlir

sys.path.insert(0, str(Path(__file__).parents[2] / "tools"))
import check_export  # noqa: E402


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setenv("NPU_MLIR_OPTIMISE_HOST", "0")

    def in_npu_run(source, *tensors, options=()):
        given = {str(i): each.contiguous().clone() for i, each in enumerate(tensors)}
        safetensors.torch.save_file(given, tmp_path / "x.safetensors")
        command = [TOOLS / "npu-run", "--input", "x.safetensors", "-o", "y.safetensors", *options]
        done = subprocess.run(command, input=source, cwd=tmp_path, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stderr)
        outputs = safetensors.torch.load_file(tmp_path / "y.safetensors")
        return [outputs[f"arr_{i}"] for i in range(len(outputs))]

    return in_npu_run


@pytest.mark.parametrize("name", check_export.MODELS)
def test_small_versions_of_real_models(name, tmp_path):
    pytest.importorskip("timm" if name == "resnet" else "transformers")
    assert check_export.check(name, True, tmp_path) <= check_export.MOST_ERROR
    assert (tmp_path / "model.mlir").read_text().count("func.func") == 1


def written_in_parts(x):
    y = x.new_zeros(3, 8)
    y[:, 1:7:2] = x[:, :3]
    y[0] += 1
    y[y < 0] = 7
    y[:, 0].mul_(2).add_(x[:, 4])
    return y


def attention(q, k):
    mask = torch.arange(5) != torch.arange(5)[:, None]
    return [
        F.scaled_dot_product_attention(q, k, k + 1, is_causal=True, enable_gqa=True),
        F.scaled_dot_product_attention(q, q, q, mask, scale=0.3),
    ]


def pools(x):
    return [
        F.max_pool2d(x, 3, 2, 1),
        F.max_pool2d(x, 5, 2, 2, ceil_mode=True),
        F.max_pool2d(x, (5, 4), 1, dilation=(1, 2)),
        F.avg_pool2d(x, 5, 3, 2, ceil_mode=True),
        F.avg_pool2d(x, 5, 3, 1, count_include_pad=False),
        F.adaptive_avg_pool2d(x, (5, 3)),
        F.adaptive_avg_pool2d(x.permute(0, 3, 1, 2), 1),
    ]


def moves(x):
    rows = x.argmax(1)
    return [
        x.flip(0, 1).roll(2, 1).repeat(2, 1),
        x.t()[rows - 5],
        x.gather(1, rows[:, None]),
        (x > 0).cumsum(1),
        F.pad(x, (-1, 2)),
        F.pad(x > 0, (1, 0), value=True),
        F.pad(x, (2, 1), mode="reflect"),
        torch.cat([x * i for i in range(10)]),
    ]


def products(a, b):
    return [
        torch.addmm(b[0, 0], a[0].t(), b[0], beta=0.5, alpha=2),
        torch.baddbmm(a * torch.nan, a, b @ b.mT, beta=0),
        torch.einsum("bij,bjk->ki", a, b),
        a[0] @ b[0, :, 0],
        a[0].double() @ b[1].double(),
        (a * 9).long() @ (b * 9).long(),
    ]


CASES = {
    "products": lambda: (products, (2, 4, 4), (2, 4, 3)),
    "attention": lambda: (attention, (2, 4, 5, 8), (2, 2, 5, 8)),
    "pools": lambda: (pools, (2, 3, 12, 11)),
    "moves": lambda: (moves, (3, 5)),
    "writes to views": lambda: (written_in_parts, (3, 5)),
    "1-D convolutions": lambda: (
        nn.Sequential(nn.Conv1d(4, 6, 3, 2, 1), nn.Conv1d(6, 6, 2, groups=3, dilation=2)),
        (2, 4, 13),
    ),
    "2-D convolutions": lambda: (
        nn.Sequential(
            nn.Conv2d(3, 8, (3, 2), padding="same"),
            nn.Conv2d(8, 8, 3, 2, groups=8, bias=False),
            nn.GroupNorm(2, 8),
            nn.ConvTranspose2d(8, 4, 3, 2, 1, 1, groups=2),
            nn.Upsample(scale_factor=1.5, mode="bilinear"),
        ),
        (2, 3, 9, 8),
    ),
    "3-D convolution": lambda: (nn.Conv3d(2, 3, 2, padding=1), (1, 2, 3, 4, 5)),
    "encoder layer": lambda: (
        nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval(),
        (2, 5, 8),
    ),
    "GRU": lambda: (nn.GRU(4, 6), (3, 2, 4)),
}


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("name", CASES)
def test_ops(name, run):
    torch.manual_seed(0)
    function, *shapes = CASES[name]()
    inputs = [torch.randn(shape) for shape in shapes]
    got = run(npu_mlir.export(function, *inputs), *inputs, options=["--check"])
    torch.testing.assert_close(got, tree_leaves(function(*inputs)))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_halves_are_summed_in_f32_and_rounded_once(dtype, run):
    layer, x = nn.Linear(512, 8).to(dtype), torch.randn(3, 512).to(dtype)
    want = copy.deepcopy(layer).double()(x.double()).to(dtype)
    torch.testing.assert_close(run(npu_mlir.export(layer, x), x), [want])


def test_weights_of_every_kind_stand_once(run):
    table = torch.arange(40.0).view(5, 8)
    weights = [
        table > 7,
        table.byte() * 6,
        table.t(),
        table[:2, ::4].half(),
        table[:0],
        table[1, 1],
    ]
    function = lambda x, *, by: [x * by, table + x, table * x, *weights, None, 3]
    source = npu_mlir.export(function, torch.ones(1), by=2.5)
    x = torch.tensor([3.0])
    torch.testing.assert_close(run(source, x), function(x, by=2.5)[:-2], rtol=0, atol=0)
    assert source.count(bytes(table.numpy()).hex()) == 1


def test_one_tensor_given_twice_is_two_arguments(run):
    x = torch.ones(3)
    source = npu_mlir.export(torch.sub, x, x)
    torch.testing.assert_close(run(source, x * 5, x), [x * 4])


def test_written_arguments_are_outputs_and_nothing_changes(run):
    count, x = torch.zeros(4), torch.ones(2, 4)

    def step(x):
        count.add_(2)
        x[0] = count
        return x @ x.t()

    got = run(npu_mlir.export(step, x), x)
    assert not count.any() and (x == 1).all()
    torch.testing.assert_close(got, [step(x), x])


def test_marked_sizes_stay_open(run):
    model = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.ReLU(), nn.Flatten(), nn.Linear(100, 2))
    x, more = torch.randn(2, 3, 5, 5), torch.randn(7, 3, 5, 5)
    torch._dynamo.mark_dynamic(x, 0)
    torch.testing.assert_close(run(npu_mlir.export(model, x), more), [model(more)])


def test_arithmetic_on_open_sizes_and_the_branch_that_was_traced(run):
    layer = nn.Linear(4, 3)

    def function(x):
        y = layer(x)[1:].flatten(0, 1) * ((2 - x.shape[0]) // 3) + x.shape[1] % 4
        return y if x.shape[0] < 10 else -y

    x, more = torch.randn(3, 5, 4), torch.randn(6, 2, 4)
    torch._dynamo.mark_dynamic(x, [0, 1])
    source = npu_mlir.export(function, x)
    torch.testing.assert_close(run(source, more), [function(more)])
    with pytest.raises(RuntimeError, match=r"only for sizes with args\[0\].shape\[0\] < 10"):
        run(source, torch.randn(10, 2, 4))
    with pytest.raises(RuntimeError, match="export with static sizes"):
        run(source, more, options=["--check"])


def test_a_compiled_model_exports_and_a_branch_on_values_does_not(run):
    layer, x = nn.Linear(2, 2), torch.randn(3, 2)
    source = npu_mlir.export(torch.compile(layer, backend="npu_mlir"), x)
    torch.testing.assert_close(run(source, x), [layer(x)])
    with pytest.raises(ValueError, match="branches on a tensor's values"):
        npu_mlir.export(lambda x: x if x.sum() > 0 else -x, x)


def test_an_op_with_no_form_is_refused_by_name(run):
    x = torch.randn(4, 4)
    with pytest.raises(RuntimeError, match="aten.sort"):
        run(npu_mlir.export(lambda x: (x @ x).sort().values, x), x)


def test_the_text_of_the_weights_is_held_once():
    layer, x = nn.Linear(2048, 4096), torch.ones(1, 2048)
    npu_mlir.export(torch.relu, x)  # Imports what it needs.
    tracemalloc.start()
    npu_mlir.export(layer, x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2.2 * layer.weight.nbytes
