"""Copies of tensors that never change, so that moments can share them, in memory or on disk."""

from __future__ import annotations

import mmap
import os
import shutil
import tempfile
import weakref
from collections.abc import Collection

import numpy as np

from workbench.arrays import Array
from workbench.checkpoints.matching import same_bits
from workbench.errors import FileError
from workbench.limits import format_bytes

_WORTH_A_LOOK = 1 << 16  # bytes


class Copy:
    """It borrows the array that it is made of, until `to_memory` or `to_disk`."""

    def __init__(self, array: Array, *, is_free: bool = False) -> None:
        """A free one costs nothing to keep as it is."""
        self._place: Array | tuple[_File, int] = array
        self.shape, self.dtype = array.shape, array.dtype
        self.nbytes = 0 if is_free else array.nbytes

    @classmethod
    def of_zeros(cls, array: Array) -> Copy | None:
        """Gradients and moments are all zeros before the first step."""
        zeros = np.broadcast_to(array.dtype.type(0), array.shape)
        is_worth_it = array.nbytes >= _WORTH_A_LOOK and same_bits([(array, zeros)])
        return cls(zeros, is_free=True) if is_worth_it else None

    @property
    def in_memory(self) -> bool:
        return not isinstance(self._place, tuple)

    @property
    def array(self) -> Array:
        if not isinstance(place := self._place, tuple):
            return place
        return np.ndarray(self.shape, self.dtype, place[0].mapped(), place[1])

    def to_memory(self) -> None:
        self._place = own = self.array.copy()
        own.flags.writeable = False

    def to_file(self, file: _File, offset: int) -> None:
        """Which has its bytes already."""
        self._place = file, offset


class _File:
    """It has no name, so nothing else can change it, and it goes with its last copy."""

    def __init__(self) -> None:
        self.stream = tempfile.TemporaryFile(dir=_folder())  # noqa: SIM115
        weakref.finalize(self, self.stream.close)
        self._mapping: weakref.ref[mmap.mmap] | None = None

    def mapped(self) -> mmap.mmap:
        """Only while it is read, so that its pages do not count as the process's memory."""
        if (mapping := self._mapping() if self._mapping else None) is None:
            mapping = mmap.mmap(self.stream.fileno(), 0, access=mmap.ACCESS_READ)
            self._mapping = weakref.ref(mapping)
        return mapping


def _folder() -> str:
    """Many systems keep /tmp in memory, which is what is short."""
    has_choice = "TMPDIR" not in os.environ and os.access("/var/tmp", os.W_OK)
    return "/var/tmp" if has_choice else tempfile.gettempdir()


def free_disk() -> int:
    return shutil.disk_usage(_folder()).free


def to_disk(copies: Collection[Copy]) -> None:
    """All of them, or none."""
    copies = [copy for copy in copies if copy.nbytes and copy.in_memory]
    if not copies:
        return
    try:
        file, offsets = _File(), []
        for copy in copies:
            offsets.append(file.stream.seek(-file.stream.tell() % 64, os.SEEK_CUR))
            file.stream.write(copy.array.reshape(-1).data)
        file.stream.flush()
    except OSError as error:
        size = format_bytes(sum(copy.nbytes for copy in copies))
        raise FileError(
            f"The timeline cannot keep {size} in '{_folder()}': {error.strerror}. Make room "
            "there, delete a branch, or close the timeline."
        ) from None
    for copy, offset in zip(copies, offsets, strict=True):
        copy.to_file(file, offset)
