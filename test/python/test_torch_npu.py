"""Routes tensors of a device named `npu`. It is PyTorch's PrivateUse1, and has no memory."""

import sys
from types import SimpleNamespace

import pytest
import torch
from processes import python

from npu_mlir import _torch_npu

STAND_IN = """
import sys, types, warnings, torch
from torch.utils import backend_registration as registration

class Npu(registration._DummyBackendModule):
    get_device_name = staticmethod(lambda index: "Ascend910_9391")
    get_device_properties = staticmethod(lambda index: types.SimpleNamespace(vector_core_num=48))

registration._setup_privateuseone_for_python_backend("npu", Npu())
new = lambda shape, dtype=torch.float32: torch._C._acc.create_empty_tensor(tuple(shape), dtype)

import npu_mlir
from npu_mlir import _backend, _devices, _triton
"""


def test_without_triton_ascend_the_ops_run_in_pytorch_with_one_warning(tmp_path):
    program = """
ran = []
library = torch.library.Library("aten", "IMPL")
library.impl("sin", lambda x: ran.append("sin") or new(x.shape), "PrivateUse1")
with warnings.catch_warnings(record=True) as warned:
    warnings.simplefilter("always")
    for shape in ((3, 4), (5,)):
        y = torch.compile(lambda x: x.sin(), backend="npu_mlir", dynamic=False)(new(shape))
print(y.device, ran, [str(each.message) for each in warned if "npu_mlir" in str(each.message)])"""
    assert python(STAND_IN + program, tmp_path) == (
        "npu:0 ['sin', 'sin'] ['npu_mlir cannot drive npu tensors "
        "(triton-ascend is not installed); their ops run in PyTorch']"
    )


def test_the_chip_gives_the_target_and_the_cores_and_f64_casts_give_f32(tmp_path):
    program = """
_triton.obstacle = lambda device: None
def observe(translator, source):
    print(translator.device, 'name = "ascend910b4"' in source, translator.left)
    print([node.meta["val"].dtype for node in translator.module.graph.output_node().args[0]])
    launcher = _triton._Launcher(source, translator.device)
    code = launcher.kernels.in_triton(0, (((4096, 4096), (4096, 1)),) * 2, launcher.cores, 0)
    print("[(npu_pointwise, 48)]" in code, "float64" in code)
def backend(module, inputs):
    _backend.compile_graph(module, inputs, _devices.Settings(observe=observe))
    return lambda x: (x,)
torch.compile(lambda x: x.double() * x, backend=backend)(new((4096, 4096)))"""
    assert python(STAND_IN + program, tmp_path) == "npu:0 True []\n[torch.float32]\nTrue False"


class Private(torch.Tensor):
    """Keeps its elements backwards in memory, which only copy_ knows."""

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        if function is not torch.Tensor.copy_:
            return super().__torch_function__(function, types, args, kwargs)
        to, source = (each.as_subclass(torch.Tensor) for each in args)
        to.copy_(source.flip(*range(source.ndim)))
        return args[0]


@pytest.mark.parametrize("is_written", [False, True])
def test_a_private_layout_is_never_taken_for_plain_memory(is_written, monkeypatch):
    monkeypatch.setattr(_torch_npu, "is_private", lambda tensor: isinstance(tensor, Private))
    owner = torch.arange(6.0).flip(0).view(2, 3).as_subclass(Private)
    second_row = owner, owner.data_ptr() + 12, 0, (3,), (1,)
    with _torch_npu.in_plain_memory([second_row], 0 if is_written else 1) as ((copy, at, *_),):
        assert type(copy) is torch.Tensor and at == copy[1].data_ptr()
        assert copy.tolist() == [[0, 1, 2], [3, 4, 5]]
        copy[1] *= 10
    row = [50, 40, 30] if is_written else [5, 4, 3]
    assert owner.as_subclass(torch.Tensor).tolist() == [row, [2, 1, 0]]


@pytest.mark.parametrize(("layout", "is_private"), [(0, False), (2, False), (3, True), (29, True)])
def test_torch_npu_says_which_layouts_are_private(layout, is_private, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch_npu", SimpleNamespace(get_npu_format=lambda _: layout))
    assert _torch_npu.is_private(SimpleNamespace(device=SimpleNamespace(type="npu"))) == is_private
