"""Sends a call back to Dynamo's own graph, where tracing assumed what no guard checks."""

import collections
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from npu_mlir._calls import is_custom
from npu_mlir._host import WrongStrides

Runnable = Callable[..., Any]
_storage_of = torch._C._storage_address  # type: ignore[attr-defined]


def unless_inputs_alias(
    function: Runnable, module: GraphModule, inputs: Sequence[Any], written: Sequence[int]
) -> Runnable:
    """AOTAutograd's graph does not see a write to one input through another."""
    plain = (i for i, each in enumerate(inputs) if isinstance(each, torch.Tensor))
    tensors = [i for i in plain if torch._C._has_storage(inputs[i])]
    watched = [position for position, i in enumerate(tensors) if i in written]

    def run(*args: Any) -> Any:
        storages = [_storage_of(args[i]) for i in tensors]
        if len(set(storages)) < len(storages):
            counts = collections.Counter(storages)
            if any(counts[storages[position]] > 1 for position in watched):
                return module.forward(*args)
        return function(*args)

    return run if watched and len(tensors) > 1 else function


def unless_strides_are_wrong(
    function: Runnable, module: GraphModule, traced: GraphModule
) -> Runnable:
    """A custom op's strides decide which later reshapes copy, and tracing has settled that."""
    is_misled = False

    def run(*args: Any) -> Any:
        nonlocal is_misled
        if not is_misled:
            try:
                return function(*args)
            except WrongStrides as error:
                is_misled = True
                warnings.warn(f"npu_mlir leaves a graph to PyTorch: {error}", stacklevel=2)
        return module.forward(*args)

    return run if any(is_custom(node.target) for node in traced.graph.nodes) else function
