"""Recognises, by their numbers, tables that a formula made and no training did."""

import numpy as np

from workbench.arrays import Array

_HUGE_NEGATIVE = -9_000  # -10,000 in any float type
_BLOCKING = -100  # what Swin adds between windows
_SAMPLE = 4096
_ROWS = 16
_TOLERANCE = 4e-3  # float16's rounding, a few times over


def is_zero(array: Array) -> bool:
    return not _sample(array).any() and not array.any()


def is_uniform(array: Array) -> bool:
    return len(np.unique(_sample(array))) == 1 and bool((array == array.flat[0]).all())


def is_mask(array: Array) -> bool:
    """It switches positions off: by a huge negative term, or by a factor of 0 among 1s."""
    # Weights are told from masks by a sample, so that a huge one is never read as a whole.
    sample = _sample(array)
    if len(np.unique(sample)) > 2:
        return bool(sample.min() < _HUGE_NEGATIVE)
    levels = np.unique(array.astype(np.float64)).tolist()
    if levels[0] < _HUGE_NEGATIVE:
        return True
    return levels == [0, 1] or (len(levels) == 2 and levels[0] <= _BLOCKING and levels[1] == 0)


def is_sinusoid(array: Array) -> bool:
    """Sines and cosines of the position, as in position encodings and rotary embeddings."""
    table = array.squeeze()
    if table.ndim < 2 or np.abs(_sample(table)).max() > 1 + _TOLERANCE:
        return False
    table = table.reshape(-1, table.shape[-1])
    corners = (side[:_ROWS, :_SAMPLE].astype(np.float64) for side in (table, table.T))
    return any(
        np.ptp(rows, axis=0).max() > 0.4 and (_in_pairs(rows) or _oscillates(rows))
        for rows in corners
    )


def is_falling(array: Array) -> bool:
    """A positive vector that only falls, as the frequencies of such a table do."""
    if array.squeeze().ndim != 1:
        return False
    values = array.ravel().astype(np.float64)
    return bool(values.min() > 0 and (np.diff(values) < 0).all())


def _sample(array: Array) -> Array:
    return np.asarray(array.flat[:_SAMPLE], np.float64)


def _in_pairs(rows: Array) -> bool:
    """Each sine has its cosine in the same row, and their squares add up to 1."""
    squares = np.sort(rows[rows.any(axis=1)] ** 2)
    return bool(np.abs(squares + squares[:, ::-1] - 1).max() < _TOLERANCE)


def _oscillates(rows: Array) -> bool:
    """Down a column, x[p - 1] + x[p + 1] is a fixed multiple of x[p]."""
    if len(rows) < 5:  # too few to tell so; the fastest wave starts with the angles 0 and 1
        starts = np.array([[0, np.sin(1)], [1, np.cos(1)]])
        fastest = np.abs(rows[:2, 0] - starts).max(axis=1).min() < _TOLERANCE
        return bool(fastest and np.ptp(rows[0]) == 0)
    middle, neighbours = rows[1:-1], rows[:-2] + rows[2:]
    multiple = (middle * neighbours).sum(0) / np.maximum((middle * middle).sum(0), 1e-30)
    return bool(np.abs(neighbours - multiple * middle).max() < _TOLERANCE)
