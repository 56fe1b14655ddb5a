"""Weighted sums of whole sets of parameters."""

from collections.abc import Mapping, Sequence

import numpy as np

from workbench.arrays import FLOAT32, Array


def weighted(parts: Sequence[Array], weights: Sequence[float]) -> Array:
    """The weights add up to 1. A part without weight leaves no trace, not even its NaN."""
    terms = [(part, weight) for part, weight in zip(parts, weights, strict=True) if weight]
    if all(part is terms[0][0] for part, _ in terms):
        return terms[0][0]  # a frozen tensor must not drift by rounding
    with np.errstate(all="ignore"):
        return np.asarray(sum(FLOAT32.type(weight) * part for part, weight in terms))


def blended(
    first: Mapping[str, Array], second: Mapping[str, Array], share: float
) -> dict[str, Array]:
    """Exactly `first` at a share of 0, and `second` at 1."""
    return {name: weighted([x, second[name]], [1 - share, share]) for name, x in first.items()}
