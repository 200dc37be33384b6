"""Ways to run a function through the back end, and to compare it with eager."""

import warnings

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_leaves

from npu_mlir import _C
from npu_mlir._backend import compile_graph
from npu_mlir._decompositions import decompositions
from npu_mlir._devices import Settings, compile_module
from npu_mlir._predictions import corrected
from npu_mlir._whole_ops import kept_whole

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
DTYPES = [torch.bool, *INTEGERS, *FLOATS]


class Tally:
    def __init__(self):
        self.ops = self.graphs = 0
        self.left, self.sources = [], []

    def __call__(self, translator, source):
        self.ops += len(translator.compiled)
        self.left += [node.target for node, _ in translator.left]
        self.sources.append(source)

    @property
    def launches(self):
        reports = "\n".join(_C.translate(each, _C.EMIT_REPORT)[0] for each in self.sources)
        return sum(line.startswith("kernel ") for line in reports.splitlines())

    @property
    def pointwise_left(self):
        return [op for op in self.left if torch.Tag.pointwise in getattr(op, "tags", ())]


def compiled(fn, target=None, **options):
    """torch.compile, with a tally of what became of the ops."""
    tally = Tally()

    def backend(graph, inputs):
        tally.graphs += 1
        with warnings.catch_warnings():
            # Eager refuses such a backward pass only once it is run.
            warnings.filterwarnings("error", "npu_mlir(?!.*modified by an inplace operation)")
            return compile_graph(graph, inputs, Settings(target, tally))

    torch._dynamo.reset()
    return torch.compile(fn, backend=backend, **options), tally


def traced(fn, *tensors):
    mode = torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True)
    examples = [mode.from_tensor(tensor) for tensor in tensors]
    with mode, corrected(mode), kept_whole(), enable_python_dispatcher():
        return make_fx(lambda *args: tree_leaves(fn(*args)), decompositions())(*examples)


def without_dynamo(fn, *tensors, target=None):
    """Many times faster, for tests of single ops."""
    tally, module = Tally(), traced(fn, *tensors)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "npu_mlir")
        return compile_module(module, Settings(target, tally)).run, tally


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
