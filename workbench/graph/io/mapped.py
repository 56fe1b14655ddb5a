"""Files of weights that are too large to copy, and are read where they lie."""

import mmap
import os
import weakref
from pathlib import Path

import numpy as np

from workbench.arrays import Array
from workbench.errors import FileError

MAPPED_FILES = "workbench.mapped_files"
"""The key in a graph's `meta` for the files that its tensors are mapped from."""


class MappedFile:
    """Replacing or deleting the file is harmless. Writing into it would change the weights, and
    reading past its new end would kill the process, so every use checks it first.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        self._stamp = self._current_stamp()
        self._memory = mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_READ)

    def bytes_at(self, offset: int, length: int) -> Array:
        return np.frombuffer(self._memory, np.uint8, length, offset)

    def check(self) -> None:
        if self._current_stamp() != self._stamp:
            raise FileError(
                f"'{self._path}' was changed while a model was using its weights. Load the model "
                "again."
            )

    def _current_stamp(self) -> tuple[int, int]:
        status = os.fstat(self._descriptor)
        return status.st_size, status.st_mtime_ns
