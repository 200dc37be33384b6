"""Describes a launch by Triton on CUDA, so that python/extension/device.c can repeat it."""

import array
import re
from collections.abc import Iterator
from typing import Any

SCRATCH_POINTERS = 2  # Triton's last parameters. They are null unless a kernel asks for scratch.


def _passed(value: Any, kind: Any) -> Iterator[int]:
    """The numbers in `value` that Triton did not make constants of the kernel."""
    if isinstance(kind, tuple):
        for each, its_kind in zip(value, kind, strict=True):
            yield from _passed(each, its_kind)
    elif kind != "constexpr":
        yield value


def recipe(launch: Any, argument_count: int) -> bytes | None:
    """None if this Triton calls its kernels in an unknown way."""
    kernel, facts = launch.kernel, launch.kernel.metadata
    added = [*kernel.src.signature.items()][argument_count:]
    words = [word for name, kind in added for word in _passed(launch.layout[name], kind)]
    words += [0] * SCRATCH_POINTERS
    if _parameter_count(kernel) != argument_count + len(words):
        return None
    if facts.num_ctas != 1 or facts.global_scratch_size or facts.profile_scratch_size:
        return None
    threads = facts.num_warps * facts.target.warp_size
    words[:0] = kernel.function, launch.blocks, threads, facts.shared
    return array.array("q", words).tobytes()


def _parameter_count(kernel: Any) -> int:
    declared = re.search(r"\.entry [^(]*\(([^)]*)\)", kernel.asm["ptx"])
    return declared[1].count(".param ") if declared else -1
