"""Corrects what PyTorch's tracing predicts of an op's results, where eager gives something else."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._prims_common import suggest_memory_format
from torch._subclasses import FakeTensor
from torch.fx import GraphModule, Node, map_arg

from npu_mlir._layouts import dense_order, dense_strides, hints
from npu_mlir._torch_npu import cast_options

aten = torch.ops.aten

Correction = Callable[[Any, Sequence[Any], Any], Any]


def _laid_out(tensor: torch.Tensor, order: Sequence[int], dtype: Any = None) -> torch.Tensor:
    strides = dense_strides(tensor.shape, order)
    if hints(strides) == hints(tensor.stride()) and dtype in (None, tensor.dtype):
        return tensor
    return tensor.new_empty_strided(tensor.shape, strides, dtype=dtype)


def _is_outside(sizes: list[int], strides: list[list[int]], a: int, b: int) -> bool | None:
    """Whether dimension `a` lies outside `b` in the first operand that can tell."""
    for own in strides:
        if own[a] and own[b] and (own[a] != own[b] or sizes[a] > sizes[b]):
            return own[a] >= own[b]
    return None


def _iterator_order(sizes: list[int], strides: list[list[int]]) -> list[int]:
    """As TensorIterator sorts dimensions. An operand's stride is 0 where it broadcasts."""
    inner_first = [*reversed(range(len(sizes)))]
    for start in range(1, len(sizes)):
        moving = start
        for other in reversed(range(start)):
            is_outside = _is_outside(sizes, strides, inner_first[other], inner_first[moving])
            if is_outside:
                inner_first[other], inner_first[moving] = inner_first[moving], inner_first[other]
                moving = other
            elif is_outside is not None:
                break
    return inner_first[::-1]


def _broadcast_strides(tensor: torch.Tensor, sizes: list[int], is_converted: bool) -> list[int]:
    own, strides = hints(tensor.shape), hints(tensor.stride())
    if is_converted and dense_order(tensor) is None:
        strides = dense_strides(own, _iterator_order(own, [strides]))
    lead = len(sizes) - len(own)
    return [0] * lead + [
        s if n == sizes[lead + i] else 0 for i, (n, s) in enumerate(zip(own, strides, strict=True))
    ]


def _is_in_order(tensor: torch.Tensor, order: list[int]) -> bool:
    sizes, strides = hints(tensor.shape), hints(tensor.stride())
    pairs = zip(sizes, strides, dense_strides(sizes, order), strict=True)
    return all(size == 1 or stride == dense for size, stride, dense in pairs)


def _pointwise(op: Any, args: Sequence[Any], result: Any) -> Any:
    """These ops are one TensorIterator in eager, and several ops in tracing."""
    tensors = [each for each in args[:2] if isinstance(each, torch.Tensor)]
    sizes = hints(result.shape)
    plain, last = [*range(len(sizes))], [0, *range(2, len(sizes)), 1]
    if len(sizes) < 2 or 0 in sizes:
        return result
    is_uniform = (
        all(hints(each.shape) == sizes for each in tensors)
        and len(tensors) == ITERATED[op.overloadpacket]
    )
    for order in [plain, last][: 1 + (len(sizes) == 4)] if is_uniform else ():
        if all(_is_in_order(each, order) for each in tensors):
            return _laid_out(result, order)
    # On the CPU, an operand of another type is first copied to the common one.
    common = functools.reduce(
        torch.promote_types, [each.dtype for each in tensors if each.ndim] or [result.dtype]
    )
    common = common if result.dtype == torch.bool else result.dtype
    on_cpu = result.device.type == "cpu"
    strides = [_broadcast_strides(each, sizes, on_cpu and each.dtype != common) for each in tensors]
    return _laid_out(result, _iterator_order(sizes, strides))


def _batch_norm(_: Any, args: Sequence[Any], results: Any) -> Any:
    image, (first, *rest) = args[0], results
    if image.device.type != "cpu":
        return results
    is_last = not image.is_contiguous() and suggest_memory_format(image) != torch.contiguous_format
    order = [0, *range(2, image.ndim), 1] if is_last else [*range(image.ndim)]
    # The saved statistics have the type of the parameters, which may be wider than the image's.
    dtype = next((each.dtype for each in args[1:5] if isinstance(each, torch.Tensor)), image.dtype)
    saved = [_laid_out(each, [0], dtype) for each in rest[:2]]
    return _laid_out(first, order), *saved, *rest[2:]


def _mixed_norm(_: Any, args: Sequence[Any], results: Any) -> Any:
    """On the CPU, a norm of halves with f32 parameters saves its statistics in f32."""
    image, *parameters = (each for each in args if isinstance(each, torch.Tensor))
    if image.device.type != "cpu" or not parameters or parameters[0].dtype == image.dtype:
        return results
    first, *saved = results
    return first, *(each.new_empty(each.shape, dtype=parameters[0].dtype) for each in saved)


# How many operands each has.
ITERATED = {
    getattr(aten, name): 2
    for name in [
        "add",
        "sub",
        "mul",
        "div",
        "floor_divide",
        "fmod",
        "remainder",
        "copysign",
        "xlogy",
        "special_xlog1py",
        "atan2",
        "hypot",
        "maximum",
        "minimum",
        "fmax",
        "fmin",
        "heaviside",
        "logaddexp",
        "logaddexp2",
        "eq",
        "ne",
        "lt",
        "le",
        "gt",
        "ge",
        "logical_and",
        "logical_or",
        "logical_xor",
        "bitwise_and",
        "bitwise_or",
        "bitwise_xor",
        "bitwise_left_shift",
        "bitwise_right_shift",
    ]
}
CORRECTIONS: dict[Any, Correction] = {
    **dict.fromkeys(ITERATED, _pointwise),
    aten.native_layer_norm: _mixed_norm,
    aten.native_group_norm: _mixed_norm,
    aten.native_batch_norm: _batch_norm,
    aten._native_batch_norm_legit: _batch_norm,
    aten._native_batch_norm_legit_functional: _batch_norm,
    aten._native_batch_norm_legit_no_training: _batch_norm,
}


def _is_plainly_right(args: Sequence[Any], result: Any) -> bool:
    tensors = (each for each in (result, *args) if isinstance(each, torch.Tensor))
    return all(_is_in_order(each, [*range(each.ndim)]) for each in tensors)


@contextlib.contextmanager
def corrected(mode: Any) -> Iterator[None]:
    """While it lasts, `mode` predicts as eager does."""
    predict = mode.dispatch

    def dispatch(op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = predict(op, types, args, cast_options(op, args, kwargs))
        correct = CORRECTIONS.get(getattr(op, "overloadpacket", None))
        if correct is None or (kwargs and "out" in kwargs) or result is NotImplemented:
            return result
        if correct is _pointwise and (
            not isinstance(result, FakeTensor)
            or result.layout != torch.strided
            or _is_plainly_right(args, result)
        ):
            return result
        with mode:
            return correct(op, args, result)

    before = vars(mode).get("dispatch")
    vars(mode)["dispatch"] = dispatch
    try:
        yield
    finally:
        vars(mode).pop("dispatch")
        vars(mode).update({"dispatch": before} if before else {})


def predict_again(
    module: GraphModule, real: dict[tuple[Node, int], tuple[int, ...]]
) -> dict[Node, Any]:
    """Each node's value, given the real order of the dimensions of some results."""
    values = {node: node.meta.get("val") for node in module.graph.nodes}
    mode = next(each.fake_mode for each in values.values() if isinstance(each, FakeTensor))
    changed: set[Node] = set()
    guards = mode.shape_env.suppress_guards() if mode.shape_env else contextlib.nullcontext()
    with mode, corrected(mode), enable_python_dispatcher(), guards:
        for node in module.graph.nodes:
            if node.op == "call_function" and changed.intersection(node.all_input_nodes):
                op = (
                    torch.reshape
                    if node.target in (aten.view.default, aten._unsafe_view.default)
                    else node.target
                )
                args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
                values[node] = op(*args, **kwargs)
                changed.add(node)
            for (call, position), order in real.items():
                if call is node and isinstance(values[node], torch.Tensor):
                    values[node] = _laid_out(values[node], order)
                elif call is node:
                    values[node] = [
                        _laid_out(each, order) if i == position else each
                        for i, each in enumerate(values[node])
                    ]
                changed.update([node] * (call is node))
    return values
