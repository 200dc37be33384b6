"""Pointwise work from real models, which kernels were tuned on. Each takes a size."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

aten = torch.ops.aten
F32, F16, BF16 = torch.float32, torch.float16, torch.bfloat16
WIDTH = 256


@dataclass
class Workload:
    name: str
    fn: Callable[..., Any]
    make: Callable[[int], tuple[Any, ...]]
    dynamic: bool | None = None


class Workloads(list[Workload]):
    def add(
        self, make: Callable[[int], tuple[Any, ...]], dynamic: bool | None = None
    ) -> Callable[..., Any]:
        return lambda fn: self.append(Workload(fn.__name__, fn, make, dynamic))


WORKLOADS = Workloads()
workload = WORKLOADS.add


def rows(n: int, dtype: torch.dtype = F32, width: int = WIDTH) -> Tensor:
    return torch.randn(n // width, width).to(dtype)


def several(count: int, dtype: torch.dtype = F32) -> Callable[[int], tuple[Tensor, ...]]:
    return lambda n: tuple(rows(n, dtype) for _ in range(count))


def vector(length: int = WIDTH, dtype: torch.dtype = F32) -> Tensor:
    return (torch.rand(length) + 0.5).to(dtype)


def images(n: int, channels: int, dtype: torch.dtype = F32) -> Tensor:
    side = 8 if n < 1 << 14 else 64
    return torch.randn(max(n // channels // side**2, 1), channels, side, side).to(dtype)


@workload(lambda n: (rows(n), vector()))
def bias_gelu_f32(x: Tensor, bias: Tensor) -> Tensor:
    return functional.gelu(x + bias)


@workload(several(1))
def gpt2_gelu_f32(x: Tensor) -> Tensor:
    return 0.5 * x * (1.0 + torch.tanh(0.7978845608028654 * (x + 0.044715 * torch.pow(x, 3.0))))


@workload(several(2, BF16))
def swiglu_bf16(gate: Tensor, up: Tensor) -> Tensor:
    return functional.silu(gate) * up


@workload(lambda n: (rows(2 * n, F16, 2 * WIDTH),))
def geglu_sliced_f16(x: Tensor) -> Tensor:
    value, gate = x.chunk(2, -1)
    return value * functional.gelu(gate, approximate="tanh")


@workload(lambda n: (rows(n, F32, 4 * WIDTH), rows(n // 4)))
def lstm_gates_f32(gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    i, f, g, o = gates.chunk(4, -1)
    cell = f.sigmoid() * cell + i.sigmoid() * g.tanh()
    return o.sigmoid() * cell.tanh(), cell


@workload(several(4, BF16))
def gru_gates_bf16(r: Tensor, z: Tensor, n: Tensor, h: Tensor) -> Tensor:
    z = z.sigmoid()
    return (1 - z) * torch.tanh(n + r.sigmoid() * h) + z * h


@workload(several(1))
def mish_f32(x: Tensor) -> Tensor:
    return functional.mish(x)


@workload(several(1, F16))
def softplus_f16(x: Tensor) -> Tensor:
    return functional.softplus(x)


@workload(several(2))
def gelu_backward_f32(gradient: Tensor, x: Tensor) -> Tensor:
    return aten.gelu_backward(gradient, x)


@workload(several(3, BF16))
def swiglu_backward_bf16(gradient: Tensor, gate: Tensor, up: Tensor) -> tuple[Tensor, Tensor]:
    return aten.silu_backward(gradient * up, gate), gradient * functional.silu(gate)


@workload(lambda n: (rows(n), rows(n), vector()))
def residual_relu_f32(x: Tensor, skip: Tensor, bias: Tensor) -> Tensor:
    return torch.relu(x + bias + skip)


@workload(lambda n: (rows(n, F16), rows(n, F16), rows(n) > -1))
def dropout_residual_f16(x: Tensor, skip: Tensor, keep: Tensor) -> Tensor:
    return x * keep * 1.25 + skip


@workload(lambda n: (rows(n, F32, 64).view(-1, 64, 64), torch.randn(64, 64) > 0))
def attention_mask_f32(scores: Tensor, mask: Tensor) -> Tensor:
    return (scores * 0.125).masked_fill(mask, float("-inf"))


@workload(several(1, BF16), dynamic=True)
def soft_cap_dynamic_bf16(logits: Tensor) -> Tensor:
    return torch.tanh(logits / 30.0) * 30.0


@workload(
    lambda n: (rows(n, BF16, 128).view(-1, 32, 128), rows(4096, BF16, 128), rows(4096, BF16, 128))
)
def rotary_bf16(q: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    return q * cos + torch.cat((-q[..., 64:], q[..., :64]), -1) * sin


@workload(lambda n: (rows(n, F32, 128).view(-1, 32, 128), rows(2048, F32, 64), rows(2048, F32, 64)))
def rotary_interleaved_f32(q: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    even, odd = q[..., 0::2], q[..., 1::2]
    return torch.stack((even * cos - odd * sin, even * sin + odd * cos), -1).flatten(-2)


@workload(lambda n: (rows(n), rows(n), rows(n), rows(n).abs()))
def adam_f32(weight: Tensor, gradient: Tensor, mean: Tensor, square: Tensor) -> None:
    mean.lerp_(gradient, 0.1)
    square.mul_(0.999).addcmul_(gradient, gradient, value=0.001)
    weight.addcdiv_(mean, square.sqrt() / 0.3 + 1e-8, value=-1e-3)


@workload(several(3))
def sgd_momentum_f32(weight: Tensor, gradient: Tensor, velocity: Tensor) -> None:
    velocity.mul_(0.9).add_(gradient)
    weight.add_(velocity, alpha=-0.01)


@workload(lambda n: (rows(n), vector()))
def quantize_int8(x: Tensor, scale: Tensor) -> Tensor:
    return (x / scale).round().clamp(-128, 127).to(torch.int8)


@workload(
    lambda n: (torch.randint(256, (n // WIDTH, WIDTH), dtype=torch.uint8), rows(n // WIDTH, F16, 1))
)
def dequantize_int4_f16(packed: Tensor, scale: Tensor) -> Tensor:
    return ((packed >> 4).to(F16) - 8) * scale


@workload(
    lambda n: (images(n, 3).mul(50).byte().permute(0, 2, 3, 1).contiguous(), vector(3), vector(3))
)
def normalize_rgb_u8(image: Tensor, mean: Tensor, deviation: Tensor) -> Tensor:
    return (image.float() / 255 - mean) / deviation


@workload(
    lambda n: (
        images(n, 64, BF16).to(memory_format=torch.channels_last),
        vector(64, BF16),
        vector(64, BF16),
    )
)
def scale_hardswish_channels_last_bf16(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    return functional.hardswish(x * scale[:, None, None] + shift[:, None, None])


@workload(lambda n: (rows(n, F32, int(n**0.5)), rows(n, F32, int(n**0.5))))
def add_transposed_f32(a: Tensor, b: Tensor) -> Tensor:
    return (a + b.t()) * 0.5


@workload(lambda n: (torch.randn(n // 49, 7, 7), torch.randn(n // 49, 1, 1)))
def squeeze_excite_7x7_f32(x: Tensor, gate: Tensor) -> Tensor:
    return x * gate.sigmoid()


@workload(lambda n: (torch.randint(1 << 20, (n + 13,), dtype=torch.int32),), dynamic=True)
def hash_odd_dynamic_i32(x: Tensor) -> Tensor:
    x = (x ^ (x >> 16)) * 73244475
    return (x ^ (x >> 16)) & 1023


@workload(lambda n: (rows(n), rows(n).sigmoid()))
def cross_entropy_terms_f32(logits: Tensor, labels: Tensor) -> Tensor:
    return logits.clamp(min=0) - logits * labels + torch.log1p(torch.exp(-logits.abs()))


@workload(lambda n: (images(n, 64), vector(64)))
def to_channels_last_f32(x: Tensor, scale: Tensor) -> Tensor:
    return (x * scale[:, None, None]).relu().contiguous(memory_format=torch.channels_last)


@workload(several(2, F16))
def blend_f16(a: Tensor, b: Tensor) -> Tensor:
    return (a + b) * 0.5 + a * b


@workload(lambda n: (rows(n, F32, 512).view(-1, 8, 512), vector(8).unsqueeze(1)))
def snake_f32(x: Tensor, alpha: Tensor) -> Tensor:
    return x + torch.sin(alpha * x).square() / (alpha + 1e-9)


@workload(lambda n: (rows(n, F16, 64).view(-1, 8, 8, 64), rows(512, F16, 64), rows(512, F16, 64)))
def rotary_transposed_heads_f16(q: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    q = q.transpose(1, 2)
    first, second = q.chunk(2, -1)
    return q * cos + torch.cat((-second, first), -1) * sin
