"""Ways to run a function through the back end, and to compare it with eager."""

import warnings

import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_leaves

from npu_mlir._backend import compile_graph
from npu_mlir._codegen import as_function
from npu_mlir._decompositions import decompositions
from npu_mlir._partition import Listener, partition

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
DTYPES = [torch.bool, *INTEGERS, *FLOATS]


class Tally(Listener):
    def __init__(self):
        self.ops = self.segments = self.graphs = 0
        self.left = []

    def left_to_pytorch(self, node, reason):
        self.left.append(node.target)

    def compiled(self, segment, outputs):
        self.ops += segment.op_count
        self.segments += 1

    @property
    def pointwise_left(self):
        return [op for op in self.left if torch.Tag.pointwise in getattr(op, "tags", ())]


def compiled(fn, target=None, **options):
    """torch.compile, with a tally of what became of the ops."""
    tally = Tally()

    def backend(graph, inputs):
        tally.graphs += 1
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "npu_mlir")
            return compile_graph(graph, inputs, target, tally)

    torch._dynamo.reset()
    return torch.compile(fn, backend=backend, **options), tally


def without_dynamo(fn, *tensors, target=None):
    """Many times faster, for tests of single ops."""
    tally = Tally()
    traced = make_fx(lambda *args: tree_leaves(fn(*args)), decompositions(), "fake")(*tensors)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "npu_mlir")
        return as_function(partition(traced, target, tally), traced, boxed=False), tally


def run_without_dynamo(fn, *tensors, target=None):
    function, tally = without_dynamo(fn, *tensors, target=target)
    return function(*tensors), tally


def assert_same(got, want, exact=True, same_strides=True):
    for ours, theirs in zip(tree_leaves(got), tree_leaves(want), strict=True):
        if not isinstance(theirs, torch.Tensor):
            assert ours == theirs
            continue
        bounds = {"rtol": 0, "atol": 0} if exact else {}
        torch.testing.assert_close(ours, theirs, equal_nan=True, **bounds)
        if exact and theirs.is_floating_point():
            assert not ((theirs == 0) & (ours.signbit() != theirs.signbit())).any()
        if same_strides and theirs.numel():
            strides = zip(theirs.shape, ours.stride(), theirs.stride(), strict=True)
            assert all(size == 1 or a == b for size, a, b in strides)


def check(fn, make_calls, exact=True, all_compiled=True, **options):
    """Run one compiled `fn` on each argument tuple. Results and arguments must match eager's."""
    function, tally = compiled(fn, **options)
    for ours, theirs in zip(make_calls(), make_calls(), strict=True):
        assert_same(function(*ours), fn(*theirs), exact)
        assert_same(ours, theirs, exact)
    assert tally.ops
    assert not (all_compiled and tally.pointwise_left)
    return tally


def small_model():
    torch.manual_seed(0)
    layers = [torch.nn.Conv1d(2, 4, 3), torch.nn.BatchNorm1d(4), torch.nn.ReLU(inplace=True)]
    return torch.nn.Sequential(*layers, torch.nn.Linear(6, 8), torch.nn.GELU(), torch.nn.GLU())


def ramp(*shape, dtype=torch.float32, low=-3.0, high=3.0):
    return torch.linspace(low, high, torch.Size(shape).numel()).reshape(shape).to(dtype)
