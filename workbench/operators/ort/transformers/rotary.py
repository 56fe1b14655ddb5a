"""Rotary position embeddings, with the inputs in ONNX Runtime's order."""

import numpy as np

from workbench.arrays import FLOAT32, INT64, Array
from workbench.operators.attention import Rotation, merge_heads, split_heads
from workbench.operators.mode import once_per_walk
from workbench.operators.operands import require_choice, require_shape
from workbench.operators.ort.registration import ort_operator
from workbench.primitives import elementwise as ew
from workbench.primitives.folding import computed, positions
from workbench.primitives.indexing import Gather, checked_indices
from workbench.primitives.movement import reshape
from workbench.primitives.tensor import ShapeError, Tensor
from workbench.sizes.arithmetic import span

_BASE = 10000


@once_per_walk
def rotation_at(
    position_ids: Tensor, cos_cache: Tensor, sin_cache: Tensor, length: int, interleaved: int
) -> Rotation:
    """A single position is that of the first of `length` tokens."""
    require_shape("cos_cache", cos_cache, (cos_cache.shape[0], cos_cache.shape[-1]))
    require_shape("sin_cache", sin_cache, cos_cache.shape)
    if position_ids.ndim < 2:
        position_ids = ew.cast(reshape(position_ids, (1, 1)), INT64) + positions(length, 1, 2)
    require_shape("position_ids", position_ids, (position_ids.shape[0], length))
    rows = checked_indices(position_ids, span(cos_cache.shape[0]), "Position")
    return Rotation.by(Gather(0)(cos_cache, rows), Gather(0)(sin_cache, rows), bool(interleaved))


def _table(function: np.ufunc, first: int, length: int, width: int) -> Array:
    angles = np.outer(first + np.arange(length), _BASE ** -(np.arange(0, width, 2) / width))
    return np.asarray(function(angles)[None], FLOAT32)


@once_per_walk
def neox_rotation(first: int, length: int, width: int) -> Rotation:
    """GPT-NeoX's, for an operator that has no tables."""
    cos, sin = (
        computed(_table, wave, first, length, width, shape=(1, length, width // 2), dtype=FLOAT32)
        for wave in (np.cos, np.sin)
    )
    return Rotation.by(cos, sin, interleaved=False)


@ort_operator("RotaryEmbedding")
def rotary_embedding(
    x: Tensor,
    position_ids: Tensor,
    cos_cache: Tensor,
    sin_cache: Tensor,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Tensor:
    require_choice("is_packed_batching", is_packed_batching, [0])
    require_choice("scale", scale, [1])
    width = 2 * cos_cache.shape[-1]
    heads = split_heads(x, num_heads if rotary_embedding_dim else x.shape[-1] // width)
    if width != (wanted := rotary_embedding_dim or heads.shape[3]):
        raise ShapeError(f"a cos_cache of shape {cos_cache.shape} cannot turn {wanted} numbers")
    y = rotation_at(position_ids, cos_cache, sin_cache, heads.shape[2], interleaved)(heads)
    return merge_heads(y) if x.ndim == 3 else y
