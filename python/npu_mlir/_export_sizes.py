"""Writes PyTorch's symbolic sizes, and its conditions on them, as arith ops on i64."""

import functools
from collections.abc import Callable
from typing import Any

import sympy

from npu_mlir._mlir import Body, Unsupported, Value

# By the names of SymPy's classes, and of those that PyTorch adds.
OPERATIONS = {
    "Add": "addi",
    "Mul": "muli",
    "Max": "maxsi",
    "Min": "minsi",
    "And": "andi",
    "Or": "ori",
}
COMPARISONS = {"==": "eq", "!=": "ne", "<": "slt", "<=": "sle", ">": "sgt", ">=": "sge"}


def _apply(body: Body, name: str, a: Value, b: Value) -> Value:
    return body.add(f"arith.{name} {a.name}, {b.name} : {a.element}", a.element)


def _floor_divide(body: Body, a: Value, b: Value) -> Value:
    quotient, zero = _apply(body, "divsi", a, b), body.number(0)
    rest = _apply(body, "remsi", a, b)
    signs = _apply(body, "xori", rest, b)
    is_inexact = body.add(f"arith.cmpi ne, {rest.name}, {zero.name} : i64", "i1")
    is_negative = body.add(f"arith.cmpi slt, {signs.name}, {zero.name} : i64", "i1")
    rounded_up = _apply(body, "andi", is_inexact, is_negative)
    excess = body.add(f"arith.extui {rounded_up.name} : i1 to i64", "i64")
    return _apply(body, "subi", quotient, excess)


def write_expression(body: Body, expression: Any, size_of: Callable[[Any], Value]) -> Value:
    """`size_of` gives a symbol's value."""
    kind = type(expression).__name__
    if expression.is_Symbol:
        return size_of(expression)
    if expression.is_Integer:
        return body.number(int(expression))
    if expression in (sympy.true, sympy.false):
        return body.number(bool(expression))
    parts = [write_expression(body, each, size_of) for each in expression.args]
    if expression.is_Relational:
        names = ", ".join(part.name for part in parts)
        return body.add(f"arith.cmpi {COMPARISONS[expression.rel_op]}, {names} : i64", "i1")
    if kind == "Pow" and expression.exp.is_Integer and expression.exp > 0:
        kind, parts = "Mul", parts[:1] * int(expression.exp)
    if kind in OPERATIONS:
        return functools.reduce(functools.partial(_apply, body, OPERATIONS[kind]), parts)
    if kind in ("FloorDiv", "CleanDiv"):
        return _floor_divide(body, *parts)
    if kind in ("Mod", "PythonMod"):
        whole = _apply(body, "muli", _floor_divide(body, *parts), parts[1])
        return _apply(body, "subi", parts[0], whole)
    raise Unsupported(f"{expression} is not arithmetic on whole numbers")
