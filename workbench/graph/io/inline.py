"""Keeps the large tensors inside a model's file away from protobuf, which would copy them twice.

Protobuf gets the file without their bytes. In their place stands a reference, as to external data.
"""

import secrets
from collections import Counter
from io import SEEK_END
from typing import BinaryIO, NamedTuple

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from workbench.arrays import Array, aligned_zeros
from workbench.errors import FileError
from workbench.limits import require_memory

_LARGE_BYTES = 1 << 14
# Of protobuf's wire format.
_VARINT, _SIZED, _FIXED_WIDTHS = 0, 2, {1: 8, 5: 4}
# The ways from a model to the tensors of its main graph, by field number.
_INNER = {
    "model": {onnx.ModelProto.GRAPH_FIELD_NUMBER: "graph"},
    "graph": {
        onnx.GraphProto.NODE_FIELD_NUMBER: "node",
        onnx.GraphProto.INITIALIZER_FIELD_NUMBER: "tensor",
    },
    "node": {onnx.NodeProto.ATTRIBUTE_FIELD_NUMBER: "attribute"},
    "attribute": {onnx.AttributeProto.T_FIELD_NUMBER: "tensor"},
}
# A list of numbers can be a field for each, which protobuf reads far faster.
_MAX_FIELDS, _MAX_FIELDS_OF_GRAPH = 1 << 8, 1 << 20


class _WireField(NamedTuple):
    number: int
    is_sized: bool
    start: int
    content: int
    end: int


class _Irregular(Exception):
    """Protobuf must judge these bytes as they are."""


class InlineData:
    def __init__(self, file: BinaryIO, label: str) -> None:
        self._file, self._label = file, label
        self._location = secrets.token_hex(16)  # which no file can claim for a tensor

    def structure(self) -> bytes:
        """The file's content, with references in place of the large tensors' bytes."""
        return self._message("model", 0, self._file.seek(0, SEEK_END))

    def holds(self, tensor: ir.TensorProtocol) -> bool:
        return isinstance(tensor, ir.ExternalTensor) and tensor.location == self._location

    def read(self, tensor: ir.ExternalTensor) -> Array:
        """The tensor's bytes, read-only."""
        if tensor.length != tensor.nbytes:
            raise ValueError(f"it has {tensor.length:,} bytes, not {tensor.nbytes:,}")
        return read_aligned(self._file, tensor.offset or 0, tensor.nbytes, self._label)

    def _message(self, kind: str, start: int, end: int) -> bytes:
        try:
            most = _MAX_FIELDS_OF_GRAPH if kind == "graph" else _MAX_FIELDS
            fields = self._fields(start, end, most)
            large = [x for x in fields if x.is_sized and x.end - x.content >= _LARGE_BYTES]
            if kind == "tensor":
                return self._tensor(fields, large, start, end)
        except _Irregular:
            return self._bytes(start, end)
        counts, parts = Counter(field.number for field in fields), []
        for field in large:
            # Two of a field that is no list would be merged.
            is_whole = kind in ("graph", "node") or counts[field.number] == 1
            if is_whole and (inner := _INNER[kind].get(field.number)):
                content = self._message(inner, field.content, field.end)
                head = _encoded(field.number << 3 | _SIZED) + _encoded(len(content))
                parts += [self._bytes(start, field.start), head, content]
                start = field.end
        return b"".join([*parts, self._bytes(start, end)])

    def _tensor(
        self, fields: list[_WireField], large: list[_WireField], start: int, end: int
    ) -> bytes:
        raw = [x for x in fields if x.number == onnx.TensorProto.RAW_DATA_FIELD_NUMBER]
        if len(raw) != 1 or raw != large:
            raise _Irregular
        rest = self._bytes(start, raw[0].start) + self._bytes(raw[0].end, end)
        try:
            tensor = onnx.TensorProto.FromString(rest)
        except DecodeError:
            raise _Irregular from None
        if tensor.data_location or tensor.external_data or tensor.data_type == tensor.STRING:
            raise _Irregular
        place = {"offset": raw[0].content, "length": raw[0].end - raw[0].content}
        reference = onnx.TensorProto(data_location=tensor.EXTERNAL)
        for key, value in {"location": self._location, **place}.items():
            reference.external_data.add(key=key, value=str(value))
        return rest + bytes(reference.SerializeToString())

    def _fields(self, start: int, end: int, most: int) -> list[_WireField]:
        fields: list[_WireField] = []
        while start < end:
            self._file.seek(start)
            head = self._file.read(20)
            tag, at = _decoded(head, 0)
            wire_type, size = tag & 7, _FIXED_WIDTHS.get(tag & 7)
            if wire_type in (_VARINT, _SIZED):
                number, at = _decoded(head, at)
                size = number if wire_type == _SIZED else 0
            if size is None or start + at + size > end or len(fields) == most:
                raise _Irregular
            content = start + at
            fields.append(_WireField(tag >> 3, wire_type == _SIZED, start, content, content + size))
            start = content + size
        return fields

    def _bytes(self, start: int, end: int) -> bytes:
        require_memory(2 * (end - start), self._label)  # they are joined to the other parts
        self._file.seek(start)
        return self._file.read(end - start)


def read_aligned(file: BinaryIO, offset: int, length: int, label: str) -> Array:
    """Bytes of a file, in read-only memory of their own."""
    content = aligned_zeros((length,), "uint8")
    file.seek(offset)
    if file.readinto(content.data) != length:  # type: ignore[attr-defined]
        raise FileError(f"{label} shrank while it was being read. Load the model again.")
    content.flags.writeable = False
    return content


def _decoded(content: bytes, start: int) -> tuple[int, int]:
    """A varint, and where it ends."""
    number = 0
    for index, byte in enumerate(content[start : start + 10]):
        number |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return number, start + index + 1
    raise _Irregular


def _encoded(number: int) -> bytes:
    return (
        bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _encoded(number >> 7)
    )
