"""What the attention operators share, once their queries, keys and values are split into heads."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from workbench.operators.attention import grouped_product, merge_heads
from workbench.operators.operands import require_shape
from workbench.primitives import elementwise as ew
from workbench.primitives.attention.attend import Attend, can_attend
from workbench.primitives.attention.recognition import fuses
from workbench.primitives.softmax import softmax
from workbench.primitives.tensor import ShapeError, Tensor


class Attended(NamedTuple):
    output: Tensor
    """(batch, length, hidden)."""
    logits: Tensor
    weights: Tensor
    """Like the logits, they are computed only if something uses them."""


def attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    biases: Sequence[Tensor | None],
    scale: float,
    softcap: float = 0.0,
) -> Attended:
    """A scale of 0 stands for the usual one."""
    require_shape("the keys", k, (q.shape[0], *k.shape[1:3], q.shape[3]))
    require_shape("the values", v, (*k.shape[:3], v.shape[3]))
    dtype, scale = q.dtype, scale or 1 / math.sqrt(q.shape[3])
    q, k, v = map(ew.widen, (q, k, v))
    terms = [ew.cast(bias, q.dtype) for bias in biases if bias is not None]
    masks = [reduce(ew.add, terms)] if terms else []
    scores = grouped_product(q * scale, k.T)
    logits = sum(masks, softcap * ew.tanh(scores / softcap) if softcap else scores)
    if logits.shape != scores.shape:
        raise ShapeError(f"a bias of shape {masks[0].shape} does not fit scores {scores.shape}")
    weights = softmax(logits, -1)
    if not softcap and fuses(weights) and can_attend(q, k, v, *masks):
        y = Attend(scale)(q, k, v, *masks)
    else:
        y = grouped_product(weights, v)
    return Attended(*(ew.cast(x, dtype) for x in (merge_heads(y), logits, weights)))
