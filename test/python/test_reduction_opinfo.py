"""PyTorch's own samples for the ops that reduce or gather, with their gradients.

`--thorough` runs them all, in every dtype and also on strided operands.
"""

import functools
import random
import warnings

import pytest
import torch
from harness import DTYPES, run_without_dynamo
from opinfo_cases import cases
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_utils import noncontiguous_like
from torch.utils._pytree import tree_leaves

NAMES = """sum nansum mean prod amax amin aminmax max min argmax argmin any all count_nonzero var
    std var_mean std_mean logsumexp linalg.vector_norm softmax log_softmax _softmax_backward_data
    native_layer_norm layer_norm rms_norm group_norm batch_norm instance_norm normalize nll_loss
    cross_entropy mse_loss embedding index_select gather __getitem__ max_pool2d avg_pool2d"""
OPS = [op for op in op_db if op.name.removeprefix("nn.functional.") in NAMES.split() and op.dtypes]


def with_gradients(fn, tensors):
    """The results of `fn`, and then the gradient of its first one for each float operand."""
    floats = [i for i, each in enumerate(tensors) if each.is_floating_point()]

    def run(wanted, *given):
        leaves = [each.detach().requires_grad_(i in wanted) for i, each in enumerate(given)]
        with torch.enable_grad():
            first, *_ = results = tree_leaves(fn(*leaves))
        seed = torch.arange(first.numel()).view(first.shape).remainder(5).sub(1).to(first.dtype)
        found = torch.autograd.grad(first, [leaves[i] for i in wanted], seed, allow_unused=True)
        return [each.detach() for each in (*results, *found) if each is not None]

    for wanted in (floats, floats[:1]):  # Running statistics and class weights have no gradient.
        try:
            run(wanted, *(each.clone() for each in tensors))
        except (RuntimeError, ValueError):
            continue
        return functools.partial(run, wanted)
    return fn


def assert_as_accurate(ours, eager, exact):
    """Against f64, the error is at most twice eager's, and a few ULP of the largest element."""
    assert (ours.dtype, ours.shape) == (eager.dtype, eager.shape)
    finite = eager.isfinite() & exact.isfinite() if eager.is_floating_point() else None
    if finite is None or not finite.any():
        return torch.testing.assert_close(ours, eager, equal_nan=True)
    torch.testing.assert_close(ours[~finite], eager[~finite], equal_nan=True)
    ours_off, eager_off = ((each.double() - exact)[finite].abs().max() for each in (ours, eager))
    ulps = 1 << 12 if ours.dtype == torch.float64 else 2 if ours.itemsize == 2 else 16
    slack = ulps * torch.finfo(ours.dtype).eps * exact[finite].abs().max().clamp(min=1)
    assert ours_off <= 2 * eager_off + slack, f"off by {ours_off}, and eager by {eager_off}"


def check_sample(fn, tensors):
    copies = lambda: [
        torch.empty_strided(t.shape, t.stride(), dtype=t.dtype).copy_(t) for t in tensors
    ]
    eager_arguments, own_arguments = copies(), copies()
    eager = tree_leaves(fn(*eager_arguments))
    exact = tree_leaves(fn(*(t.double() if t.is_floating_point() else t for t in copies())))
    ours, tally = run_without_dynamo(fn, *own_arguments)
    for own, theirs, true in zip(ours, eager, exact, strict=True):
        assert_as_accurate(own, theirs, true)
        strides = zip(theirs.shape, own.stride(), theirs.stride(), strict=True)
        if own.numel() and not tally.left:  # Else some strides are PyTorch's predictions.
            assert all(size == 1 or a == b for size, a, b in strides), "strides"
    torch.testing.assert_close(own_arguments, eager_arguments, equal_nan=True, rtol=0.02, atol=0.02)
    return tally


@pytest.mark.parametrize("op", OPS, ids=lambda op: op.full_name)
def test_samples_and_gradients_agree_with_eager(op, thorough):
    choose = random.Random(op.full_name)
    dtypes = [each for each in DTYPES if each in op.dtypes]
    problems, compiled_ops = [], 0
    warnings.simplefilter("ignore")
    for dtype in dtypes if thorough else [torch.float32, choose.choice(dtypes)]:
        torch.manual_seed(0)
        samples = list(cases(op, dtype))
        for fn, tensors, sample in (
            samples if thorough or not samples else choose.choices(samples, k=2)
        ):
            if not all(each.layout == torch.strided and 0 not in each.stride() for each in tensors):
                continue
            if choose.random() < 0.3:
                tensors = [noncontiguous_like(each) for each in tensors]
            try:
                is_sparse = sample.kwargs.get("sparse")
                run = fn if is_sparse else with_gradients(fn, tensors)
                compiled_ops += check_sample(run, tensors).ops
            except torch._subclasses.fake_tensor.DynamicOutputShapeException:
                continue  # An index that is a mask.
            except Exception as error:
                problems.append(f"{dtype} {sample.summary()}: {' '.join(str(error).split())}"[:420])
    some = problems[:: max(len(problems) // 3, 1)]
    assert not problems, f"{len(problems)} samples differ, such as\n" + "\n".join(some)
    assert compiled_ops
