"""The FlatBuffer tables of ONNX Runtime's checkpoint: their slots, and checked access to them.

The flatbuffers library trusts its input, so every position is checked here before it is read.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from mmap import mmap
from typing import Any, TypeAlias

import numpy as np
from flatbuffers import Builder, encode, number_types

from workbench.arrays import Array, byte_pieces

Layout: TypeAlias = Mapping[str, Any]
"""A table's slots in order, each with its scalar type or `OFFSET`."""

OFFSET = number_types.UOffsetTFlags
_BOOL, _FLOAT32 = number_types.BoolFlags, number_types.Float32Flags
_INT32, _INT64 = number_types.Int32Flags, number_types.Int64Flags
_UINT16 = number_types.VOffsetTFlags
_TAIL_ALIGNMENT = 8

CHECKPOINT: Layout = {
    "version": _INT32,
    "module_state": OFFSET,
    "optimizer_groups": OFFSET,
    "property_bag": OFFSET,
}
MODULE_STATE: Layout = {
    "requires_grad_params": OFFSET,
    "frozen_params": OFFSET,
    "is_nominal_state": _BOOL,
    "has_external_data": _BOOL,
}
TENSOR: Layout = {
    "name": OFFSET,
    "doc_string": OFFSET,
    "dims": OFFSET,
    "data_type": _INT32,
    "raw_data": OFFSET,
    "string_data": OFFSET,
    "external_data_offset": _INT64,
}
OPTIMIZER_GROUP: Layout = {
    "group_name": OFFSET,
    "step": _INT64,
    "initial_learning_rate": _FLOAT32,
    "optimizer_states": OFFSET,
}
PARAMETER_STATE: Layout = {"param_name": OFFSET, "momentums": OFFSET}


PROPERTY_KINDS: dict[str, tuple[type, Layout]] = {
    "ints": (int, {"name": OFFSET, "value": _INT64}),
    "floats": (float, {"name": OFFSET, "value": _FLOAT32}),
    "strings": (str, {"name": OFFSET, "value": OFFSET}),
}
PROPERTY_BAG: Layout = dict.fromkeys(PROPERTY_KINDS, OFFSET)


class Damaged(Exception):
    """The content contradicts the format. The message completes "... is damaged: "."""


@dataclass
class FlatbuffersFile:
    content: bytes | mmap
    claimed: int = 0
    """The bytes of all vectors read so far. Only by overlapping can they exceed the content."""
    texts: dict[int, str] = field(default_factory=dict)
    """By position, because writers may share equal strings."""

    def root(self, layout: Layout) -> FlatbuffersTable:
        return FlatbuffersTable(self, self.follow(0), layout)

    def number(self, kind: Any, position: int) -> Any:
        self._require(position, kind.bytewidth)
        return encode.Get(kind.packer_type, self.content, position)

    def follow(self, position: int) -> int:
        if not (distance := self.number(OFFSET, position)):
            raise Damaged("an offset points at itself")
        return position + int(distance)

    def vector(self, position: int, dtype: str) -> Array:
        count = self.number(OFFSET, position)
        start, size = position + OFFSET.bytewidth, count * np.dtype(dtype).itemsize
        self._require(start, size)
        self.claimed += size
        if self.claimed > len(self.content):
            raise Damaged("its entries overlap")
        return np.frombuffer(self.content, dtype, count, start)

    def text(self, position: int) -> str:
        if position not in self.texts:
            letters = self.vector(position, "u1").tobytes()
            if self.number(_BOOL, position + OFFSET.bytewidth + len(letters)):
                raise Damaged("a text has no end")
            try:
                self.texts[position] = letters.decode()
            except UnicodeDecodeError:
                raise Damaged("a text is not UTF-8") from None
        return self.texts[position]

    def _require(self, position: int, size: int) -> None:
        if not 0 <= position <= len(self.content) - size:
            raise Damaged("it is cut short, or points outside itself")


@dataclass
class FlatbuffersTable:
    buffer: FlatbuffersFile
    position: int
    layout: Layout

    def has(self, slot: str) -> bool:
        return self._place(slot) is not None

    def number(self, slot: str, default: float = 0) -> Any:
        place = self._place(slot)
        return default if place is None else self.buffer.number(self.layout[slot], place)

    def text(self, slot: str) -> str:
        return self.buffer.text(self._target(slot))

    def vector(self, slot: str, dtype: str) -> Array:
        return self.buffer.vector(self._target(slot), dtype)

    def table(self, slot: str, layout: Layout) -> FlatbuffersTable:
        return FlatbuffersTable(self.buffer, self._target(slot), layout)

    def tables(self, slot: str, layout: Layout) -> Iterator[FlatbuffersTable]:
        for index in range(len(self.vector(slot, "<u4"))):
            place = self._target(slot) + OFFSET.bytewidth * (1 + index)
            yield FlatbuffersTable(self.buffer, self.buffer.follow(place), layout)

    def _target(self, slot: str) -> int:
        if (place := self._place(slot)) is None:
            raise Damaged(f"an entry lacks its {slot}")
        return self.buffer.follow(place)

    def _place(self, slot: str) -> int | None:
        read = self.buffer.number
        vtable = self.position - read(_INT32, self.position)
        # Two sizes come first: the vtable's own, and the table's.
        entry = _UINT16.bytewidth * (2 + list(self.layout).index(slot))
        offset = read(_UINT16, vtable + entry) if entry < read(_UINT16, vtable) else 0
        if offset >= read(_UINT16, vtable + _UINT16.bytewidth):
            raise Damaged("a field lies outside its entry")
        return self.position + offset if offset else None


class TableWriter:
    """Each method adds an object, and returns the offset by which later ones refer to it."""

    def __init__(self) -> None:
        self._builder = Builder()
        self._tail: list[tuple[bytes, Array]] = []
        self._tail_bytes = 0

    def table(self, layout: Layout, **values: float | str | None) -> int:
        """Slots that are None or not given stay absent."""
        builder = self._builder
        given = {k: builder.CreateString(v) if isinstance(v, str) else v for k, v in values.items()}
        builder.StartObject(len(layout))
        for index, (slot, kind) in enumerate(layout.items()):
            if (value := given.get(slot)) is None:
                continue
            if kind is OFFSET:
                builder.PrependUOffsetTRelativeSlot(index, value, 0)
            else:
                builder.PrependSlot(kind, index, value, None)
        return int(builder.EndObject())

    def tables(self, offsets: Sequence[int]) -> int:
        self._builder.StartVector(OFFSET.bytewidth, len(offsets), OFFSET.bytewidth)
        for offset in reversed(offsets):
            self._builder.PrependUOffsetTRelative(offset)
        return int(self._builder.EndVector())

    def vector(self, values: Array) -> int:
        return int(self._builder.CreateNumpyVector(values))

    def bytes_of(self, values: Array) -> int:
        """A vector that follows all tables, so that it goes to the file from where it lies."""
        length = values.nbytes.to_bytes(OFFSET.bytewidth, "little")
        padding = -(self._tail_bytes + len(length)) % _TAIL_ALIGNMENT
        place = self._tail_bytes + padding
        self._tail.append((bytes(padding) + length, values))
        self._tail_bytes = place + len(length) + values.nbytes
        return -place  # a builder counts back from its own end

    def finish(self, root: int, identifier: bytes) -> Iterator[bytes | memoryview]:
        """The file's content, in pieces."""
        self._builder.Finish(root, identifier)
        yield memoryview(self._builder.Bytes)[self._builder.Head() :]
        for length, values in self._tail:
            yield length
            yield from byte_pieces(values)
