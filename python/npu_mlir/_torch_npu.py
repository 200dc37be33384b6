"""What torch_npu says of an Ascend device and of its tensors."""

import contextlib
import importlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch

if TYPE_CHECKING:
    from npu_mlir._C import _View

# By the start of torch.npu.get_device_name(). A3 parts have the vector cores of a 910B.
TARGETS = {
    "Ascend910B1": "ascend910b1",
    "Ascend910B2": "ascend910b1",
    "Ascend910B3": "ascend910b4",
    "Ascend910B4": "ascend910b4",
    "Ascend910_93": "ascend910b4",
    "Ascend910_95": "ascend-a5",
    "Ascend950": "ascend-a5",
}
# NCHW, NHWC, ND and NCDHW. In any other format, a tensor's strides do not describe its memory.
PLAIN_FORMATS = (0, 1, 2, 30)


def target_of(device: torch.device) -> str | None:
    name = torch.get_device_module(device).get_device_name(device.index)
    return next((to for chip, to in TARGETS.items() if name.startswith(chip)), None)


def cores(device: torch.device) -> int:
    return int(torch.get_device_module(device).get_device_properties(device.index).vector_core_num)


def cast_options(op: Any, args: Any, options: Any) -> Any:
    """The keywords with which tracing predicts an op as torch_npu runs it: f64 casts give f32."""
    is_cast = op is torch.ops.aten._to_copy.default and isinstance(args[0], torch.Tensor)
    if not is_cast or not options or args[0].device.type != "npu":
        return options
    only_casts = options.get("layout") is None and options.get("device") is None
    widens = options.get("dtype") == torch.float64 and args[0].dtype != torch.float64
    return {**options, "dtype": torch.float32} if only_casts and widens else options


def is_private(tensor: torch.Tensor) -> bool:
    if tensor.device.type != "npu":
        return False
    return importlib.import_module("torch_npu").get_npu_format(tensor) not in PLAIN_FORMATS


def _unexpanded(tensor: torch.Tensor) -> torch.Tensor:
    for dim, stride in enumerate(tensor.stride()):
        if stride == 0 and tensor.shape[dim] > 1:
            tensor = tensor.narrow(dim, 0, 1)
    return tensor.detach()


@contextlib.contextmanager
def in_plain_memory(views: list["_View"], written: int) -> Iterator[list["_View"]]:
    """Gives the views, with plain copies for private tensors. Copies back from `written` on."""
    copies: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

    def plain(view: "_View") -> "_View":
        owner, address, kind, sizes, strides = view
        if owner is None or not is_private(owner):
            return view
        if id(owner) not in copies:
            source = _unexpanded(owner)
            copy = torch.empty_strided(
                source.shape, source.stride(), dtype=source.dtype, device=source.device
            )
            copies[id(owner)] = source, copy.copy_(source)
        copy = copies[id(owner)][1]
        return copy, copy.data_ptr() + address - owner.data_ptr(), kind, sizes, strides

    yield list(map(plain, views))
    for key in {id(owner) for owner, *_ in views[written:]} & copies.keys():
        source, copy = copies[key]
        source.data.copy_(copy)  # The call has told autograd of its writes.
