"""Translates ATen's products, convolutions and large pools into upstream's linalg, for export."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Node

from npu_mlir._calls import bind, nodes_in
from npu_mlir._layouts import is_same_size
from npu_mlir._mlir import Shape, Unsupported, Value, element_of, shape_of, shaped
from npu_mlir._ops import Call, Translator
from npu_mlir._terms import Term

aten = torch.ops.aten

TRANSLATORS: dict[Any, Translator] = {}


def _translates(*ops: Any) -> Callable[[Translator], Translator]:
    def register(translator: Translator) -> Translator:
        TRANSLATORS.update(dict.fromkeys(ops, translator))
        return translator

    return register


def _read(call: Call, node: Any) -> Term:
    return Term(call.reader.body, call.reader.read(node))


def _example(call: Call) -> torch.Tensor:
    example: torch.Tensor = call.result[0] if isinstance(call.result, tuple | list) else call.result
    return example


def _size_like(call: Call, size: Any) -> Value:
    for node in nodes_in([*call.arguments.values()]):
        for dim, other in enumerate(getattr(node.meta["val"], "shape", ())):
            if is_same_size(size, other):
                return _read(call, node).size(dim)
    raise Unsupported("no operand has one of its sizes")


def _filled(call: Call, number: float, element: str, shape: Shape) -> Term:
    """The shape's `?` sizes are those of the call's result."""
    body, example = call.reader.body, _example(call)
    sizes = zip(example.shape, shape_of(example), strict=True)
    unknown = [_size_like(call, size) for size, known in sizes if known is None and None in shape]
    return Term(body, body.op("full", [body.number(number), *unknown], element, shape))


def _structured(op: str, inputs: Sequence[Term], start: Term) -> Term:
    names, types = (", ".join(getattr(t.value, key) for t in inputs) for key in ("name", "type"))
    name, kind = start.value.name, start.value.type
    text = f"linalg.{op} ins({names} : {types}) outs({name} : {kind}) -> {kind}"
    return Term(start.body, start.body.add(text, start.value.element, start.dims))


def _summed(call: Call, op: str, inputs: Sequence[Term], shape: Shape) -> Term:
    """Halves are summed in f32."""
    element = element_of(call.result.dtype)
    if element in ("i1", "ui8"):
        raise Unsupported(f"linalg does not sum {element}")
    zeros = _filled(call, 0, "f32" if element in ("f16", "bf16") else element, shape)
    return _structured(op, inputs, zeros)


def _rounded(call: Call, total: Term) -> Value:
    return total.to(element_of(call.result.dtype)).value


# Matrix products.


def _swaps_last_dims(node: Node) -> bool:
    rank = node.meta["val"].ndim
    if node.target is aten.transpose.int:
        return {bind(node)[key] % rank for key in ("dim0", "dim1")} == {rank - 2, rank - 1}
    return node.target is aten.t.default


def _multiply(call: Call, left: Node, right: Node) -> Term:
    """A transposed operand, such as a linear layer's weight, is read as it lies."""
    batch = "b, " * (call.result.ndim - 2)
    inputs, indices = [], []
    for node, (rows, columns) in ((left, "mk"), (right, "kn")):
        is_swapped = _swaps_last_dims(node)
        inputs.append(_read(call, node.args[0] if is_swapped else node))
        indices.append(f"{columns}, {rows}" if is_swapped else f"{rows}, {columns}")
    maps = (f"affine_map<({batch}m, n, k) -> ({batch}{each})>" for each in (*indices, "m, n"))
    op = f"{'batch_matmul' if batch else 'matmul'} indexing_maps = [{', '.join(maps)}]"
    return _summed(call, op, inputs, shape_of(call.result))


@_translates(aten.mm.default, aten.bmm.default)
def _product(call: Call) -> Value:
    return _rounded(call, _multiply(call, *call.arguments.values()))


@_translates(aten.addmm.default, aten.baddbmm.default)
def _product_with_addend(call: Call) -> Value:
    addend, left, right, beta, alpha = call.arguments.values()
    total = _multiply(call, left, right)
    if alpha != 1:
        total *= call.reader.read(alpha)
    if beta != 0:  # Else eager ignores the addend, even a NaN.
        total = total.apply("add", _read(call, addend).widened(), call.reader.read(beta))
    return _rounded(call, total)


# Convolutions and pools.

CONVOLUTIONS = {1: "conv_1d_ncw_fcw", 2: "conv_2d_nchw_fchw", 3: "conv_3d_ncdhw_fcdhw"}
NEGATIVE_INFINITY = {
    "f16": "0xFC00",
    "bf16": "0xFF80",
    "f32": "0xFF800000",
    "f64": "0xFFF0000000000000",
}


def _for_each_dim(setting: Any, rank: int) -> list[int]:
    numbers = [setting] if isinstance(setting, int) else [*setting]
    if not all(isinstance(each, int) for each in numbers):
        raise Unsupported("its window has an unknown size")
    return numbers * (rank // len(numbers))


def _steps(strides: list[int], dilations: list[int]) -> str:
    kind = f"tensor<{len(strides)}xi64>"
    return f"{{strides = dense<{strides}> : {kind}, dilations = dense<{dilations}> : {kind}}}"


def _padded(image: Term, before: list[int], after: list[int], number: str = "") -> Term:
    """With zeros, unless a number is given. The first two dimensions stay as they are."""
    body, value = image
    if None in image.dims[1:]:
        raise Unsupported("more than its batch size is unknown")
    if not any(before + after):
        return image
    low, high = [0, 0, *before], [0, 0, *after]
    shape = tuple(
        None if size is None else size + a + b
        for size, a, b in zip(image.dims, low, high, strict=True)
    )
    number = number or ("0.0" if "f" in value.element else "0")
    fill = body.add(f"arith.constant {number} : {value.element}", value.element)
    indices = ", ".join(f"%at{dim}: index" for dim in range(image.rank))
    region = f"{{ ^fill({indices}): tensor.yield {fill.name} : {fill.type} }}"
    types = f"{value.type} to {shaped('tensor', shape, value.element)}"
    text = f"tensor.pad {value.name} low{low} high{high} {region} : {types}"
    return Term(body, body.add(text, value.element, shape))


@_translates(aten.convolution.default)
def _convolve(call: Call) -> Value:
    """Only as `export_decompositions` leaves it: not transposed, and grouped only in 2-D."""
    source, weight, bias, *settings, is_transposed, _, groups = call.arguments.values()
    shape, rank, filters = shape_of(call.result), call.result.ndim - 2, _read(call, weight)
    if is_transposed or (groups > 1 and rank != 2) or None in filters.dims:
        raise Unsupported("linalg has no such convolution")
    strides, padding, dilations = (_for_each_dim(each, rank) for each in settings)
    image, steps = _padded(_read(call, source), padding, padding), _steps(strides, dilations)
    if groups == 1:
        total = _summed(call, f"{CONVOLUTIONS[rank]} {steps}", [image, filters], shape)
    else:
        outputs = (groups, call.result.shape[1] // groups)
        inputs = [image.split(1, (groups, filters.dims[1])), filters.split(0, outputs)]
        grouped = (shape[0], *outputs, *shape[2:])
        total = _summed(call, f"conv_2d_ngchw_gfchw {steps}", inputs, grouped).join(1, 2)
    if bias is not None:
        total += _read(call, bias).widened().padded(rank)
    return _rounded(call, total)


class _Pool:
    """`beyond` is what the last window reaches past the padding, when its count is rounded up."""

    def __init__(self, call: Call) -> None:
        given, self.shape = call.arguments, shape_of(_example(call))
        self.image, body = _read(call, given["self"]), call.reader.body
        if self.image.rank != 4 or None in self.shape[1:] or "f" not in self.image.value.element:
            raise Unsupported("linalg pools batches of float images of a known size")
        settings = (given["stride"] or given["kernel_size"], given.get("dilation", 1))
        strides, dilations = (_for_each_dim(each, 2) for each in settings)
        sizes, self.padding = (_for_each_dim(given[key], 2) for key in ("kernel_size", "padding"))
        inputs, outputs = given["self"].meta["val"].shape[2:], _example(call).shape[2:]
        reach = [(outputs[i] - 1) * strides[i] + (sizes[i] - 1) * dilations[i] + 1 for i in (0, 1)]
        self.beyond = [max(reach[i] - inputs[i] - 2 * self.padding[i], 0) for i in (0, 1)]
        self.steps = _steps(strides, dilations)
        kind = shaped("tensor", (*sizes,), "f32")
        self.window = Term(body, body.add(f"tensor.empty() : {kind}", "f32", (*sizes,)))

    def padded(self, image: Term, number: str = "") -> Term:
        after = [a + b for a, b in zip(self.padding, self.beyond, strict=True)]
        return _padded(image, self.padding, after, number)


@_translates(aten.max_pool2d_with_indices.default)
def _max_pool(call: Call) -> list[Value | None]:
    pool = _Pool(call)
    element = pool.image.value.element
    inputs = [pool.padded(pool.image, NEGATIVE_INFINITY[element]), pool.window]
    start = _filled(call, -math.inf, element, pool.shape)
    return [_structured(f"pooling_nchw_max {pool.steps}", inputs, start).value, None]


@_translates(aten.avg_pool2d.default)
def _average_pool(call: Call) -> Value:
    pool = _Pool(call)
    op = f"pooling_nchw_sum {pool.steps}"
    total = _summed(call, op, [pool.padded(pool.image), pool.window], pool.shape)
    if divisor := call.arguments["divisor_override"]:
        return _rounded(call, total / divisor)
    ones = _filled(call, 1, total.value.element, (1, 1, *pool.image.dims[2:]))
    if call.arguments["count_include_pad"]:
        ones = _padded(_padded(ones, pool.padding, pool.padding, "1.0"), [0, 0], pool.beyond)
    else:
        ones = pool.padded(ones)
    return _rounded(call, total / _summed(call, op, [ones, pool.window], (1, 1, *pool.shape[2:])))


@_translates(aten.cat.default)
def _concatenate(call: Call) -> Value:
    """Of any number of parts, where torch.compile takes only as many as fuse."""
    shape, element = shape_of(call.result), element_of(call.result.dtype)
    given = [_read(call, part) for part in call.arguments["tensors"]]
    parts = [part.to(element).value for part in given if 0 not in part.dims]
    if not parts:
        return _filled(call, 0, element, shape).value
    names, types = ", ".join(p.name for p in parts), ", ".join(p.type for p in parts)
    dim, result = call.arguments["dim"] % len(shape), shaped("tensor", shape, element)
    text = f"tensor.concat dim({dim}) {names} : ({types}) -> {result}"
    return call.reader.body.add(text, element, shape)
