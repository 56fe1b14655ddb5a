"""BERT's first layer: the normalised sum of the embeddings of tokens, positions and segments."""

from typing import NamedTuple

from workbench.arrays import FLOAT32, INT32
from workbench.operators.operands import require_choice, require_shape
from workbench.operators.ort.registration import ort_operator
from workbench.operators.ort.transformers.normalization import EPSILON, normalized
from workbench.operators.quantization import dequantize_linear
from workbench.primitives import elementwise as ew
from workbench.primitives.folding import positions
from workbench.primitives.indexing import Gather, checked_indices
from workbench.primitives.movement import full, reshape
from workbench.primitives.reductions import Sum
from workbench.primitives.tensor import Tensor
from workbench.sizes.arithmetic import span


class _Table(NamedTuple):
    """If it is quantised, only the rows that are looked up become floats."""

    rows: Tensor | None
    scale: Tensor | None = None
    zero: Tensor | None = None

    def at(self, ids: Tensor | None, what: str) -> Tensor:
        if self.rows is None or ids is None:
            raise ValueError(f"the {what.lower()}s and their embedding must come together")
        rows = Gather(0)(self.rows, checked_indices(ids, span(self.rows.shape[0]), what))
        if self.scale is None:
            return ew.widen(rows)
        return dequantize_linear(rows, reshape(self.scale, ()), self.zero)


def _summed(
    ids: tuple[Tensor, Tensor | None, Tensor | None],
    words: _Table,
    places: _Table,
    segments: _Table,
) -> Tensor:
    tokens, position_ids, segment_ids = ids
    require_shape("segment_ids", segment_ids, tokens.shape)
    position_ids = positions(tokens.shape[1]) if position_ids is None else position_ids
    embedded = words.at(tokens, "Token")
    total = embedded + places.at(position_ids, "Position")
    if segment_ids is not None or segments.rows is not None:
        total += segments.at(segment_ids, "Segment")
    require_shape("the sum of the embeddings", total, embedded.shape)
    return total


def _lengths(mask: Tensor | None, tokens: Tensor) -> Tensor:
    batch, length = tokens.shape
    require_shape("the mask", mask, (batch, length))
    if mask is None:
        return full([batch], 0, INT32)
    return ew.cast(Sum.of(ew.cast(ew.equal(mask, 1), FLOAT32), [1]), INT32)


@ort_operator("EmbedLayerNormalization")
def embed_layer_normalization(
    input_ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    places: Tensor,
    segments: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    epsilon: float = EPSILON,
    mask_index_type: int = 1,  # 0 says that nothing reads that output
) -> tuple[Tensor, Tensor, Tensor]:
    require_choice("mask_index_type", mask_index_type, [0, 1])
    total = _summed((input_ids, position_ids, segment_ids), *map(_Table, (words, places, segments)))
    y = normalized(total, gamma, beta, epsilon)[0]
    return ew.cast(y, words.dtype), _lengths(mask, input_ids), ew.cast(total, words.dtype)


@ort_operator("QEmbedLayerNormalization")
def quantized_embed_layer_normalization(
    input_ids: Tensor, segment_ids: Tensor | None, *inputs: Tensor, epsilon: float = EPSILON
) -> tuple[Tensor, Tensor]:
    """`inputs` are the three tables, gamma and beta, the mask, five scales and five zero points."""
    *tables, gamma, beta = zip(inputs[:5], inputs[6:11], inputs[11:], strict=True)
    total = _summed((input_ids, None, segment_ids), *map(_Table._make, tables))
    y = normalized(total, dequantize_linear(*gamma), dequantize_linear(*beta), epsilon)[0]
    return y, _lengths(inputs[5], input_ids)
