"""Shows each stage of a graph's compilation: in a folder, in TORCH_LOGS and in TORCH_TRACE."""

import itertools
import logging
import os
from collections.abc import Callable
from pathlib import Path

import torch
from torch.fx import GraphModule

from npu_mlir import _C

# For each file: the name under which TORCH_LOGS asks for it, and what it holds.
STAGES = {
    "graph.py": ("post_grad_graphs", None),
    "before.mlir": ("ir_pre_fusion", None),
    "after.mlir": ("ir_post_fusion", _C.EMIT_MLIR),
    "report.txt": ("fusion", _C.EMIT_REPORT),
    "graph.dot": ("fusion", _C.EMIT_GRAPH),
    "kernels.py": ("output_code", _C.EMIT_TRITON),
    "ascend.mlir": (None, _C.EMIT_ASCEND),
}
OWN_LOG = logging.getLogger("npu_mlir")
# PyTorch gives its artifacts only to loggers below one of its own.
LOGS = {
    name: torch._logging.getArtifactLogger("torch._dynamo.backends.npu_mlir", artifact)
    for name, (artifact, _) in STAGES.items()
    if artifact
}


def _text(name: str, module: GraphModule, source: str) -> str:
    emission = STAGES[name][1]
    if emission is None:
        return source if name == "before.mlir" else module.print_readable(print_output=False)
    try:
        return _C.translate(source, emission)[0] + "\n"
    except _C.CompileError as error:  # A dump is wanted most when something has failed.
        mark = "#" if name.endswith(".py") else "//"
        return "".join(f"{mark} {line}\n" for line in str(error).splitlines())


def new_folder(parent: str, suffix: str) -> Path:
    """It takes the first free number, so no earlier dump is lost."""
    try:
        os.makedirs(parent, exist_ok=True)
        for number in itertools.count(len(os.listdir(parent))):
            folder = Path(parent, f"{number}_{suffix}")
            if not folder.exists():
                break
        folder.mkdir(exist_ok=True)
    except OSError as error:
        raise OSError(f"npu_mlir cannot dump to {parent!r}: {error.strerror}") from error
    return folder


def _takers(name: str, folder: Path | None) -> list[Callable[[str], object]]:
    takers: list[Callable[[str], object]] = []
    if folder:
        takers.append(lambda text: (folder / name).write_text(text, encoding="utf-8"))
    # Only its own level counts: a program that logs everything has not asked for this.
    log = OWN_LOG if OWN_LOG.level == logging.DEBUG else LOGS.get(name)
    if log and log.level == logging.DEBUG:
        takers.append(lambda text: log.debug("npu_mlir's %s:\n%s", name, text))
    if os.environ.get("TORCH_TRACE"):
        about = {"name": f"npu_mlir_{name.replace('.', '_')}", "encoding": "string"}
        record = torch._logging.trace_structured
        takers.append(lambda text: record("artifact", lambda: about, payload_fn=lambda: text))
    return takers


def dump(module: GraphModule, source: str, parent: str | None, role: str) -> Path | None:
    """Returns the graph's own folder, if there is a `parent` for it."""
    folder = new_folder(parent, role) if parent else None
    for name in STAGES:
        takers = _takers(name, folder)
        if takers and (name != "ascend.mlir" or "chip = " in source.partition("\n")[0]):
            text = _text(name, module, source)
            for take in takers:
                take(text)
    return folder
