"""export: a whole function as MLIR that needs no Python."""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from npu_mlir import _C
from npu_mlir._decompositions import decompositions
from npu_mlir._mlir import ELEMENT_TYPES, Value, module, shape_of
from npu_mlir._translate import CPU, Translator
from npu_mlir._whole_ops import kept_whole


class _Exporter(Translator):
    """Arguments, weights and results are tensors, where torch.compile has memory."""

    def _keep(self, node: Node, value: Value) -> None:
        example = node.meta["val"]
        self.places[node] = self.body.buffer(value, shape_of(example), range(example.ndim))

    def add_input(self, node: Node) -> None:
        example = node.meta["val"]
        value = Value(
            f"%arg{len(self.parameters)}", ELEMENT_TYPES[example.dtype], shape_of(example)
        )
        self.parameters.append(f"{value.name}: {value.type}")
        self._keep(node, value)
        self.lines.append(self.body.lines[-1])

    def add_constant(self, node: Node, constant: Any) -> None:
        value = Value("", ELEMENT_TYPES[constant.dtype], shape_of(constant))
        data = constant.detach().flatten().contiguous().view(torch.uint8).numpy().tobytes().hex()
        text = f'arith.constant dense<"0x{data}"> : {value.type}'
        self._keep(node, self.body.add(text, value.element, value.shape))

    def add_outputs(self, outputs: list[Any]) -> None:
        self.results = [self.read(each) for each in outputs if isinstance(each, Node)]


def export(fn: Callable[..., Any], args: Any, kwargs: Any) -> str:
    leaves, spec = tree_flatten((args, kwargs))

    def on_tensors(*tensors: torch.Tensor) -> list[Any]:
        given = iter(tensors)
        args, kwargs = tree_unflatten(
            [next(given) if torch.is_tensor(x) else x for x in leaves], spec
        )
        return tree_leaves(fn(*args, **kwargs))

    with torch.no_grad(), kept_whole():
        trace = make_fx(on_tensors, decompositions(), "fake", _allow_non_fake_inputs=True)
        traced = trace(*filter(torch.is_tensor, leaves))
    source = module(_Exporter(traced, CPU, [*ELEMENT_TYPES.values()]).function())
    return _C.translate(source, _C.EMIT_VALUES)[0]
