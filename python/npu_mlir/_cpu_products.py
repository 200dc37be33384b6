"""Calls of PyTorch's matrix products that our own C code answers, on the CPUs where it is faster.

Each stand-in takes the op's arguments, and hands them on to PyTorch if the C code declines.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from npu_mlir import _C

aten = torch.ops.aten
guards: Any = torch._C._dynamo.guards
_allocate = guards._empty_strided_cpu

DTYPES = (torch.float32, torch.bfloat16)


def _mm(left: Tensor, right: Tensor) -> Tensor:
    columns = right.shape[1]
    result: Tensor = _allocate((left.shape[0], columns), (columns, 1), left.dtype)
    return result if _C.multiply(result, left, right, None) else torch.mm(left, right)


def _addmm(addend: Tensor, left: Tensor, right: Tensor) -> Tensor:
    columns = right.shape[1]
    result: Tensor = _allocate((left.shape[0], columns), (columns, 1), left.dtype)
    return result if _C.multiply(result, left, right, addend) else torch.addmm(addend, left, right)


def _bmm(left: Tensor, right: Tensor) -> Tensor:
    (batch, rows, _), columns = left.shape, right.shape[2]
    result: Tensor = _allocate((batch, rows, columns), (rows * columns, columns, 1), left.dtype)
    return result if _C.multiply(result, left, right, None) else torch.bmm(left, right)


STAND_INS: dict[Any, Callable[..., Any]] = {
    aten.mm.default: _mm,
    aten.addmm.default: _addmm,
    aten.bmm.default: _bmm,
}


def _is_plain(value: Any) -> bool:
    return (
        type(value) is torch._subclasses.FakeTensor
        and value.device.type == "cpu"
        and value.layout == torch.strided
        and value.dtype in DTYPES
        and not (value.is_nested or value.is_neg() or value._is_zerotensor())
    )


def stand_in(node: Node) -> Callable[..., Any] | None:
    is_ours = (
        node.target in STAND_INS
        and not node.kwargs
        and all(_is_plain(source.meta.get("val")) for source in node.all_input_nodes)
        and _C.has_products()
    )
    return STAND_INS[node.target] if is_ours else None
