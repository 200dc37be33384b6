"""Describes launches by Triton on CUDA, so that python/extension/device.c can repeat them."""

import array
from typing import Any

import torch

# Triton's last parameters are pointers to scratch memory, which are null unless a kernel asks for
# some. The driver reads no more parameters than a kernel has.
SPARE_POINTERS = 4
ALIGNMENT = 256


def _is_plain(kernel: Any) -> bool:
    facts = kernel.metadata
    needs_scratch = facts.global_scratch_size or facts.profile_scratch_size
    return facts.num_ctas == 1 and not needs_scratch and not facts.instrumentation_mode


def recipe(launches: list[Any], operand_count: int) -> bytes | None:
    """None if a kernel needs more than its arguments, as under a profiler's instrumentation."""
    if not all(kernel and _is_plain(kernel) for kernel, _, _ in launches):
        return None
    first, _, arguments = launches[0]
    added = list(zip(arguments, first.src.signature.values(), strict=True))[operand_count:]
    partials = [each.nbytes for each, _ in added if isinstance(each, torch.Tensor)]
    words = [len(launches), len(partials), -(-max(partials, default=0) // ALIGNMENT) * ALIGNMENT]
    for kernel, blocks, _ in launches:
        threads = kernel.metadata.num_warps * kernel.metadata.target.warp_size
        words += kernel.function, blocks, threads, kernel.metadata.shared
    words += [number for number, kind in added[len(partials) :] if kind != "constexpr"]
    return array.array("q", words + [0] * SPARE_POINTERS).tobytes()
