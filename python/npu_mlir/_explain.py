"""explain: compile a function, and report what became of each op."""

import re
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node
from torch.utils._pytree import tree_leaves, tree_map_only

from npu_mlir import _C, _devices
from npu_mlir._backend import compile_graph
from npu_mlir._mlir import ELEMENT_TYPES
from npu_mlir._translate import Translator, source_line

Record = list[tuple[Translator, str]]


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    copy = tensor.detach().clone().requires_grad_(tensor.requires_grad)
    copy.__dict__.update(tensor.__dict__)  # Such as the marks of torch._dynamo.mark_dynamic.
    return copy


def _record(fn: Callable[..., Any], args: Any, kwargs: Any, target: str | None) -> Record:
    record: Record = []
    settings = _devices.Settings(
        target, lambda *seen: record.append(seen), moves_convolutions=False
    )
    args, kwargs = tree_map_only(torch.Tensor, _copy, (args, kwargs))
    limits = {"recompile_limit": 1 << 20, "accumulated_recompile_limit": 1 << 20}
    eagerly = {"force_non_lazy_backward_lowering": True}
    with torch._dynamo.config.patch(limits), torch._functorch.config.patch(eagerly):
        backend = lambda graph, inputs: compile_graph(graph, inputs, settings)
        try:
            torch.compile(fn, backend=backend, dynamic=False)(*args, **kwargs)
        finally:
            # Our entries would count against the limit on the user's own compilations of `fn`.
            torch._dynamo.reset_code_caches()
    return record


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
    record = _record(fn, args, kwargs, target)
    name, element_types, _ = _devices.read_target(target)
    texts = [_C.translate(source, _C.EMIT_REPORT) for _, source in record]
    report, messages = ("\n".join(filter(None, (each[i] for each in texts))) for i in (0, 1))
    scalars = re.findall(r"^  host scalar at (.*)$", report, re.MULTILINE)
    kernels = re.sub(r"^  host scalar at .*\n?", "", report, flags=re.MULTILINE).splitlines()
    cannot = [line.replace(" remark:", "") for line in messages.splitlines() if " remark: " in line]
    left = []
    for node, reason in (each for translator, _ in record for each in translator.left):
        where = ":".join(source_line(node))
        left.append(f"{where}: {node.target}: {reason}")
        cannot += [
            f"{where}: {node.target} needs {kind}, which {name} lacks"
            for kind in _lacking_types(node, element_types)
        ]
    compiled = sum(len(translator.compiled) for translator, _ in record)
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
