"""Keeps the values that a growing program may use, and finds or makes operands."""

import random
from collections.abc import Callable, Sequence
from dataclasses import replace

from program import FLOATS, INTEGERS, Dim, Program, Shape, Statement, Value, random_literal

SIGNLESS = ("i1", *INTEGERS, *FLOATS)
DTYPES = (*SIGNLESS, "ui8")


def typed(values: Sequence[Value]) -> str:
    return f"{', '.join(map(str, values))} : {', '.join(value.type for value in values)}"


def listed(items: Sequence[object]) -> str:
    return f"[{', '.join(map(str, items))}]"


class Builder:
    def __init__(self, seed: int) -> None:
        self.rng = random.Random(seed)
        self.program = Program()
        self.statements = self.program.statements
        self.tensors: list[Value] = []
        self.scalars: list[Value] = []
        self.count = 0
        self.depth = 0
        # Few types and sizes in one program, so that its ops meet.
        self.dtypes = [self.rng.choice(FLOATS[:3]), "f32", *self.rng.sample(DTYPES, 2)]
        dynamic = self.rng.choice([0, 0, 0.4, 0.8])
        sizes = self.rng.choices([0, 1, 2, 3, 4, 6, 17], [0.3, 2, 4, 3, 4, 2, 0.5], k=3)
        self.dims = [Dim(size, self.rng.random() < dynamic) for size in sizes]

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def new(self, dtype: str, shape: Shape = (), kind: str = "tensor") -> Value:
        self.count += 1
        return Value(f"%v{self.count}", dtype, shape, kind)

    def emit(self, text: str, *results: Value) -> None:
        names = f"{', '.join(map(str, results))} = " if results else ""
        self.statements.append(Statement(names + text, results))

    def define(self, text: str, dtype: str, shape: Shape = (), kind: str = "tensor") -> Value:
        """`$T` in the text stands for the result's type."""
        value = self.new(dtype, shape, kind)
        self.emit(text.replace("$T", value.type), value)
        return value

    def argument(self, dtype: str, shape: Shape = (), kind: str = "tensor") -> Value:
        value = self.new(dtype, shape, kind)
        if kind == "tensor" and not shape and self.chance(0.4):
            value = replace(value, mark=' {npu.device = "npu"}')
        self.program.arguments.append(value)
        return value

    def leaf(self, dtype: str, shape: Shape = (), kind: str = "tensor") -> Value:
        unsigned_scalar = kind == "scalar" and dtype.startswith("u")
        if any(dim.dynamic for dim in shape) or unsigned_scalar or self.chance(0.7):
            return self.argument(dtype, shape, kind)
        value = self.new(dtype, shape, kind)
        literal = random_literal(self.rng, value)
        if kind == "tensor" and self.chance(0.5):
            splat = random_literal(self.rng, Value("", dtype)).split(" : ")[0]
            literal = f"{splat} : {value.type}"
        self.emit(f"arith.constant {literal}", value)
        return value

    def dtype(self, allowed: Sequence[str] = DTYPES) -> str:
        return self.rng.choice([dtype for dtype in self.dtypes if dtype in allowed] or allowed)

    def shape(self, rank: int) -> Shape:
        return tuple(self.rng.choices(self.dims, k=rank))

    def find(self, accepts: Callable[[Value], bool]) -> Value | None:
        found = [value for value in self.tensors if accepts(value)]
        if not found or self.chance(0.06):
            return None
        return self.rng.choice(found[-3:] if self.chance(0.6) else found)

    def keep(self, value: Value) -> Value:
        self.tensors.append(value)
        return value

    def tensor(self, allowed: Sequence[str] = DTYPES, least_rank: int = 0) -> Value:
        found = self.find(lambda v: v.dtype in allowed and len(v.shape) >= least_rank)
        rank = max(least_rank, self.rng.choice([0, 1, 1, 2, 2, 2, 3]))
        return found or self.keep(self.leaf(self.dtype(allowed), self.shape(rank)))

    def exactly(self, dtype: str, shape: Shape) -> Value:
        found = self.find(lambda value: (value.dtype, value.shape) == (dtype, shape))
        return found or self.keep(self.leaf(dtype, shape))

    def scalar(self, dtype: str) -> Value:
        found = [value for value in self.scalars if value.dtype == dtype]
        return (
            self.rng.choice(found) if found and self.chance(0.5) else self.leaf(dtype, (), "scalar")
        )

    def index(self, number: int) -> Value:
        return self.define(f"arith.constant {number} : index", "index", kind="scalar")

    def size(self, dim: Dim) -> str:
        """The size as an entry of a list: a number, or a value read from a tensor that has it."""
        if not dim.dynamic:
            return str(dim.size)
        source = self.find(lambda value: dim in value.shape) or self.argument("f32", (dim,))
        position = self.index(source.shape.index(dim))
        return self.define(
            f"tensor.dim {source}, {position} : {source.type}", "index", (), "scalar"
        ).name

    def dynamic_sizes(self, shape: Shape) -> list[str]:
        return [self.size(dim) for dim in shape if dim.dynamic]

    def destination(self, dtype: str, shape: Shape) -> Value:
        if self.chance(0.15):
            return self.exactly(dtype, shape)
        return self.define(
            f"tensor.empty({', '.join(self.dynamic_sizes(shape))}) : $T", dtype, shape
        )
