"""Encodes instructions as the table of words that the executor reads."""

import struct
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from workbench.arrays import INT64, Array
from workbench.backends.cpu.kernel import Instruction
from workbench.backends.cpu.runtime.executor import ENTRY_BYTES, TableRow
from workbench.compiler.views import Buffer, View

_WORD = INT64.itemsize


class InstructionTable:
    """One entry per instruction, followed by their arguments. Addresses are filled in by `link`."""

    def __init__(self, instructions: Sequence[Instruction | None]) -> None:
        self._words = [0] * (len(instructions) * ENTRY_BYTES // _WORD)
        self._inner_pointers: list[int] = []
        self._view_pointers: dict[Buffer, list[int]] = {}
        for index, call in enumerate(instructions):
            if call is not None:
                entry: Any = TableRow(call.kernel.address, call.args, call.chunks)  # type: ignore[arg-type]
                self._put(index * len(entry), entry)
        self._template = np.array(self._words, INT64)
        del self._words

    def link(self, address_of: Callable[[Buffer], int]) -> Array:
        """A table that can run, for as long as the buffers stay where they are."""
        table = self._template.copy()
        table[self._inner_pointers] += table.ctypes.data
        for buffer, positions in self._view_pointers.items():
            table[positions] += address_of(buffer)
        return table

    def mover(self, table: Array, buffer: Buffer) -> Callable[[int], None]:
        """A function that gives a buffer another address in a linked table."""
        words = table.data.cast("B").cast("q")  # far quicker than NumPy for a few elements
        offsets = [(at, int(self._template[at])) for at in self._view_pointers.get(buffer, [])]

        def move(address: int) -> None:
            for position, offset in offsets:
                words[position] = address + offset

        return move

    def _put(self, start: int, values: Iterable[Any]) -> None:
        for position, value in enumerate(values, start):
            if isinstance(value, View):
                self._view_pointers.setdefault(value.buffer, []).append(position)
                self._words[position] = value.offset
            elif isinstance(value, tuple | list | np.ndarray):
                self._inner_pointers.append(position)
                self._words[position] = self._append(value) * _WORD
            elif isinstance(value, float):
                self._words[position] = int.from_bytes(struct.pack("<f", value), "little")
            else:
                self._words[position] = value

    def _append(self, values: Sequence[Any] | Array) -> int:
        start = len(self._words)
        if isinstance(values, np.ndarray):
            self._words += values.ravel().tolist()
        else:
            self._words += [0] * len(values)
            self._put(start, values)
        return start
