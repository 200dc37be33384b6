"""Workloads that no kernel was tuned on. Move one to workloads.py before tuning on it."""

import torch
from torch import Tensor
from torch.nn import functional
from workloads import BF16, F16, F32, WIDTH, Workloads, aten, images, rows, several, vector

HELD_OUT = Workloads()
workload = HELD_OUT.add


def tokens(n: int, dtype: torch.dtype, width: int = WIDTH) -> Tensor:
    return rows(n, dtype, width).view(2, -1, width)


def channels_last(n: int, channels: int, dtype: torch.dtype = F32) -> Tensor:
    return images(n, channels, dtype).to(memory_format=torch.channels_last)


@workload(several(1, F16))
def quick_gelu_f16(x: Tensor) -> Tensor:
    return x * torch.sigmoid(1.702 * x)


@workload(several(1, BF16))
def squared_relu_bf16(x: Tensor) -> Tensor:
    return torch.relu(x).square()


@workload(several(1), dynamic=True)
def elu_dynamic_f32(x: Tensor) -> Tensor:
    return functional.elu(x) + 1


@workload(lambda n: (rows(2 * n, F32, 250).view(1, -1, 250),))
def wavenet_gate_odd_f32(x: Tensor) -> Tensor:
    a, b = x.chunk(2, -1)
    return a.tanh() * b.sigmoid()


@workload(several(2, F16))
def tanh_gelu_backward_f16(gradient: Tensor, x: Tensor) -> Tensor:
    return aten.gelu_backward(gradient, x, approximate="tanh")


@workload(lambda n: (channels_last(n, 32), channels_last(n, 32)))
def relu_backward_channels_last_f32(gradient: Tensor, y: Tensor) -> Tensor:
    return aten.threshold_backward(gradient, y, 0)


@workload(lambda n: (rows(n, BF16), rows(n, BF16), rows(n // WIDTH, BF16, 1)))
def softmax_backward_bf16(gradient: Tensor, y: Tensor, dot: Tensor) -> Tensor:
    return y * (gradient - dot)


@workload(lambda n: (rows(n, BF16), rows(n // WIDTH, F32, 1).abs(), vector(WIDTH, BF16)))
def rms_norm_scale_bf16(x: Tensor, variance: Tensor, weight: Tensor) -> Tensor:
    return weight * (x.float() * torch.rsqrt(variance + 1e-6)).to(BF16)


@workload(lambda n: (tokens(n, BF16), rows(2 * 3 * WIDTH, BF16, 3 * WIDTH).unsqueeze(1)))
def ada_norm_sliced_bf16(x: Tensor, modulation: Tensor) -> Tensor:
    shift, scale, _ = modulation.chunk(3, -1)
    return x * (1 + scale) + shift


@workload(lambda n: (channels_last(n, 96), channels_last(n, 96), vector(96)))
def layer_scale_permuted_f32(x: Tensor, skip: Tensor, gamma: Tensor) -> Tensor:
    return skip + (x.permute(0, 2, 3, 1) * gamma).permute(0, 3, 1, 2)


@workload(lambda n: (rows(n, F32, 64).view(-1, 64, 64), vector(n // 4096), torch.arange(64)))
def alibi_causal_f32(scores: Tensor, slopes: Tensor, positions: Tensor) -> Tensor:
    distance = positions[None, :] - positions[:, None]
    return torch.where(distance <= 0, scores + slopes[:, None, None] * distance, -1e9)


@workload(lambda n: (tokens(n // 154 * 154, F16, 77), torch.randint(2, (2, 1, 77))))
def padding_mask_77_f16(scores: Tensor, mask: Tensor) -> Tensor:
    return scores + (1 - mask.to(F16)) * -65504


@workload(several(3))
def lion_f32(weight: Tensor, gradient: Tensor, mean: Tensor) -> None:
    weight.mul_(0.9999).add_((mean * 0.9 + gradient * 0.1).sign(), alpha=-1e-4)
    mean.lerp_(gradient, 0.01)


@workload(lambda n: (rows(n), rows(n, BF16), rows(n).abs()))
def rmsprop_mixed_f32(weight: Tensor, gradient: Tensor, square: Tensor) -> Tensor:
    gradient = gradient.float()
    square.mul_(0.99).addcmul_(gradient, gradient, value=0.01)
    return weight.addcdiv_(gradient, square.sqrt() + 1e-8, value=-1e-3).to(BF16)


@workload(lambda n: (rows(n), rows(n, F16)))
def moving_average_f32(average: Tensor, weight: Tensor) -> None:
    average.mul_(0.999).add_(weight.float(), alpha=0.001)


@workload(lambda n: (torch.randint(-9999, 9999, (n // WIDTH, WIDTH)).int(), vector(), vector()))
def requantize_i32_to_u8(sums: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    return ((sums * scale * 0.01 + bias).round() + 128).clamp(0, 255).to(torch.uint8)


@workload(
    lambda n: (torch.randint(1 << 30, (n // 2048, 1, WIDTH)).int(), rows(n // 8, F16).unsqueeze(1))
)
def unpack_gptq_f16(packed: Tensor, scale: Tensor) -> Tensor:
    shifts = torch.arange(0, 32, 4, dtype=torch.int32).unsqueeze(1)
    return (((packed >> shifts) & 15) - 8).to(F16) * scale


@workload(
    lambda n: (images(n, 3).mul(50).byte(), vector(3)[:, None, None], vector(3)[:, None, None])
)
def normalize_planar_f16(image: Tensor, mean: Tensor, deviation: Tensor) -> Tensor:
    return ((image / 255 - mean) / deviation).half()


@workload(lambda n: (rows(3 * n, F32, 3),))
def grayscale_rgb_f32(pixels: Tensor) -> Tensor:
    red, green, blue = pixels.unbind(-1)
    return 0.299 * red + 0.587 * green + 0.114 * blue


@workload(lambda n: (rows(n, F32, 85), rows(n // 85 * 2, F32, 2), vector(2)))
def yolo_decode_85_f32(x: Tensor, grid: Tensor, anchor: Tensor) -> Tensor:
    centre, size, scores = x.sigmoid().split((2, 2, 81), -1)
    return torch.cat(((centre * 2 + grid) * 8, (size * 2).square() * anchor, scores), -1)


@workload(lambda n: (rows(2 * n, F32, 2),))
def log_power_spectrum_f32(z: Tensor) -> Tensor:
    return (z[:, 0].square() + z[:, 1].square()).clamp(min=1e-10).log10()


@workload(several(3, F16), dynamic=True)
def guided_diffusion_step_dynamic_f16(x: Tensor, plain: Tensor, guided: Tensor) -> Tensor:
    return (x - 0.25 * (plain + 7.5 * (guided - plain))) / 0.875


@workload(lambda n: (rows(n, BF16, 128).view(-1, 32, 128), rows(n, BF16, 32).view(-1, 128, 32)))
def token_mixing_transposed_bf16(x: Tensor, mixed: Tensor) -> Tensor:
    return x + functional.gelu(mixed.transpose(1, 2))


@workload(lambda n: (torch.randint(50000, (n + 7,)),))
def mask_labels_odd_i64(labels: Tensor) -> Tensor:
    return torch.where((labels == 0) | (labels > 49000), -100, labels)


@workload(lambda n: (rows(n), rows(n).sigmoid()))
def focal_loss_f32(logits: Tensor, labels: Tensor) -> Tensor:
    p = logits.sigmoid()
    hit = p * labels + (1 - p) * (1 - labels)
    return -((1 - hit) ** 2) * hit.log()


@workload(several(2))
def reparameterize_f32(log_variance: Tensor, noise: Tensor) -> Tensor:
    return torch.exp(0.5 * log_variance.clamp(-30, 20)) * noise


@workload(lambda n: (channels_last(n, 40, F16), rows(40, F16, 40).view(1, 40, 1, 1)))
def prelu_channels_last_f16(x: Tensor, slope: Tensor) -> Tensor:
    return torch.where(x > 0, x, slope * x)


@workload(lambda n: (torch.rand(n // 128, 1) * 1000, vector(64)))
def timestep_embedding_f32(steps: Tensor, frequencies: Tensor) -> Tensor:
    angles = steps * frequencies
    return torch.cat((angles.cos(), angles.sin()), -1)


@workload(lambda n: (rows(n), rows(n), vector()))
def mamba_step_size_f32(delta: Tensor, state: Tensor, decay: Tensor) -> Tensor:
    return torch.exp(-functional.softplus(delta) * decay) * state


@workload(lambda n: (torch.randint(-9999, 9999, (n // 2, 2), dtype=torch.int16),))
def stereo_to_mono_i16(samples: Tensor) -> Tensor:
    return (samples[:, 0].float() + samples[:, 1]) / 65536
