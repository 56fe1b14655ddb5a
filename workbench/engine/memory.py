"""Places buffers in one arena, so that those whose lifetimes do not overlap share memory."""

from bisect import bisect
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from workbench.arrays import CACHE_LINE, round_up
from workbench.kernels.views import Buffer


class Use(NamedTuple):
    """What one step does with the arena."""

    buffers: Iterable[Buffer]
    overwrites: Sequence[tuple[Buffer, Buffer]] = ()


def plan_memory(uses: Sequence[Use]) -> tuple[dict[Buffer, int], int]:
    """Each buffer's offset, and the arena's size."""
    touched = [list(dict.fromkeys(use.buffers)) for use in uses]
    last_use = {buffer: step for step, buffers in enumerate(touched) for buffer in buffers}
    arena = _Arena()
    offsets: dict[Buffer, int] = {}
    for step, buffers in enumerate(touched):
        # Memory that is being read is in the cache already.
        for old, new in uses[step].overwrites:
            if (
                last_use.get(old) == step
                and old in offsets
                and new in buffers
                and new not in offsets
            ):
                offsets[new], last_use[old] = offsets[old], -1
        for buffer in buffers:
            if buffer not in offsets:
                offsets[buffer] = arena.take(_footprint(buffer))
        for buffer in buffers:
            if last_use[buffer] == step:
                arena.give_back(offsets[buffer], _footprint(buffer))
    return offsets, arena.size


def _footprint(buffer: Buffer) -> int:
    return round_up(max(buffer.nbytes, 1), CACHE_LINE)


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
