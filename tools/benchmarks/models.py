"""Whole models, with their public weights."""

from collections.abc import Callable
from typing import Any

import torch

Subject = tuple[torch.nn.Module, tuple[torch.Tensor, ...]]


def _language_model(name: str, **options: Any) -> Subject:
    from transformers import AutoModel

    return AutoModel.from_pretrained(name, **options).eval(), (
        torch.randint(1000, 20000, (1, 128)),
    )


def _resnet18() -> Subject:
    import timm

    return timm.create_model("resnet18.a1_in1k", pretrained=True).eval(), (
        torch.randn(4, 3, 224, 224),
    )


MODELS: dict[str, Callable[[], Subject]] = {
    "bert": lambda: _language_model("google-bert/bert-base-uncased"),
    "distilgpt2": lambda: _language_model("distilbert/distilgpt2", use_cache=False),
    "resnet18": _resnet18,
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
