"""Recognises, by their numbers, tables that a formula made and no training did."""

import numpy as np

from workbench.arrays import Array

_HUGE_NEGATIVE = -9_000  # -10,000 in any float type
_BLOCKING = -100  # what Swin adds between windows
_SAMPLE = 4096
_ROWS = 16
_TAPS = 16  # fewer can look like anything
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


def is_fourier_basis(filters: Array) -> bool:
    """Each row is a wave, perhaps windowed, and they are sorted by frequency.

    Learned filters can be waves too, but come in no order.
    """
    if len(filters) < 8 or not _TAPS <= filters.shape[1] <= _SAMPLE * 8:
        return False
    peaks = []
    for row in filters[:: -(-len(filters) // 64)]:
        power = np.abs(np.fft.rfft(row.astype(np.float64))) ** 2
        if power.sum() < 1e-12:  # the sine of frequency 0
            continue
        if not np.sort(power)[-max(3, len(power) // 4) :].sum() > 0.9 * power.sum():
            return False
        peaks.append(power.argmax())
    return len(set(peaks)) > 3 and _turns(np.array(peaks)) <= 3


def is_mel_basis(filters: Array) -> bool:
    """Each row is one bump over a few of the frequencies, and they follow each other."""
    if not 4 <= len(filters) < filters.shape[1] or _sample(filters).min() < 0:
        return False
    rows = filters[filters.any(1)].astype(np.float64)
    if len(rows) < 4 or rows.min() < 0 or np.count_nonzero(rows) > rows.size / 2:
        return False
    are_bumps = all(_turns(np.pad(row, 1)) == 1 for row in rows)
    return are_bumps and _turns(rows.argmax(1)) == 0 and np.count_nonzero(rows, 1).max() > 2


def is_symmetric(array: Array) -> bool:
    """A long vector that mirrors itself, as a window or a designed filter does."""
    if array.squeeze().ndim != 1 or array.size < _TAPS or is_uniform(array):
        return False
    taps = array.ravel().astype(np.float64)
    tolerance = 1e-5 * np.abs(taps).max()
    return any(np.abs(x - x[::-1]).max() <= tolerance for x in (taps, taps[1:]))


def counts_up(array: Array) -> bool:
    return array.squeeze().ndim == 1 and np.array_equal(array.ravel(), np.arange(array.size))


def _turns(values: Array) -> int:
    """How often they change between rising and falling."""
    steps = np.sign(np.diff(values))
    return int(np.count_nonzero(np.diff(steps[steps != 0])))
