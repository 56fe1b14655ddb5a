"""Reads a bounded part of a tensor of any size, or of the difference of two."""

from functools import lru_cache
from typing import TypeAlias

import numpy as np

from workbench.arrays import FLOAT32, Array

SAMPLE_SIZE = 1 << 16


class Delta:
    """`now - before`, worked out only where a view looks."""

    def __init__(self, now: Array, before: Array) -> None:
        self.now, self.before = now, before
        self.shape, self.ndim, self.size = now.shape, now.ndim, now.size


Viewed: TypeAlias = Array | Delta


def values_at(tensor: Viewed, places: Array | slice) -> Array:
    if isinstance(tensor, Delta):
        with np.errstate(all="ignore"):
            return np.asarray(values_at(tensor.now, places) - values_at(tensor.before, places))
    # Flattening would copy all of a tensor that is not contiguous.
    return np.asarray((tensor.reshape(-1) if tensor.flags.c_contiguous else tensor.flat)[places])


def sample_of(tensor: Viewed, count: int = SAMPLE_SIZE) -> Array:
    """The values in a row. Of more than `count`, that many, from the same places every time."""
    values = values_at(tensor, slice(None) if tensor.size <= count else _places(tensor.size, count))
    return values if values.dtype == FLOAT32 else values.astype(np.float64)


@lru_cache(8)
def _places(size: int, count: int) -> Array:
    """One in each of `count` equal stretches. A fixed stride could fall in step with the rows."""
    edges = np.arange(count + 1) * size // count
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])
