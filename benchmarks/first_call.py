"""Times first calls in a new process: `first_call.py BACKEND graphs|bert|distilgpt2|resnet18`."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from models import MODELS
from workloads import WORKLOADS


def seconds(fn: Callable[..., Any], backend: str, args: tuple[Any, ...]) -> float:
    start = time.perf_counter()
    torch.compile(fn, backend=backend)(*args)
    return time.perf_counter() - start


def measure_here(backend: str, subject: str) -> dict[str, float]:
    if subject == "graphs":
        first, *later = (seconds(w.fn, backend, w.make(1 << 14)) for w in WORKLOADS[:13])
        return {"first": first, "later": statistics.geometric_mean(later)}
    model, args = MODELS[subject]()
    with torch.no_grad():
        figures = {"first": seconds(model, backend, args)}
    return figures | (sys.modules["npu_mlir"].statistics() if backend == "npu_mlir" else {})


def measure(backend: str, subject: str, cache: str) -> dict[str, float]:
    """`cache` stands in for each folder where the back ends keep anything."""
    folders = dict.fromkeys(("XDG_CACHE_HOME", "TORCHINDUCTOR_CACHE_DIR", "TMPDIR"), cache)
    models = {"HF_HOME": os.environ.get("HF_HOME", os.path.expanduser("~/.cache/huggingface"))}
    done = subprocess.run(
        [sys.executable, __file__, backend, subject],
        env=os.environ | folders | models,
        capture_output=True,
        text=True,
        check=True,
    )
    return json.loads(done.stdout.splitlines()[-1])


if __name__ == "__main__":
    print(json.dumps(measure_here(*sys.argv[1:])))
