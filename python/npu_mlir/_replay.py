"""Replays a graph's work on a device as one launch, where only its speed can show that."""

import contextlib
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from npu_mlir import _C, _calls, _layouts, _triton
from npu_mlir._capture import Pool, other_threads_rest
from npu_mlir._layouts import storage_of
from npu_mlir._recording import Recording, Unrecordable
from npu_mlir._translate import CPU, Translator

aten = torch.ops.aten

OPS_IN_A_LAUNCH = 4  # Roughly.
LEAST_STEPS = 8  # Fewer are launched as fast as a recording and its copies.
# For each step. A device that allocates more keeps the host waiting anyway, and one that copies
# more loses what replay gains.
MOST_ALLOCATED, MOST_COPIED = 32 << 20, 4 << 20
WAITS = {torch.Tag.data_dependent_output, torch.Tag.cudagraph_unsafe}
COPIES = (aten._to_copy.default, aten.copy_.default, aten.copy.default)


def _tensors(*nodes: Node) -> list[Tensor]:
    values = tree_leaves([node.meta.get("val") for node in nodes])
    return [each for each in values if isinstance(each, Tensor)]


def _can_be_recorded(node: Node, device: torch.device) -> bool:
    """What the host does in a recording is not repeated, so it must follow from the numbers."""
    made, read = _tensors(node), _tensors(*node.all_input_nodes)
    if not all(
        each.layout == torch.strided and (each.device == device or (each.is_cpu and not each.ndim))
        for each in made
    ):
        return False
    if node.op != "call_function" or node.target is operator.getitem:
        return True
    if node.target is aten.as_strided_.default:  # Pools restride their own result so.
        source = node.all_input_nodes[0]
        effects = _calls.effects_of(source, _tensors(source))
        return effects is not None and effects.aliases == [None]
    tags = set(getattr(node.target, "tags", ()))
    if torch.Tag.dynamic_output_shape in tags and node.target is not aten.index.Tensor:
        return False
    if any(each.is_cpu for each in made):
        is_repeatable = all(each.is_cpu for each in read)
        is_repeatable &= torch.Tag.nondeterministic_seeded not in tags
    else:
        is_repeatable = node.target not in COPIES or not any(each.is_cpu for each in read)
    return is_repeatable and not tags & WAITS and _calls.effects_of(node, []) is not None


def _written_storages(nodes: Sequence[Node]) -> Iterator[int]:
    for node in nodes:
        effects = _calls.effects_of(node, []) if node.op == "call_function" else None
        for tensor in _tensors(*effects.writes) if effects else ():
            yield storage_of(tensor)


def _role(given: Any, example: Any, written: set[int]) -> str | None:
    """As python/extension/recordings.c reads it."""
    if not isinstance(given, Tensor):
        return {bool: "i", int: "i", float: "r"}.get(type(given))
    is_written = storage_of(example) in written
    if given.device != example.device or given.device == CPU:
        return "h" if example.device == CPU and not is_written else None
    stays = isinstance(given if given._base is None else given._base, torch.nn.Parameter)
    return "w" if is_written else "f" if stays or _layouts.may_overlap_itself(given) else "m"


def _context(device: torch.device) -> Callable[[], int]:
    """The stream, and the settings that change what PyTorch's ops do with no guard to see it."""
    api, core = torch.get_device_module(device), torch._C
    stream = core._cuda_getCurrentRawStream if device.type == "cuda" else api.current_stream
    return lambda: hash(
        (
            stream(device.index),
            core._get_fp32_precision_getter("cuda", "matmul"),
            core._get_fp32_precision_getter("cuda", "conv"),
            core._get_cudnn_enabled(),
            core._get_cudnn_deterministic(),
            core._get_deterministic_algorithms(),
            torch.is_inference_mode_enabled(),
        )
    )


class Replayer:
    """`public` says how many results the user may see, if not all."""

    def __init__(
        self, translator: Translator, plain: Any, public: int | None, insists: bool
    ) -> None:
        self.graph, self.device, self.plain = translator.module.graph, translator.device, plain
        self.public = len(translator.outputs) if public is None else public
        self.insists, self.steps = insists, steps_of(translator)
        self.api, self.context = torch.get_device_module(self.device), _context(self.device)
        self.calls = self.next_try = 0
        self.roles = ""
        self.index: _C.Recordings | None = None
        self.recordings: dict[int | None, Recording | None] = {}

    def _prepare(self, inputs: Sequence[Any]) -> None:
        nodes = [*self.graph.nodes]
        if not all(_can_be_recorded(node, self.device) for node in nodes):
            return
        written = set(_written_storages(nodes))
        examples = (node.meta.get("val") for node in self.graph.find_nodes(op="placeholder"))
        roles = [_role(*pair, written) for pair in zip(inputs, examples, strict=True)]
        constants = _tensors(*self.graph.find_nodes(op="get_attr"))
        if all(roles) and not any(storage_of(x) in written for x in constants):
            self.roles = "".join(map(str, roles))
            self.index = _C.Recordings(self.roles, self.steps * MOST_COPIED)

    def _replayed(self, inputs: tuple[Any, ...]) -> Any:
        """None if the graph has not run."""
        self.calls += 1
        if self.calls == 2:
            self._prepare(inputs)
        if (
            self.index is None
            or self.api.is_current_stream_capturing()
            or torch._C._len_torch_dispatch_stack()
        ):
            return None
        found = self.index.find(inputs, self.context())
        if isinstance(found, tuple):
            return self._run_and_record(inputs, found) if self.calls >= self.next_try else None
        recording = self.recordings.get(found)
        return recording and recording.play(inputs)

    def run(self, *inputs: Any) -> Any:
        results = self._replayed(inputs)
        return self.plain.run(*inputs) if results is None else results

    def run_emptying(self, inputs: list[Any]) -> Any:
        results = self._replayed(tuple(inputs))
        if results is None:
            return self.plain.run_emptying(inputs)
        inputs.clear()
        return results

    def _progress(self) -> tuple[int, int]:
        allocated = self.api.memory_stats(self.device).get("allocated_bytes.all.allocated", 0)
        return allocated, self.api.default_generators[self.device.index].get_offset()

    def _run_and_record(self, inputs: tuple[Any, ...], staged: tuple[int, ...]) -> Any:
        assert self.index is not None
        before = self._progress()
        results = self.plain.run(*inputs)
        allocated, drawn = map(operator.sub, self._progress(), before)
        recording = None
        with Pool.capturing, self.api.device(self.device):
            if self._is_worth_recording(inputs, results, allocated, drawn):
                if not self.insists and not other_threads_rest():
                    self.next_try = 2 * self.calls
                    return results
                recording = self._record(inputs, staged)
            number = self.index.find(inputs, self.context(), staged)
            if isinstance(number, int):
                self.recordings[number] = recording
        return results

    def _is_worth_recording(
        self, inputs: tuple[Any, ...], results: Any, allocated: int, drawn: int
    ) -> bool:
        if any(isinstance(each, Tensor) and each.device != self.device for each in results):
            return False
        # All graphs keep their random state in one place, which two streams cannot share.
        if drawn and self.api.current_stream() != self.api.default_stream():
            return False
        storages = lambda values: {
            (storage := x.untyped_storage())._cdata: storage.nbytes()
            for x in values
            if isinstance(x, Tensor)
        }
        given = storages(inputs)
        made = lambda values: sum(n for key, n in storages(values).items() if key not in given)
        pays = allocated <= self.steps * MOST_ALLOCATED
        pays &= made(results[: self.public]) <= self.steps * MOST_COPIED
        return (pays or self.insists) and made(results) < Pool.room(self.device)

    def _writes_weights(self, inputs: Sequence[Any]) -> bool:
        memory = lambda tensor: tensor.untyped_storage().data_ptr()
        written = {memory(x) for x, role in zip(inputs, self.roles, strict=True) if role == "w"}
        return any(memory(x) in written for x in inputs if isinstance(x, torch.nn.Parameter))

    def _run_overlapped(self, *inputs: Any) -> Any:
        """A kernel then loads its weights while those before it run, so none may write them."""
        _C.overlap_launches(_triton.can_overlap(self.device) and not self._writes_weights(inputs))
        try:
            return self.plain.run(*inputs)
        finally:
            _C.overlap_launches(False)

    def _record(self, inputs: tuple[Any, ...], staged: tuple[int, ...]) -> Recording | None:
        # Another recording's temporaries must not lie where results are lent from.
        lends = self.public < len(self.graph.output_node().args[0])  # type: ignore[arg-type]
        with contextlib.suppress(RuntimeError, Unrecordable):
            pool = Pool(self.device) if lends else Pool.of_current_stream(self.device)
            recording = Recording(pool, self._run_overlapped, inputs, staged, self.public)
            return recording if Pool.room(self.device) >= 0 else None
        return None


def steps_of(translator: Translator) -> int:
    return len(translator.left) + -(-len(translator.compiled) // OPS_IN_A_LAUNCH)


def is_wanted(translator: Translator, request: bool | None) -> bool:
    """Nobody has seen it work on an NPU, so there it must be asked for."""
    if request is None:
        return translator.device.type == "cuda" and steps_of(translator) >= LEAST_STEPS
    return request and translator.device.type in ("cuda", "npu")
