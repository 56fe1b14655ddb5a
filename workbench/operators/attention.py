"""Scaled dot-product attention, and rotary position embeddings."""

import math
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from workbench.arrays import BOOL, DType, Shape
from workbench.operators.operands import present, require_choice, require_shape
from workbench.operators.registry import operator
from workbench.primitives import elementwise as ew
from workbench.primitives import folding
from workbench.primitives.attention.attend import Attend, can_attend
from workbench.primitives.attention.recognition import fuses
from workbench.primitives.indexing import checked_indices, gather
from workbench.primitives.movement import (
    along_axis,
    broadcast_to,
    concatenate,
    expand_dims,
    full,
    reshape,
    slice_along,
    split,
    swap_axes,
)
from workbench.primitives.reductions import Max
from workbench.primitives.softmax import softmax
from workbench.primitives.tensor import ShapeError, Tensor, constant


def split_heads(x: Tensor, heads: int | None) -> Tensor:
    """(batch, length, hidden) as (batch, heads, length, size). Four axes are that already."""
    if x.ndim == 4:
        return x
    if x.ndim != 3 or not heads or x.shape[2] % heads:
        raise ShapeError(f"cannot split {x.shape} into {heads} heads")
    return swap_axes(reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), 1, 2)


def merge_heads(x: Tensor) -> Tensor:
    batch, heads, length, size = x.shape
    return reshape(swap_axes(x, 1, 2), (batch, length, heads * size))


def grouped_product(a: Tensor, b: Tensor) -> Tensor:
    """Heads of `a` that share a head of `b` become one tall matrix, so `b` is never repeated."""
    batch, heads, rows, depth = a.shape
    if heads % b.shape[1]:
        raise ShapeError(f"{heads} query heads cannot share {b.shape[1]} key and value heads")
    tall = reshape(a, (batch, b.shape[1], heads // b.shape[1] * rows, depth))
    return reshape(tall @ b, (batch, heads, rows, b.shape[-1]))


def _as_bias(allowed: Tensor, dtype: DType) -> Tensor:
    return ew.where(allowed, constant(0, dtype), -math.inf)


def _mask_bias(mask: Tensor, shape: Shape, dtype: DType) -> Tensor:
    bias = _as_bias(mask, dtype) if mask.dtype == BOOL else ew.cast(mask, dtype)
    if bias.ndim and (missing := shape[-1] - bias.shape[-1]) > 0:
        bias = concatenate([bias, full((*bias.shape[:-1], missing), -math.inf, dtype)], -1)
    if ew.broadcast_shapes(bias.shape, shape) != shape:
        raise ShapeError(f"a mask of shape {mask.shape} does not fit scores of shape {shape}")
    return bias


def _visible(
    shape: Shape, past: int, valid_keys: Tensor | None, left: int, right: int
) -> list[Tensor]:
    """The conditions on where a key lies. A negative reach is unbounded."""
    batch, _, queries, keys = shape
    key, position = folding.positions(keys, 3, 4), folding.positions(queries, 2, 4) + past
    conditions = []
    if valid_keys is not None:
        require_shape("nonpad_kv_seqlen", valid_keys, (batch,))
        counts = checked_indices(valid_keys, range(keys + 1), "Sequence length")
        counts = reshape(counts, (batch, 1, 1, 1))
        conditions.append(key < counts)
        position = position if past else position + (counts - queries)
    if left >= 0:
        conditions.append(position - key <= left)
    if right >= 0:
        conditions.append(key - position <= right)
    return conditions


def _scores(q: Tensor, k: Tensor, scale: float) -> Tensor:
    if q.dtype.itemsize >= 4:
        return grouped_product(q * scale, k.T)
    root = math.sqrt(abs(scale))  # shared between both factors, to keep narrow floats in range
    return grouped_product(q * math.copysign(root, scale), (k * root).T)


@operator("Attention", since=24)
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    nonpad_kv_seqlen: Tensor | None = None,
    *,
    is_causal: int = 0,
    q_num_heads: int | None = None,
    kv_num_heads: int | None = None,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int | None = None,
    qk_matmul_output_mode: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    require_choice("qk_matmul_output_mode", qk_matmul_output_mode, range(4))
    mask, past_key, past_value = map(present, (mask, past_key, past_value))
    q = split_heads(query, q_num_heads)
    k, v = split_heads(key, kv_num_heads), split_heads(value, kv_num_heads)
    past = 0
    if past_key is not None and past_value is not None:
        past = past_key.shape[2]
        k, v = concatenate([past_key, k], 2), concatenate([past_value, v], 2)
    elif past_key is not past_value:
        raise ValueError("past_key and past_value must come together")
    require_shape("the values", v, (*k.shape[:3], v.shape[3]))

    scale = 1 / math.sqrt(q.shape[3]) if scale is None else scale
    raw = _scores(q, k, scale)
    capped = softcap * ew.tanh(raw / softcap) if softcap else raw
    reach = left_window_size, 0 if is_causal else right_window_size
    conditions = _visible(raw.shape, past, present(nonpad_kv_seqlen), *reach)
    biases = [_as_bias(reduce(ew.logical_and, conditions), q.dtype)] if conditions else []
    biases += [] if mask is None else [_mask_bias(mask, raw.shape, q.dtype)]

    biased = logits = capped
    blind, masks = None, []
    if biases:
        bias = reduce(ew.add, biases)
        # A query that sees no key gives zeros. Its softmax runs unmasked, so that no NaN arises.
        blind = ew.equal(Max.of(bias, [-1] if bias.ndim else [], keepdims=True), -math.inf)
        masks = [ew.where(blind, 0, bias)]
        biased, logits = capped + bias, capped + masks[0]
    precision = q.dtype if softmax_precision is None else ir.DataType(softmax_precision).numpy()
    weights = ew.cast(softmax(ew.cast(logits, precision), -1), q.dtype)
    if not softcap and precision == q.dtype and fuses(weights) and can_attend(q, k, v, *masks):
        y = Attend(scale)(q, k, v, *masks)
    else:
        y = ew.cast(grouped_product(ew.cast(weights, v.dtype), v), q.dtype)
    if blind is not None:
        y, weights = ew.where(blind, 0, y), ew.where(blind, 0, weights)
    shown = (raw, capped, biased, weights)[qk_matmul_output_mode]
    return merge_heads(y) if query.ndim == 3 else y, k, v, shown


@operator("Attention", since=23)
def attention_23(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    **attributes: Any,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """A mask with one column is broadcast, where later versions pad it."""
    if (mask := present(mask)) is not None and mask.shape[-1:] == (1,):
        keys = sum(x.shape[-2] for x in (key, present(past_key)) if x is not None)
        mask = broadcast_to(mask, (*mask.shape[:-1], keys))
    return attention(query, key, value, mask, past_key, past_value, **attributes)


class Rotation(NamedTuple):
    """Turns the pairs of each head in one elementwise pass, as x * cos + partner * sin."""

    cos: Tensor
    sin: Tensor
    """Negated for the first of a pair."""
    pair_axis: int

    @classmethod
    def by(cls, cos: Tensor, sin: Tensor, interleaved: bool) -> "Rotation":
        """From tables of shape (batch, length, pairs)."""
        pair_axis = 4 if interleaved else 3
        cos, sin = (expand_dims(ew.widen(table), [1, pair_axis]) for table in (cos, sin))
        return cls(cos, sin * along_axis(np.array([-1, 1], sin.dtype), pair_axis, 5), pair_axis)

    def __call__(self, heads: Tensor) -> Tensor:
        """What lies beyond the tables' pairs stays as it is."""
        width = math.prod(self.sin.shape[3:])
        turning, fixed = split(heads, [width, heads.shape[3] - width], 3)
        x = reshape(ew.widen(turning), (*heads.shape[:3], *self.sin.shape[3:]))
        partner = slice_along(x, self.pair_axis, range(1, -1, -1))
        y = reshape(ew.cast(x * self.cos + partner * self.sin, heads.dtype), turning.shape)
        return concatenate([y, fixed], 3) if fixed.shape[3] else y


@operator("RotaryEmbedding", since=23)
def rotary_embedding(
    x: Tensor,
    cos_cache: Tensor,
    sin_cache: Tensor,
    position_ids: Tensor | None = None,
    *,
    interleaved: int = 0,
    num_heads: int | None = None,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    heads = split_heads(x, num_heads)
    width, positions = rotary_embedding_dim or heads.shape[3], present(position_ids)
    if width % 2:
        raise ShapeError(f"{width} numbers do not make pairs")

    def per_token(cache: Tensor) -> Tensor:
        table = cache if positions is None else gather(cache, positions, 0)
        require_shape("each token's angles", table, (*table.shape[:2], width // 2))
        return table

    y = Rotation.by(per_token(cos_cache), per_token(sin_cache), bool(interleaved))(heads)
    return merge_heads(y) if x.ndim == 3 else y
