"""Pads large half-precision products on CUDA, where a size such as GPT-2's vocabulary of 50,257
keeps cuBLAS from its fast kernels. The copies fuse with the work around them."""

from typing import Any

import torch
from torch import Tensor

MULTIPLE = 8  # 16 bytes.
LEAST_SIZE = 512  # Of each dimension. With less, a copy takes as long as the product.


def _padded(matrix: Tensor, rows: int, columns: int) -> Tensor:
    if not rows and not columns:
        return matrix
    if matrix.stride(0) == 1 and matrix.stride(1) != 1:
        return _padded(matrix.t(), columns, rows).t()
    return torch.constant_pad_nd(matrix, [0, columns, 0, rows])


def padded_product(left: Tensor, right: Tensor) -> Any:
    sizes: list[Any] = [*left.shape, right.shape[-1]]
    is_half = left.is_cuda and left.dtype in (torch.float16, torch.bfloat16)
    if not is_half or not all(isinstance(size, int) and size >= LEAST_SIZE for size in sizes):
        return NotImplemented
    rows, inner, columns = (-size % MULTIPLE for size in sizes)
    rows *= left.stride(0) == 1  # A dimension that is outermost in memory may have any size.
    if not (rows or inner or columns):
        return NotImplemented
    product = _padded(left, rows, inner).mm(_padded(right, inner, columns))
    return (
        product[: sizes[0], : sizes[2]].clone(memory_format=torch.contiguous_format)
        if rows or columns
        else product
    )
