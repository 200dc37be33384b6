"""Products, attention and convolutions that our own C code computes, on CPUs where it is faster.

Each stand-in takes the op's arguments, and hands them on to PyTorch if the C code declines.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import are_strides_like_channels_last_or_false
from torch.fx import Node

from npu_mlir import _C

aten = torch.ops.aten
guards: Any = torch._C._dynamo.guards
_allocate = guards._empty_strided_cpu

ATTENTION = aten._scaled_dot_product_flash_attention_for_cpu.default
RESULT, IMAGE, WEIGHT = range(3)
LEAST_ELEMENTS = 2048  # Of the largest operand. Below it, PyTorch has the quicker call.
DTYPES = (torch.float32, torch.bfloat16)


def _mm(left: Tensor, right: Tensor) -> Tensor:
    columns = right.shape[1]
    result: Tensor = _allocate((left.shape[0], columns), (columns, 1), left.dtype)
    return result if _C.multiply(result, left, right, None) else torch.mm(left, right)


def _addmm(addend: Tensor, left: Tensor, right: Tensor) -> Tensor:
    columns = right.shape[1]
    result: Tensor = _allocate((left.shape[0], columns), (columns, 1), left.dtype)
    return result if _C.multiply(result, left, right, addend) else torch.addmm(addend, left, right)


def _bmm(left: Tensor, right: Tensor) -> Tensor:
    (batch, rows, _), columns = left.shape, right.shape[2]
    result: Tensor = _allocate((batch, rows, columns), (rows * columns, columns, 1), left.dtype)
    return result if _C.multiply(result, left, right, None) else torch.bmm(left, right)


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> Any:
    batch, heads, length, features = query.shape
    result = torch.empty_like(query)
    log_sums = _allocate((batch, heads, length), (length * heads, 1, heads), torch.float32)
    factor = max(features, 1) ** -0.5 if scale is None else scale
    if not dropout_p and _C.attend(
        result, log_sums, query, key, value, attn_mask, factor, is_causal
    ):
        return result, log_sums
    return ATTENTION(query, key, value, dropout_p, is_causal, attn_mask=attn_mask, scale=scale)


@functools.lru_cache(maxsize=1024)
def _is_channels_last(sizes: torch.Size, strides: tuple[int, ...]) -> bool:
    return bool(are_strides_like_channels_last_or_false(sizes, strides))


def _like_eagers(sizes: Any, image: Tensor, weight: Tensor) -> Tensor:
    """A convolution and its gradients are channels-last if either operand is."""
    is_last = any(_is_channels_last(each.shape, each.stride()) for each in (image, weight))
    _, channels, height, width = sizes
    inner = (1, width * channels, channels) if is_last else (height * width, width, 1)
    return _allocate(tuple(sizes), (channels * height * width, *inner), image.dtype)  # type: ignore[no-any-return]


def _convolution(image: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Any:
    geometry = settings[:3]
    sides = (
        (side + 2 * padding - (taps - 1) * dilation - 1) // stride + 1
        for side, taps, stride, padding, dilation in zip(
            image.shape[2:], weight.shape[2:], *geometry, strict=True
        )
    )
    result = _like_eagers((image.shape[0], weight.shape[0], *sides), image, weight)
    if _C.convolve(RESULT, result, image, weight, bias, *geometry, settings[5]):
        return result
    del result
    return torch.convolution(image, weight, bias, *settings)


def _convolution_backward(gradient: Tensor, image: Tensor, weight: Tensor, *settings: Any) -> Any:
    *settings_before, wanted = settings
    found: list[Any] = [None, None, gradient.sum((0, 2, 3)) if wanted[2] else None]
    for i, written in enumerate((IMAGE, WEIGHT)):
        if wanted[i]:
            operands = [image, weight]
            operands[i] = _like_eagers(operands[i].shape, image, weight)
            if _C.convolve(written, gradient, *operands, None, *settings[1:4], settings[6]):
                found[i] = operands[i]
            del operands
    left = [is_wanted and each is None for is_wanted, each in zip(wanted, found, strict=True)]
    if not any(left):
        return found
    rest = aten.convolution_backward.default(gradient, image, weight, *settings_before, left)
    return [rest[i] if left[i] else each for i, each in enumerate(found)]


STAND_INS: dict[Any, Callable[..., Any]] = {
    aten.mm.default: _mm,
    aten.addmm.default: _addmm,
    aten.bmm.default: _bmm,
    ATTENTION: _attention,
    aten.convolution.default: _convolution,
    aten.convolution_backward.default: _convolution_backward,
}


def _is_plain(value: Any) -> bool:
    return isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool) or (
        type(value) is torch._subclasses.FakeTensor
        and value.device.type == "cpu"
        and value.layout == torch.strided
        and value.dtype in DTYPES
        and not (value.is_nested or value.is_neg() or value._is_zerotensor())
    )


def _has_plain_settings(node: Node) -> bool:
    if node.target is aten.convolution.default or node.target is aten.convolution_backward.default:
        start = 3 if node.target is aten.convolution.default else 4
        settings: Any = node.args[start:]
        *geometry, is_transposed = settings[:4]
        return all(len(each) == 2 for each in geometry) and not is_transposed
    return not node.kwargs or node.target is ATTENTION


def _is_small(node: Node) -> bool:
    values = [source.meta["val"] for source in node.all_input_nodes]
    counts = [each.numel() for each in values if isinstance(each, Tensor)]
    return all(isinstance(count, int) and count < LEAST_ELEMENTS for count in counts)


def stand_in(node: Node) -> Callable[..., Any] | None:
    is_ours = (
        node.target in STAND_INS
        and _has_plain_settings(node)
        and all(_is_plain(source.meta.get("val")) for source in node.all_input_nodes)
        and not _is_small(node)
        and _C.has_products()
    )
    return STAND_INS[node.target] if is_ours else None
