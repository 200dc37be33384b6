"""The strides and dtypes that eager gives to results, for the ops where tracing may say otherwise.

A rule takes an op's arguments by name and its traced results, and gives the right results.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

from npu_mlir._iterator import Layout, channels_last, iterated, preserved
from npu_mlir._layouts import dense_strides, hints, order_of

Arguments = dict[str, Any]
Rule = Callable[[Arguments, Any], Any]
RULES: dict[str, Rule] = {}
NUMBER = Layout([], [])


def _rule(names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(names.split(), rule))
        return rule

    return register


def _layout(value: Any) -> Layout:
    is_tensor = isinstance(value, Tensor)
    return Layout(hints(value.shape), hints(value.stride())) if is_tensor else NUMBER


def in_order(tensor: Tensor, order: Sequence[int]) -> Tensor:
    sizes, strides = _layout(tensor)
    if strides == dense_strides(sizes, order):
        return tensor
    return tensor.new_empty_strided(tensor.shape, dense_strides(tensor.shape, order))


def _laid_out(tensor: Tensor, layout: Layout) -> Tensor:
    if _layout(tensor) == layout or 0 in layout.sizes:
        return tensor
    order = order_of(*layout)
    pairs = zip(dense_strides(layout.sizes, order), layout.strides, strict=True)
    # A dimension of size 1 may have any stride.
    strides = [
        symbolic if dense == wanted else wanted
        for symbolic, (dense, wanted) in zip(dense_strides(tensor.shape, order), pairs, strict=True)
    ]
    return tensor.new_empty_strided(tensor.shape, strides)


def _typed(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor if tensor.dtype == dtype else tensor.new_empty(tensor.shape, dtype=dtype)


def _each(results: Any, correct: Callable[[Tensor], Tensor]) -> Any:
    return correct(results) if isinstance(results, Tensor) else tuple(map(correct, results))


def _first(arguments: Arguments) -> Any:
    return next(iter(arguments.values()))


# Pointwise ops.


def _iterate(operands: list[Any], results: Any, converted: Callable[[Tensor], bool]) -> Any:
    """An operand that is `converted` to another dtype is first copied."""
    layouts = [
        preserved(_layout(each)) if isinstance(each, Tensor) and converted(each) else _layout(each)
        for each in operands
    ]
    return _each(results, lambda each: _laid_out(each, iterated(layouts, hints(each.shape))))


def _pointwise(names: Sequence[str], arguments: Arguments, results: Any) -> Any:
    operands = [arguments[name] for name in names if arguments[name] is not None]
    result = results if isinstance(results, Tensor) else results[0]
    if result.ndim < 2:
        return results
    common = result.dtype
    if common == torch.bool:
        common = torch.result_type(operands[0], operands[-1])
    on_cpu = result.device.type == "cpu"  # Other devices convert as they load.
    return _iterate(operands, results, lambda each: on_cpu and each.dtype != common)


RULES["rsub"] = functools.partial(_pointwise, ["other", "self"])
RULES["floor_divide"] = functools.partial(_pointwise, ["self", "other"])  # It lacks the tag.
RULES["threshold_backward"] = functools.partial(_pointwise, ["self", "grad_output"])


@_rule("where")
def _where(arguments: Arguments, result: Tensor) -> Any:
    operands = [*arguments.values()]
    return _iterate(
        operands, result, lambda each: each is not operands[0] and each.dtype != result.dtype
    )


@_rule("pow")
def _power(arguments: Arguments, result: Tensor) -> Any:
    """A number's powers are contiguous."""
    if not isinstance(arguments["self"], Tensor):
        return in_order(result, range(result.ndim))
    is_tensor = isinstance(arguments["exponent"], Tensor)
    return _pointwise(["self", "exponent"] if is_tensor else ["self"], arguments, result)


@_rule("ldexp")
def _ldexp(arguments: Arguments, result: Tensor) -> Any:
    """With an integer exponent it fills a tensor like `self`. Else the power comes first."""
    x, exponent = arguments["self"], arguments["other"]
    if x.is_floating_point() and not exponent.is_floating_point():
        if _layout(x).sizes != _layout(result).sizes:
            return _iterate([x, exponent], result, lambda _: False)
        return _laid_out(result, preserved(_layout(x)))
    if x.dtype == torch.float32 or not x.is_floating_point():  # Its base is then a number.
        power = in_order(exponent, range(exponent.ndim))
    else:
        power = _laid_out(exponent, iterated([NUMBER, _layout(exponent)], hints(exponent.shape)))
    return _pointwise(["self", "other"], {"self": x, "other": power}, result)


@_rule(
    """clone _to_copy empty_like full_like ones_like zeros_like hardtanh nan_to_num deg2rad
    rad2deg flip"""
)
def _like_operand(arguments: Arguments, result: Tensor) -> Tensor:
    if arguments.get("memory_format") not in (None, torch.preserve_format):
        return result
    return _laid_out(result, preserved(_layout(_first(arguments))))


# Other ops.


@_rule("masked_fill nll_loss2d_forward")
def _contiguous(_: Arguments, results: Any) -> Any:
    return _each(results, lambda each: in_order(each, range(each.ndim)))


@_rule("roll")
def _roll(arguments: Arguments, result: Tensor) -> Tensor:
    """The CPU joins two slices for each dimension, so `cat` picks the layout."""
    rolled, shifts, dims = arguments["self"], arguments["shifts"], arguments["dims"]
    if rolled.device.type != "cpu" or rolled.ndim not in (4, 5) or not dims:
        return result
    sizes, strides = _layout(rolled)
    if 0 in sizes:
        return result
    rolled = rolled.new_empty_strided(sizes, strides)
    for shift, dim in zip(hints(shifts), dims, strict=True):
        start = -shift % sizes[dim]
        parts = rolled.narrow(dim, start, sizes[dim] - start), rolled.narrow(dim, 0, start)
        rolled = torch.cat(parts, dim)
    return _laid_out(result, _layout(rolled))


def _suggested_order(image: Tensor) -> Sequence[int]:
    is_plain = suggest_memory_format(image) == torch.contiguous_format
    return range(image.ndim) if is_plain else channels_last(image.ndim)


@_rule(
    """avg_pool2d avg_pool2d_backward max_pool2d_with_indices max_pool2d_with_indices_backward
    reflection_pad3d replication_pad3d channel_shuffle"""
)
def _like_image(arguments: Arguments, results: Any) -> Any:
    image = arguments["self"]
    if image.device.type != "cpu":
        return results
    return _each(results, lambda each: in_order(each, _suggested_order(image)))


@_rule(
    """native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_functional
    _native_batch_norm_legit_no_training"""
)
def _batch_norm(arguments: Arguments, results: Any) -> Any:
    image, *parameters = (each for each in arguments.values() if isinstance(each, Tensor))
    if image.device.type != "cpu":
        return results
    first, *rest = results
    order = range(image.ndim) if image.is_contiguous() else _suggested_order(image)
    # The saved statistics have the type of the parameters, which may be wider than the image's.
    saved = [_typed(each, (parameters or [image])[0].dtype) for each in rest[:2]]
    return in_order(first, order), *saved, *rest[2:]


@_rule("native_layer_norm native_group_norm")
def _mixed_norm(arguments: Arguments, results: Any) -> Any:
    """On the CPU, a norm of halves with f32 parameters saves its statistics in f32."""
    image, *parameters = (each for each in arguments.values() if isinstance(each, Tensor))
    if image.device.type != "cpu" or not parameters:
        return results
    first, *saved = results
    return first, *(_typed(each, parameters[0].dtype) for each in saved)


def _resize_gradient(arguments: Arguments) -> Tensor:
    gradient, sizes = arguments["grad_output"], arguments["input_size"]
    return gradient.new_empty_strided(sizes, dense_strides(sizes, _suggested_order(gradient)))


@functools.cache
def predictor_of(op: Any) -> Callable[[Arguments], Tensor] | None:
    """For the gradients that PyTorch cannot predict at all, since it takes their ops apart."""
    name = str(op)
    if name.startswith("aten.") and name.endswith("margin_loss_backward.default"):
        return lambda arguments: arguments["self"].new_empty(arguments["self"].shape)
    is_resize = name.startswith(("aten.upsample", "aten._upsample"))
    return _resize_gradient if is_resize and name.endswith("backward.default") else None


@functools.cache
def rule_of(op: Any) -> Rule | None:
    if not isinstance(op, torch._ops.OpOverload) or op.namespace != "aten":
        return None
    schema, name = op._schema, op.overloadpacket.__name__
    if (
        schema.is_mutable
        and "batch_norm" not in name
        or any(each.is_out for each in schema.arguments)
    ):
        return None
    if name in RULES:
        return RULES[name]
    if torch.Tag.pointwise not in op.tags or any(each.alias_info for each in schema.returns):
        return None
    if not all(isinstance(each.type, torch.TensorType) for each in schema.returns):
        return None
    # Eager wraps a binary op's number in a tensor. Other numbers are only parameters.
    names = [
        each.name
        for each in schema.arguments
        if "Tensor" in str(each.type) or each.name in ("self", "other")
    ]
    return functools.partial(_pointwise, names)


def follows_first_operand(in_place: Any) -> bool:
    """Whether the op's out-of-place form is known to keep the layout of a dense first operand."""
    name = in_place.overloadpacket.__name__.removesuffix("_")
    is_pointwise = torch.Tag.pointwise in in_place.tags and RULES.get(name) is not _contiguous
    return is_pointwise or name in ("copy", "fill", "zero")
