"""A tensor of any size as a bounded matrix of levels."""

from math import ceil, prod
from typing import NamedTuple

import numpy as np

from workbench.analysis.masks import unmasked
from workbench.analysis.tensors import Viewed, values_at
from workbench.arrays import Array

FULL_LEVEL, GAP, NOT_FINITE = 126, 127, -128
"""A heat map's cell holds a level from -FULL_LEVEL to FULL_LEVEL, or one of the other two."""

_MAX_ROWS, _MAX_COLUMNS = 128, 512


class HeatMap(NamedTuple):
    levels: Array
    """An int8 matrix, or with a third axis of red, green and blue."""
    limit: float
    """The magnitude that a full level stands for. The few larger ones are clipped."""
    caption: str
    square: bool = False
    """Whether it holds images, whose cells must not be stretched."""


def as_matrix(tensor: Viewed) -> HeatMap:
    """The first axis runs down and all others across. A large tensor is thinned out."""
    rows = tensor.shape[0] if tensor.ndim > 1 else 1
    columns = prod(tensor.shape[1:]) if tensor.ndim > 1 else tensor.size
    down, across = max(ceil(rows / _MAX_ROWS), 1), max(ceil(columns / _MAX_COLUMNS), 1)
    places = np.arange(0, rows, down)[:, None] * columns + np.arange(0, columns, across)
    levels, limit = as_levels(values_at(tensor, places))
    caption = f"{rows:,} × {columns:,}" if tensor.ndim > 1 else f"{columns:,} long"
    return HeatMap(levels, limit, caption + thinning_note(down, across))


def thinning_note(down: int, across: int) -> str:
    thinned = [f"1 {what} in {n:,}" for what, n in (("row", down), ("column", across)) if n > 1]
    return f", showing {', '.join(thinned)}" if thinned else ""


def as_levels(values: Array) -> tuple[Array, float]:
    """The cells of a heat map, and its limit."""
    clean = values.astype(np.float64)
    finite = np.isfinite(clean)
    clean[~finite] = 0
    sizes = np.abs(unmasked(clean)).ravel()
    # One outlier should not make all the rest look like zero.
    limit = float(np.quantile(sizes, 0.995, method="higher") or sizes.max()) if sizes.size else 0.0
    levels = np.rint(np.clip(clean / (limit or 1), -1, 1) * FULL_LEVEL)
    return np.where(finite, levels, NOT_FINITE).astype(np.int8), limit
