"""Whole models, and the memory that a call takes."""

from collections.abc import Callable
from typing import Any

import torch

Subject = tuple[torch.nn.Module, tuple[torch.Tensor, ...]]


def _language_model(name: str, **options: Any) -> Subject:
    from transformers import AutoModel

    return AutoModel.from_pretrained(name, **options).eval(), (
        torch.randint(1000, 20000, (1, 128)),
    )


def _image_model(name: str, pretrained: bool) -> Subject:
    import timm

    return timm.create_model(name, pretrained=pretrained).eval(), (torch.randn(4, 3, 224, 224),)


MODELS: dict[str, Callable[[], Subject]] = {
    "bert": lambda: _language_model("google-bert/bert-base-uncased"),
    "distilgpt2": lambda: _language_model("distilbert/distilgpt2", use_cache=False),
    "resnet18": lambda: _image_model("resnet18.a1_in1k", pretrained=True),
    "mobilenet_v2": lambda: _image_model("mobilenetv2_100", pretrained=False),
}


def training_step(wrap: Callable[..., Any]) -> Callable[[], None]:
    """Forward, backward and Adam, on two transformer layers."""
    torch.manual_seed(0)
    layers = [
        torch.nn.TransformerEncoderLayer(256, 4, 1024, 0.0, "gelu", batch_first=True)
        for _ in range(2)
    ]
    model, batch = torch.nn.Sequential(*layers), torch.randn(8, 64, 256)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-4)
    loss_of, update = wrap(lambda x: (model(x) - x).square().mean()), wrap(optimizer.step)

    def step() -> None:
        optimizer.zero_grad()
        loss_of(batch).backward()
        update()

    return step


def peak_megabytes(call: Callable[[], Any]) -> float:
    with torch.profiler.profile(profile_memory=True) as profile:
        call()
    events: Any = profile.profiler.kineto_results.events()  # type: ignore[union-attr]
    live = peak = 0
    for event in sorted((e for e in events if e.name() == "[memory]"), key=lambda e: e.start_ns()):
        live += event.nbytes()
        peak = max(peak, live)
    return peak / 1e6
