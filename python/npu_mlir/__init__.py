"""Compiles pointwise work for NPUs.

`torch.compile(model, backend="npu_mlir")` needs no import of this package.
"""

import os
from collections.abc import Callable
from typing import Any

from npu_mlir._C import CompileError, statistics
from npu_mlir._function import Function, compile
from npu_mlir._report import CheckWarning, Report

__all__ = [
    "CheckWarning",
    "CompileError",
    "Function",
    "Report",
    "compile",
    "explain",
    "export",
    "statistics",
]


def explain(
    fn: Callable[..., Any], *args: Any, target: str | os.PathLike[str] | None = None, **kwargs: Any
) -> Report:
    """Report whether the target can take all that `fn(*args, **kwargs)` runs, and as what kernels.

    Runs `fn` once, undoes what that changed, and empties Dynamo's code cache. The tensors may be
    meta or fake. `fn` may also be a program from `torch.export`, which needs no arguments.
    """
    from npu_mlir import _explain  # PyTorch is slow to import, and `compile` does not need it.

    return _explain.explain(fn, args, kwargs, os.fspath(target) if target else None)


def export(fn: Callable[..., Any], *args: Any, **kwargs: Any) -> str:
    """Return all of `fn(*args, **kwargs)`, weights included, as MLIR that `npu-run` runs.

    Its one function takes the tensors among the arguments, and gives those among the results.
    `fn` is only traced: it computes nothing, and no tensor changes.
    """
    from npu_mlir import _export

    return _export.export(fn, args, kwargs)
