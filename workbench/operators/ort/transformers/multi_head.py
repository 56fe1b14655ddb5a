"""Attention, QAttention and MultiHeadAttention, which mask and cache in the same ways."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.arrays import FLOAT32, INT64
from workbench.operators.attention import split_heads
from workbench.operators.mode import once_per_walk
from workbench.operators.operands import present, require_absent, require_choice, require_shape
from workbench.operators.ort.integer_products import integer_product_to_float
from workbench.operators.ort.registration import ort_operator
from workbench.operators.ort.transformers.heads import attend
from workbench.operators.ort.transformers.rotary import neox_rotation
from workbench.primitives import elementwise as ew
from workbench.primitives.folding import positions
from workbench.primitives.movement import (
    concatenate,
    expand_dims,
    reshape,
    slice_along,
    split,
    stack,
    swap_axes,
    unstack,
)
from workbench.primitives.tensor import ShapeError, Tensor, constant
from workbench.sizes.arithmetic import span

_FILTER = -10000.0
_LOWEST = float(np.finfo(FLOAT32).min)


def _visible(mask: Tensor, batch: int, queries: int, keys: int) -> Tensor:
    """From any of the forms of a padding mask, in four axes."""
    key = positions(keys, 3, 4)

    def bound(which: int) -> Tensor:
        part = slice_along(mask, 0, span(which * batch, (which + 1) * batch))
        return reshape(ew.cast(part, INT64), (batch, 1, 1, 1))

    match mask.shape:
        case (size,) if size in (batch, 3 * batch + 2):  # lengths, perhaps before their sums
            return key < bound(0)
        case (size,) if size == 2 * batch:
            return ew.logical_and(key < bound(0), key >= bound(1))
        case (rows, columns) if rows in (batch, 1) and columns in (keys, 1):
            return expand_dims(mask, [1, 2]) > 0
        case shape if shape == (batch, queries, keys):
            return expand_dims(mask, [1]) > 0
        case (rows, 1, side, columns) if rows == batch and keys <= side == columns:  # Megatron's
            return slice_along(slice_along(mask, 2, span(keys - queries, keys)), 3, span(keys)) > 0
    raise ShapeError(
        f"a mask of shape {mask.shape} does not fit a batch of {batch}, with {queries} queries "
        f"and {keys} keys"
    )


@once_per_walk
def _mask_bias(
    mask: Tensor | None, batch: int, queries: int, keys: int, past: int, causal: int, fill: float
) -> Tensor | None:
    """Padding is lowered by `fill`, so a sequence that is all padding still attends."""
    bias = zero = constant(0, FLOAT32)
    if mask is not None:
        bias = ew.where(_visible(mask, batch, queries, keys), zero, fill)
    if causal and queries > 1:
        bias = ew.where(positions(keys, 3, 4) <= positions(queries, 2, 4) + past, bias, _LOWEST)
    return None if bias is zero else bias


def _self_attention(
    projected: Tensor,
    mask: Tensor | None,
    past: Tensor | None,
    attention_bias: Tensor | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = _FILTER,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Sequence[int] = (),
    rotary_embedding_dim: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> tuple[Tensor, ...]:
    require_choice("past_present_share_buffer", past_present_share_buffer, [0])
    batch, length, width = projected.shape
    parts = split(projected, qkv_hidden_sizes or [width // 3] * 3, 2)
    q, k, v = (split_heads(part, num_heads) for part in parts)
    cached = 0 if past is None else past.shape[3]
    if do_rotary:
        turned = neox_rotation(cached, length, rotary_embedding_dim or q.shape[3])
        q, k = turned(q), turned(k)
    if past is not None:
        k, v = (concatenate(pair, 2) for pair in zip(unstack(past, 0), (k, v), strict=True))
    sizes = batch, length, k.shape[2], cached
    bias = _mask_bias(present(mask), *sizes, unidirectional, mask_filter_value)
    y = attend(q, k, v, [bias, present(attention_bias)], scale).output
    return (y, stack([k, v], 0)) if k.shape == v.shape else (y,)


@ort_operator("Attention")
def attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask_index: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_sequence_length: Tensor | None = None,  # counts only with a shared buffer
    **attributes: Any,
) -> tuple[Tensor, ...]:
    require_shape("the bias", bias, weights.shape[1:])
    projected = x @ weights if bias is None else x @ weights + bias
    return _self_attention(projected, mask_index, past, attention_bias, **attributes)


@ort_operator("QAttention")
def quantized_attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask_index: Tensor | None = None,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    past: Tensor | None = None,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    scales, zeros = (x_scale, weight_scale), (x_zero, weight_zero)
    projected = integer_product_to_float(x, weights, *scales, *zeros, bias)
    return _self_attention(projected, mask_index, past, **attributes)


def _unpacked(query: Tensor, key: Tensor | None, value: Tensor | None) -> list[Tensor]:
    """Five axes are (batch, length, heads, part, size)."""
    operands = []
    for x in (query, key, value):
        if x is not None:
            operands += unstack(swap_axes(x, 1, 2), 3) if x.ndim == 5 else [x]
    if len(operands) != 3:
        raise ValueError("it needs queries, keys and values, either packed or apart")
    return operands


@ort_operator("MultiHeadAttention")
def multi_head_attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    key_padding_mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    past_sequence_length: Tensor | None = None,
    cache_indirection: Tensor | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = _FILTER,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> tuple[Tensor, ...]:
    require_absent(past_sequence_length=past_sequence_length, cache_indirection=cache_indirection)
    heads = [split_heads(x, num_heads) for x in _unpacked(query, key, value)]
    if (bias := present(bias)) is not None:
        shifts = split(bias, [num_heads * x.shape[3] for x in heads], 0)
        # Keys and values that come as heads are a cache, which has had its bias.
        for index in range(1 if key is not None and key.ndim == 4 else 3):
            heads[index] += reshape(shifts[index], (num_heads, 1, -1))
    (q, k, v), cached = heads, 0
    if past_key is not None and past_value is not None:
        cached = past_key.shape[2]
        k, v = concatenate([past_key, k], 2), concatenate([past_value, v], 2)
    elif past_key is not past_value:
        raise ValueError("past_key and past_value must come together")
    sizes = q.shape[0], q.shape[2], k.shape[2], cached
    mask = _mask_bias(present(key_padding_mask), *sizes, unidirectional, mask_filter_value)
    y, logits, _ = attend(q, k, v, [mask, present(attention_bias)], scale)
    return y, k, v, logits
