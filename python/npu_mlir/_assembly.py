"""Translates the ATen ops that put a tensor together from parts."""

import math
import struct
from typing import Any

import torch
from torch.fx import Node

from npu_mlir._layouts import dense_order
from npu_mlir._mlir import Body, Shape, Unsupported, Value, element_of, shape_of, shaped
from npu_mlir._ops import Call, translates

MOST_PARTS = 8
# MLIR has no words for these.
SPECIAL_BITS = {
    "f16": {"inf": "0x7C00", "-inf": "0xFC00", "nan": "0x7E00"},
    "bf16": {"inf": "0x7F80", "-inf": "0xFF80", "nan": "0x7FC0"},
    "f32": {"inf": "0x7F800000", "-inf": "0xFF800000", "nan": "0x7FC00000"},
    "f64": {"inf": "0x7FF0000000000000", "-inf": "0xFFF0000000000000", "nan": "0x7FF8000000000000"},
}


def _check_assembled_in_kernels(call: Call) -> None:
    element = element_of(call.result.dtype)
    if call.reader.is_on_host(call.result) or element not in call.reader.element_types:
        raise Unsupported("it would run on the host")


def _fill_scalar(body: Body, fill: Any, dtype: torch.dtype) -> Value:
    """Eager refuses a value that overflows, and may round a half's twice."""
    element = element_of(dtype)
    limits = (torch.finfo if dtype.is_floating_point else torch.iinfo)(dtype)
    if math.isfinite(fill) and not limits.min <= fill <= limits.max:
        raise Unsupported("its fill value overflows")
    if not dtype.is_floating_point:
        if not math.isfinite(fill):
            raise Unsupported("its fill value overflows")
        return body.add(f"arith.constant {int(fill)} : {element}", element)
    narrow = (
        struct.unpack("f", struct.pack("f", fill))[0] if dtype != torch.float64 else float(fill)
    )
    literal = f"{narrow:.17e}" if math.isfinite(narrow) else SPECIAL_BITS[element][str(narrow)]
    return body.add(f"arith.constant {literal} : {element}", element)


@translates("constant_pad_nd")
def _pad(call: Call) -> Value:
    body, (source, amounts, fill) = call.reader.body, call.arguments.values()
    value, shape = call.reader.read(source), shape_of(call.result)
    if any(isinstance(each, Node) for each in (*amounts, fill)) or min(amounts, default=-1) < 0:
        raise Unsupported("it is not pointwise")
    if value.element in ("i1", "ui8"):
        raise Unsupported("it is not pointwise")
    _check_assembled_in_kernels(call)
    number = _fill_scalar(body, fill, call.result.dtype)
    low, high = ([0] * (len(shape) - len(amounts) // 2) + amounts[i::2][::-1] for i in (0, 1))
    if any(size is None and a + b for size, a, b in zip(shape, low, high, strict=True)):
        raise Unsupported("it is not pointwise")
    indices = ", ".join(f"%at{dim}: index" for dim in range(len(shape)))
    region = f"{{ ^fill({indices}): tensor.yield {number.name} : {number.type} }}"
    types = f"{value.type} to {shaped('tensor', shape, value.element)}"
    return body.add(
        f"tensor.pad {value.name} low{low} high{high} {region} : {types}", value.element, shape
    )


def _joined(body: Body, parts: list[Value], dim: int, shape: Shape) -> Value:
    names, types = ", ".join(p.name for p in parts), ", ".join(p.type for p in parts)
    element = parts[0].element
    result = shaped("tensor", shape, element)
    return body.add(f"tensor.concat dim({dim}) {names} : ({types}) -> {result}", element, shape)


def _stored_side_by_side(call: Call, parts: list[Value], dim: int) -> Value:
    """Only views of memory have offsets that are found at run time, as in a KV cache that grows."""
    body, shape, element = call.reader.body, shape_of(call.result), parts[0].element
    order = dense_order(call.result)
    if order is None or not call.reader.has_memory:
        raise Unsupported("its parts have unknown sizes")
    ends = [body.number(0)]
    for part in parts:
        size = body.add(f"arith.index_cast {body.size(part, dim).name} : index to i64", "i64")
        ends.append(body.add(f"arith.addi {ends[-1].name}, {size.name} : i64", "i64"))
    total = body.add(f"arith.index_cast {ends[-1].name} : i64 to index", "index")
    sizes = [total if at == dim else body.size(parts[0], at) for at in range(len(shape))]
    names = ", ".join(size.name for size, known in zip(sizes, shape, strict=True) if known is None)
    empty = body.add(f"tensor.empty({names}) : {shaped('tensor', shape, element)}", element, shape)
    whole = body.buffer(empty, shape, order)
    windows = [
        body.view("slice", whole, [dim, start.name, end.name, 1], part.dims, "npu")
        for part, start, end in zip(parts, ends, ends[1:], strict=False)
    ]
    for part, window in zip(parts, windows, strict=True):
        body.store(part, window)
    return whole


@translates("cat")
def _concatenate(call: Call) -> Value:
    body, element, shape = call.reader.body, element_of(call.result.dtype), shape_of(call.result)
    dim = call.arguments["dim"] % len(shape)
    _check_assembled_in_kernels(call)
    # A cache starts as an empty vector, which may be joined with a tensor of any rank.
    is_empty = lambda sizes: sizes == (0,) or sizes[dim] == 0
    given = [part for part in call.arguments["tensors"] if not is_empty(shape_of(part.meta["val"]))]
    if not 0 < len(given) <= MOST_PARTS:
        raise Unsupported("it has no parts, or many")
    parts = [call.reader.read(part) for part in given]
    parts = [part if part.element == element else body.convert(part, element) for part in parts]
    if len(parts) == 1:
        return body.convert(parts[0], element)
    if any(part.dims[dim] is None for part in parts):
        return _stored_side_by_side(call, parts, dim)
    return _joined(body, parts, dim, shape)


@translates("slice_backward")
def _slice_backward(call: Call) -> Value:
    """A concatenation with zeros. Where its parts are equal, the next op reads it as a choice."""
    body, shape = call.reader.body, shape_of(call.result)
    gradient, _, dim, *bounds = call.arguments.values()
    part, whole = call.reader.read(gradient), shape[dim]
    if bounds[0] in (0, None) and bounds[1] in (2**63 - 1, None) and bounds[2] == 1:
        return body.convert(part, part.element)
    if whole is None or any(isinstance(each, Node) for each in bounds) or bounds[2] != 1:
        raise Unsupported("its slice has a step, or is not known")
    _check_assembled_in_kernels(call)
    dim, taken = dim % len(shape), range(whole)[slice(*bounds)]
    expected = (*shape[:dim], len(taken), *shape[dim + 1 :])
    if not taken or part.dims != expected:
        raise Unsupported("its gradient has another shape")

    def zeros(count: int) -> list[Value]:
        sizes = (*shape[:dim], count, *shape[dim + 1 :])
        operands = [body.number(0), *body.sizes(part)]
        return [body.op("full", operands, part.element, sizes)] if count else []

    return _joined(body, [*zeros(taken.start), part, *zeros(whole - taken.stop)], dim, shape)
