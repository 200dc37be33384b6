"""PyTorch's own samples for each op and dtype that we claim. `--thorough` runs them all."""

import random

import pytest
import torch
from harness import DTYPES, assert_same, compiled, run_without_dynamo
from opinfo_cases import CLAIMED, cases, ops_named, report
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten

OPS = ops_named(CLAIMED)
TRAINED = [op for op in OPS if op.supports_autograd and torch.float32 in op.backward_dtypes]
# Kernels take only some of their samples.
ASSEMBLED = {"cat": aten.cat, "stack": aten.cat, "constant_pad_nd": aten.constant_pad_nd}


# These need f64 or give no dimensions, so the default target runs them in the host's loops.
ON_HOST = {"double", "float_power", "scalar_tensor"}


def _ran_in_a_kernel(op, tally):
    if op.full_name in ON_HOST:
        return tally.ops > 0
    left = [getattr(each, "overloadpacket", None) for each in tally.left]
    return ASSEMBLED.get(op.name, op) not in left and tally.launches > 0


@pytest.mark.parametrize("op", OPS, ids=lambda op: op.full_name)
def test_samples_agree_with_eager(op, thorough):
    choose = random.Random(op.full_name)
    problems, ran_in_a_kernel = [], False
    for dtype in (each for each in DTYPES if each in op.dtypes):
        torch.manual_seed(0)
        samples = list(cases(op, dtype))
        takes_all = thorough or op.name == "round"  # Most of its samples have no rows.
        for fn, tensors, sample in samples if takes_all else choose.choices(samples, k=2):
            want = tree_leaves(fn(*(tensor.clone() for tensor in tensors)))
            if op.name == "logit" and dtype in (torch.float16, torch.bfloat16):  # See docs/ops.md.
                want = [fn(tensors[0].float()).to(dtype)]
            try:
                got, tally = run_without_dynamo(fn, *tensors)
                ran_in_a_kernel = ran_in_a_kernel or _ran_in_a_kernel(op, tally)
                assert not tally.pointwise_left, f"{tally.pointwise_left} ran in PyTorch"
                torch.testing.assert_close(got, want, equal_nan=True)
                if all(tensor.is_contiguous() for tensor in tensors):
                    assert_same(got, want, exact=False)
            except Exception as error:
                problems.append(f"{dtype} {sample.summary()}: {error}")
    assert not problems, report(problems)
    assert ran_in_a_kernel or op.name == "positive"  # That one returns its operand.


def _train(fn, tensors):
    leaves = [each.detach().clone().requires_grad_(each.requires_grad) for each in tensors]
    result = fn(*leaves)
    if not result.requires_grad:
        return [result]
    weights = torch.linspace(-1, 2, result.numel()).view(result.shape).to(result.dtype)
    wanted = [each for each in leaves if each.requires_grad]
    return [result, *torch.autograd.grad(result, wanted, weights, materialize_grads=True)]


@pytest.mark.parametrize("op", TRAINED, ids=lambda op: op.full_name)
def test_gradients_agree_with_eager(op, thorough):
    """Through Dynamo and AOTAutograd, with a product before the op for it to be fused with."""
    torch.manual_seed(0)
    samples = [each for each in cases(op, torch.float32, requires_grad=True) if each[1]]
    largest = max(samples, key=lambda each: min(each[1][0].numel(), 20))
    problems, compiled_ops = [], 0
    for fn, tensors, sample in samples if thorough else [largest]:
        whole = torch.compiler.allow_in_graph(fn)
        scaled = lambda first, *rest, whole=whole: whole(first * 1, *rest)
        try:
            function, tally = compiled(scaled, fullgraph=True)
            got, want = _train(function, tensors), _train(scaled, tensors)
            if thorough and op.name == "__rpow__":  # Two samples sum terms that cancel.
                torch.testing.assert_close(got, want, rtol=1e-5, atol=1e-5, equal_nan=True)
            else:
                assert_same(got, want, exact=False, same_strides=False)
            left = {*tally.pointwise_left} - {aten.logit_backward.default}  # It has no graph op.
            assert not left, f"{left} ran in PyTorch"
            compiled_ops += tally.ops
        except Exception as error:
            problems.append(f"{sample.summary()}: {error}")
    assert not problems, report(problems)
    assert compiled_ops
