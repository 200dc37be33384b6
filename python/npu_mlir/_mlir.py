"""Writes one MLIR function of graph ops."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass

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
}
MAX_RANK = _C.MAX_RANK

Shape = tuple[int | None, ...]
Number = bool | int | float


class Unsupported(Exception):
    """Why an op runs in PyTorch."""


@dataclass(frozen=True)
class Value:
    name: str
    element: str
    shape: Shape | None = None  # None for a scalar.

    @property
    def dims(self) -> Shape:
        return self.shape or ()

    @property
    def type(self) -> str:
        return self.element if self.shape is None else shaped("tensor", self.shape, self.element)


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
    """The ops of a function, a line each."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.location = ""

    def add(self, text: str, element: str, shape: Shape | None = None) -> Value:
        value = Value(f"%{len(self.lines)}", element, shape)
        self.lines.append(f"{value.name} = {text}{self.location}")
        return value

    def number(self, number: Number) -> Value:
        if isinstance(number, bool):
            return self.add(f"arith.constant {str(number).lower()}", "i1")
        if isinstance(number, float):
            exact = (
                f"{number:.16e}" if number - number == 0 else f"0x{struct.pack('>d', number).hex()}"
            )
            return self.add(f"arith.constant {exact} : f64", "f64")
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
