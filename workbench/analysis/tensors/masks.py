"""Tells the huge negative numbers of an attention mask from the values beside them."""

import numpy as np

from workbench.arrays import Array

_MILDEST = -9000.0  # BERT adds -10,000 to its scores
_GAP = 100


def masked(values: Array) -> Array:
    """Where these finite values are a mask's, which would flatten any scale that they set."""
    low = np.asarray(values <= _MILDEST)
    if not low.any() or low.all():
        return np.zeros_like(low)
    rest = float(np.abs(values[~low]).max())
    return low & (-float(values[low].max()) > _GAP * rest)


def unmasked(values: Array) -> Array:
    mask = masked(values)
    return values[~mask] if mask.any() else values
