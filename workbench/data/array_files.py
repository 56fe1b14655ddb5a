"""Reads arrays: .npy, .npz, and IDX, the format of MNIST."""

import io
import os
import re
import struct
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from math import prod
from pathlib import Path
from tokenize import TokenError
from typing import IO

import numpy as np

from workbench.arrays import Array, DType, Shape
from workbench.data.archives import DAMAGE, damaged
from workbench.data.rows import left_in_file
from workbench.errors import FileError
from workbench.limits import MAX_AXES, require_memory

LEFT_IN_FILE_ABOVE = 16 << 20

_PACKED = re.compile(r"\.(gz|bz2|xz)$")
_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_LABELS_FOR = {"x": "y", "images": "labels", "features": "labels", "data": "labels"}
_LABELS_FOR |= {"inputs": "labels", "input": "labels", "image": "label"}


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (*DAMAGE, ValueError, TypeError, SyntaxError, TokenError, OverflowError) as error:
        if "object" in str(error).lower():
            raise FileError(
                f"'{path}' holds pickled Python objects, which could run code when read. Save it "
                "again as numbers or text, with .astype(float) or .astype(str)."
            ) from None
        raise damaged(path, error) from None


def read_npy(path: Path, unpacked: bytes | None = None) -> Array:
    """A large array stays in its file. A small one is read, so that its file may change."""
    with _reading(path):
        if unpacked is not None:
            return _from_stream(io.BytesIO(unpacked), len(unpacked), path)
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            shape, by_columns, dtype = _header(file, size)
            if dtype.hasobject or not shape or prod(shape) * dtype.itemsize <= LEFT_IN_FILE_ABOVE:
                file.seek(0)
                return _from_stream(file, size, path)
            return left_in_file(file, path, shape, dtype, by_columns)


def _header(stream: IO[bytes], size: int) -> tuple[Shape, bool, DType]:
    """NumPy would allocate whatever the header declares."""
    npy = np.lib.format
    read_header = npy.read_array_header_1_0
    if npy.read_magic(stream) != (1, 0):
        read_header = npy.read_array_header_2_0
    shape, by_columns, dtype = read_header(stream)
    is_short = not dtype.hasobject and prod(shape) * dtype.itemsize > size - stream.tell()
    if is_short or min(shape, default=0) < 0:
        raise ValueError(f"an array of shape {shape} is declared, in {size:,} bytes")
    return shape, by_columns, dtype


def _from_stream(stream: IO[bytes], size: int, path: Path) -> Array:
    _header(stream, size)
    require_memory(size, f"An array of '{path}'")
    stream.seek(0)
    return np.lib.format.read_array(stream)


class Npz(Mapping[str, Array]):
    """Reads only the arrays that are asked for."""

    def __init__(self, path: Path, members: list[str]) -> None:
        self.path = path
        self._names = [name.removesuffix(".npy") for name in members if name.endswith(".npy")]

    def __getitem__(self, name: str) -> Array:
        with _reading(self.path), zipfile.ZipFile(self.path) as archive:
            member = archive.getinfo(f"{name}.npy")
            with archive.open(member) as stream:
                return _from_stream(stream, member.file_size, self.path)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def is_idx(head: bytes) -> bool:
    return len(head) > 3 and head[:2] == b"\0\0" and head[2] in _IDX_TYPES and head[3] > 0


def read_idx(path: Path, content: bytes) -> Array:
    dtype, rank = np.dtype(_IDX_TYPES[content[2]]), content[3]
    start = 4 + 4 * rank
    with _reading(path):
        if len(content) < start or rank > MAX_AXES:
            raise ValueError(f"the header declares {rank} axes")
        shape = struct.unpack_from(f">{rank}I", content, 4)
        if prod(shape) * dtype.itemsize != len(content) - start:
            raise ValueError(f"the shape {shape} is declared, in {len(content) - start:,} bytes")
        return np.frombuffer(content, dtype, offset=start).reshape(shape).astype(dtype.type)


def label_names_for(features: str) -> list[str]:
    """By convention: 'y_train' for 'X_train', 'a-labels-idx1' for 'a-images-idx3'."""
    name = re.sub(r"idx\d", "idx1", features.lower())
    return [
        name[: word.start()] + partner + name[word.end() :]
        for word in re.finditer("[a-z]+", name)
        if word[0] in _LABELS_FOR
        for partner in dict.fromkeys([_LABELS_FOR[word[0]], "labels", "y", "target", "targets"])
    ]


def labels_beside(path: Path) -> Path | None:
    """Either file may have been unpacked without the other."""
    wanted = label_names_for(_PACKED.sub("", path.name))
    files = {
        _PACKED.sub("", file.name.lower()): file for file in sorted(path.parent.iterdir())[::-1]
    }
    return next((files[name] for name in wanted if name in files), None)
