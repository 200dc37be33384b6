"""Arithmetic on a function's values, for the ATen ops that are several graph ops."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch

from npu_mlir._mlir import Body, Shape, Unsupported, Value, element_of, shaped
from npu_mlir._ops import GRAPH_OPS, Call


def _broadcast(shapes: Iterable[Shape]) -> Shape:
    columns = itertools.zip_longest(*map(reversed, shapes), fillvalue=1)
    return tuple(next((size for size in sizes if size != 1), 1) for sizes in columns)[::-1]


class Term(NamedTuple):
    """A tensor. Terms that meet have one element type, so that nothing is promoted."""

    body: Body
    value: Value

    @property
    def dims(self) -> Shape:
        return self.value.dims

    @property
    def rank(self) -> int:
        return len(self.value.dims)

    def _operand(self, other: Any) -> Value:
        if isinstance(other, Term):
            return other.value
        return other if isinstance(other, Value) else self.body.number(other)

    def _op(self, name: str, operands: Iterable[Any], element: str) -> Term:
        values = [*map(self._operand, operands)]
        shape = _broadcast(value.dims for value in values)
        return Term(self.body, self.body.op(name, values, element, shape))

    def apply(self, name: str, *others: Any) -> Term:
        element = "i1" if GRAPH_OPS[name].promotion == "bool" else self.value.element
        return self._op(name, (self, *others), element)

    def where(self, condition: Term, other: Any) -> Term:
        return self._op("where", (condition, self, other), self.value.element)

    def __add__(self, other: Any) -> Term:  # type: ignore[override]
        return self.apply("add", other)

    def __sub__(self, other: Any) -> Term:
        return self.apply("sub", other)

    def __mul__(self, other: Any) -> Term:  # type: ignore[override]
        return self.apply("mul", other)

    def __truediv__(self, other: Any) -> Term:
        return self.apply("div", other)

    def __neg__(self) -> Term:
        return self.apply("neg")

    def to(self, element: str) -> Term:
        if element == self.value.element:
            return self
        return Term(self.body, self.body.convert(self.value, element))

    def widened(self) -> Term:
        return self.to("f32") if self.value.element in ("f16", "bf16") else self

    def along(
        self, name: str, axes: Sequence[int], *others: Any, element: str = "", shape: Any = None
    ) -> Term:
        """A graph op that reduces. Unless told, it gives this term's type and shape."""
        listed = ", ".join(map(str, sorted(axes)))
        value = self.body.op(
            name,
            [self.value, *map(self._operand, others)],
            element or self.value.element,
            self.dims if shape is None else shape,
            f" {{axes = array<i64{listed and ': '}{listed}>}}",
        )
        return Term(self.body, value)

    def reduce(
        self, name: str, axes: Sequence[int], *others: Any, element: str = "", keeps: bool = True
    ) -> Term:
        dims = enumerate(self.dims)
        shape = tuple(1 if dim in axes else size for dim, size in dims if keeps or dim not in axes)
        return self.along(name, axes, *others, element=element, shape=shape)

    def size(self, dim: int) -> Value:
        return self.body.size(self.value, dim)

    def split(self, dim: int, sizes: Shape) -> Term:
        """Makes one dimension several. If it is a `?`, the others are 1."""
        if len(sizes) == 1:
            return self
        shape = (*self.dims[:dim], *sizes, *self.dims[dim + 1 :])
        dynamic = iter(self.body.sizes(self.value))
        entries = ", ".join(next(dynamic).name if size is None else str(size) for size in shape)
        types = f"{self.value.type} into {shaped('tensor', shape, self.value.element)}"
        runs = _runs(self.rank, dim, len(sizes))
        text = f"tensor.expand_shape {self.value.name} {runs} output_shape [{entries}] : {types}"
        return Term(self.body, self.body.add(text, self.value.element, shape))

    def join(self, dim: int, count: int) -> Term:
        """Makes `count` dimensions one."""
        if count == 1:
            return self
        size: int | None = 1
        for each in self.dims[dim : dim + count]:
            size = None if size is None or each is None else size * each
        shape = (*self.dims[:dim], size, *self.dims[dim + count :])
        types = f"{self.value.type} into {shaped('tensor', shape, self.value.element)}"
        text = f"tensor.collapse_shape {self.value.name} {_runs(len(shape), dim, count)} : {types}"
        return Term(self.body, self.body.add(text, self.value.element, shape))

    def padded(self, count: int) -> Term:
        """With `count` more dimensions of size 1 at its end."""
        return self.split(self.rank - 1, (self.dims[-1], *[1] * count))

    def positions(self, dim: int) -> Term:
        """0, 1, 2 and so on, as many as the dimension has."""
        size = self.dims[dim]
        operands = [self.body.number(0), self.body.number(1)]
        operands += [self.size(dim)] if size is None else []
        element = "i64" if size is None or size >= 1 << 31 else "i32"
        return Term(self.body, self.body.op("arange", operands, element, (size,)))


def _runs(rank: int, dim: int, count: int) -> list[list[int]]:
    later = ([each + count - 1] for each in range(dim + 1, rank))
    return [*([each] for each in range(dim)), [*range(dim, dim + count)], *later]


def example_of(call: Call, name: str) -> torch.Tensor:
    example: torch.Tensor = call.arguments[name].meta["val"]
    return example


def term(call: Call, name: str) -> Term:
    example = example_of(call, name)
    if example.ndim and call.reader.is_on_host(example):
        raise Unsupported("its operand is on the host")
    return Term(call.reader.body, call.reader.read(call.arguments[name]))


def wide(call: Call, name: str) -> Term:
    """The argument, in the type that ATen computes in."""
    if not example_of(call, name).is_floating_point():
        raise Unsupported("it takes floats")
    return term(call, name).widened()


def number(call: Call, name: str) -> Value:
    return call.reader.read(call.arguments[name])


def finish(call: Call, *terms: Term | None) -> list[Value | None]:
    """Gives each result the type and the side that tracing predicts."""
    examples = call.result if isinstance(call.result, list | tuple) else [call.result]
    values: list[Value | None] = []
    for each, example in zip(terms, examples, strict=True):
        if each is None or example is None:
            values.append(None)
            continue
        value = each.to(element_of(example.dtype)).value
        if call.reader.is_on_host(example):
            value = each.body.add(f"npu.to_host {value.name} : {value.type}", value.element, ())
        values.append(value)
    return values
