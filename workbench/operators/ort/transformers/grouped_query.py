"""GroupQueryAttention: a decoder's attention, with its rotation, masks and cache."""

import math

import onnx_ir as ir

from workbench.arrays import FLOAT32, INT64
from workbench.operators.attention import split_heads
from workbench.operators.mode import once_per_walk
from workbench.operators.operands import present, require_absent, require_choice, require_shape
from workbench.operators.ort.registration import ort_operator
from workbench.operators.ort.transformers.cache import CacheLayout, cache_layout, is_declared_fixed
from workbench.operators.ort.transformers.heads import Attended, attend
from workbench.operators.ort.transformers.rotary import rotation_at
from workbench.primitives import elementwise as ew
from workbench.primitives.folding import positions
from workbench.primitives.movement import (
    broadcast_to,
    concatenate,
    expand_dims,
    full,
    reshape,
    slice_along,
    split,
)
from workbench.primitives.tensor import Tensor, constant
from workbench.sizes.arithmetic import span


@once_per_walk
def _mask(layout: CacheLayout, causal: int, window: int) -> Tensor:
    key, latest = positions(layout.total, 3, 4), layout.last
    if causal:  # padding attends as the last token does, so that no row is empty
        latest = ew.minimum(expand_dims(layout.positions, [1, 3]), latest)
    visible = key <= latest
    if window > 0:
        visible = ew.logical_and(visible, key > latest - window)
    return ew.where(visible, constant(0, FLOAT32), -math.inf)


@once_per_walk
def _positions(position_ids: Tensor, total_sequence_length: Tensor, length: int) -> Tensor:
    """The specification has a first prompt count on from the first of `position_ids`."""
    given, total = ew.cast(position_ids, INT64), reshape(total_sequence_length, ())
    counted = slice_along(reshape(given, [-1]), 0, range(1)) + positions(length, 1, 2)
    return ew.where(ew.equal(total, length), counted, given)


def _attend_with_sink(
    q: Tensor, k: Tensor, v: Tensor, bias: Tensor, sink: Tensor, scale: float, softcap: float
) -> Attended:
    """The sink is one more key, whose logit is given and whose value is zero."""
    k, v = (concatenate([x, full((*x.shape[:2], 1, x.shape[3]), 0, x.dtype)], 2) for x in (k, v))
    sink = reshape(ew.cast(sink, bias.dtype), (1, -1, 1, 1))
    rows, keys = ew.broadcast_shapes(bias.shape, sink.shape)[:3], k.shape[2] - 1
    bias = concatenate([broadcast_to(bias, (*rows, keys)), broadcast_to(sink, (*rows, 1))], 3)
    y, *scores = attend(q, k, v, [bias], scale, softcap)
    return Attended(y, *(slice_along(x, 3, span(keys)) for x in scores))


@ort_operator("GroupQueryAttention")
def group_query_attention(
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    seqlens_k: Tensor,
    total_sequence_length: Tensor,
    cos_cache: Tensor | None = None,
    sin_cache: Tensor | None = None,
    position_ids: Tensor | None = None,
    attention_bias: Tensor | None = None,
    head_sink: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    q_norm_weight: Tensor | None = None,
    k_norm_weight: Tensor | None = None,
    query_seqlens: Tensor | None = None,
    *,
    node: ir.Node,
    num_heads: int,
    kv_num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    local_window_size: int = -1,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
    sliding_window_cache: int = 0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,  # these four count only with inputs that are refused
    qk_norm_epsilon: float = 1e-6,
    q_norm_epsilon: float = 1e-6,
    k_norm_epsilon: float = 1e-6,
) -> tuple[Tensor, ...]:
    require_absent(k_scale=k_scale, v_scale=v_scale, query_seqlens=query_seqlens)
    require_absent(q_norm_weight=q_norm_weight, k_norm_weight=k_norm_weight)
    require_choice("k_quant_type", k_quant_type, ["NONE"])
    require_choice("v_quant_type", v_quant_type, ["NONE"])
    require_choice("sliding_window_cache", sliding_window_cache, [0])
    require_choice("qk_output", qk_output, range(3))
    if not causal or local_window_size < 1:
        require_choice("local_window_size", local_window_size, [-1])
    if (key is None) != (value is None) or (past_key is None) != (past_value is None):
        raise ValueError("keys and values must come together")

    batch, length, _ = query.shape
    past = 0 if past_key is None else past_key.shape[2]
    is_fixed = len(node.outputs) > 1 and is_declared_fixed(node.inputs[3], node.outputs[1])
    layout = cache_layout(seqlens_k, total_sequence_length, batch, past, length, is_fixed)

    def turned(heads: Tensor) -> Tensor:
        if not do_rotary:
            return heads
        if cos_cache is None or sin_cache is None:
            raise ValueError("do_rotary needs cos_cache and sin_cache")
        at = layout.positions
        if position_ids is not None:
            at = _positions(position_ids, total_sequence_length, length)
        return rotation_at(at, cos_cache, sin_cache, length, rotary_interleaved)(heads)

    if key is None or value is None:
        packed = split_heads(query, num_heads + 2 * kv_num_heads)
        both, v = split(packed, [num_heads + kv_num_heads, kv_num_heads], 1)
        q, k = split(turned(both), [num_heads, kv_num_heads], 1)
    else:
        require_shape("the keys", key, (batch, length, key.shape[-1]))
        require_shape("the values", value, key.shape)
        q, k = turned(split_heads(query, num_heads)), turned(split_heads(key, kv_num_heads))
        v = split_heads(value, kv_num_heads)

    caches = layout.extended(past_key, k), layout.extended(past_value, v)
    k, v = (slice_along(cache, 2, span(layout.total)) for cache in caches)
    bias = _mask(layout, causal, local_window_size)
    if (attention_bias := present(attention_bias)) is not None:
        extra = ew.widen(attention_bias)
        bias = ew.cast(bias, extra.dtype) + extra
    if head_sink is None and smooth_softmax != 1:
        y, *scores = attend(q, k, v, [bias], scale, softcap)
    else:
        require_shape("head_sink", head_sink, (num_heads,))
        sink = constant(0, FLOAT32) if head_sink is None else head_sink
        bias = ew.cast(bias, ew.widen(q).dtype)
        y, *scores = _attend_with_sink(q, k, v, bias, sink, scale, softcap)
    return (y, *caches, scores[qk_output - 1]) if qk_output else (y, *caches)
