"""Public architectures at their real widths, with random weights, called as their users call them.

Half are held out: nothing was tuned on them.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

CACHE_LENGTH, PROMPT_LENGTH = 512, 128


def _widths(layers: int, hidden: int, heads: int, inner: int, vocabulary: int) -> dict[str, int]:
    return {
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "num_attention_heads": heads,
        "intermediate_size": inner,
        "vocab_size": vocabulary,
    }


TIED = {"tie_word_embeddings": True}
DECODERS: dict[str, tuple[str, dict[str, Any]]] = {
    "Qwen2.5-0.5B": (
        "qwen2",
        {**_widths(24, 896, 14, 4864, 151936), **TIED, "num_key_value_heads": 2},
    ),
    "GPT-2 medium": ("gpt2", {"num_hidden_layers": 24, "n_embd": 1024, "n_head": 16}),
    "SmolLM2-360M": (
        "llama",
        {**_widths(32, 960, 15, 2560, 49152), **TIED, "num_key_value_heads": 5},
    ),
    "Pythia-410M": ("gpt_neox", _widths(24, 1024, 16, 4096, 50304)),
}
ENCODERS: dict[str, tuple[str, dict[str, Any]]] = {
    "BERT base": ("bert", {}),
    "ELECTRA small": ("electra", {}),
}
IMAGE_MODELS = {
    "ResNet-18": "resnet18",
    "ViT small": "vit_small_patch16_224",
    "MobileNetV3": "mobilenetv3_large_100",
    "ConvNeXt atto": "convnext_atto",
}
HELD_OUT = {"SmolLM2-360M", "Pythia-410M", "ELECTRA small", "MobileNetV3", "ConvNeXt atto"}


class Subject(NamedTuple):
    """`function(*arguments)` is what gets compiled, and gives one tensor: logits, or a loss."""

    model: torch.nn.Module
    function: Callable[..., Tensor]
    arguments: tuple[Tensor, ...]
    # A decoder may take CACHE_LENGTH - PROMPT_LENGTH steps after each of these.
    rewind: Callable[[], None] = lambda: None
    cache: Any = None


def language_model(name: str, dtype: torch.dtype, layers: int | None = None) -> Any:
    import transformers

    family, widths = {**DECODERS, **ENCODERS}[name]
    depth = {"num_hidden_layers": layers} if layers else {}
    config = transformers.AutoConfig.for_model(family, **{**widths, **depth})
    head = transformers.AutoModelForCausalLM if name in DECODERS else transformers.AutoModel
    torch.manual_seed(0)
    return head.from_config(config, dtype=dtype).eval()


def _tokens(model: Any, batch: int, length: int) -> Tensor:
    return torch.randint(3, model.config.vocab_size, (batch, length))


def decoding(name: str, dtype: torch.dtype, batch: int, layers: int | None = None) -> Subject:
    """One token, with a static cache."""
    from transformers import StaticCache

    model = language_model(name, dtype, layers)
    cache = StaticCache(config=model.config, max_cache_len=CACHE_LENGTH)
    prompt = _tokens(model, batch, PROMPT_LENGTH)

    def step(tokens: Tensor) -> Any:
        return model(input_ids=tokens, past_key_values=cache, use_cache=True).logits

    @torch.no_grad()
    def rewind() -> None:
        cache.reset()
        step(prompt)

    rewind()
    return Subject(model, step, (_tokens(model, batch, 1),), rewind, cache)


def reading(
    name: str, dtype: torch.dtype, batch: int, length: int, layers: int | None = None
) -> Subject:
    """A decoder's prefill, or an encoder."""
    model = language_model(name, dtype, layers)
    options = {"use_cache": False, "logits_to_keep": 1} if name in DECODERS else {}
    return Subject(
        model, lambda tokens: model(tokens, **options)[0], (_tokens(model, batch, length),)
    )


def seeing(name: str, dtype: torch.dtype, batch: int) -> Subject:
    import timm

    torch.manual_seed(0)
    model = timm.create_model(IMAGE_MODELS[name]).to(dtype).eval()
    return Subject(model, model.forward, (torch.randn(batch, 3, 224, 224, dtype=dtype),))


def training(
    name: str, dtype: torch.dtype, batch: int, length: int, layers: int | None = None
) -> Subject:
    """The caller runs the backward pass."""
    if name in IMAGE_MODELS:
        model, _, (images,), *_ = seeing(name, dtype, batch)
        arguments = images, torch.randint(1000, (batch,))
        return Subject(model.train(), lambda x, labels: cross_entropy(model(x), labels), arguments)
    model = language_model(name, dtype, layers).train()
    loss_of = lambda tokens: model(tokens, labels=tokens, use_cache=False).loss
    return Subject(model, loss_of, (_tokens(model, batch, length),))
