"""Times each workload in eager, Inductor and npu_mlir, in turns, beside a plain copy."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import torch
from held_out import HELD_OUT
from torch.utils._pytree import tree_leaves
from workloads import WORKLOADS, Workload

SIZES = (1 << 12, 1 << 18, 1 << 24)
ROUNDS, SECONDS_PER_ROUND = 7, 0.01


@dataclass
class Timing:
    name: str
    size: int
    seconds: dict[str, float]

    def ratio(self, peer: str) -> float:
        return self.seconds[peer] / self.seconds["npu_mlir"]


def _time(call: Callable[[], Any], count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        call()
    return (time.perf_counter() - start) / count


def in_turns(
    calls: dict[str, Callable[[], Any]], rounds: int = ROUNDS, settles: bool = False
) -> dict[str, float]:
    """The median time of each call. With `settles`, a turn starts with a call that is not timed."""
    counts = {}
    for name, call in calls.items():
        is_long = min(_time(call, 1), _time(call, 1)) > SECONDS_PER_ROUND
        counts[name] = 1 if is_long else max(int(SECONDS_PER_ROUND / _time(call, 2)), 1)
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            if settles:
                call()
            samples[name].append(_time(call, counts[name]))
    return {name: statistics.median(times) for name, times in samples.items()}


def measure(workload: Workload, size: int, rounds_as_eager: bool = False) -> Timing:
    """By default, Inductor keeps f16 and bf16 intermediates in f32."""
    torch._dynamo.reset()
    torch.manual_seed(0)
    args = workload.make(size)
    copies = [tensor.clone() for tensor in args]
    # Dynamo keeps one list of entries for each code object, and a longer list is slower to search.
    own = lambda: FunctionType(workload.fn.__code__.replace(), workload.fn.__globals__)
    options: dict[str, Any] = {
        "npu_mlir": None,
        "inductor": {"emulate_precision_casts": True} if rounds_as_eager else None,
    }
    functions = {
        name: torch.compile(own(), backend=name, dynamic=workload.dynamic, options=options[name])
        for name in options
    }
    result = functions["npu_mlir"](*args)
    torch.testing.assert_close(
        (result, args), (workload.fn(*copies), tuple(copies)), rtol=0.02, atol=0.02
    )
    moved = sum(
        tensor.nbytes for tensor in tree_leaves((args, args[:1] if result is None else result))
    )
    del copies, result
    source, destination = torch.ones(moved // 8), torch.ones(moved // 8)
    functions["eager"] = workload.fn
    calls = {
        name: lambda function=function: function(*args) for name, function in functions.items()
    }
    return Timing(
        workload.name, size, in_turns({**calls, "copy": lambda: destination.copy_(source)})
    )


def measure_with_avx2() -> list[Timing]:
    """Every workload at the middle size, in a process where no peer may use AVX-512."""
    with tempfile.TemporaryDirectory() as cache:
        settings = {
            "NPU_MLIR_CPU": "x86-64-v3",
            "ATEN_CPU_CAPABILITY": "avx2",
            "TORCHINDUCTOR_CPP_MARCH": "x86-64-v3",
            "TORCHINDUCTOR_CACHE_DIR": cache,  # Its keys leave the settings above out.
        }
        printed = subprocess.check_output([sys.executable, __file__], env=os.environ | settings)
    return [Timing(**fields) for fields in json.loads(printed.splitlines()[-1])]


if __name__ == "__main__":
    print(json.dumps([vars(measure(each, SIZES[1])) for each in (*WORKLOADS, *HELD_OUT)]))
