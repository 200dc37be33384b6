"""PyTorch as the host of a compiled graph: what the plan asks of it, and the ways back to eager."""

import collections
import functools
import math
import operator
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Interpreter, Node

from npu_mlir import _C, _calls, _layouts, _predictions, _views
from npu_mlir._translate import CPU, Translator, source_line

aten = torch.ops.aten
guards: Any = torch._C._dynamo.guards  # Inductor's helpers, which skip the dispatcher.

allocate_on_cpu = guards._empty_strided_cpu


class _InPyTorch(Interpreter):
    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        # Tracing turns a reshape into a view, by strides that may be wrong.
        is_view = target in (aten.view.default, aten._unsafe_view.default)
        return (torch.reshape if is_view else target)(*args, **kwargs)


def run_in_pytorch(module: GraphModule, inputs: Sequence[Any], known: Any = None) -> Any:
    """`known` has the answers of nodes that have run already."""
    interpreter = _InPyTorch(module)
    interpreter.extra_traceback = False
    return interpreter.run(*inputs, initial_env=known, enable_io_processing=False)


def tracked_view(owner: torch.Tensor, sizes: Any, strides: Any, offset: int) -> torch.Tensor:
    return owner.as_strided(sizes, strides, owner.storage_offset() + offset)


def alias_on(device: torch.device) -> Callable[..., torch.Tensor]:
    # torch_npu's tensors carry a description that only its own ops copy.
    return guards._reinterpret_tensor if device.type in ("cpu", "cuda") else tracked_view


def _is_sole(tensor: torch.Tensor) -> bool:
    return bool(torch._C._storage_Use_Count(tensor.untyped_storage()._cdata) == 2)  # With this one.


def _from_pool(
    sizes: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype
) -> torch.Tensor:
    """For what the program never sees, since such a storage cannot be resized."""
    block = torch.from_dlpack(_C.allocate(math.prod(sizes) * dtype.itemsize))
    return guards._reinterpret_tensor(block.view(dtype), sizes, strides, 0)  # type: ignore[no-any-return]


def _check_write_to_inference_tensor() -> None:
    if not torch.is_inference_mode_enabled():
        raise RuntimeError(
            "Inplace update to inference tensor outside InferenceMode is not allowed."
        )


def _leaves_a_trace(node: Node) -> bool:
    """Whether running it twice may differ from running it once."""
    if node.op != "call_function" or node.target is operator.getitem or _calls.is_number(node):
        return False
    effects = _calls.effects_of(node, [])
    tags = getattr(node.target, "tags", ())
    return effects is None or bool(effects.writes) or torch.Tag.nondeterministic_seeded in tags


def _can_be_repeated(module: GraphModule) -> bool:
    """Like PyTorch, this takes a custom op whose schema writes nothing to be pure."""
    examples = (node.meta.get("val") for node in module.graph.find_nodes(op="placeholder"))
    inputs = [each for each in examples if isinstance(each, torch.Tensor)]
    for node in filter(_leaves_a_trace, module.graph.nodes):
        if torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()):
            return False
        if _calls.is_custom(node.target) and not node.is_impure():
            continue
        if not _calls.writes_first_argument(node) or any(
            each.layout != torch.strided or _layouts.share_storage(node.meta["val"], each)
            for each in inputs
        ):
            return False
    return True


class WrongStrides(RuntimeError):
    """A custom op's fake kernel misled tracing. The run has changed nothing."""


def _pick(value: Any, position: int) -> Any:
    return value[position] if isinstance(value, list | tuple) else value


def _base(node: Node) -> Node:
    """The node that has made this one's memory."""
    while _views.is_view(node.target) or _calls.writes_first_argument(node):
        node = node.all_input_nodes[0]
    return node


class _Surprises:
    """What to do when a call gives something else than tracing predicted."""

    def __init__(self, translator: Translator, can_start_over: bool) -> None:
        self.module, self.can_start_over = translator.module, can_start_over
        self.calls, self.compiled = translator.calls, translator.compiled
        self.orders = functools.lru_cache(maxsize=16)(self._find_orders)

    @functools.cached_property
    def can_be_repeated(self) -> bool:
        return self.can_start_over and _can_be_repeated(self.module)

    def replace(self, number: int, position: int, value: Any, sequence: Any) -> Any:
        """Eager does the work if it can take it up from the start. If not, the value is cast."""
        node = self.calls[number]
        predicted = node.meta["val"]
        earlier = [each for each in self.module.graph.nodes if each < node]
        writes = getattr(getattr(node.target, "_schema", None), "is_mutable", False)
        if self.can_start_over and not writes and not any(map(_leaves_a_trace, earlier)):
            raise _C.StartOver({node: sequence if isinstance(predicted, list | tuple) else value})
        predicted, where = _pick(predicted, position), ":".join(source_line(node))
        if not isinstance(value, torch.Tensor):
            raise RuntimeError(f"{where}: {node.target} gave {value!r}, which kernels cannot take")
        if value.dtype != predicted.dtype:
            message = (
                f"{where}: {node.target} gave {value.dtype}, but tracing said {predicted.dtype}"
            )
            warnings.warn(f"{message}; npu_mlir converts it. Mend its fake kernel.", stacklevel=1)
        return value.to(predicted.dtype, copy=True)

    def in_pytorch(self, inputs: list[Any], reason: Exception) -> Any:
        known = reason.args[0] if isinstance(reason, _C.StartOver) else None
        return run_in_pytorch(self.module, inputs, known)

    def _find_orders(
        self, seen: tuple[tuple[int, int, tuple[int, ...]], ...]
    ) -> dict[int, list[int]]:
        """The outputs of kernels that eager would have laid out otherwise."""
        real = {(self.calls[number], position): order for number, position, order in seen}
        outputs: Any = self.module.graph.output_node().args[0]
        compiled = set(self.compiled)
        for call in self.calls:
            if _calls.is_custom(call.target) and call.is_impure():  # It may have joined storages.
                compiled -= {*map(_base, call.all_input_nodes)}
        values = _predictions.predict_again(self.module, real)
        orders = {}
        made = (n for n in outputs if isinstance(n, Node) and torch.is_tensor(values[n]))
        bases = {node: base for node in made if (base := _base(node)) in compiled}
        traced_sharers = collections.Counter(bases.values())
        real_sharers = collections.Counter(_layouts.storage_of(values[node]) for node in bases)
        for i, node in enumerate(outputs):
            # A copy of one view would no longer share its memory with the others.
            if node not in bases or real_sharers[_layouts.storage_of(values[node])] > 1:
                continue
            order = _layouts.dense_order(values[node])
            is_as_traced = order == _layouts.dense_order(node.meta["val"])
            if order is not None and (traced_sharers[bases[node]] > 1 or not is_as_traced):
                orders[i] = order
        return orders

    def relayout(self, outputs: tuple[Any, ...], surprises: list[Any]) -> tuple[Any, ...]:
        for node in (self.calls[number] for number, _, _ in surprises):
            if _calls.is_custom(node.target) and self.can_be_repeated:
                where = ":".join(source_line(node))
                raise WrongStrides(
                    f"{where}: the fake kernel of {node.target} has the wrong strides"
                )
        seen = tuple(
            (number, position, tuple(_layouts.order_of([0] * len(strides), strides)))
            for number, position, strides in surprises
            if position >= 0 or _calls.is_custom(self.calls[number].target)  # Tracing knows `t_`.
        )
        results = [*outputs]
        for i, order in self.orders(seen).items():
            old = outputs[i]
            new = old.new_empty_strided(old.shape, _layouts.dense_strides(old.shape, order)).copy_(
                old
            )
            results = [new if each is old else each for each in results]
        return tuple(results)


def host_of(translator: Translator, can_start_over: bool) -> _C.Host:
    surprises = _Surprises(translator, can_start_over)
    return _C.Host(
        tuple(translator.callees),
        tuple(translator.outputs),
        tuple(translator.constants),
        alias_on(translator.device),
        tracked_view,
        torch._C._increment_version,
        _check_write_to_inference_tensor,
        _is_sole,
        _from_pool if translator.device == CPU else None,
        surprises.replace,
        surprises.relayout,
        surprises.in_pytorch,
    )
