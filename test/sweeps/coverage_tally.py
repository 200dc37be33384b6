"""Counts the ops that ran in our kernels, and those that were left to PyTorch."""

import collections
import warnings
from collections.abc import Callable
from typing import Any

import torch

from npu_mlir._backend import compile_graph
from npu_mlir._devices import Settings
from npu_mlir._translate import Translator

# Parts of the names of matrix products, convolutions and attention.
LIBRARY_WORK = ("mm", "convolution", "attention")


def _is_counted(op: Any) -> bool:
    if not isinstance(op, torch._ops.OpOverload):
        return False
    name = op.overloadpacket.__name__
    is_library_work = any(part.endswith(LIBRARY_WORK) for part in name.split("_"))
    is_random = torch.Tag.nondeterministic_seeded in op.tags
    return not (is_library_work or is_random or op.is_view)


class Coverage:
    """Each graph counts once. Products, convolutions, attention, random ops and views do not."""

    def __init__(self) -> None:
        self.in_kernels = 0
        self.left: collections.Counter[str] = collections.Counter()

    def __call__(self, translator: Translator, _: str) -> None:
        self.in_kernels += sum(_is_counted(node.target) for node in translator.compiled)
        left: list[Any] = [node.target for node, _ in translator.left]
        self.left.update(op.overloadpacket.__name__ for op in left if _is_counted(op))

    def __str__(self) -> str:
        total = self.in_kernels + self.left.total()
        return (
            f"{self.in_kernels} of {total} ops in kernels ({self.in_kernels / max(total, 1):.1%})"
        )

    def commonest_left(self, count: int) -> str:
        return ", ".join(f"{name} {times}" for name, times in self.left.most_common(count))

    def compile(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        """A graph that the back end gives up on is an error here."""

        def backend(graph: torch.fx.GraphModule, inputs: list[Any]) -> Any:
            with warnings.catch_warnings():
                warnings.filterwarnings("error", "npu_mlir")
                return compile_graph(graph, inputs, Settings(None, self))

        return torch.compile(fn, backend=backend)
