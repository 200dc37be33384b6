"""Runs a compiled graph with each kernel checked, and has PyTorch stand in for those that differ.

There are two checks. Each launch is compared with the same kernel in PyTorch's own ops, which finds
the faults of an emitter, a vendor's compiler or a chip. And the graph's own ops run in eager beside
the plan (see _shadow.py), which finds those of the translation and the passes.
"""

import contextlib
import copy
import functools
import itertools
import linecache
import tempfile
import types
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch.fx import Node

from npu_mlir import _C, _host, _reproducer, _torch_npu, _triton
from npu_mlir._compare import difference, nudged, nudged_terms
from npu_mlir._launches import HOST_LOOP, Launch, Launches
from npu_mlir._report import CheckWarning, short_place
from npu_mlir._shadow import Mismatch, Shadow, is_watched
from npu_mlir._translate import Translator, source_line

if TYPE_CHECKING:
    from npu_mlir._C import _View

MOST_LINES = 8
TRIALS = ((1, 0), (-1, 0), (1, 1), (-1, 1))  # A direction and a pattern, for each nudged run.


def _copy(value: Any) -> Any:
    """With the same strides."""
    if not isinstance(value, torch.Tensor) or not value.numel():
        return value
    reach = 1 + sum((n - 1) * step for n, step in zip(value.shape, value.stride(), strict=True))
    return value.as_strided([reach], [1]).clone().as_strided(value.shape, value.stride())


def _with_nudges(form: Any, inexact: list[str], direction: int, pattern: int) -> Any:
    """A kernel's form in PyTorch's ops, with each inexact step moved a little."""
    patterns = itertools.count(pattern + 1, pattern + 1)
    nudge = lambda value: nudged(value, direction, next(patterns))

    def fold(value: Any, sizes: Any, axes: Any, combine: Any, *rest: Any) -> Any:
        if combine in (torch.add, torch.mul):
            value = nudged_terms(value, direction, next(patterns))
        return form.__globals__["fold_loop"](value, sizes, axes, combine, *rest)

    functions = dict(vars(torch))
    for name in functions.keys() & inexact:
        functions[name] = lambda *args, name=name: nudge(getattr(torch, name)(*args))
    names = form.__globals__ | {"torch": types.SimpleNamespace(**functions), "fold_loop": fold}
    return types.FunctionType(form.__code__, names)


def _source_lines(nodes: Sequence[Node]) -> list[str]:
    ops: dict[tuple[str, str], list[str]] = {}
    for node in nodes:
        ops.setdefault(source_line(node), []).append(str(node.target))
    lines = []
    for (path, line), names in [*ops.items()][:MOST_LINES]:
        lines.append(f"  {short_place(path)}:{line}: {', '.join(dict.fromkeys(names))}")
        if code := linecache.getline(path, int(line)).strip():
            lines.append(f"    {code}")
    return lines + ["  ..."] * (len(ops) > MOST_LINES)


def _is_capturing(device: torch.device) -> bool:
    """A recording cannot wait for values."""
    return bool(getattr(torch.get_device_module(device), "is_current_stream_capturing", bool)())


class Checker:
    """Takes the place of `usual`, a Call. `call_for` makes another with a translator's callees."""

    class Case(NamedTuple):
        target: str | None
        folder: Path | None  # For the reproducer.
        every_call: bool  # If not, only the first call is checked, and each kernel only once.

    def __init__(
        self,
        translator: Translator,
        launches: Launches,
        usual: Any,
        call_for: Callable[[Translator], _C.Call],
        case: Case,
    ) -> None:
        self.translator, self.launches, self.case = translator, launches, case
        self.usual, self.call_for = usual, call_for
        self.is_due = True
        self.has_warned = False
        self.replaced: set[int] = set()  # The kernels that PyTorch runs.
        self.is_replaced = False  # PyTorch runs the whole graph.
        self.forms: dict[int, Callable[..., Any]] = {}

    def run(self, *inputs: Any) -> Any:
        if self.is_due or self.is_replaced:
            return self.run_emptying([*inputs])
        return self.usual.run(*inputs)

    def run_emptying(self, inputs: list[Any]) -> Any:
        if self.is_replaced:
            return _host.run_in_pytorch(self.translator.module, inputs)
        if not self.is_due or _is_capturing(self.translator.device):
            return self.usual.run_emptying(inputs)
        run = _Run(self)
        outputs = run.run(inputs)
        self.is_due = self.case.every_call
        if self.replaced:
            self.usual = self.call_for(self.translator).watched(self.stand_in)
        if run.message:  # Only now, since a filter may turn it into an exception.
            warnings.warn(run.message, CheckWarning, stacklevel=1)
        return outputs

    @functools.cached_property
    def kernels(self) -> _C.Kernels:
        return _C.Kernels(self.launches.source)

    def in_pytorch(self, kernel: int) -> Callable[..., Any]:
        if kernel not in self.forms:
            self.forms[kernel] = _triton._import(self.kernels.in_pytorch(kernel)).run
        return self.forms[kernel]

    @contextlib.contextmanager
    def operands(self, launch: Launch, views: list["_View"], writes: bool) -> Iterator[list[Any]]:
        written = self.kernels.first_destination(launch.kernel) if writes else len(views)
        with _torch_npu.in_plain_memory(views, written) as plain:
            pairs = zip(map(_triton._tensor, plain), launch.is_tensor, strict=True)
            yield [value if is_tensor else value.item() for value, is_tensor in pairs]

    def stand_in(
        self, position: int, kernel: int, views: list["_View"]
    ) -> Callable[[], Any] | None:
        if kernel not in self.replaced:
            return lambda: None
        with self.operands(self.launches.at(position, kernel), views, writes=True) as operands:
            self.in_pytorch(kernel)(*operands)
        return None


class _Run:
    """One checked call."""

    def __init__(self, checker: Checker) -> None:
        self.checker, self.launches = checker, checker.launches
        inexact = {node for each in self.launches.all if each.inexact for node in each.nodes}
        self.shadow = Shadow(checker.translator, inexact, self._graph_differs)
        self.seen: set[int] = {HOST_LOOP}  # Only the shadow checks those.
        self.message = ""

    def run(self, inputs: list[Any]) -> Any:
        translator = copy.copy(self.checker.translator)
        translator.callees = [*map(self._shadowed, translator.calls, translator.callees)]
        self._if_memory_lasts(self.shadow.start, inputs)
        outputs = self.checker.call_for(translator).watched(self._watch).run(*inputs)
        self._if_memory_lasts(self.shadow.finish, outputs)
        self.shadow.values.clear()
        return outputs

    def _if_memory_lasts(self, step: Callable[..., Any], *arguments: Any) -> Any:
        """A model that fits the device must not fail for the check's copies."""
        try:
            return step(*arguments)
        except torch.OutOfMemoryError:
            self.shadow.is_lost = True
            self.shadow.values.clear()
            return None

    def _shadowed(self, node: Node, callee: tuple[Any, ...]) -> tuple[Any, ...]:
        function, template, keywords, gives_sequence = callee
        count = sum(each is _C.OPERAND for each in template)
        if not is_watched(node) or node not in self.shadow.calls:
            return callee

        def call(*operands: Any) -> Any:
            if node in self.shadow.agreed:  # The graph returns this number, which is no new call.
                return function(*operands)
            self._if_memory_lasts(self.shadow.before_call, node, operands)
            given = iter(operands)
            args = (next(given) if each is _C.OPERAND else each for each in template)
            result = function(*args, **(keywords or {}))
            self._if_memory_lasts(self.shadow.after_call, node, operands, result)
            return result

        return call, (_C.OPERAND,) * count, None, gives_sequence

    def _watch(self, position: int, kernel: int, views: list["_View"]) -> Callable[[], Any] | None:
        checker = self.checker
        if kernel in self.seen or kernel in checker.replaced or any(0 in x[3] for x in views):
            return checker.stand_in(position, kernel, views)
        if not checker.case.every_call:
            self.seen.add(kernel)
        launch = self.launches.at(position, kernel)
        with checker.operands(launch, views, writes=False) as operands:
            # The kernel may write over its inputs.
            before = self._if_memory_lasts(list, map(_copy, operands))
        return lambda: before and self._if_memory_lasts(self._compare_launch, launch, views, before)

    def _compare_launch(self, launch: Launch, views: list["_View"], before: list[Any]) -> None:
        checker = self.checker
        first = checker.kernels.first_destination(launch.kernel)

        @functools.cache
        def results(*trial: int) -> list[torch.Tensor]:
            operands = [*before[:first], *map(_copy, before[first:])]
            form = checker.in_pytorch(launch.kernel)
            (_with_nudges(form, launch.inexact, *trial) if trial else form)(*operands)
            return operands[first:]

        try:
            wanted = results()
        except (RuntimeError, IndexError):  # The device lacks one of the ops. The shadow remains.
            return
        trials = TRIALS if launch.inexact else ()
        with checker.operands(launch, views, writes=False) as operands:
            differences = (
                difference(got, wanted[i], lambda i=i: [results(*each)[i] for each in trials])  # type: ignore[misc]
                for i, got in enumerate(operands[first:])
            )
            found = next(filter(None, differences), None)
        if found:
            checker.replaced.add(launch.kernel)
            self._note([launch], launch.nodes, found, "PyTorch runs this kernel from now on.")
            with checker.operands(launch, views, writes=True) as operands:
                for destination, values in zip(operands[first:], wanted, strict=True):
                    destination.data.copy_(values)

    def _graph_differs(self, mismatch: Mismatch) -> None:
        self.checker.is_replaced = True
        nodes = self.shadow.suspects(mismatch.node)
        launches = [each for each in self.launches.all if set(nodes).intersection(each.nodes)]
        self._note(launches, nodes, mismatch.difference, "PyTorch runs this graph from now on.")

    def _note(self, launches: list[Launch], nodes: list[Node], found: str, remedy: str) -> None:
        checker = self.checker
        if checker.has_warned:
            return
        checker.has_warned = True
        names = " or ".join(dict.fromkeys(f"{each.symbol} ({each.label})" for each in launches))
        lines = [
            f"npu_mlir: {names or 'a compiled op'} differs from eager.",
            found,
            *_source_lines(nodes),
            remedy,
            f"Please report this to npu-mlir's maintainers{self._write_reproducer(nodes)}.",
        ]
        self.message = "\n".join(lines)

    def _write_reproducer(self, nodes: list[Node]) -> str:
        case = self.checker.case
        values = {node: each[0] for node, each in self.shadow.values.items()}
        try:
            folder = case.folder or Path(tempfile.mkdtemp(prefix="npu_mlir_"))
            path = _reproducer.write(folder, nodes, values, case.target) if nodes else None
        except (OSError, RuntimeError) as error:  # The second is how torch.save fails to write.
            return f" (a reproducer could not be written: {error})"
        return f", with {path} and the inputs beside it, if you may share them" if path else ""
