"""Programs with reductions, as real models have them. No schedule was tuned on the second half."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

BF16, F16, F32 = torch.bfloat16, torch.float16, torch.float32


class Data:
    """Makes a program's arguments, with about `elements` in the largest."""

    def __init__(self, elements: int, device: str) -> None:
        self.elements, self.device = elements, device

    def plain(self, *shape: int, dtype: torch.dtype = F32) -> Tensor:
        return torch.randn(shape, device=self.device).to(dtype)

    def batch(self, *row: int, dtype: torch.dtype = F32) -> Tensor:
        return self.plain(max(self.elements // torch.Size(row).numel(), 1), *row, dtype=dtype)

    def image(self, *row: int, dtype: torch.dtype = F32) -> Tensor:
        return self.batch(*row, dtype=dtype).contiguous(memory_format=torch.channels_last)

    def ids(self, like: Tensor, end: int) -> Tensor:
        return torch.randint(end, like.shape[:1], device=self.device)


class Program(NamedTuple):
    run: Callable[..., Any]
    make: Callable[[Data], tuple[Tensor, ...]]
    trains: bool = False  # Its time is that of the forward and the backward pass.


def llama_norm(x: Tensor, weight: Tensor) -> Tensor:
    wide = x.float()
    return weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def quantise(x: Tensor) -> tuple[Tensor, Tensor]:
    scale = x.abs().amax(-1, keepdim=True).float().clamp(min=1e-5) / 127
    return (x / scale).round().clamp(-128, 127).to(torch.int8), scale


def add_norm(x: Tensor, residual: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    total = x + residual
    return llama_norm(total, weight), total


def add_norm_quantise(x: Tensor, residual: Tensor, weight: Tensor) -> tuple[Tensor, ...]:
    normal, total = add_norm(x, residual, weight)
    return *quantise(normal), total


def norm_and_rotate(x: Tensor, weight: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    normal = llama_norm(x, weight)
    low, high = normal.chunk(2, -1)
    return normal * cos + torch.cat((-high, low), -1) * sin


def swiglu_quantise(x: Tensor) -> tuple[Tensor, Tensor]:
    gate, up = x.chunk(2, -1)
    return quantise(F.silu(gate) * up)


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.layer_norm(x, weight.shape, weight, bias)


def embed(ids: Tensor, words: Tensor, position: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return layer_norm(F.embedding(ids, words) + position, weight, bias)


def route(scores: Tensor) -> tuple[Tensor, ...]:
    return tuple(scores.softmax(-1, dtype=F32).max(-1))


def convnext_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    deviation = x - x.mean(1, keepdim=True)
    normal = deviation / torch.sqrt(deviation.pow(2).mean(1, keepdim=True) + 1e-6)
    return weight[:, None, None] * normal + bias[:, None, None]


def mean_pool(x: Tensor, mask: Tensor) -> Tensor:
    return F.normalize((x * mask[..., None]).sum(1) / mask.sum(1, keepdim=True).clamp(min=1e-9))


def batch_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.batch_norm(x, None, None, weight, bias, training=True).relu()


def normed(size: int, count: int, *more: int, dtype: torch.dtype = F32, inputs: int = 1) -> Any:
    """`inputs` batches of `size` x `more`, and `count` parameters of `size`."""
    return lambda d: (
        *(d.batch(size, *more, dtype=dtype) for _ in range(inputs)),
        *(d.plain(size, dtype=dtype) for _ in range(count)),
    )


def labelled(classes: int, dtype: torch.dtype = F32) -> Any:
    return lambda d: (scores := d.batch(classes, dtype=dtype), d.ids(scores, classes))


def heads(d: Data) -> tuple[Tensor, ...]:
    x = d.batch(16, 128, dtype=BF16)
    return x, d.plain(128, dtype=BF16), *(d.plain(len(x), 1, 128, dtype=BF16) for _ in "cs")


def tokens(d: Data) -> tuple[Tensor, ...]:
    position = d.batch(768)
    return d.ids(position, 30522), d.plain(30522, 768), position, d.plain(768), d.plain(768)


TUNED = {
    "Llama: add, RMS norm, bf16": Program(add_norm, normed(4096, 1, dtype=BF16, inputs=2)),
    "add, RMS norm, quantise, bf16": Program(
        add_norm_quantise, normed(5120, 1, dtype=BF16, inputs=2)
    ),
    "BERT: add, layer norm": Program(
        lambda x, r, w, b: layer_norm(x + r, w, b), normed(768, 2, inputs=2)
    ),
    "BERT: scale, mask, softmax": Program(
        lambda x, mask: (x * 0.125 + mask).softmax(-1), normed(384, 1)
    ),
    "Qwen3: head norm, rotary, bf16": Program(norm_and_rotate, heads),
    "GPT-2: cross entropy": Program(lambda x, t: F.cross_entropy(x, t), labelled(50257)),
    "routing over 16 experts": Program(route, normed(16, 0)),
    "ResNet: relu, average pool": Program(lambda x: x.relu().mean((2, 3)), normed(512, 0, 7, 7)),
    "gradient of a bias": Program(lambda x: x.sum(0), normed(3072, 0)),
    "U-Net: group norm, SiLU": Program(
        lambda x, w, b: F.silu(F.group_norm(x, 32, w, b)), normed(320, 2, 16, 16)
    ),
    "layer norm, trained": Program(layer_norm, normed(1024, 2), True),
    "RMS norm, trained, bf16": Program(llama_norm, normed(2048, 1, dtype=BF16), True),
    "cross entropy, trained": Program(lambda x, t: F.cross_entropy(x, t), labelled(32000), True),
    "batch norm, relu, trained": Program(batch_norm, normed(64, 2, 28, 28), True),
    "SwiGLU, quantise, bf16": Program(swiglu_quantise, normed(2 * 3072, 0, dtype=BF16)),
    "Mamba: gated norm, f16": Program(
        lambda x, z, w: llama_norm(x * F.silu(z), w), normed(1536, 1, dtype=F16, inputs=2)
    ),
    "BERT: embed, layer norm": Program(embed, tokens),
    "ViT: softmax of 197, bf16": Program(
        lambda x: (x * 0.125).softmax(-1), normed(197, 0, dtype=BF16)
    ),
    "Swin: layer norm of 96": Program(layer_norm, normed(96, 2)),
    "XLM-R: log-softmax of 250,002": Program(
        lambda x: (x / 0.7).log_softmax(-1), normed(250002, 0)
    ),
    "greedy token, bf16": Program(lambda x: x.argmax(-1), normed(151936, 0, dtype=BF16)),
    "sentence: mean pool, L2 norm": Program(
        mean_pool, lambda d: (x := d.batch(37, 384), (x[..., 0] > -1).float())
    ),
    "ConvNeXt: norm over channels": Program(convnext_norm, normed(96, 2, 14, 14)),
    "norm of a gradient": Program(lambda x: torch.linalg.vector_norm(x), normed(1001, 0)),
    "group norm, channels last": Program(
        lambda x, w, b: F.silu(F.group_norm(x, 32, w, b)),
        lambda d: (d.image(256, 15, 15), d.plain(256), d.plain(256)),
    ),
    "softmax, trained": Program(lambda x: (x * 0.125).softmax(-1), normed(513, 0), True),
    "GELU, layer norm, trained, bf16": Program(
        lambda x, w, b: layer_norm(F.gelu(x), w, b), normed(1280, 2, dtype=BF16), True
    ),
    "smoothed cross entropy, trained": Program(
        lambda x, t: F.cross_entropy(x, t, label_smoothing=0.1), labelled(1000), True
    ),
}


def gemma_norm(x: Tensor, weight: Tensor) -> Tensor:
    wide = x.float()
    normal = wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)
    return (normal * (1.0 + weight.float())).type_as(x)


def modulate(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    return F.layer_norm(x, scale.shape, eps=1e-6) * (1 + scale) + shift


def quantise_blocks(x: Tensor) -> tuple[Tensor, Tensor]:
    blocks = x.unflatten(1, (-1, 128)).float()
    scale = blocks.abs().amax(-1, keepdim=True).clamp(min=1e-4) / 448
    return (blocks / scale).to(torch.float8_e4m3fn), scale


def quantise_with_zero_point(x: Tensor) -> tuple[Tensor, ...]:
    low, high = x.amin(-1, keepdim=True), x.amax(-1, keepdim=True)
    scale = (high - low) / 255
    return ((x - low) / scale).round().to(torch.uint8), scale, low


def response_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    size = torch.linalg.vector_norm(x, dim=(1, 2), keepdim=True)
    return weight * (x * (size / (size.mean(-1, keepdim=True) + 1e-6))) + bias + x


def entropy(x: Tensor) -> Tensor:
    return x.logsumexp(-1) - (x.softmax(-1) * x).sum(-1)


def token_scores(x: Tensor, tokens: Tensor) -> Tensor:
    return x.float().log_softmax(-1).gather(-1, tokens[:, None])


def standardise(weight: Tensor) -> Tensor:
    variance, mean = torch.var_mean(weight, (1, 2, 3), correction=0, keepdim=True)
    return (weight - mean) * torch.rsqrt(variance + 1e-6)


def last(width: int, count: int, *more: int, dtype: torch.dtype = F32) -> Any:
    """A batch of `more` x `width`, and `count` parameters of `width`."""
    return lambda d: (
        d.batch(*more, width, dtype=dtype),
        *(d.plain(width, dtype=dtype) for _ in range(count)),
    )


HELD_OUT = {
    "Gemma: norm, add, norm, bf16": Program(
        lambda x, r, a, b: gemma_norm(r + gemma_norm(x, a), b),
        normed(2304, 2, dtype=BF16, inputs=2),
    ),
    "Gemma: capped softmax, bf16": Program(
        lambda x: ((x / 50).tanh() * 50).softmax(-1, dtype=F32).to(x.dtype),
        normed(1023, 0, dtype=BF16),
    ),
    "DiT: modulated norm, f16": Program(modulate, normed(1152, 2, dtype=F16)),
    "DeepSeek: fp8 blocks, bf16": Program(quantise_blocks, normed(7168, 0, dtype=BF16)),
    "quantise with a zero point": Program(quantise_with_zero_point, normed(2560, 0)),
    "Whisper: softmax of 1,500, f16": Program(lambda x: x.softmax(-1), normed(1500, 0, dtype=F16)),
    "Swin: bias, softmax of 49": Program(
        lambda x, bias: (x + bias).softmax(-1), lambda d: (d.batch(3, 49, 49), d.plain(3, 49, 49))
    ),
    "T5: add, norm": Program(add_norm, normed(512, 1, inputs=2)),
    "CLIP: cosine similarity": Program(
        lambda x, y: F.cosine_similarity(x, y), normed(640, 0, inputs=2)
    ),
    "DeepSeek: gates of 256 experts": Program(
        lambda x: (gates := x.sigmoid()) / gates.sum(-1, keepdim=True), normed(256, 0)
    ),
    "RWKV: norm of each head, bf16": Program(
        lambda x, w, b: F.group_norm(x, 32, w, b), normed(2048, 2, dtype=BF16)
    ),
    "MobileNet: hardswish, squeeze": Program(
        lambda x: F.hardswish(x).mean((2, 3)), lambda d: (d.image(240, 14, 14),)
    ),
    "ConvNeXt V2: response norm": Program(response_norm, last(320, 2, 7, 7)),
    "instance norm, relu": Program(lambda x: F.instance_norm(x).relu(), normed(16, 0, 31, 31)),
    "BiT: standardised weights": Program(standardise, normed(256, 0, 3, 3)),
    "wav2vec2: layer norm, GELU": Program(
        lambda x, w, b: F.gelu(layer_norm(x, w, b)), normed(512, 2)
    ),
    "entropy of 128,256 tokens": Program(entropy, normed(128256, 0)),
    "scores of given tokens, bf16": Program(token_scores, labelled(49152, BF16)),
    "SegFormer: best of 19 classes": Program(lambda x: x.argmax(1), normed(19, 0, 29, 29)),
    "AWQ: scales of channels, f16": Program(lambda x: x.abs().amax(0), normed(11008, 0, dtype=F16)),
    "diffusion: squared error": Program(
        lambda x, y: F.mse_loss(x, y), normed(4, 0, 63, 63, inputs=2)
    ),
    "T5: norm, trained": Program(llama_norm, normed(768, 1), True),
    "ViT: add, norm, trained, bf16": Program(
        lambda x, r, w, b: layer_norm(x + r, w, b), normed(384, 2, dtype=BF16, inputs=2), True
    ),
    "GPT-2: loss, trained, bf16": Program(
        lambda x, t: F.cross_entropy(x.float(), t), labelled(50257, BF16), True
    ),
    "distillation loss, trained": Program(
        lambda x, y: -(y.softmax(-1) * x.log_softmax(-1)).sum(-1).mean(),
        normed(30522, 0, inputs=2),
        True,
    ),
    "group norm, SiLU, trained": Program(
        lambda x, w, b: F.silu(F.group_norm(x, 32, w, b)), normed(128, 2, 24, 24), True
    ),
    "SimCLR: L2 norm, trained": Program(lambda x: F.normalize(x), normed(128, 0), True),
    "masked softmax, trained, bf16": Program(
        lambda x: x.masked_fill(x < -2, -1e4).softmax(-1), normed(257, 0, dtype=BF16), True
    ),
}
