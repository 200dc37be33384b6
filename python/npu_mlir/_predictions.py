"""Corrects what PyTorch's tracing predicts of an op's results, where eager gives something else."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses import FakeTensor
from torch.fx import GraphModule, Node, map_arg

from npu_mlir._calls import bind_values, nodes_in
from npu_mlir._layouts import is_hinted
from npu_mlir._result_rules import in_order, predictor_of, rule_of
from npu_mlir._torch_npu import cast_options

aten = torch.ops.aten


def _is_correctable(values: Any) -> bool:
    if isinstance(values, list | tuple):
        return all(map(_is_correctable, values))
    if not isinstance(values, torch.Tensor):
        return values is not NotImplemented
    return values.layout == torch.strided and not values.is_nested and is_hinted(values)


@contextlib.contextmanager
def corrected(mode: Any) -> Iterator[None]:
    """While it lasts, `mode` predicts as eager does."""
    predict = mode.dispatch

    def dispatch(op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if predictor := predictor_of(op):
            with mode:
                return predictor(bind_values(op, args, kwargs or {}))
        result = predict(op, types, args, cast_options(op, args, kwargs))
        rule = rule_of(op)
        if rule is None or not _is_correctable((result, args)):
            return result
        with mode:
            return rule(bind_values(op, args, kwargs or {}), result)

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
    """Each node's value, given the real order of the dimensions of some results.

    The position -1 - n stands for a call's operand n, to which it has given other memory.
    """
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
                if call is node and position < 0:
                    operand = nodes_in((node.args, node.kwargs))[-1 - position]
                    values[operand] = in_order(values[operand], order)
                    changed.add(operand)
                elif call is node and isinstance(values[node], torch.Tensor):
                    values[node] = in_order(values[node], order)
                elif call is node:
                    values[node] = [
                        in_order(each, order) if i == position else each
                        for i, each in enumerate(values[node])
                    ]
                changed.update([node] * (call is node))
    return values
