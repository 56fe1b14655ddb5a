"""Samples that stay where they are, in a file perhaps, until a batch asks for them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from math import prod
from typing import Any, cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from workbench.arrays import Array, as_array, is_mapped
from workbench.limits import require_memory

_ELEMENTS_PER_CHUNK = 1 << 21


class Rows(NDArrayOperatorsMixin):
    """Stands for the array `change(source[index])`. Indexing reads only the rows that it selects;
    whatever else an array can do reads them all.
    """

    def __init__(
        self, source: Array, index: Array | None, change: Callable[[Array], Array] | None
    ) -> None:
        self._source, self._index, self._change = source, index, change
        empty = self._read(slice(0))
        self.shape = (len(source if index is None else index), *empty.shape[1:])
        self.dtype, self.ndim, self.size = empty.dtype, empty.ndim, prod(self.shape)

    def _read(self, rows: Array | slice) -> Array:
        batch = np.asarray(self._source[rows if self._index is None else self._index[rows]])
        return batch if self._change is None else self._change(batch)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Any:
        rows, *within = key if isinstance(key, tuple) else (key,)
        if isinstance(rows, slice):
            return self._read(rows)[:, *within]
        if isinstance(rows, int | np.integer):
            return self._read(np.array([rows]))[0, *within]
        if np.ndim(rows) == 1 and not within:
            return self._read(rows)
        return np.asarray(self)[key]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        require_memory(self.size * self.dtype.itemsize, "Reading all samples at once")
        whole = np.empty(self.shape, dtype or self.dtype)
        for start, chunk in chunks(cast("Array", self)):
            whole[start : start + len(chunk)] = chunk
        return whole

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return getattr(np.asarray(self), name)

    def __repr__(self) -> str:
        return f"Rows(shape={self.shape}, dtype={self.dtype}; read when indexed)"


def as_samples(data: object, what: str) -> Array:
    """Like `as_array`, but reads nothing."""
    return cast("Array", data) if isinstance(data, Rows | np.memmap) else as_array(data, what)


def deferred(
    samples: Array, *, index: Array | None = None, change: Callable[[Array], Array] | None = None
) -> Array:
    """`change(samples[index])`, computed batch by batch."""
    return cast("Array", Rows(samples, index, change))  # type: ignore[abstract]


def derived(
    samples: Array, *, index: Array | None = None, change: Callable[[Array], Array] | None = None
) -> Array:
    """`change(samples[index])`: a plain array if `samples` is one, and otherwise deferred."""
    rows = deferred(samples, index=index, change=change)
    return rows if is_left_in_place(samples) else rows[:]


def is_left_in_place(samples: Array) -> bool:
    """Whether it may be larger than memory."""
    return isinstance(samples, Rows) or is_mapped(samples)


def chunks(samples: Array) -> Iterator[tuple[int, Array]]:
    """A few megabytes at a time, each with the number of its first row."""
    step = max(_ELEMENTS_PER_CHUNK // max(prod(samples.shape[1:]), 1), 1)
    for start in range(0, len(samples), step):
        yield start, np.asarray(samples[start : start + step])
