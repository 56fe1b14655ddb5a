"""Places buffers in one arena, so that those whose lifetimes do not overlap share memory."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from operator import attrgetter
from typing import NamedTuple

from workbench.arrays import CACHE_LINE, round_up
from workbench.compiler.views import Buffer

# Once the steps have touched this much other memory, a slot has left the caches.
_CACHED_BYTES = 32 << 20


Room = Callable[[Buffer], int]


class ArenaUse(NamedTuple):
    """What one step does with the arena."""

    buffers: Iterable[Buffer]
    overwrites: Sequence[tuple[Buffer, Buffer]] = ()


@dataclass(eq=False)
class _Slot:
    """Memory that buffers of one size hand on to each other.

    Threads divide equal buffers alike, so each writes to what is in its own cache already. To take
    lines from another core's cache can cost more than the work on them.
    """

    size: int
    first_step: int
    last_step: int = 0
    offset: int = 0


def plan_memory(
    uses: Sequence[ArenaUse], room: Room = attrgetter("nbytes")
) -> tuple[dict[Buffer, int], int]:
    """Each buffer's offset, and the arena's size, if each gets that much `room`."""
    slots, arena = _slots(uses, room), _Arena()
    beginning: list[list[_Slot]] = [[] for _ in uses]
    ending: list[list[_Slot]] = [[] for _ in uses]
    for slot in dict.fromkeys(slots.values()):
        beginning[slot.first_step].append(slot)
        ending[slot.last_step].append(slot)
    for begun, ended in zip(beginning, ending, strict=True):
        for slot in begun:
            slot.offset = arena.take(slot.size)
        for slot in ended:
            arena.give_back(slot.offset, slot.size)
    return {buffer: slot.offset for buffer, slot in slots.items()}, arena.size


def _slots(uses: Sequence[ArenaUse], room: Room) -> dict[Buffer, _Slot]:
    """A slot waits only while it is warm, so those that wait hold about `_CACHED_BYTES` at most."""
    touched = [list(dict.fromkeys(use.buffers)) for use in uses]
    last_use = {buffer: step for step, buffers in enumerate(touched) for buffer in buffers}
    footprint = {buffer: round_up(max(room(buffer), 1), CACHE_LINE) for buffer in last_use}
    bytes_before = [0, *accumulate(sum(map(footprint.__getitem__, buffers)) for buffers in touched)]
    slots: dict[Buffer, _Slot] = {}
    idle: dict[int, list[_Slot]] = defaultdict(list)

    def slot_for(size: int, step: int) -> _Slot:
        if same := idle[size]:
            since = bytes_before[step] - bytes_before[same[-1].last_step + 1]
            if size + since <= _CACHED_BYTES:
                return same.pop()
        return _Slot(size, step)

    for step, buffers in enumerate(touched):
        # Memory that is being read is in the cache already.
        for old, new in uses[step].overwrites:
            if (
                last_use.get(old) == step
                and old in slots
                and new in buffers
                and new not in slots
                and footprint[new] <= slots[old].size
            ):
                slots[new] = slots[old]
                last_use[old] = -1  # the slot lives on, and no second output may take it
        for buffer in buffers:
            if buffer not in slots:
                slots[buffer] = slot_for(footprint[buffer], step)
        for buffer in buffers:
            if last_use[buffer] == step:
                slots[buffer].last_step = step
                idle[slots[buffer].size].append(slots[buffer])
    return slots


class _Arena:
    def __init__(self) -> None:
        self.size = 0
        self._gaps: list[tuple[int, int]] = []  # (start, end), in rising order

    def take(self, size: int) -> int:
        """The start of the smallest gap that fits; the arena grows if none does."""
        fitting = [(end - start, start, end) for start, end in self._gaps if end - start >= size]
        if fitting:
            _, start, end = min(fitting)
            index = bisect(self._gaps, (start, end)) - 1
            self._gaps[index : index + 1] = [(start + size, end)] if start + size < end else []
            return start
        ends_in_gap = self._gaps and self._gaps[-1][1] == self.size
        start = self._gaps.pop()[0] if ends_in_gap else self.size
        self.size = start + size
        return start

    def give_back(self, start: int, size: int) -> None:
        end = start + size
        index = bisect(self._gaps, (start, end))
        if index < len(self._gaps) and self._gaps[index][0] == end:
            end = self._gaps.pop(index)[1]
        if index and self._gaps[index - 1][1] == start:
            index -= 1
            start = self._gaps.pop(index)[0]
        self._gaps.insert(index, (start, end))
