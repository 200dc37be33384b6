"""Results have eager's strides and dtypes, whatever the layouts of the operands.

Tracing must predict them, or a later reshape or `contiguous()` would copy where eager does not.
`--thorough` tries 20 times as many layouts.
"""

import random
import warnings

import pytest
import torch
from harness import DTYPES, run_without_dynamo, traced
from layouts import describe, relaid
from opinfo_cases import CLAIMED, cases, ops_named, report, short_name
from torch._subclasses.fake_tensor import DataDependentOutputException, DynamicOutputShapeException
from torch.utils._pytree import tree_leaves

from npu_mlir._ops import GRAPH_OPS

COMMON = """batch_norm group_norm layer_norm instance_norm rms_norm normalize local_response_norm
    softmax log_softmax max_pool1d max_pool2d max_pool3d avg_pool1d avg_pool2d avg_pool3d
    adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d adaptive_max_pool2d pad conv1d
    conv2d conv3d conv_transpose1d conv_transpose2d linear matmul bmm mm addmm einsum interpolate
    scaled_dot_product_attention pixel_shuffle pixel_unshuffle channel_shuffle grid_sample unfold
    embedding cross_entropy nll_loss mse_loss l1_loss smooth_l1_loss huber_loss kl_div
    binary_cross_entropy_with_logits cosine_similarity sum mean prod amax max argmax var var_mean
    any logsumexp linalg_vector_norm cumsum cumprod sort topk flip roll repeat gather scatter
    scatter_add index_select index_add index_put __getitem__ masked_scatter slice_scatter one_hot"""
OPS = ops_named({*CLAIMED, *COMMON.split()})


def _reshaped(op, tensors, choose):
    """A pointwise op takes any shapes that broadcast. Others may take a dimension of size 1."""
    if short_name(op) in GRAPH_OPS:
        shape = [choose.choice([1, 2, 3, 3]) for _ in range(choose.randint(2, 4))]
        part = lambda: [choose.choice([size] * 5 + [1]) for size in shape][choose.random() < 0.2 :]
        return [x.flatten()[0].expand(part()) if x.ndim and x.numel() else x for x in tensors]
    first = tensors[0]
    if choose.random() < 0.3 and first.ndim and first.numel():
        dim = choose.randrange(first.ndim)
        return [x.narrow(dim, 0, 1) if x.shape == first.shape else x for x in tensors]
    return tensors


def _followed(fn):
    def run(*tensors):
        results = [each for each in tree_leaves(fn(*tensors)) if torch.is_tensor(each)]
        return [[x, x * 2, x.contiguous(), x.reshape(-1)] for x in results]

    return run


def _forms(tensors):
    """Each one's dtype and strides, and the first of them that has its storage."""
    storages = [each.untyped_storage()._cdata for each in tensors]
    return [
        (
            x.dtype,
            [(n, step) for n, step in zip(x.shape, x.stride(), strict=True) if n > 1],
            storages.index(own),
        )
        for x, own in zip(tensors, storages, strict=True)
        if x.numel()
    ]


def _predicted(fn, tensors):
    return [node.meta["val"] for node in traced(fn, *tensors).graph.output_node().args[0]]


@pytest.mark.parametrize("op", OPS, ids=lambda op: op.full_name)
def test_results_have_eagers_layout(op, thorough):
    choose, problems = random.Random(op.full_name), []
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    dtype = next(each for each in (torch.float32, *reversed(DTYPES)) if each in op.dtypes)
    samples = [each for each in cases(op, dtype) if each[1]]
    samples = [each for each in samples if each[1][0].ndim > 1 and each[1][0].numel()] or samples
    for trial in range((40 if thorough else 2) if samples else 0):
        fn, tensors, sample = choose.choice(samples)
        fn = _followed(fn)
        tensors = [relaid(x, choose, x.ndim > 1) for x in _reshaped(op, tensors, choose)]
        try:
            want = _forms(tree_leaves(fn(*tensors)))
        except (RuntimeError, ValueError, IndexError):  # The new shapes do not suit the op.
            continue
        try:
            is_run = trial % 10 == 0  # The others are only traced.
            got = _forms(run_without_dynamo(fn, *tensors)[0] if is_run else _predicted(fn, tensors))
        except (DataDependentOutputException, DynamicOutputShapeException):
            continue
        if got != want:
            problems.append(f"{describe(tensors)} {sample.kwargs}: {got} is not {want}")
    assert not problems, report(problems)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.roll(1, 1) + 1,
        lambda x: x.roll((2, 0), (3, 2)) + 1,
        lambda x: torch.stack((x[0].transpose(0, 2), x[1].transpose(0, 2).double()), -1) + 1,
        lambda x: torch.stack((x[..., 0], x[..., 1] * 2), -1) + 1,
        lambda x: torch.stack((x[..., 0] * -1, x[..., 1].char(), x[..., 0] * 2), -1),
    ],
)
def test_joined_slices_of_a_channels_last_image(function):
    image = torch.randn(4, 3, 5, 6).contiguous(memory_format=torch.channels_last)
    torch.compiler.reset()
    got, expected = torch.compile(function, backend="npu_mlir")(image), function(image)
    assert torch.equal(got, expected) and got.stride() == expected.stride()


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: torch.nn.functional.channel_shuffle(x, 2),
        lambda x: torch.nn.functional.pad(x, (1,) * 6, "reflect"),
        lambda x: torch.nn.functional.nll_loss(x, x[:, 0].mT.long() * 0, reduction="none"),
        lambda x: torch.ldexp(x[:1, :, :1], x),
        lambda x: 2**x,
    ],
)
def test_rare_ops_on_channels_last_images(fn):
    x, fn = torch.rand(2, 4, 3, 3).to(memory_format=torch.channels_last), _followed(fn)
    assert _forms(run_without_dynamo(fn, x)[0]) == _forms(tree_leaves(fn(x)))
