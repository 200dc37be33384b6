"""Compiles pointwise work for NPUs.

`torch.compile(model, backend="npu_mlir")` needs no import of this package.
"""

import os
from collections.abc import Callable
from typing import Any

from npu_mlir._C import CompileError, statistics
from npu_mlir._function import Function, compile

__all__ = ["CompileError", "Function", "compile", "explain", "export", "statistics"]


def explain(
    fn: Callable[..., Any], *args: Any, target: str | os.PathLike[str] | None = None, **kwargs: Any
) -> str:
    """Report the kernels of `fn(*args, **kwargs)`, and all that the target cannot run.

    Runs `fn` once, on copies of the tensor arguments, and then empties Dynamo's code cache.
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
