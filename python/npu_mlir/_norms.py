"""Translates layer, RMS, group and batch norms, and their gradients."""

from collections.abc import Sequence

import torch

from npu_mlir._layouts import dense_order, dense_strides, hints
from npu_mlir._mlir import Unsupported, Value
from npu_mlir._ops import Call, translates
from npu_mlir._terms import Term, example_of, finish, number, wide

Results = list[Value | None]


def _input(call: Call) -> Term:
    """Eager takes parameters of the input's type, or f32 ones beside a half."""
    example = example_of(call, "input")
    names = ("weight", "bias", "running_mean", "running_var")
    types = {example_of(call, name).dtype for name in names if call.arguments.get(name) is not None}
    is_mixed = types == {torch.float32} and example.dtype in (torch.float16, torch.bfloat16)
    if types - {example.dtype} and not (is_mixed and example.device.type == "cpu"):
        raise Unsupported("its parameters have another type")
    source = wide(call, "input")
    if 0 in source.dims:
        raise Unsupported("it has no elements")
    return source


def _optional(call: Call, name: str) -> Term | None:
    return None if call.arguments.get(name) is None else wide(call, name)


def _affine(x: Term, scale: Term | None, shift: Term | None) -> Term:
    if scale is not None and shift is not None:
        return x.apply("fma", scale, shift)
    return x * scale if scale is not None else x + shift if shift is not None else x


def _moments(x: Term, axes: Sequence[int]) -> tuple[Term, Term]:
    mean = x.reduce("mean", axes)
    deviation = x - mean
    return mean, (deviation * deviation).reduce("mean", axes)


def _inverse_root(call: Call, variance: Term) -> Term:
    return (variance + number(call, "eps")).apply("rsqrt")


def _wanted(call: Call, *gradients: Term | None) -> Results:
    mask = call.arguments["output_mask"]
    pairs = zip(gradients, mask, strict=True)
    return finish(call, *(gradient if is_wanted else None for gradient, is_wanted in pairs))


def _last_axes(call: Call, x: Term) -> tuple[range, range]:
    """Those that tell the rows apart, and those of one row."""
    first = x.rank - len(call.arguments["normalized_shape"])
    return range(first), range(first, x.rank)


@translates("native_layer_norm")
def _layer_norm(call: Call) -> Results:
    x = _input(call)
    mean, variance = _moments(x, _last_axes(call, x)[1])
    scale = _inverse_root(call, variance)
    y = _affine((x - mean) * scale, _optional(call, "weight"), _optional(call, "bias"))
    return finish(call, y, mean, scale)


@translates("native_layer_norm_backward")
def _layer_norm_backward(call: Call) -> Results:
    x, gradient, scale = _input(call), wide(call, "grad_out"), wide(call, "rstd")
    rows, row = _last_axes(call, x)
    normal = (x - wide(call, "mean")) * scale
    weighted = _affine(gradient, _optional(call, "weight"), None)
    along = normal * (weighted * normal).reduce("mean", row)
    return _wanted(
        call,
        (weighted - weighted.reduce("mean", row) - along) * scale,
        (gradient * normal).reduce("sum", rows, keeps=False),
        gradient.reduce("sum", rows, keeps=False),
    )


@translates("_fused_rms_norm")
def _rms_norm(call: Call) -> Results:
    x = _input(call)
    square = (x * x).reduce("mean", _last_axes(call, x)[1])
    eps = torch.finfo(torch.float64 if x.value.element == "f64" else torch.float32).eps
    scale = (square + (eps if call.arguments["eps"] is None else number(call, "eps"))).apply(
        "rsqrt"
    )
    return finish(call, _affine(x * scale, _optional(call, "weight"), None), scale)


@translates("_fused_rms_norm_backward")
def _rms_norm_backward(call: Call) -> Results:
    x, gradient, scale = _input(call), wide(call, "grad_out"), wide(call, "rstd")
    rows, row = _last_axes(call, x)
    if scale.rank != x.rank:
        raise Unsupported("its statistics have another shape")
    normal = x * scale
    weighted = _affine(gradient, _optional(call, "weight"), None)
    return _wanted(
        call,
        (weighted - normal * (weighted * normal).reduce("mean", row)) * scale,
        (gradient * normal).reduce("sum", rows, keeps=False),
    )


class _Groups:
    """A group norm works on batch x group x channel x pixels."""

    def __init__(self, call: Call) -> None:
        source, count = _input(call), call.arguments["group"]
        channels = source.dims[1]
        if channels is None or not isinstance(count, int):
            raise Unsupported("its channels are not known")
        self.call, self.sizes = call, (count, channels // count)
        self.x = source.split(1, self.sizes)
        self.pixels = range(3, self.x.rank)

    def parameter(self, name: str) -> Term | None:
        given = _optional(self.call, name)
        return None if given is None else given.split(0, self.sizes).padded(len(self.pixels))

    def saved(self, name: str) -> Term:
        return wide(self.call, name).padded(1 + len(self.pixels))


@translates("native_group_norm")
def _group_norm(call: Call) -> Results:
    groups = _Groups(call)
    x, weight, bias = groups.x, groups.parameter("weight"), groups.parameter("bias")
    order = dense_order(example_of(call, "input"))
    if order and order[-1] == 1 and groups.pixels:
        # With the channels last, a group is many short runs, but each channel is a column.
        means, variances = _moments(x, groups.pixels)
        mean, between = _moments(means, [2])
        scale = _inverse_root(call, variances.reduce("mean", [2]) + between)
        factor = _affine(scale, weight, None)
        y = _affine(x, factor, _affine(-mean, factor, bias))
    else:
        mean, variance = _moments(x, [2, *groups.pixels])
        scale = _inverse_root(call, variance)
        y = _affine((x - mean) * scale, weight, bias)
    return finish(call, y.join(1, 2), mean.join(1, x.rank - 1), scale.join(1, x.rank - 1))


@translates("native_group_norm_backward")
def _group_norm_backward(call: Call) -> Results:
    groups = _Groups(call)
    gradient, pixels = wide(call, "grad_out").split(1, groups.sizes), groups.pixels
    weight, scale = groups.parameter("weight"), groups.saved("rstd")
    deviation = groups.x - groups.saved("mean")
    product = gradient * deviation
    shift, slope = (
        _affine(each.reduce("mean", pixels), weight, None).reduce("mean", [2]) * scale
        for each in (gradient, product)
    )
    totals = product.reduce("sum", pixels) * scale, gradient.reduce("sum", pixels)
    scaled = gradient * _affine(scale, weight, None)
    return _wanted(
        call,
        (scaled - _affine(deviation, slope * scale * scale, shift)).join(1, 2),
        *(each.reduce("sum", [0, *pixels], keeps=False).join(0, 2) for each in totals),
    )


def _is_plain_image(example: torch.Tensor) -> bool:
    """Whether it is contiguous, or channels-last."""
    sizes, strides = hints(example.shape), hints(example.stride())
    orders = [[*range(len(sizes))]] + [[0, *range(2, len(sizes)), 1]] * (len(sizes) > 3)
    return any(
        all(n == 1 or a == b for n, a, b in zip(sizes, strides, dense, strict=True))
        for dense in (dense_strides(sizes, order) for order in orders)
    )


class _Channels:
    """A batch norm has a number for each entry of dimension 1."""

    def __init__(self, call: Call) -> None:
        self.call, self.x = call, _input(call)
        self.others = [0, *range(2, self.x.rank)]

    def spread(self, each: Term) -> Term:
        return each.padded(self.x.rank - 2)

    def optional(self, name: str) -> Term | None:
        given = _optional(self.call, name)
        return None if given is None else self.spread(given)

    def reduce(self, each: Term, name: str, *others: int) -> Term:
        return each.reduce(name, self.others, *others, keeps=False)


def _batch_norm_of_running_statistics(call: Call) -> Results:
    channels = _Channels(call)
    factor = _affine(
        (wide(call, "running_var") + number(call, "eps")).apply("sqrt").apply("reciprocal"),
        _optional(call, "weight"),
        None,
    )
    shift = _affine(-wide(call, "running_mean"), factor, _optional(call, "bias"))
    y = _affine(channels.x, channels.spread(factor), channels.spread(shift))
    if not call.result[0].is_cpu:  # A device subtracts the mean first, and saves statistics.
        deviation = channels.x - channels.spread(wide(call, "running_mean"))
        y = _affine(deviation, channels.spread(factor), channels.optional("bias"))
        return finish(call, y, *[None] * (len(call.result) - 1))
    if any(each.shape != (0,) for each in call.result[1:3]):
        raise Unsupported("it saves statistics")
    nothing = Term(y.body, y.body.op("full", [y.body.number(0)], "f32", (0,)))
    kept = [wide(call, name) for name in ("running_mean", "running_var")][: len(call.result) - 3]
    return finish(call, y, nothing, nothing, *kept)


@translates(
    "native_batch_norm",
    "_native_batch_norm_legit",
    "_native_batch_norm_legit_functional",
    "_native_batch_norm_legit_no_training",
)
def _batch_norm(call: Call) -> Results:
    example = example_of(call, "input")
    if example.is_cpu and not _is_plain_image(example):
        raise Unsupported("eager has another formula for this layout")
    if not call.arguments.get("training"):
        if call.arguments.get("running_mean") is None:
            raise Unsupported("it has no statistics")
        return _batch_norm_of_running_statistics(call)
    channels = _Channels(call)
    x = channels.x
    mean = channels.reduce(x, "mean")
    scale = _inverse_root(call, channels.reduce(x, "var", 0))
    factor = channels.spread(_affine(scale, _optional(call, "weight"), None))
    y = _affine(x - channels.spread(mean), factor, channels.optional("bias"))
    moved = {}
    if call.arguments.get("running_mean") is not None:
        for name, new in (("running_mean", mean), ("running_var", channels.reduce(x, "var", 1))):
            moved[name] = wide(call, name).apply("lerp", new, number(call, "momentum"))
    if call.name.endswith("functional"):
        return finish(call, y, mean, scale, *moved.values())
    for name, new in moved.items():
        element = call.reader.read(call.arguments[name]).element
        call.reader.write(call.arguments[name], new.to(element).value)
    return finish(call, y, mean, scale)


@translates("cudnn_batch_norm")
def _cudnn_batch_norm(call: Call) -> Results:
    if call.arguments["training"] or call.arguments["running_mean"] is None:
        raise Unsupported("its gradient needs what cuDNN saves")
    arguments = {**call.arguments, "eps": call.arguments["epsilon"]}
    return _batch_norm_of_running_statistics(call._replace(arguments=arguments))


@translates("native_batch_norm_backward")
def _batch_norm_backward(call: Call) -> Results:
    channels, gradient = _Channels(call), wide(call, "grad_out")
    names = (
        ("save_mean", "save_invstd") if call.arguments["train"] else ("running_mean", "running_var")
    )
    if any(call.arguments[name] is None for name in names):
        raise Unsupported("it has no statistics")
    mean, scale = (wide(call, name) for name in names)
    if not call.arguments["train"]:
        scale = _inverse_root(call, scale)
    deviation = channels.x - channels.spread(mean)
    product, centred = gradient * deviation, gradient
    if call.arguments["train"]:
        slope = channels.spread(channels.reduce(product, "mean") * scale * scale)
        shift = channels.spread(channels.reduce(gradient, "mean"))
        centred = gradient - _affine(deviation, slope, shift)
    return _wanted(
        call,
        centred * channels.spread(_affine(scale, _optional(call, "weight"), None)),
        channels.reduce(product, "sum") * scale,
        channels.reduce(gradient, "sum"),
    )
