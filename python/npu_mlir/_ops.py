"""Translates ATen's pointwise ops, casts and factories into graph ops.

An ATen op with the name of a graph op passes its arguments in order. The rest are listed here.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from npu_mlir import _C
from npu_mlir._calls import nodes_in
from npu_mlir._layouts import check_broadcast
from npu_mlir._mlir import Body, Unsupported, Value, element_of, shape_of

aten = torch.ops.aten


class Row(NamedTuple):
    operands: str
    promotion: str
    takes: str
    formula: str


GRAPH_OPS = {name: Row(*rest) for name, *rest in _C.graph_ops()}
FP8 = {torch.float8_e4m3fn, torch.float8_e5m2}
MOVES_FP8 = ("_to_copy", "clone", "lift_fresh_copy", "copy", "embedding", "index", "index_select")
RENAMED = {
    "prims::fma": "fma",  # Dynamo writes an in-place op whose factor is a tensor with it.
    "sgn": "sign",
    "sgn_": "sign",
    "__lshift__": "bitwise_left_shift",
    "__rshift__": "bitwise_right_shift",
    "__ilshift__": "bitwise_left_shift",
    "__irshift__": "bitwise_right_shift",
}


class Reader(Protocol):
    element_types: Sequence[str]  # The target's.
    product_rows: int
    attention_keys: int
    tables: dict[Any, Value]
    body: Body
    has_memory: bool  # Whether a translator may give a memref that it has filled itself.

    def read(self, argument: Any) -> Value: ...
    def read_size(self, size: Node) -> Value: ...
    def write(self, node: Node, value: Value) -> None: ...
    def is_on_host(self, tensor: torch.Tensor) -> bool: ...
    def mark(self, tensor: torch.Tensor) -> str: ...


def _has_misplaced_bool(name: str, values: list[Value], category: str) -> bool:
    """Tracing lets these pass. Eager refuses most of them, and then says why."""
    bools = [value.element == "i1" for value in values]
    if name in ("sub", "rsub"):
        return any(bools)
    if name == "add":
        return category != "b" and any(bools[2:])
    is_bound = name in ("clamp_min", "clamp_max") and values[1].shape is None
    return all(bools) and (is_bound or name == "pow")


class Call(NamedTuple):
    """An ATen op with every argument by name, in the schema's order."""

    reader: Reader
    name: str
    arguments: dict[str, Any]
    result: Any  # As tracing predicts it: a tensor, or a tuple of them.
    in_place: bool

    def apply(self, name: str, *operands: Any) -> Value:
        row = GRAPH_OPS[name]
        dtype = self.result.dtype
        category = "f" if dtype.is_floating_point else "b" if dtype == torch.bool else "i"
        if row.promotion != "bool" and category not in row.takes:
            raise Unsupported(f"npu.{name} does not take {dtype}")
        roles = row.operands.replace("?", "")
        if not len(row.operands.split("?")[0]) <= len(operands) <= len(roles):
            raise Unsupported("kernels do not take this overload")
        for each in operands:
            if isinstance(each, Node) and isinstance(each.meta["val"], torch.Tensor):
                check_broadcast(each.meta["val"], self.result)
        values = [each if isinstance(each, Value) else self.reader.read(each) for each in operands]
        if category != "f" and "?" in row.operands and values[-1].element == "f64":
            raise Unsupported("an integer op has a float factor")
        if _has_misplaced_bool(name, values, category):
            raise Unsupported("it takes a bool for a number")
        body = self.reader.body
        value = body.op(name, values, element_of(dtype), shape_of(self.result))
        # The compiler gives the op its promoted type; in place, the tensor keeps its own.
        return body.convert(value, value.element) if self.in_place else value

    def make(self, name: str, *operands: Any, sizes: list[Value]) -> Value:
        mark = self.reader.mark(self.result)
        values = [*map(self.reader.read, operands), *sizes]
        return self.reader.body.op(
            name, values, element_of(self.result.dtype), shape_of(self.result), mark
        )


# Gives a value for each result. None will do for one that nothing uses.
Translator = Callable[[Call], Value | Sequence[Value | None]]
TRANSLATORS: dict[str, Translator] = {}


def translates(*names: str) -> Callable[[Translator], Translator]:
    def register(translator: Translator) -> Translator:
        TRANSLATORS.update(dict.fromkeys(names, translator))
        return translator

    return register


def base_name(op: torch._ops.OpOverload) -> str:
    name = op._schema.name.removeprefix("aten::")
    return RENAMED.get(name, name.removesuffix("_"))


def is_translated(op: Any) -> bool:
    if not isinstance(op, torch._ops.OpOverload):
        return False
    schema = op._schema
    if not schema.returns or any(argument.is_out for argument in schema.arguments):
        return False
    return base_name(op) in TRANSLATORS or base_name(op) in GRAPH_OPS


def _check_fp8(call: Call) -> None:
    """It is only stored and converted. A device that lacks it would have to copy it to the host."""
    nodes = nodes_in([*call.arguments.values()])
    examples = tree_leaves((call.result, [node.meta.get("val") for node in nodes]))
    for dtype in FP8 & {each.dtype for each in examples if isinstance(each, torch.Tensor)}:
        if call.name not in MOVES_FP8:
            raise Unsupported(f"kernels do not compute with {dtype}")
        if element_of(dtype) not in call.reader.element_types and not call.result.is_cpu:
            raise Unsupported(f"the target lacks {dtype}")


def translate(call: Call) -> Value | Sequence[Value | None]:
    if call.arguments.get("pin_memory"):
        raise Unsupported("it pins memory")
    _check_fp8(call)
    if call.name in TRANSLATORS:
        return TRANSLATORS[call.name](call)
    return call.apply(call.name, *call.arguments.values())


@translates("div")
def _divide(call: Call) -> Value:
    names = {None: "div", "trunc": "trunc_divide", "floor": "floor_divide"}
    mode = call.arguments.get("rounding_mode")
    return call.apply(names[mode], call.arguments["self"], call.arguments["other"])


@translates("gelu", "gelu_backward")
def _gelu(call: Call) -> Value:
    *operands, approximate = call.arguments.values()
    name = call.name.replace("gelu", "gelu_tanh") if approximate == "tanh" else call.name
    return call.apply(name, *operands)


@translates("clamp")
def _clamp(call: Call) -> Value:
    value, low, high = call.arguments.values()
    if low is None or high is None:
        return call.apply(
            *(("clamp_max", value, high) if low is None else ("clamp_min", value, low))
        )
    return call.apply("clamp", value, low, high)


@translates("elu_backward")
def _elu_backward(call: Call) -> Value:
    gradient, alpha, scale, input_scale, is_result, saved = call.arguments.values()
    name = "elu_result_backward" if is_result else "elu_backward"
    return call.apply(name, gradient, saved, alpha, scale, input_scale)


@translates("leaky_relu_backward", "log_sigmoid_backward")
def _without_last_argument(call: Call) -> Value:
    return call.apply(call.name, *list(call.arguments.values())[:-1])


@translates("logit")
def _logit(call: Call) -> Value:
    value, eps = call.arguments.values()
    return call.apply("logit", value) if eps is None else call.apply("logit_within", value, eps)


@translates("round")
def _round(call: Call) -> Value:
    value, decimals = call.arguments["self"], call.arguments.get("decimals")
    if decimals is None:
        return call.apply("round", value)
    return call.apply("round_decimals", value, float(f"1e{abs(decimals)}"), decimals < 0)


@translates("nan_to_num")
def _nan_to_num(call: Call) -> Value:
    value, *given = call.arguments.values()
    if not call.result.is_floating_point():
        return call.apply("clone", value)
    limits = torch.finfo(call.result.dtype)
    defaults = (0.0, limits.max, limits.min)
    return call.apply(
        "nan_to_num", value, *(b if a is None else a for a, b in zip(given, defaults, strict=True))
    )


def _device_of(source: Any) -> torch.device:
    """PyTorch passes some numbers where a schema has a tensor."""
    value = source.meta["val"] if isinstance(source, Node) else source
    return value.device if isinstance(value, torch.Tensor) else torch.device("cpu")


@functools.cache
def _saturates() -> bool:
    """Whether this PyTorch gives the largest e4m3fn beyond its range, where older ones give NaN."""
    with torch.utils._python_dispatch._disable_current_modes():
        return bool(torch.tensor(1e3, device="cpu").to(torch.float8_e4m3fn).float().isfinite())


def _convert(call: Call, source: Any) -> Value:
    body, value, dtype = call.reader.body, call.reader.read(source), call.result.dtype
    if dtype == torch.float8_e4m3fn and value.element != element_of(dtype) and _saturates():
        limits = [body.number(sign * torch.finfo(dtype).max) for sign in (-1, 1)]
        value = body.op("clamp", [body.convert(value, "f32"), *limits], "f32", value.dims)
    return body.convert(value, element_of(dtype))


@translates("_to_copy", "clone", "lift_fresh_copy")
def _cast(call: Call) -> Value:
    source = call.arguments["self"]
    if _device_of(source) != call.result.device:
        raise Unsupported("it copies between devices")
    return _convert(call, source)


@translates("copy")
def _copy(call: Call) -> Value:
    body, source = call.reader.body, call.arguments["src"]
    if _device_of(source) != call.result.device:
        raise Unsupported("it copies between devices")
    if isinstance(source, Node) and isinstance(source.meta["val"], torch.Tensor):
        check_broadcast(source.meta["val"], call.result)
    value = _convert(call, source)
    like = call.reader.read(call.arguments["self"])
    if len(value.dims) > len(like.dims):
        raise Unsupported("it drops dimensions")
    return body.broadcast(value, like.dims, body.sizes(like)) if like.dims else value


def _fill_value(call: Call) -> Any:
    if "ones" in call.name or "zero" in call.name:
        return int("ones" in call.name)
    return next(
        call.arguments[key] for key in ("fill_value", "value", "s") if key in call.arguments
    )


@translates("full_like", "zeros_like", "ones_like", "fill", "zero")
def _fill_like(call: Call) -> Value:
    like = call.reader.read(call.arguments["self"])
    return call.make("full", _fill_value(call), sizes=call.reader.body.sizes(like))


@translates("full", "zeros", "ones", "new_full", "new_zeros", "new_ones", "scalar_tensor")
def _fill(call: Call) -> Value:
    given = zip(call.arguments.get("size", ()), shape_of(call.result), strict=True)
    sizes = [call.reader.read_size(size) for size, known in given if known is None]
    return call.make("full", _fill_value(call), sizes=sizes)


def _is_exact_in_f32(number: Any) -> bool:
    return not isinstance(number, Node) and math.ldexp(math.frexp(number)[0], 24).is_integer()


@translates("arange")
def _arange(call: Call) -> Value:
    body, reader = call.reader.body, call.reader
    start, end, step = (
        call.arguments.get("start", 0),
        call.arguments["end"],
        call.arguments.get("step", 1),
    )
    (length,) = shape_of(call.result)
    sizes = []
    if length is None:
        bounds = [reader.read(each) for each in (end, start)]
        if step != 1 or any(bound.element != "i64" for bound in bounds):
            raise Unsupported("its length depends on a step or on floats")
        count = body.add(f"arith.subi {bounds[0].name}, {bounds[1].name} : i64", "i64")
        sizes = [body.add(f"arith.index_cast {count.name} : i64 to index", "index")]
    if call.result.dtype == torch.bool:
        raise Unsupported("it gives bools")
    if not call.result.is_floating_point():
        if any(reader.read(each).element != "i64" for each in (start, step)):
            raise Unsupported("it truncates floats")
        return call.make("arange", start, step, sizes=sizes)
    if _is_exact_in_f32(start) and _is_exact_in_f32(step):
        return call.make("arange", start, step, sizes=sizes)
    wide = body.op("arange", [reader.read(start), reader.read(step), *sizes], "f64", (length,))
    return body.convert(wide, element_of(call.result.dtype))
