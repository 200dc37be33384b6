"""Models with their public weights, and the memory that a call takes."""

import ctypes
import os
from collections.abc import Callable
from typing import Any

import torch

Subject = tuple[torch.nn.Module, tuple[torch.Tensor, ...]]


def _language_model(name: str, **options: Any) -> Subject:
    from transformers import AutoModel

    return AutoModel.from_pretrained(name, **options).eval(), (
        torch.randint(1000, 20000, (1, 128)),
    )


def _image_model(name: str) -> Subject:
    import timm

    return timm.create_model(name, pretrained=True).eval(), (torch.randn(4, 3, 224, 224),)


MODELS: dict[str, Callable[[], Subject]] = {
    "bert": lambda: _language_model("google-bert/bert-base-uncased"),
    "distilgpt2": lambda: _language_model("distilbert/distilgpt2", use_cache=False),
    "resnet18": lambda: _image_model("resnet18.a1_in1k"),
}


def keep_freed_pages() -> None:
    """Tunes glibc's malloc, here and in child processes, so that no peer pays for page faults."""
    trim_threshold, mmap_max = -1, -4  # From malloc.h.
    for parameter, value in ((trim_threshold, -1), (mmap_max, 0)):
        ctypes.CDLL(None).mallopt(parameter, value)
    os.environ |= {"MALLOC_TRIM_THRESHOLD_": str(1 << 40), "MALLOC_MMAP_MAX_": "0"}


def peak_megabytes(call: Callable[[], Any]) -> float:
    with torch.profiler.profile(profile_memory=True) as profile:
        call()
    events: Any = profile.profiler.kineto_results.events()  # type: ignore[union-attr]
    live = peak = 0
    for event in sorted((e for e in events if e.name() == "[memory]"), key=lambda e: e.start_ns()):
        live += event.nbytes()
        peak = max(peak, live)
    return peak / 1e6
