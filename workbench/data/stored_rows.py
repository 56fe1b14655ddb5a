"""The rows of an array that stays in its file.

A mapping would show what is written to the file later, and kill the process if it gets shorter.
So rows are read, and the file is checked to be as it was.
"""

import os
import shutil
import tempfile
import threading
import weakref
from itertools import pairwise
from math import prod
from pathlib import Path
from typing import IO, Any, cast

import numpy as np

from workbench.arrays import Array, DType, Shape
from workbench.data.rows import deferred
from workbench.errors import FileError
from workbench.limits import require_memory

# Reading past so many bytes costs as much as another system call.
_SKIPPED_BYTES = 16 << 10
_BYTES_PER_READ = 4 << 20


_seeking = threading.Lock()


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


class _StoredRows:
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
