"""explain and export: compile a function, and keep what became of each op."""

import re
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node
from torch.utils._pytree import tree_leaves, tree_map_only

from npu_mlir import _C, _devices
from npu_mlir._backend import compile_graph
from npu_mlir._mlir import ELEMENT_TYPES, module, quoted
from npu_mlir._partition import Listener
from npu_mlir._segment import Segment

FRAME = re.compile(r'File "(.*)", line (\d+)')


def _source_line(node: Node) -> tuple[str, str]:
    """The innermost frame that is not PyTorch's own."""
    frames = FRAME.findall(node.meta.get("stack_trace") or "")
    own = [frame for frame in frames if not frame[0].startswith(torch.__path__[0])]
    return (own or frames or [("unknown", "0")])[-1]


class _Recorder(Listener):
    tunes_for_cpu = False

    def __init__(self) -> None:
        self.segments: list[tuple[Segment, list[Node]]] = []
        self.left: list[tuple[Node, str]] = []

    def locate(self, node: Node) -> str:
        path, line = _source_line(node)
        return f" loc({quoted(path)}:{line}:1)"

    def left_to_pytorch(self, node: Node, reason: str) -> None:
        self.left.append((node, reason))

    def compiled(self, segment: Segment, outputs: list[Node]) -> None:
        self.segments.append((segment, outputs))

    def functions(self) -> str:
        names = (
            ["main"]
            if len(self.segments) == 1
            else [f"segment_{i}" for i in range(len(self.segments))]
        )
        return "".join(
            segment.function(name, outputs)
            for name, (segment, outputs) in zip(names, self.segments, strict=True)
        )


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    copy = tensor.detach().clone().requires_grad_(tensor.requires_grad)
    copy.__dict__.update(tensor.__dict__)  # Such as the marks of torch._dynamo.mark_dynamic.
    return copy


def _record(fn: Callable[..., Any], args: Any, kwargs: Any, target: str | None) -> _Recorder:
    recorder = _Recorder()
    args, kwargs = tree_map_only(torch.Tensor, _copy, (args, kwargs))
    limits = {"recompile_limit": 1 << 20, "accumulated_recompile_limit": 1 << 20}
    eagerly = {"force_non_lazy_backward_lowering": True}
    with torch._dynamo.config.patch(limits), torch._functorch.config.patch(eagerly):
        backend = lambda graph, inputs: compile_graph(graph, inputs, target, recorder)
        try:
            torch.compile(fn, backend=backend, dynamic=False)(*args, **kwargs)
        finally:
            # Our entries would count against the limit on the user's own compilations of `fn`.
            torch._dynamo.reset_code_caches()
    return recorder


def export(fn: Callable[..., Any], args: Any, kwargs: Any) -> str:
    recorder = _record(fn, args, kwargs, None)
    names = sorted({str(node.target) for node, _ in recorder.left})
    note = f"// PyTorch runs these between the functions: {', '.join(names)}\n" if names else ""
    return note + module(recorder.functions())


def _lacking_types(node: Node, element_types: list[str]) -> list[str]:
    values = tree_leaves([each.meta.get("val") for each in (node, *node.all_input_nodes)])
    dtypes = {value.dtype for value in values if isinstance(value, torch.Tensor) and value.ndim}
    names = (ELEMENT_TYPES.get(dtype, str(dtype)) for dtype in dtypes)
    return sorted(name for name in names if name not in element_types)


def _section(title: str, lines: list[str]) -> str:
    counted = [
        f"{line} (x{count})" if count > 1 else line for line, count in Counter(lines).items()
    ]
    return "\n  ".join([f"{title}:", *(counted or ["none"])])


def explain(fn: Callable[..., Any], args: Any, kwargs: Any, target: str | None) -> str:
    recorder = _record(fn, args, kwargs, target)
    name, element_types, attribute = _devices.read_target(target)
    report, messages = _C.translate(module(recorder.functions(), attribute), _C.EMIT_REPORT)
    report, messages = (re.sub(r"(:\d+):1\b", r"\1", text) for text in (report, messages))
    scalars = re.findall(r"^  host scalar at (.*)$", report, re.MULTILINE)
    kernels = re.sub(r"^  host scalar at .*\n?", "", report, flags=re.MULTILINE).splitlines()
    cannot = [line.replace(" remark:", "") for line in messages.splitlines() if " remark: " in line]
    left = []
    for node, reason in recorder.left:
        where = ":".join(_source_line(node))
        left.append(f"{where}: {node.target}: {reason}")
        cannot += [
            f"{where}: {node.target} needs {kind}, which {name} lacks"
            for kind in _lacking_types(node, element_types)
        ]
    compiled = sum(segment.op_count for segment, _ in recorder.segments)
    launches = sum(line.startswith("kernel ") for line in kernels)
    sections = [
        f"Target {name}. Ops compiled: {compiled}. Kernel launches: {launches}. "
        f"Ops left to PyTorch: {len(left)}.",
        _section("The target cannot run", cannot),
        _section("Scalars moved to the host", scalars),
        "\n  ".join(["Kernels:", *(kernels or ["none"])]),
        _section("Left to PyTorch", left),
    ]
    return "\n\n".join(sections) + "\n"
