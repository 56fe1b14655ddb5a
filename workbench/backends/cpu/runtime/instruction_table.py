"""Encodes instructions as the table of words that the executor reads."""

import struct
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from workbench.arrays import INT64, Array
from workbench.backends.cpu.kernel import Instruction
from workbench.backends.cpu.runtime.executor import ENTRY_BYTES, RepeatArgs, TableRow, repeat
from workbench.compiler.plan import LoopEnd
from workbench.compiler.views import Buffer, Cursor, View
from workbench.sizes.arithmetic import late
from workbench.sizes.binding import Binding
from workbench.sizes.symbols import Late

_WORD = INT64.itemsize
_ROUNDS_PER_CALL = 64
_ALWAYS = np.ones(1, INT64)


@late
def _word(value: Any) -> int:
    """An array's is its address. A float's is its bits."""
    if isinstance(value, np.ndarray):
        assert value.flags.c_contiguous
        return int(value.__array_interface__["data"][0])
    return int.from_bytes(struct.pack("<f", value), "little") if type(value) is float else value


@late
def _packed(*words: int) -> Array:
    return np.array(words, INT64)


class InstructionTable:
    """One entry per instruction, followed by their arguments.

    `link` fills in the addresses, and `resize` the words that depend on sizes.
    """

    def __init__(self, actions: Sequence[object], want: Callable[[Any], Any]) -> None:
        self._words = [0] * (len(actions) * ENTRY_BYTES // _WORD)
        self._inner_pointers: list[int] = []
        self._view_pointers: dict[Buffer, list[int]] = {}
        self._tables: list[Array] = []
        """Those that the words point to."""
        self._late: dict[int, Any] = {}
        """By position."""
        self._cursors: dict[int, dict[int, int]] = {}
        """By the depth of a loop that is being encoded, the step of each word that it moves."""
        self.counters: dict[tuple[int, int], int] = {}
        """By a step and the depth of a loop around it, the word that counts that loop's rounds."""
        for index, call in enumerate(actions):
            if isinstance(call, LoopEnd):
                call = self._repeating(call, index, actions[index - call.steps : index])
            if isinstance(call, Instruction):
                row: Any = TableRow(call.kernel.address, call.args, call.chunks)  # type: ignore[arg-type]
                self._put(index * len(row), row)
        self._template = np.array(self._words, INT64)

        distinct = {x.number: x for x in self._late.values()}
        places = {number: place for place, number in enumerate(distinct)}
        self._late_positions = np.array(list(self._late), np.intp)
        self._late_choice = np.array([places[x.number] for x in self._late.values()], np.intp)
        want(list(distinct.values()))  # so that a binding keeps its tables alive
        words = (x if type(x.value) is int else _word(x) for x in distinct.values())
        self._late_words = want(_packed(*words))
        del self._words, self._late

    def link(self, address_of: Callable[[Buffer], int]) -> "LinkedTable":
        """A table that can run, for as long as the buffers stay where they are."""
        words = self._template.copy()
        words[self._inner_pointers] += words.ctypes.data
        for buffer, positions in self._view_pointers.items():
            words[positions] += address_of(buffer)
        return LinkedTable(words, self._template.copy(), words[self._late_positions])

    def resize(self, table: "LinkedTable", sizes: Binding) -> None:
        values = sizes[self._late_words][self._late_choice]
        table.words[self._late_positions] = table.late_bases + values
        table.offsets[self._late_positions] = values

    def mover(self, table: "LinkedTable", buffer: Buffer) -> Callable[[int], None]:
        """A function that gives a buffer another address in a linked table."""
        # Far quicker than NumPy for a few elements.
        words, offsets = (x.data.cast("B").cast("q") for x in (table.words, table.offsets))
        positions = self._view_pointers.get(buffer, [])

        def move(address: int) -> None:
            for position in positions:
                words[position] = address + offsets[position]

        return move

    def _repeating(self, loop: LoopEnd, index: int, body: Sequence[object]) -> Instruction:
        counter, cursors = len(self._words), self._cursors.pop(loop.depth, {})
        self._words.append(0)
        self.counters.update(
            ((step, loop.depth), counter) for step in range(index - loop.steps, index)
        )
        per_call = _ROUNDS_PER_CALL if all(isinstance(x, Instruction) for x in body) else 1
        moves = len(cursors), list(cursors), list(cursors.values())
        going = loop.going or _ALWAYS
        return Instruction(repeat, RepeatArgs(self, counter, loop.rounds, per_call, going, *moves))

    def _put(self, start: int, values: Iterable[Any]) -> None:
        for position, value in enumerate(values, start):
            if isinstance(value, View):
                buffer, value = value.buffer, value.offset
                while isinstance(buffer, Cursor):
                    self._cursors.setdefault(buffer.depth, {})[position] = buffer.step
                    value, buffer = value + buffer.start, buffer.base
                self._view_pointers.setdefault(buffer, []).append(position)
            if value is self:
                self._inner_pointers.append(position)
            elif isinstance(value, Late):
                self._late[position] = value
            elif isinstance(value, np.ndarray):
                self._tables.append(value)
                self._words[position] = _word(value)
            elif isinstance(value, tuple | list):
                self._inner_pointers.append(position)
                self._words[position] = (first := len(self._words)) * _WORD
                self._words += [0] * len(value)
                self._put(first, value)
            else:
                self._words[position] = _word(value) if isinstance(value, float) else value


class LinkedTable(NamedTuple):
    words: Array
    offsets: Array
    """The words without any address."""
    late_bases: Array
    """What the late words are added to: an address, or 0."""
