"""Arithmetic on whole sets of parameters."""

from collections.abc import Iterator, Sequence

import numpy as np

from workbench.arrays import FLOAT32, Array

_PIECE = 1 << 16


def weighted(parts: Sequence[Array], weights: Sequence[float]) -> Array:
    """A part without weight leaves no trace, not even its NaN. Equal parts give that part."""
    terms = [(part, weight) for part, weight in zip(parts, weights, strict=True) if weight]
    if all(part is terms[0][0] for part, _ in terms):
        return terms[0][0]  # a frozen tensor must not drift by rounding
    with np.errstate(all="ignore"):
        return np.asarray(sum(FLOAT32.type(weight) * part for part, weight in terms))


def pieces(*tensors: Array) -> Iterator[list[Array]]:
    """Matching stretches of tensors of one shape, in double precision and small enough to cache."""
    flat = [tensor.reshape(-1) for tensor in tensors]
    for start in range(0, flat[0].size, _PIECE):
        yield [values[start : start + _PIECE].astype(np.float64) for values in flat]
