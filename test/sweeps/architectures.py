"""Public architectures, built from their configs with random weights and one or two layers.

    model, inputs, labels = ARCHITECTURES["llama"].build()
    (logits,) = model(inputs)
    loss, logits = model(inputs, labels)

They are tiny, unless `build(real_widths=True)` asks for the widths of the library's own config.
`check_architectures.py` compares them with eager.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import timm
import torch
import transformers
from torch import Tensor

Inputs = dict[str, Tensor]
# Takes the model, the batch size, and a sequence's length or an image's side. Gives labels too.
MakeInputs = Callable[[Any, int, int], tuple[Inputs, Tensor]]
CLASSES = 10


class FromTransformers(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, inputs: Inputs, labels: Tensor | None = None) -> tuple[Tensor, ...]:
        output = self.model(**inputs, labels=labels)
        return (output.logits,) if labels is None else (output.loss, output.logits)


class FromTimm(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, inputs: Inputs, labels: Tensor | None = None) -> tuple[Tensor, ...]:
        logits = self.model(inputs["pixel_values"])
        if labels is None:
            return (logits,)
        return torch.nn.functional.cross_entropy(logits, labels), logits


class Architecture(NamedTuple):
    kind: str
    make_model: Callable[[bool], Any]
    make_inputs: MakeInputs
    extents: tuple[int, int]  # When tiny, and at real widths.

    def build(
        self, real_widths: bool = False, batch: int = 2, extent: int | None = None
    ) -> tuple[torch.nn.Module, Inputs, Tensor]:
        """A model in f32 and in eval mode, on the default device, with inputs and labels."""
        torch.manual_seed(0)
        model = self.make_model(real_widths).eval()
        return model, *self.make_inputs(model.model, batch, extent or self.extents[real_widths])


def _padding_mask(batch: int, length: int) -> Tensor:
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[1:, length - length // 4 :] = 0
    return mask


def _tokens(model: Any, batch: int, length: int) -> tuple[Inputs, Tensor]:
    ids, mask = (
        torch.randint(3, model.config.vocab_size, (batch, length)),
        _padding_mask(batch, length),
    )
    return {"input_ids": ids, "attention_mask": mask}, ids.masked_fill(mask == 0, -100)


def _translation(model: Any, batch: int, length: int) -> tuple[Inputs, Tensor]:
    targets = torch.randint(3, model.config.vocab_size, (batch, length // 2 + 1))
    inputs = {**_tokens(model, batch, length)[0], "decoder_input_ids": targets.roll(1, 1)}
    return inputs, targets


def _spectrogram(model: Any, batch: int, length: int) -> tuple[Inputs, Tensor]:
    config = model.config
    features = torch.randn(batch, config.num_mel_bins, 2 * config.max_source_positions)
    targets = torch.randint(3, config.vocab_size, (batch, length))
    return {"input_features": features, "decoder_input_ids": targets.roll(1, 1)}, targets


def _waveform(_: Any, batch: int, length: int) -> tuple[Inputs, Tensor]:
    return {"input_values": torch.randn(batch, length)}, torch.randint(CLASSES, (batch,))


def _images(_: Any, batch: int, side: int) -> tuple[Inputs, Tensor]:
    return {"pixel_values": torch.randn(batch, 3, side, side)}, torch.randint(CLASSES, (batch,))


def _transformers(
    kind: str, head: str, name: str, always: dict[str, Any], tiny: dict[str, Any]
) -> Architecture:
    def make_model(real_widths: bool) -> FromTransformers:
        config = transformers.AutoConfig.for_model(
            name, **{**always, **({} if real_widths else tiny)}
        )
        return FromTransformers(getattr(transformers, f"AutoModelFor{head}").from_config(config))

    make_inputs, extents = {
        "Seq2SeqLM": (_translation, (12, 128)),
        "SpeechSeq2Seq": (_spectrogram, (7, 32)),
        "AudioClassification": (_waveform, (200, 16000)),
    }.get(head, (_tokens, (12, 128)))
    return Architecture(kind, make_model, make_inputs, extents)


def _timm(kind: str, name: str, always: dict[str, Any], **tiny: Any) -> Architecture:
    def make_model(real_widths: bool) -> FromTimm:
        options = {**always, **({} if real_widths else tiny)}
        return FromTimm(timm.create_model(name, num_classes=CLASSES, **options))

    return Architecture(kind, make_model, _images, (32, 224))


def _resnet(real_widths: bool) -> FromTimm:
    channels = (64, 128, 128, 128) if real_widths else (8, 16, 16, 16)
    options: Any = {"layers": (1, 1, 1, 1), "channels": channels, "zero_init_last": False}
    model: Any = timm.create_model("resnet18", num_classes=CLASSES, **options)
    model.layer3 = model.layer4 = torch.nn.Identity()
    return FromTimm(model)


def _mobile_net(blocks: list[list[str]], **options: Any) -> Architecture:
    """A few of the family's blocks, in timm's notation."""

    def make_model(real_widths: bool) -> FromTimm:
        from timm.models._efficientnet_builder import decode_arch_def

        family = timm.models.MobileNetV3 if "act_layer" in options else timm.models.EfficientNet
        features = 1280 if real_widths else 32
        return FromTimm(family(decode_arch_def(blocks), CLASSES, num_features=features, **options))

    return Architecture("batch-norm CNN", make_model, _images, (16, 224))


TOKENS = {"vocab_size": 99, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
WIDTHS = {**TOKENS, "hidden_size": 32, "num_attention_heads": 4}
PLAIN = {**WIDTHS, "intermediate_size": 48}
GROUPED = {**PLAIN, "num_key_value_heads": 2, "head_dim": 8}
ONE_LAYER = {"num_hidden_layers": 1}
TWO_HALVES = {"encoder_layers": 1, "decoder_layers": 1}
HALVES_WIDTHS = {
    **TOKENS,
    "d_model": 32,
    "decoder_start_token_id": 1,
    **{f"{half}_attention_heads": 4 for half in ("encoder", "decoder")},
    **{f"{half}_ffn_dim": 48 for half in ("encoder", "decoder")},
}


def _decoder(name: str, tiny: dict[str, Any], kind: str = "decoder", **always: Any) -> Architecture:
    return _transformers(kind, "CausalLM", name, {**ONE_LAYER, **always}, tiny)


ARCHITECTURES = {
    "gpt2": _decoder("gpt2", WIDTHS),
    "llama": _decoder("llama", GROUPED),
    "mistral": _decoder("mistral", {**GROUPED, "sliding_window": 5}),
    "qwen3": _decoder("qwen3", GROUPED),
    "gemma2": _decoder("gemma2", {**GROUPED, "sliding_window": 5}),
    "phi": _decoder("phi", PLAIN),
    "phi3": _decoder("phi3", PLAIN),
    "gpt_neox": _decoder("gpt_neox", PLAIN),
    "gptj": _decoder("gptj", {**WIDTHS, "rotary_dim": 4}),
    "opt": _decoder("opt", {**WIDTHS, "ffn_dim": 48, "word_embed_proj_dim": 32}),
    "bloom": _decoder("bloom", WIDTHS, hidden_size=1024, num_attention_heads=16),
    "falcon": _decoder("falcon", WIDTHS),
    "mixtral": _decoder("mixtral", {**GROUPED, "num_local_experts": 4}, "mixture of experts"),
    "qwen2_moe": _decoder(
        "qwen2_moe",
        {
            **GROUPED,
            "num_experts": 6,
            "moe_intermediate_size": 16,
            "shared_expert_intermediate_size": 32,
        },
        "mixture of experts",
    ),
    "mamba": _decoder(
        "mamba", {**TOKENS, "hidden_size": 16, "state_size": 4}, "state space"
    )._replace(
        extents=(4, 16)  # Its scan is a Python loop, which tracing unrolls.
    ),
    "bert": _transformers("encoder", "MaskedLM", "bert", ONE_LAYER, PLAIN),
    "t5": _transformers(
        "encoder-decoder",
        "Seq2SeqLM",
        "t5",
        {"num_layers": 1, "decoder_start_token_id": 0},
        {"vocab_size": 99, "d_model": 32, "d_kv": 8, "d_ff": 48, "num_heads": 4},
    ),
    "bart": _transformers("encoder-decoder", "Seq2SeqLM", "bart", TWO_HALVES, HALVES_WIDTHS),
    "whisper": _transformers(
        "speech",
        "SpeechSeq2Seq",
        "whisper",
        TWO_HALVES,
        {**HALVES_WIDTHS, "num_mel_bins": 8, "max_source_positions": 10},
    ),
    "wav2vec2": _transformers(
        "speech",
        "AudioClassification",
        "wav2vec2",
        {**ONE_LAYER, "num_labels": CLASSES, "layerdrop": 0.0},
        {
            **PLAIN,
            "conv_dim": (16, 16),
            "conv_kernel": (10, 3),
            "conv_stride": (5, 2),
            "num_conv_pos_embeddings": 8,
            "num_conv_pos_embedding_groups": 2,
            "mask_time_length": 2,
        },
    ),
    "vit": _timm(
        "ViT",
        "vit_base_patch16_224",
        {"depth": 1},
        img_size=32,
        patch_size=8,
        embed_dim=32,
        num_heads=4,
    ),
    "swin": _timm(
        "Swin",
        "swin_tiny_patch4_window7_224",
        {"depths": (2, 0), "num_heads": (3, 6)},  # A plain and a shifted window, then a merge.
        img_size=32,
        window_size=4,
        embed_dim=12,
    ),
    "convnext": _timm(
        "ConvNeXt",
        "convnext_tiny",
        {"depths": (1, 0, 0, 0), "ls_init_value": 0.5},
        dims=(8, 16, 16, 16),
    ),
    "convnextv2": _timm(
        "ConvNeXt", "convnextv2_tiny", {"depths": (1, 0, 0, 0)}, dims=(8, 16, 16, 16)
    ),
    "resnet": Architecture("batch-norm CNN", _resnet, _images, (16, 224)),
    "mobilenetv3": _mobile_net(
        [["ds_r1_k3_s1_e1_c16_nre"], ["ir_r1_k5_s2_e3_c24_se0.25"]], act_layer=torch.nn.Hardswish
    ),
    "efficientnet": _mobile_net(
        [["ds_r1_k3_s1_e1_c16_se0.25_nsw"], ["ir_r1_k3_s2_e6_c24_se0.25_nsw"]]
    ),
}
