"""Translates matrix products with few rows, and attention with one query, as reductions.

Both only stream their large operand, so a kernel is as fast as the vendor's library, and takes in
the work around it. The target says how large they may be.
"""

import math
from typing import Any

import torch
from torch.fx import Node

from npu_mlir._mlir import Unsupported, Value
from npu_mlir._ops import Call, translates
from npu_mlir._terms import Term, example_of, finish, wide

FOR_THE_LIBRARY = "the vendor's library is faster"


def _tensors(call: Call) -> list[torch.Tensor]:
    values = (each.meta["val"] for each in call.arguments.values() if isinstance(each, Node))
    return [each for each in values if isinstance(each, torch.Tensor)]


def _is_at_most(size: Any, limit: int) -> bool:
    return isinstance(size, int) and 0 < size <= limit


@translates("mm", "addmm")
def _product(call: Call) -> list[Value | None]:
    left = "self" if call.name == "mm" else "mat1"
    scales = [call.arguments.get(name, 1) for name in ("alpha", "beta")]
    if not _is_at_most(example_of(call, left).shape[0], call.reader.product_rows):
        raise Unsupported(FOR_THE_LIBRARY)
    if scales != [1, 1] or any(each.dtype != call.result.dtype for each in _tensors(call)):
        raise Unsupported("it scales or converts its result")
    if not all(_is_at_most(size, 1 << 31) for size in example_of(call, "mat2").shape):
        raise Unsupported("its weights have no fixed size")
    total = (wide(call, left).padded(1) * wide(call, "mat2")).reduce("sum", [1], keeps=False)
    return finish(call, total if call.name == "mm" else total + wide(call, "self"))


def _attend(scores: Term, values: Term) -> Term:
    is_seen = scores.reduce("amax", [3]).apply("ne", -math.inf)
    weights = scores.along("softmax", [3]).where(
        is_seen, 0
    )  # A query that sees no key gives zeros.
    return (weights.padded(1) * values).reduce("sum", [3])


@translates(
    *(f"_scaled_dot_product_{kind}_attention" for kind in ("flash", "efficient", "cudnn")),
    "_scaled_dot_product_flash_attention_for_cpu",
)
def _attention(call: Call) -> list[Value | None]:
    _, heads, queries, width = example_of(call, "query").shape
    _, shared_heads, keys, _ = example_of(call, "key").shape
    if not (_is_at_most(queries, 1) and _is_at_most(keys, call.reader.attention_keys)):
        raise Unsupported(FOR_THE_LIBRARY)
    is_static = all(isinstance(size, int) for each in _tensors(call) for size in each.shape)
    if call.arguments["dropout_p"] or call.arguments["is_causal"] or not is_static:
        raise Unsupported("it is not a plain step of decoding")
    groups = shared_heads, heads // shared_heads
    query = wide(call, "query").split(1, groups)
    key, value = (wide(call, name).split(1, (shared_heads, 1)) for name in ("key", "value"))
    scale = call.arguments["scale"]
    scores = (query * key).reduce("sum", [4], keeps=False)
    scores *= width**-0.5 if scale is None else call.reader.read(scale)
    for name in ("attn_bias", "attn_mask"):
        if call.arguments.get(name) is not None:
            if example_of(call, name).ndim != 4:
                raise Unsupported("its mask has fewer dimensions")
            bias = wide(call, name).join(2, 2)
            scores += bias.split(1, (1, 1) if bias.dims[1] == 1 else groups)
    return finish(call, _attend(scores, value).join(1, 2), *[None] * (len(call.result) - 1))
