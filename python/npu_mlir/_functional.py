"""Keeps eager's strides where AOTAutograd turns an in-place op into one that makes a new tensor."""

import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch._subclasses.functional_tensor import FunctionalTensorMode

from npu_mlir._calls import is_in_place
from npu_mlir._layouts import hints, may_overlap_itself, order_of
from npu_mlir._result_rules import follows_first_operand

aten = torch.ops.aten


@contextlib.contextmanager
def strides_kept() -> Iterator[None]:
    """Such an op then writes to a clone, and a copy brings the result back in the old layout."""
    usual = FunctionalTensorMode.__torch_dispatch__

    def dispatch(mode: Any, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not is_in_place(op) or follows_first_operand(op) or args[0].layout != torch.strided:
            return usual(mode, op, types, args, kwargs)
        written, order = args[0], order_of(hints(args[0].shape), hints(args[0].stride()))
        if order == sorted(order) or may_overlap_itself(written):
            return usual(mode, op, types, args, kwargs)
        if op is aten.bernoulli_.float:  # It draws in the order of memory.
            scratch = usual(mode, aten.permute.default, types, (written, order))
            usual(mode, op, types, (scratch, *args[1:]), kwargs)
            return written
        scratch = usual(mode, aten.clone.default, types, (written,))
        usual(mode, op, types, (scratch, *args[1:]), kwargs)
        return usual(mode, aten.copy_.default, types, (written, scratch))

    with mock.patch.object(FunctionalTensorMode, "__torch_dispatch__", dispatch):
        yield
