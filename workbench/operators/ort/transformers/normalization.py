"""Layer normalisation of a sum: of a residual connection, or of BERT's embeddings."""

from workbench.arrays import FLOAT32, INT32
from workbench.operators.normalization import layer_normalization, rms_normalization
from workbench.operators.operands import present, require_choice, require_shape
from workbench.operators.ort.registration import ort_operator
from workbench.primitives import elementwise as ew
from workbench.primitives.folding import positions
from workbench.primitives.indexing import Gather, checked_indices
from workbench.primitives.movement import full
from workbench.primitives.reductions import Sum
from workbench.primitives.tensor import Tensor
from workbench.sizes.arithmetic import span

_EPSILON = 1e-12


def _residual(x: Tensor, skip: Tensor, bias: Tensor | None) -> Tensor:
    """The bias comes first, so that it joins the product that gave `x`."""
    require_shape("the bias", bias := present(bias), x.shape[-1:])
    total = (ew.widen(x) if bias is None else ew.widen(x) + ew.widen(bias)) + ew.widen(skip)
    require_shape("the sum of input and skip", total, x.shape)
    return total


def _normalized(
    total: Tensor, gamma: Tensor, beta: Tensor | None, epsilon: float
) -> tuple[Tensor, Tensor, Tensor]:
    require_shape("gamma", gamma, total.shape[-1:])
    require_shape("beta", beta := present(beta), gamma.shape)
    beta = None if beta is None else ew.widen(beta)
    return layer_normalization(total, ew.widen(gamma), beta, epsilon=epsilon)


@ort_operator("SkipLayerNormalization")
def skip_layer_normalization(
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = _EPSILON,
) -> tuple[Tensor, ...]:
    total = _residual(x, skip, bias)
    y, *statistics = _normalized(total, gamma, beta, epsilon)
    return ew.cast(y, x.dtype), *statistics, ew.cast(total, x.dtype)


@ort_operator("SkipSimplifiedLayerNormalization")
def skip_simplified_layer_normalization(
    x: Tensor, skip: Tensor, gamma: Tensor, bias: Tensor | None = None, *, epsilon: float = _EPSILON
) -> tuple[Tensor, ...]:
    require_shape("gamma", gamma, x.shape[-1:])
    total = _residual(x, skip, bias)
    y, inverse_root = rms_normalization(total, ew.widen(gamma), epsilon=epsilon)
    no_mean = full(inverse_root.shape, 0, inverse_root.dtype)
    return ew.cast(y, x.dtype), no_mean, inverse_root, ew.cast(total, x.dtype)


def _embedded(table: Tensor, ids: Tensor, what: str) -> Tensor:
    return ew.widen(Gather(0)(table, checked_indices(ids, span(table.shape[0]), what)))


@ort_operator("EmbedLayerNormalization")
def embed_layer_normalization(
    input_ids: Tensor,
    segment_ids: Tensor | None,
    word_embedding: Tensor,
    position_embedding: Tensor,
    segment_embedding: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    epsilon: float = _EPSILON,
    mask_index_type: int = 1,  # 0 says that nothing reads that output
) -> tuple[Tensor, Tensor, Tensor]:
    require_choice("mask_index_type", mask_index_type, [0, 1])
    require_shape("segment_ids", segment_ids, input_ids.shape)
    require_shape("the mask", mask, input_ids.shape)
    batch, length = input_ids.shape
    places = positions(length) if position_ids is None else position_ids
    total = _embedded(word_embedding, input_ids, "Token")
    total += _embedded(position_embedding, places, "Position")
    if segment_ids is not None and segment_embedding is not None:
        total += _embedded(segment_embedding, segment_ids, "Segment")
    elif segment_ids is not segment_embedding:
        raise ValueError("segment_ids and segment_embedding must come together")
    require_shape("the sum of the embeddings", total, (batch, length, word_embedding.shape[-1]))
    counts = full([batch], 0, FLOAT32)
    if mask is not None:
        counts = Sum.of(ew.cast(ew.equal(mask, 1), FLOAT32), [1])
    y, dtype = _normalized(total, gamma, beta, epsilon)[0], word_embedding.dtype
    return ew.cast(y, dtype), ew.cast(counts, INT32), ew.cast(total, dtype)
