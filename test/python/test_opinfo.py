"""PyTorch's own samples for each op and dtype that we claim. `--thorough` runs them all."""

import random

import pytest
import torch
from harness import DTYPES, assert_same, run_without_dynamo
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from npu_mlir._ops import GRAPH_OPS, RENAMED, TRANSLATORS

COMPOSITES = {
    *("true_divide", "square", "positive", "relu6", "selu", "softsign", "tanhshrink", "prelu"),
    *("logsigmoid", "glu", "float_power", "half", "bfloat16", "float", "double", "bool", "byte"),
    *("char", "short", "int", "long", "__radd__", "__rsub__", "__rmul__", "__rdiv__", "__rmod__"),
    *("__rpow__", "__rand__", "__ror__", "__rxor__", "stack", "tril", "triu"),
}
POINTWISE = [
    name
    for name, each in TRANSLATORS.items()
    if each.__module__ in ("npu_mlir._ops", "npu_mlir._assembly")
]
CLAIMED = {*GRAPH_OPS, *POINTWISE, *RENAMED, *COMPOSITES}
OPS = [
    op
    for op in op_db
    if op.name.removeprefix("nn.functional.").replace(".", "_") in CLAIMED and op.dtypes & {*DTYPES}
]


def cases(op, dtype):
    """Each sample as a function of its tensors."""
    for sample in op.sample_inputs("cpu", dtype):
        leaves, spec = tree_flatten((sample.input, sample.args, sample.kwargs))

        def fn(*tensors, leaves=leaves, spec=spec):
            given = iter(tensors)
            filled = [next(given) if torch.is_tensor(leaf) else leaf for leaf in leaves]
            first, args, kwargs = tree_unflatten(filled, spec)
            return op.op(first, *args, **kwargs)

        yield fn, [leaf for leaf in leaves if torch.is_tensor(leaf)], sample


@pytest.mark.parametrize("op", OPS, ids=lambda op: op.full_name)
def test_samples_agree_with_eager(op, thorough):
    choose = random.Random(op.full_name)
    problems, compiled_ops = [], 0
    for dtype in (each for each in DTYPES if each in op.dtypes):
        torch.manual_seed(0)
        samples = list(cases(op, dtype))
        for fn, tensors, sample in samples if thorough else choose.choices(samples, k=2):
            want = tree_leaves(fn(*(tensor.clone() for tensor in tensors)))
            if op.name == "logit" and dtype in (torch.float16, torch.bfloat16):  # See docs/ops.md.
                want = [fn(tensors[0].float()).to(dtype)]
            try:
                got, tally = run_without_dynamo(fn, *tensors)
                compiled_ops += tally.ops
                assert not tally.pointwise_left, f"{tally.pointwise_left} ran in PyTorch"
                torch.testing.assert_close(got, want, equal_nan=True)
                if all(tensor.is_contiguous() for tensor in tensors):
                    assert_same(got, want, exact=False)
            except Exception as error:
                problems.append(f"{dtype} {sample.summary()}: {' '.join(str(error).split())}"[:420])
    assert not problems, f"{len(problems)} samples differ, such as\n" + "\n".join(
        problems[:: max(len(problems) // 3, 1)]
    )
    assert compiled_ops or op.name in ("positive", "cat", "stack", "constant_pad_nd")
