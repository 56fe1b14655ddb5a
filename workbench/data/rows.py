"""Samples that stay where they are, in a file perhaps, until a batch asks for them."""

from __future__ import annotations

import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import pairwise
from math import prod
from pathlib import Path
from typing import IO, Any, cast

import numpy as np
import platformdirs
from numpy.lib.mixins import NDArrayOperatorsMixin

from workbench.arrays import Array, DType, Shape, as_array, is_mapped
from workbench.errors import FileError
from workbench.limits import format_bytes, require_memory

_ELEMENTS_PER_CHUNK = 1 << 21
# Reading past so many bytes costs as much as another system call.
_SKIPPED_BYTES = 16 << 10
_BYTES_PER_READ = 4 << 20
_HELD_BYTES = 256 << 20

_seeking = threading.Lock()


class Rows(NDArrayOperatorsMixin):
    """Stands for the array `change(source[index])`. Indexing reads only the rows that it selects;
    whatever else an array can do reads them all.
    """

    def __init__(
        self,
        source: Array,
        index: Array | None,
        change: Callable[[Array], Array] | None,
        are_shades: bool = False,
    ) -> None:
        self._source, self._index, self._change = source, index, change
        empty = self._read(slice(0))
        self.shape = (len(source if index is None else index), *empty.shape[1:])
        self.dtype, self.ndim, self.size = empty.dtype, empty.ndim, prod(self.shape)
        self.are_shades: bool = are_shades or getattr(source, "are_shades", False)
        """Whether they come from an image's bytes, and so are known to be finite."""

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


def _read_at(descriptor: int, target: memoryview, place: int) -> int:
    if hasattr(os, "preadv"):
        return os.preadv(descriptor, [target], place)
    with _seeking, open(descriptor, "rb", buffering=0, closefd=False) as file:  # on Windows
        file.seek(place)
        return file.readinto(target)


def left_in_file(
    file: IO[bytes], path: Path, shape: Shape, dtype: DType, by_columns: bool
) -> Array:
    """The array that begins where `file` stands. Replacing or deleting the file is harmless."""
    rows = _StoredRows(file, path, shape, dtype)
    if not by_columns:
        return deferred(cast("Array", rows))
    # A row would take a read for each column. Nobody else can write to a file without a name.
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(file, copy)
        copy.flush()
        rows.check()
        return np.memmap(copy, dtype, "r", shape=shape, order="F")


def collected(rows: Iterable[Array], shape: Shape, dtype: DType, what: str) -> Array:
    """The array of these rows. A large one lies in a file without a name, which goes with it."""
    if (size := prod(shape) * dtype.itemsize) <= _HELD_BYTES:
        require_memory(size, what)
        whole = np.empty(shape, dtype)
        for place, row in enumerate(rows):
            whole[place] = row
        return whole
    folder = _scratch_folder()
    try:
        if (free := shutil.disk_usage(folder).free) < size:
            raise OSError(0, f"only {format_bytes(free)} are free")
        with tempfile.TemporaryFile(dir=folder) as file:
            file.writelines(row.tobytes() for row in rows)
            file.seek(0)
            return left_in_file(file, folder, shape, dtype, by_columns=False)
    except OSError as error:
        raise FileError(
            f"{what} needs {format_bytes(size)} in '{folder}': {error.strerror}. Free some space, "
            "or name another folder in TMPDIR."
        ) from None


def _scratch_folder() -> Path:
    """The system's temporary folder often lies in memory, so it is the last choice."""
    if "TMPDIR" not in os.environ:
        with suppress(OSError):
            cache = platformdirs.user_cache_path("onnx-workbench", ensure_exists=True)
            if os.access(cache, os.W_OK):
                return cache
    return Path(tempfile.gettempdir())


class _StoredRows:
    """A mapping would show what is written to the file later, and kill the process if it gets
    shorter. So rows are read, and the file is checked to be as it was.
    """

    def __init__(self, file: IO[bytes], path: Path, shape: Shape, dtype: DType) -> None:
        self._path, self._start, self._shape, self._dtype = path, file.tell(), shape, dtype
        self._row_bytes = prod(shape[1:]) * dtype.itemsize
        self._descriptor = os.dup(file.fileno())
        weakref.finalize(self, os.close, self._descriptor)
        self._stamp = self._current_stamp()

    def __len__(self) -> int:
        return self._shape[0]

    def __getitem__(self, key: Any) -> Array:
        """`key` is a slice, or a sequence of indices or of truth values."""
        rows = self._numbers(key)
        require_memory(len(rows) * self._row_bytes, f"Reading rows of '{self._path}'")
        batch = np.empty((len(rows), *self._shape[1:]), self._dtype)
        order = np.argsort(rows)
        rows = rows[order]
        places = rows * self._row_bytes
        parted = np.diff(places) > _SKIPPED_BYTES + self._row_bytes
        parted |= np.diff(places // _BYTES_PER_READ) > 0
        bounds = [0, *(np.flatnonzero(parted) + 1).tolist(), len(rows)] if len(rows) else []
        for start, end in pairwise(bounds):
            first, last = int(rows[start]), int(rows[end - 1])
            if end - start == 1:
                self._read_into(batch[order[start], ...], first)
            else:
                span = np.empty((last - first + 1, *self._shape[1:]), self._dtype)
                self._read_into(span, first)
                batch[order[start:end]] = span[rows[start:end] - first]
        self.check()
        return batch

    def _numbers(self, key: Any) -> Array:
        if isinstance(key, slice):
            return np.arange(*key.indices(len(self)))
        np.broadcast_to(False, len(self))[key]  # refuses what an array would
        rows = np.asarray(key)
        return np.flatnonzero(rows) if rows.dtype == bool else rows.astype(np.int64) % len(self)

    def _read_into(self, target: Array, row: int) -> None:
        place = self._start + row * self._row_bytes
        try:
            count = _read_at(self._descriptor, target.reshape(-1).view(np.uint8).data, place)
        except OSError as error:
            raise FileError(f"Cannot read '{self._path}': {error.strerror}.") from error
        if count < target.nbytes:
            raise self._changed()

    def check(self) -> None:
        if self._current_stamp() != self._stamp:
            raise self._changed()

    def _changed(self) -> FileError:
        return FileError(
            f"'{self._path}' was written to while a dataset was reading its samples. Load it again."
        )

    def _current_stamp(self) -> tuple[int, int]:
        status = os.fstat(self._descriptor)
        return status.st_size, status.st_mtime_ns

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process may not see the file, so it gets the numbers."""
        return np.asarray, (self[:],)
