"""A random program as data: its text, its inputs, and the ways to make it smaller."""

import math
import random
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

FLOATS = ("f16", "bf16", "f32", "f64")
INTEGERS = ("i8", "i16", "i32", "i64")
MOST_LISTED_ELEMENTS = 4000  # More would not fit a command line, so one number is repeated.
SPECIAL_FLOATS = (math.nan, math.inf, -math.inf, 0.0, -0.0, 1.0, -1.0, 65504.0, 6e-8, 1e-40, 5e-324)


def bits_of(dtype: str) -> int:
    return int(dtype.lstrip("uibf"))


@dataclass(frozen=True)
class Dim:
    size: int
    dynamic: bool = False

    def __str__(self) -> str:
        return "?" if self.dynamic else str(self.size)


Shape = tuple[Dim, ...]


@dataclass(frozen=True)
class Value:
    name: str
    dtype: str
    shape: Shape = ()
    kind: str = "tensor"  # Or "memref", or "scalar".
    mark: str = ""  # An argument's attributes.

    @property
    def type(self) -> str:
        if self.kind == "scalar":
            return self.dtype
        return f"{self.kind}<{''.join(f'{dim}x' for dim in self.shape)}{self.dtype}>"

    def __str__(self) -> str:
        return self.name


def random_number(rng: random.Random, dtype: str) -> str:
    if dtype == "i1":
        return rng.choice(["true", "false"])
    if dtype in FLOATS:
        value = rng.choice(SPECIAL_FLOATS) if rng.random() < 0.08 else rng.uniform(-4, 4)
        if dtype == "bf16" and 0 < value < 1e-38:
            value = 1.0  # With AVX512-BF16, stock LLVM flushes these to zero when it copies them.
        code = {"f16": ">e", "f64": ">d"}.get(dtype, ">f")
        return "0x" + struct.pack(code, value)[: bits_of(dtype) // 8].hex().upper()
    low = 0 if dtype.startswith("u") else -(1 << bits_of(dtype) - 1)
    high = low + (1 << bits_of(dtype)) - 1
    extreme = rng.random() < 0.1
    return str(rng.choice([low, high]) if extreme else rng.randint(max(low, -9), 9))


def random_literal(rng: random.Random, value: Value) -> str:
    def nested(shape: Shape) -> str:
        if not shape:
            return random_number(rng, value.dtype)
        return "[" + ", ".join(nested(shape[1:]) for _ in range(shape[0].size)) + "]"

    if value.kind == "scalar":
        return nested(()) + ("" if value.dtype == "i1" else f" : {value.dtype}")
    static = Value("", value.dtype, tuple(Dim(dim.size) for dim in value.shape))
    count = math.prod(dim.size for dim in value.shape)
    data = nested(value.shape if count <= MOST_LISTED_ELEMENTS else ()) if count else ""
    return f"dense<{data}> : {static.type}"


@dataclass(frozen=True)
class Statement:
    text: str
    results: tuple[Value, ...]  # A statement without results is there for its effect.


@dataclass
class Program:
    arguments: list[Value] = field(default_factory=list)
    statements: list[Statement] = field(default_factory=list)
    results: list[Value] = field(default_factory=list)

    def text(self) -> str:
        arguments = ", ".join(f"{a}: {a.type}{a.mark}" for a in self.arguments)
        types = ", ".join(result.type for result in self.results)
        returned = f"{', '.join(map(str, self.results))} : {types}" if self.results else ""
        body = "".join(f"  {statement.text}\n" for statement in self.statements)
        return f"func.func @main({arguments}) -> ({types}) {{\n{body}  return {returned}\n}}\n"

    def flags(self) -> list[str]:
        """The inputs, for npu-run. Each follows from its argument, so it survives shrinking."""
        literals = [random_literal(random.Random(a.name + a.type), a) for a in self.arguments]
        return [f"--input={literal}" for literal in literals]

    def pruned(self) -> "Program":
        needed = {result.name for result in self.results}
        kept: list[Statement] = []
        for statement in reversed(self.statements):
            if not statement.results or any(r.name in needed for r in statement.results):
                needed.update(re.findall(r"%\w+", statement.text))
                kept.insert(0, statement)
        return Program([a for a in self.arguments if a.name in needed], kept, self.results)

    def smaller(self) -> Iterator["Program"]:
        """Each drops one result, or takes the results of one statement as arguments."""
        for result in self.results:
            yield replace(self, results=[r for r in self.results if r != result]).pruned()
        for cut in reversed(self.statements):
            if all(result.dtype != "index" for result in cut.results):
                rest = [statement for statement in self.statements if statement is not cut]
                yield Program([*self.arguments, *cut.results], rest, self.results).pruned()
