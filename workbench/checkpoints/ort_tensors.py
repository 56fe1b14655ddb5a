"""The tensors of ONNX Runtime's checkpoint, which lie in it or in a data file beside it."""

import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx_ir as ir

from workbench.arrays import Array, DType, byte_pieces
from workbench.checkpoints.ort_tables import TENSOR, Damaged, FlatbuffersTable, Writer
from workbench.errors import CheckpointError
from workbench.limits import MAX_AXES

_DATA_ALIGNMENT = 8
_STAMP = "onnx-workbench crc32 "

# Strings and the types narrower than a byte are laid out otherwise, and are never parameters.
_DTYPES: dict[int, DType] = {
    kind.value: kind.numpy()
    for kind in ir.DataType
    if kind not in (ir.DataType.UNDEFINED, ir.DataType.STRING) and kind.bitwidth >= 8
}
_TYPE_NUMBERS = {dtype: number for number, dtype in _DTYPES.items()}


def _stamp(content: Array) -> str:
    """Two files can be parted, so each entry says which data belongs to it."""
    checksum = 0
    for piece in byte_pieces(content):
        checksum = zlib.crc32(piece, checksum)
    return f"{_STAMP}{checksum:08x}"


@dataclass
class TensorReader:
    nominal: bool
    external: bool
    path: Path | None
    """Of the data file."""
    claimed: int = 0
    """The bytes taken from the data file so far."""

    def read(self, tables: Iterable[FlatbuffersTable]) -> dict[str, Array]:
        arrays: dict[str, Array] = {}
        for table in tables:
            if (name := table.text("name")) in arrays:
                raise Damaged(f"it holds {name!r} twice")
            arrays[name] = self._array(table, name)
        return arrays

    def _array(self, table: FlatbuffersTable, name: str) -> Array:
        if (dtype := _DTYPES.get(table.number("data_type"))) is None:
            raise Damaged(f"{name!r} has ONNX type {table.number('data_type')}, which is no number")
        dims = table.vector("dims", "<i8")
        if self.nominal:
            if table.has("raw_data") and table.vector("raw_data", "u1").size:
                raise Damaged(f"it is marked as nominal, but {name!r} has values")
            return np.zeros(0, dtype)
        if len(dims) > MAX_AXES or (dims < 0).any():
            raise Damaged(f"{name!r} has an impossible shape")
        shape = tuple(dims.tolist())
        size = prod(shape) * dtype.itemsize
        if table.has("raw_data") or not self.external:
            content = table.vector("raw_data", "u1").copy()
        else:
            content = self._external(table, name, size)
        try:
            return content.view(dtype).reshape(shape)
        except ValueError:
            raise Damaged(f"{name!r} has {content.size} bytes for {dtype}{list(shape)}") from None

    def _external(self, table: FlatbuffersTable, name: str, size: int) -> Array:
        if self.path is None:
            raise CheckpointError(
                "The checkpoint keeps its values in a .data file beside it, which cannot be found "
                "from its bytes. Give its path instead."
            )
        source, start = self.path, table.number("external_data_offset", -1)
        self.claimed += size
        try:
            if start < 0 or max(start + size, self.claimed) > source.stat().st_size:
                raise Damaged(f"{name!r} does not fit into '{source}'")
            content = np.fromfile(source, np.uint8, size, offset=start)
        except OSError as error:
            raise CheckpointError(
                f"The checkpoint keeps its values in '{source}', which cannot be read: "
                f"{error.strerror}. Keep the two files together."
            ) from None
        note = table.text("doc_string") if table.has("doc_string") else ""
        if note.startswith(_STAMP) and note != _stamp(content):
            raise Damaged(f"'{source}' does not hold the {name!r} that was saved with it")
        return content


@dataclass
class TensorWriter:
    writer: Writer
    nominal: bool
    data_file: BinaryIO | None

    def write(self, arrays: Mapping[str, Array]) -> int:
        return self.writer.tables([self._tensor(name, array) for name, array in arrays.items()])

    def _tensor(self, name: str, array: Array) -> int:
        dtype = array.dtype.newbyteorder("=")
        if dtype not in _TYPE_NUMBERS:
            raise CheckpointError(
                f"{name!r} is {array.dtype}, which an ONNX Runtime checkpoint cannot hold. "
                "Convert it to float32."
            )
        content = np.zeros(0, dtype) if self.nominal else array
        raw_data = start = stamp = None
        if self.data_file is None or not content.size:
            raw_data = self.writer.bytes_of(content)
        else:
            self.data_file.write(bytes(-self.data_file.tell() % _DATA_ALIGNMENT))
            start, stamp = self.data_file.tell(), _stamp(content)
            self.data_file.writelines(byte_pieces(content))
        return self.writer.table(
            TENSOR,
            name=name,
            doc_string=stamp,
            dims=self.writer.vector(np.array(() if self.nominal else array.shape, np.int64)),
            data_type=_TYPE_NUMBERS[dtype],
            raw_data=raw_data,
            external_data_offset=start,
        )
