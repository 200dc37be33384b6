"""Translates ATen's reductions, and softmax."""

from typing import Any

import torch
from torch.fx import Node

from npu_mlir._mlir import Unsupported, Value, element_of
from npu_mlir._ops import Call, translates
from npu_mlir._terms import Term, example_of, finish, term

Results = list[Value | None]


def _axes(call: Call, source: Term) -> list[int]:
    """No dimensions means all of them, but to `any` and `all`."""
    given: Any = call.arguments.get("dim")
    listed = [*given] if isinstance(given, list | tuple) else [given] * (given is not None)
    if not all(isinstance(dim, int) for dim in listed):
        raise Unsupported("its dimensions are not numbers")
    if not listed and (given is None or call.name not in ("any", "all")):
        return [*range(source.rank)]
    return sorted({dim % source.rank for dim in listed}) if source.rank else []


def _reduce(call: Call, source: Term, name: str, *others: Any, element: str = "") -> Term:
    keeps = bool(call.arguments.get("keepdim"))
    return source.reduce(name, _axes(call, source), *others, element=element, keeps=keeps)


def _as_result(call: Call) -> Term:
    """`dtype=` converts each element first."""
    return term(call, "self").to(element_of(call.result.dtype))


@translates("sum", "nansum", "prod")
def _total(call: Call) -> Results:
    source = _as_result(call)
    if call.name == "nansum" and not call.result.is_floating_point():
        source = term(call, "self")
        if example_of(call, "self").is_floating_point():
            raise Unsupported("it skips NaN and gives integers")
    element = "" if call.result.is_floating_point() else "i64"
    if call.result.dtype == torch.bool:
        return finish(call, _reduce(call, source.to("i1"), "all" if call.name == "prod" else "any"))
    return finish(call, _reduce(call, source, call.name, element=element))


@translates("mean", "logsumexp")
def _of_floats(call: Call) -> Results:
    if not call.result.is_floating_point():
        raise Unsupported("it gives integers")
    return finish(call, _reduce(call, _as_result(call), call.name))


@translates("any", "all")
def _logical(call: Call) -> Results:
    return finish(call, _reduce(call, term(call, "self"), call.name, element="i1"))


@translates("count_nonzero")
def _count_nonzero(call: Call) -> Results:
    return finish(call, _reduce(call, term(call, "self").apply("ne", 0), "sum", element="i64"))


def _nonempty(call: Call) -> Term:
    """Eager refuses to pick from no elements."""
    source, sizes = term(call, "self"), example_of(call, "self").shape
    for axis in _axes(call, source):
        size: Any = sizes[axis]
        if not (size if isinstance(size, int) else size.node.hint):
            raise Unsupported("its rows may be empty")
    return source


def _position(call: Call, source: Term, name: str) -> Term:
    if any(source.dims[axis] is None for axis in _axes(call, source)[1:]):
        raise Unsupported("it counts through several dimensions of unknown size")
    return _reduce(call, source, name, element="i64")


@translates("amax", "amin")
def _extreme(call: Call) -> Results:
    return finish(call, _reduce(call, _nonempty(call), call.name))


@translates("aminmax")
def _both_extremes(call: Call) -> Results:
    source = _nonempty(call)
    return finish(call, _reduce(call, source, "amin"), _reduce(call, source, "amax"))


@translates("argmax", "argmin")
def _extreme_position(call: Call) -> Results:
    if example_of(call, "self").dtype == torch.bool:
        raise Unsupported("it takes no bools")
    return finish(call, _position(call, _nonempty(call), call.name))


@translates("max", "min")
def _extreme_with_position(call: Call) -> Value | Results:
    if "other" in call.arguments:
        return call.apply(f"{call.name}imum", *call.arguments.values())
    source = _nonempty(call)
    values = _reduce(call, source, f"a{call.name}")
    if "dim" not in call.arguments:
        return finish(call, values)
    return finish(call, values, _position(call, source, f"arg{call.name}"))


@translates("var", "std", "var_mean", "std_mean")
def _spread(call: Call) -> Results:
    if not example_of(call, "self").is_floating_point():
        raise Unsupported("it takes floats")
    source = term(call, "self")
    correction = call.arguments.get("correction", call.arguments.get("unbiased"))
    correction = call.reader.read(1 if correction is None else correction)
    spread = _reduce(call, source, call.name.removesuffix("_mean"), correction)
    means = [_reduce(call, source, "mean")] if call.name.endswith("_mean") else []
    return finish(call, spread, *means)


@translates("linalg_vector_norm")
def _vector_norm(call: Call) -> Results:
    order = call.arguments["ord"]
    if isinstance(order, Node | complex) or not example_of(call, "self").is_floating_point():
        raise Unsupported("it takes floats, and an order that is a constant")
    source = _nonempty(call).to(element_of(call.result.dtype))
    return finish(call, _reduce(call, source, "vector_norm", float(order)))


def _floats(call: Call, name: str) -> Term:
    example = example_of(call, name)
    if not example.is_floating_point():
        raise Unsupported("it takes floats")
    if call.arguments.get("half_to_float") and example.device.type == "cpu":
        raise Unsupported("the CPU refuses half_to_float")
    return term(call, name)


@translates("_softmax", "_log_softmax")
def _softmax(call: Call) -> Results:
    source = _floats(call, "self").to(element_of(call.result.dtype))
    return finish(call, source.along(call.name[1:], _axes(call, source)))


@translates("_safe_softmax")
def _safe_softmax(call: Call) -> Results:
    """A row that is all masked gives zeros."""
    source = _floats(call, "self").to(element_of(call.result.dtype))
    axes = _axes(call, source)
    is_seen = source.reduce("amax", axes).apply("ne", -torch.inf)
    return finish(call, source.along("softmax", axes).where(is_seen, 0))


@translates("_softmax_backward_data", "_log_softmax_backward_data")
def _softmax_backward(call: Call) -> Results:
    gradient, output = _floats(call, "grad_output"), _floats(call, "output")
    name = call.name[1:].removesuffix("_data")
    return finish(call, gradient.widened().along(name, _axes(call, gradient), output.widened()))
