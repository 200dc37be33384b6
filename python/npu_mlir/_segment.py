"""A run of pointwise ops that becomes one MLIR function, and one call into C."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import Node, map_arg

from npu_mlir._mlir import (
    Body,
    Unsupported,
    Value,
    element_of,
    shape_of,
    shaped,
    static_size,
)

CPU = torch.device("cpu")


def hint(size: int | torch.SymInt) -> int:
    """The size's value in the call being compiled, read without adding a guard."""
    known = size if isinstance(size, int) else size.node.hint
    return 1 << 13 if known is None else int(known)


def check_broadcast(operand: torch.Tensor, result: torch.Tensor) -> None:
    """A size such as `s0 - 2` stays a `?` when it is 1, and a `?` never broadcasts."""
    sizes: Any = zip(reversed(operand.shape), reversed(result.shape), strict=False)
    for size, whole in sizes:
        if static_size(size) is None and hint(size) == 1 and str(size) != str(whole):
            raise Unsupported("a dimension of unknown size is broadcast")


def _is_hinted(tensor: torch.Tensor) -> bool:
    return all(isinstance(size, int) or size.node.hint is not None for size in tensor.shape)


def dimension_order(tensor: torch.Tensor) -> list[int]:
    """The dimensions from outermost in memory to innermost."""
    sizes, strides = [*map(hint, tensor.shape)], [*map(hint, tensor.stride())]
    order = sorted(range(tensor.ndim), key=lambda dim: (-strides[dim], -sizes[dim]))
    expected = 1
    for dim in reversed(order):
        if sizes[dim] > 1 and strides[dim] != expected and 0 not in sizes and _is_hinted(tensor):
            raise Unsupported("its result has gaps in memory")
        expected *= sizes[dim]
    return order


def _element(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return element_of(value.dtype)
    for kinds, element in (
        (bool | torch.SymBool, "i1"),
        (int | torch.SymInt, "i64"),
        (float | torch.SymFloat, "f64"),
    ):
        if isinstance(value, kinds):
            return element
    raise Unsupported(f"kernels do not take a {type(value).__name__}")


@dataclass
class Segment:
    device: torch.device = CPU
    has_device_work: bool = False
    body: Body = field(default_factory=Body)
    nodes: list[Node] = field(default_factory=list)
    arguments: dict[tuple[Node, bool], Value] = field(
        default_factory=dict
    )  # By node, and "is a size".
    values: dict[Node, Value] = field(default_factory=dict)  # What it has computed or overwritten.
    stores: dict[Node, None] = field(default_factory=dict)  # The arguments among those.

    reuses: int = 0  # How many of its nodes only put a result into a dead tensor's memory.

    @property
    def op_count(self) -> int:
        return len(self.nodes) - self.reuses

    def argument(self, node: Node, is_size: bool = False) -> Value:
        if (node, is_size) not in self.arguments:
            value = node.meta.get("val")
            shape = shape_of(value) if isinstance(value, torch.Tensor) else None
            element = "index" if is_size else _element(value)
            self.arguments[node, is_size] = Value(f"%arg{len(self.arguments)}", element, shape)
        return self.arguments[node, is_size]

    def function(self, name: str, outputs: Sequence[Node]) -> str:
        parameters, first, last = [], [], []
        for (node, _), value in self.arguments.items():
            mark = (
                ' {npu.device = "npu"}'
                if value.shape == () and node.meta["val"].device != CPU
                else ""
            )
            if node not in self.stores:
                parameters.append(f"{value.name}: {value.type}{mark}")
                continue
            buffer, kind, stored = (
                f"{value.name}_buffer",
                shaped("memref", value.dims, value.element),
                self.values[node],
            )
            parameters.append(f"{buffer}: {kind}{mark}")
            first.append(
                f"{value.name} = bufferization.to_tensor {buffer} restrict : {kind} to {value.type}"
            )
            last.append(
                f"bufferization.materialize_in_destination {stored.name} in writable {buffer}"
                f" : ({stored.type}, {kind}) -> ()"
            )
        values = [self.values[node] for node in outputs]
        orders = [", ".join(map(str, dimension_order(node.meta["val"]))) for node in outputs]
        results = [
            f"{value.type} {{npu.order = array<i64{order and ': '}{order}>}}"
            for value, order in zip(values, orders, strict=True)
        ]
        returned = (
            values and f" {', '.join(v.name for v in values)} : {', '.join(v.type for v in values)}"
        )
        lines = "\n  ".join([*first, *self.body.lines, *last, f"return{returned or ''}"])
        signature = f"({', '.join(parameters)}) -> ({', '.join(results)})"
        return f"func.func @{name}{signature} {{\n  {lines}\n}}\n"

    def in_pytorch(self, outputs: Sequence[Node]) -> Callable[[Sequence[Any]], Any]:
        """The same work op by op, for arguments that overlap."""
        inputs, nodes = [node for node, _ in self.arguments], self.nodes

        def run(arguments: Sequence[Any]) -> Any:
            known = dict(zip(inputs, arguments, strict=True))

            def value_of(node: Node) -> Any:
                if node not in known:
                    assert callable(node.target)
                    known[node] = node.target(
                        *map_arg(node.args, value_of), **map_arg(node.kwargs, value_of)
                    )
                return known[node]

            for node in nodes:
                value_of(node)
            return (
                known[outputs[0]] if len(outputs) == 1 else tuple(known[node] for node in outputs)
            )

        return run
