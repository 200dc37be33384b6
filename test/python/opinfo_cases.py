"""PyTorch's own samples for its ops, as functions of their tensors."""

import torch
from harness import DTYPES
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_unflatten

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


def short_name(op):
    return op.name.removeprefix("nn.functional.").replace(".", "_")


def ops_named(names):
    return [op for op in op_db if short_name(op) in names and op.dtypes & {*DTYPES}]


def cases(op, dtype, **options):
    """Each sample as a function, its tensors, and a description."""
    for sample in op.sample_inputs("cpu", dtype, **options):
        leaves, spec = tree_flatten((sample.input, sample.args, sample.kwargs))

        def fn(*tensors, leaves=leaves, spec=spec):
            given = iter(tensors)
            filled = [next(given) if torch.is_tensor(leaf) else leaf for leaf in leaves]
            first, args, kwargs = tree_unflatten(filled, spec)
            return op.op(first, *args, **kwargs)

        yield fn, [leaf for leaf in leaves if torch.is_tensor(leaf)], sample


def report(problems):
    some = (" ".join(each.split())[:420] for each in problems[:: max(len(problems) // 3, 1)])
    return f"{len(problems)} samples differ, such as\n" + "\n".join(some)
