"""Sees each op that PyTorch runs, and has memory saved before an op first writes to it."""

import contextlib
import os
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch._C import DispatchKey
from torch._ops import HigherOrderOperator, OperatorBase, OpOverload
from torch._subclasses import FakeTensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map

from npu_mlir import _calls
from npu_mlir._state import Undo, has_own_dispatch, is_leaf, storage_of

MACHINERY = (torch.__path__[0] + os.sep, os.path.dirname(__file__) + os.sep, "<eval_with_key>")
BUILT_IN = ("aten", "prims", "prim", "profiler")


class Layout(NamedTuple):
    """All of a tensor but its elements."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device


class Caller(NamedTuple):
    place: str
    module: torch.nn.Module | None


class EagerOp(NamedTuple):
    """An op that ran outside any graph, on operands that are laid out in one way."""

    op: OpOverload
    arguments: Any  # Its args and kwargs, with a Layout for each tensor.
    results: Any
    callers: list[Caller]


def caller() -> Caller:
    """The innermost line that is not PyTorch's, and the innermost module."""
    place, module = "", None
    frame: FrameType | None = sys._getframe(1)
    while frame and not (place and module is not None):
        code = frame.f_code
        if not place and not code.co_filename.startswith(MACHINERY):
            place = f"{code.co_filename}:{frame.f_lineno}"
        if module is None and code is torch.nn.Module._call_impl.__code__:
            module = frame.f_locals["self"]
            module = None if isinstance(module, torch.fx.GraphModule) else module
        frame = frame.f_back
    return Caller(place or "unknown", module)


def has_no_data(tensor: torch.Tensor) -> bool:
    return tensor.is_meta or isinstance(tensor, FakeTensor)


def _tensors(value: Any) -> list[torch.Tensor]:
    return [each for each in tree_leaves(value) if isinstance(each, torch.Tensor)]


def _described(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    if value.layout != torch.strided or value.is_nested:
        return Layout((value.numel(),), (1,), value.dtype, value.device)
    return Layout(tuple(value.shape), value.stride(), value.dtype, value.device)


def _written(op: OpOverload, args: Any, kwargs: Any) -> list[torch.Tensor]:
    return _tensors(
        [
            args[i] if i < len(args) else kwargs.get(argument.name)
            for i, argument in enumerate(op._schema.arguments)
            if _calls.may_write(op, argument)
        ]
    )


class NeedsData(Exception):
    """The program went by the value of a tensor that has none."""


class Watcher(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, undo: Undo) -> None:
        super().__init__()
        self.undo = undo
        self.ops: dict[str, EagerOp] = {}
        self.opaque: list[tuple[str, Caller]] = []  # Ops whose insides could not be seen.
        self.stop: tuple[str, Caller] | None = None  # The op that ended the run, for want of data.
        self.thread = threading.local()

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # Otherwise, Dynamo would compile nothing.

    @contextlib.contextmanager
    def recording(self, records: bool) -> Iterator[None]:
        before = getattr(self.thread, "records", True)
        self.thread.records = records
        try:
            yield
        finally:
            self.thread.records = before

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if isinstance(op, HigherOrderOperator):
            return self._run_higher_order(op, args, kwargs)
        if any(has_own_dispatch(each) and each is not FakeTensor for each in types):
            return NotImplemented  # The subclass goes first, and then we see the ops that it runs.
        composite = DispatchKey.CompositeImplicitAutograd  # Inference mode hands these over whole.
        if op.namespace != "prim" and torch._C._dispatch_has_kernel_for_dispatch_key(
            op.name(), composite
        ):
            with self:
                return op._op_dk(composite, *args, **kwargs)
        tensors = _tensors((args, kwargs))
        self._keep_state(op, tensors, args, kwargs)
        arguments = tree_map(_described, (args, kwargs))
        results = self._run(op, tensors, args, kwargs)
        self._note_new_memory(tensors, results)
        if getattr(self.thread, "records", True) and _does_work(op, tensors, results):
            self._record(op, arguments, tree_map(_described, results))
        return results

    def _keep_state(self, op: Any, tensors: list[torch.Tensor], args: Any, kwargs: Any) -> None:
        for tensor in _written(op, args, kwargs):
            self.undo.keep_memory(tensor)
        for tensor in tensors:
            if tensor.requires_grad and is_leaf(tensor):
                self.undo.keep_tensor(tensor)
        if torch.Tag.nondeterministic_seeded in op.tags and not any(map(has_no_data, tensors)):
            for device in {kwargs.get("device"), *(each.device for each in tensors)} - {None}:
                self.undo.keep_device_generator(device)
            for generator in (*args, *kwargs.values()):
                if isinstance(generator, torch.Generator):
                    self.undo.keep_generator(generator)

    def _run(self, op: Any, tensors: list[torch.Tensor], args: Any, kwargs: Any) -> Any:
        lacks_data = any(map(has_no_data, tensors))
        if op.namespace not in BUILT_IN and lacks_data:
            self.opaque.append((str(op), caller()))
        elif op.namespace not in BUILT_IN and tensors:
            # A custom op may run others, which show only if we are back in place for its body.
            keys = torch._C._dispatch_keys(tensors[0])
            keys &= torch._C._dispatch_keyset_full_after(DispatchKey.Python)
            with self, self.recording(True):
                return op.redispatch(keys, *args, **kwargs)
        try:
            return op(*args, **kwargs)
        except (RuntimeError, NotImplementedError) as error:
            reads_data = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
            copies_out = op is torch.ops.aten._to_copy.default and "device" in kwargs
            if lacks_data and (copies_out or reads_data.intersection(op.tags)):
                self.stop = str(op), caller()
                raise NeedsData from error
            raise

    def _run_higher_order(self, op: Any, args: Any, kwargs: Any) -> Any:
        def watched(function: Any) -> Any:
            if not callable(function) or isinstance(function, OperatorBase | type):
                return function

            def run(*args: Any, **kwargs: Any) -> Any:
                with self:
                    return function(*args, **kwargs)

            return run

        args = tuple(map(watched, args))
        if op.name() == "cond" and isinstance(args[0], torch.Tensor) and args[0].is_meta:
            return args[1](*args[3])  # The graph holds both branches, and their results look alike.
        if not any(map(callable, args)):  # Such as a Triton kernel, which may write to any operand.
            for tensor in _tensors((args, kwargs)):
                self.undo.keep_memory(tensor)
        return op(*args, **kwargs)

    def _note_new_memory(self, tensors: list[torch.Tensor], results: Any) -> None:
        address: Callable[[Any], Any] = lambda tensor: getattr(storage_of(tensor), "_cdata", None)
        self.undo.memories |= {*map(address, _tensors(results))} - {*map(address, tensors)}

    def _record(self, op: OpOverload, arguments: Any, results: Any) -> None:
        key = repr((op, tree_flatten(arguments)[0]))
        self.ops.setdefault(key, EagerOp(op, arguments, results, [])).callers.append(caller())


def _does_work(op: OpOverload, tensors: list[torch.Tensor], results: Any) -> bool:
    is_view = op.is_view or torch.Tag.inplace_view in op.tags or op.name() == "aten::_unsafe_view"
    return not is_view and op.namespace != "prim" and bool(tensors or _tensors(results))
