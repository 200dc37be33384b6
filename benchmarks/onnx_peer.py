"""A model as ONNX Runtime runs it, with all its optimisations and as many threads as PyTorch."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnxruntime
import torch
from torch import Tensor
from whole_models import PROMPT_LENGTH, Subject

EXPORTS = Path(__file__).resolve().parents[1] / "build" / "onnx"


class _Function(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, function: Callable[..., Any]) -> None:
        super().__init__()
        self.model, self.function = model, function

    def forward(self, *arguments: Tensor) -> Any:
        return self.function(*arguments)


def _with_cache_as_arguments(subject: Subject) -> Subject:
    """ONNX has no state, so a decoder takes the keys and values so far, and gives them back."""
    from transformers import DynamicCache

    def step(tokens: Tensor, *past: Tensor) -> Any:
        cache: Any = DynamicCache()
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys, values, layer)
        logits = subject.model(input_ids=tokens, past_key_values=cache, use_cache=True).logits
        return logits, *(each for layer in cache.layers for each in (layer.keys, layer.values))

    layers = subject.cache.layers
    past = [x[:, :, :PROMPT_LENGTH].clone() for each in layers for x in (each.keys, each.values)]
    return subject._replace(function=step, arguments=(*subject.arguments, *past))


@torch.no_grad()
def session_of(subject: Subject, name: str, decodes: bool) -> Callable[[], Tensor]:
    """Weights are seeded, so an earlier export serves again."""
    subject, path = (
        _with_cache_as_arguments(subject) if decodes else subject,
        EXPORTS / f"{name}.onnx",
    )
    if not path.exists():
        EXPORTS.mkdir(parents=True, exist_ok=True)
        module = _Function(subject.model, subject.function).eval()
        torch.onnx.export(module, subject.arguments, path, verbose=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Its threads spin within a call, but not into the next peer's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(path, options)
    pairs = zip(session.get_inputs(), subject.arguments, strict=True)
    feed = {each.name: argument.numpy() for each, argument in pairs}
    return lambda: torch.from_numpy(session.run(None, feed)[0])
