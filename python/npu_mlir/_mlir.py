"""Writes one MLIR function of graph ops."""

import functools
import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import torch

from npu_mlir import _C

ELEMENT_TYPES = {
    torch.bool: "i1",
    torch.int8: "i8",
    torch.int16: "i16",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.uint8: "ui8",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float32: "f32",
    torch.float64: "f64",
    torch.float8_e4m3fn: "f8E4M3FN",
    torch.float8_e5m2: "f8E5M2",
}
MAX_RANK = _C.MAX_RANK
OBJECT = "!npu.object"

Shape = tuple[int | None, ...]
Number = bool | int | float


class Unsupported(Exception):
    """Why an op runs in PyTorch."""


@dataclass(frozen=True, slots=True)
class Value:
    name: str
    element: str
    shape: Shape | None = None  # None for a scalar or an object.
    kind: str = "tensor"

    @property
    def dims(self) -> Shape:
        return self.shape or ()

    @property
    def type(self) -> str:
        return self.element if self.shape is None else shaped(self.kind, self.shape, self.element)


@functools.lru_cache(maxsize=4096)
def shaped(kind: str, shape: Shape, element: str) -> str:
    return f"{kind}<{''.join('?x' if size is None else f'{size}x' for size in shape)}{element}>"


def static_size(size: int | torch.SymInt) -> int | None:
    if isinstance(size, int):
        return size
    return int(size.node.expr) if size.node.expr.is_number else None


def shape_of(tensor: torch.Tensor) -> Shape:
    return tuple(map(static_size, tensor.shape))


def element_of(dtype: torch.dtype) -> str:
    if dtype not in ELEMENT_TYPES:
        raise Unsupported(f"kernels do not take {dtype}")
    return ELEMENT_TYPES[dtype]


@functools.lru_cache(maxsize=4096)
def quoted(text: str) -> str:
    plain = lambda byte: 32 <= byte < 127 and byte not in b'"\\'
    return '"' + "".join(chr(b) if plain(b) else f"\\{b:02X}" for b in text.encode()) + '"'


def module(functions: str, target: str = "") -> str:
    """`target` is the text of a profile."""
    default = ELEMENT_TYPES[torch.get_default_dtype()]
    attributes = [f"npu.default_dtype = {default}"] * (default != "f32")
    attributes += [f"npu.target = {target}"] * bool(target)
    if not attributes:
        return functions
    return f"module attributes {{{', '.join(attributes)}}} {{\n{functions}}}\n"


class Body:
    """The ops for one node, a line each. Their values' names start with `prefix`."""

    def __init__(self, prefix: str, location: str = "") -> None:
        self.lines: list[str] = []
        self.prefix, self.location = prefix, location

    def add(
        self, text: str, element: str, shape: Shape | None = None, kind: str = "tensor"
    ) -> Value:
        value = Value(f"%{self.prefix}{len(self.lines)}", element, shape, kind)
        self.lines.append(f"{value.name} = {text}{self.location}")
        return value

    def number(self, number: Number) -> Value:
        if isinstance(number, bool):
            return self.add(f"arith.constant {str(number).lower()}", "i1")
        if isinstance(number, float):
            return self.add(f"arith.constant 0x{struct.pack('>d', number).hex()} : f64", "f64")
        if not isinstance(number, int) or not -(2**63) <= number < 2**63:
            raise Unsupported(f"kernels do not take the number {number!r}")
        return self.add(f"arith.constant {number} : i64", "i64")

    def size(self, tensor: Value, dim: int) -> Value:
        position = self.add(f"arith.constant {dim} : index", "index")
        return self.add(f"tensor.dim {tensor.name}, {position.name} : {tensor.type}", "index")

    def sizes(self, tensor: Value) -> list[Value]:
        """The sizes of the `?` dimensions."""
        return [self.size(tensor, dim) for dim, size in enumerate(tensor.dims) if size is None]

    def op(
        self, name: str, operands: Sequence[Value], element: str, shape: Shape, attributes: str = ""
    ) -> Value:
        names = ", ".join(value.name for value in operands)
        types = ", ".join(value.type for value in operands)
        result = shaped("tensor", shape, element)
        return self.add(f"npu.{name} {names}{attributes} : ({types}) -> {result}", element, shape)

    def convert(self, value: Value, element: str) -> Value:
        return self.op("convert_element_type", [value], element, value.dims)

    def broadcast(self, value: Value, shape: Shape, sizes: Sequence[Value]) -> Value:
        """A `where` whose constant condition has the shape, and folds away."""
        everywhere = self.op("full", [self.number(True), *sizes], "i1", shape)
        return self.op("where", [everywhere, value, value], value.element, shape)

    def read(self, memory: Value) -> Value:
        result = shaped("tensor", memory.dims, memory.element)
        text = f"npu.read {memory.name} : {memory.type} to {result}"
        return self.add(text, memory.element, memory.shape)

    def store(self, value: Value, memory: Value) -> None:
        text = f"bufferization.materialize_in_destination {value.name} in writable {memory.name}"
        self.lines.append(f"{text} : ({value.type}, {memory.type}) -> (){self.location}")

    def buffer(self, value: Value, shape: Shape, order: Iterable[int]) -> Value:
        if value.shape != shape:  # One of them knows more sizes.
            wanted = shaped("tensor", shape, value.element)
            value = self.add(
                f"tensor.cast {value.name} : {value.type} to {wanted}", value.element, shape
            )
        types = f"{value.type} to {shaped('memref', shape, value.element)}"
        text = f"npu.buffer {value.name} order {[*order]} : {types}"
        return self.add(text, value.element, shape, "memref")

    def view(
        self, kind: str, memory: Value, entries: Sequence[int | str], shape: Shape, side: str
    ) -> Value:
        rule = f'"{kind}" {memory.name}[{", ".join(map(str, entries))}] {{npu.device = "{side}"}}'
        text = f"npu.view {rule} : {memory.type} to {shaped('memref', shape, memory.element)}"
        return self.add(text, memory.element, shape, "memref")

    def call(
        self, name: str, operands: Sequence[Value], like: Sequence[Value], attributes: Sequence[str]
    ) -> list[Value]:
        """`like` has the types of the results."""
        first = f"%{self.prefix}{len(self.lines)}"
        results = [replace(value, name=f"{first}_{i}") for i, value in enumerate(like)]
        names, given = (", ".join(value.name for value in each) for each in (results, operands))
        takes, gives = (", ".join(value.type for value in each) for each in (operands, results))
        text = (
            f"npu.call {quoted(name)}({given}) {{{', '.join(attributes)}}} : ({takes}) -> ({gives})"
        )
        self.lines.append(f"{names}{names and ' = '}{text}{self.location}")
        return results
