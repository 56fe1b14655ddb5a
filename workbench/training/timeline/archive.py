"""Holds a timeline's moments within its budget: some are dropped, and others go to disk."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from workbench.arrays import Array, lasts
from workbench.checkpoints.matching import same_bits
from workbench.checkpoints.snapshot import Snapshot
from workbench.errors import FileError
from workbench.limits import MemoryLimitError, require_memory
from workbench.training.timeline.branches import GROUPS, Moment, at_end, copies_of
from workbench.training.timeline.copies import Copy, to_disk

MAX_CHANGES = 100
_MOST, _FEWEST = 128, 6  # of the moments that may be dropped

Copies = dict[str, dict[str, Copy]]


class Archive:
    def __init__(
        self,
        budget: int,
        originals: Mapping[str, Array],
        needed: Callable[[], Iterable[Moment | None]],
    ) -> None:
        """`originals` are the model's own parameters. `needed` gives further moments to spare."""
        self.budget, self._needed = budget, needed
        self._originals = {n: Copy(x, is_free=True) for n, x in originals.items() if lasts(x)}
        self.moments: list[Moment] = []
        """Replaced and never changed, so that any thread may read it."""

    def nbytes(self, *, in_memory: bool) -> int:
        return sum(c.nbytes for c in copies_of(self.moments) if c.in_memory == in_memory)

    def stored(self, live: Snapshot, relatives: Sequence[Moment]) -> tuple[Snapshot, Copies]:
        """The snapshot without its tensors, and copies of those. What a relative has is shared."""
        copies: Copies = {group: {} for group in GROUPS}
        fresh = []
        for group, own in copies.items():
            known = [relative.copies[group] for relative in relatives]
            known += [self._originals] if group == "parameters" else []
            for name, array in getattr(live, group).items():
                others = dict.fromkeys(each[name] for each in known if name in each)
                equal = (other for other in others if same_bits([(array, other.array)]))
                if (copy := next(equal, None) or Copy.of_zeros(array)) is None:
                    fresh.append(copy := Copy(array))
                own[name] = copy
        self._place(fresh)
        bare = replace(live, parameters={}, gradients={}, optimizer_state={})
        return bare, copies

    def _place(self, fresh: Sequence[Copy]) -> None:
        """A full disk is no reason to lose a state while there is memory, whatever the budget."""
        size = sum(copy.nbytes for copy in fresh)
        self.make_room(size if size <= self.budget else 0, places=1)
        if size > self.budget:
            with suppress(FileError):
                return to_disk(fresh)
        try:
            require_memory(size, "A snapshot")
        except MemoryLimitError:
            return to_disk(fresh)
        for copy in fresh:
            copy.to_memory()
        return None

    def add(self, moment: Moment, replacing: Collection[Moment]) -> None:
        self.moments = [*(other for other in self.moments if other not in replacing), moment]

    def insert(self, moment: Moment) -> None:
        """Before the later ones of its branch."""
        moments = self.moments
        later = (
            i for i, m in enumerate(moments) if m.branch is moment.branch and m.step >= moment.step
        )
        place = next(later, len(moments))
        self.moments = [*moments[:place], moment, *moments[place:]]

    def remove(self, moments: Collection[Moment]) -> None:
        self.moments = [moment for moment in self.moments if moment not in moments]

    def make_room(self, size: int = 0, places: int = 0) -> None:
        lasting = self.lasting()
        spare = [moment for moment in self.moments if moment not in lasting]
        shared = copies_of(lasting)

        def is_crowded() -> bool:
            own = sum(copy.nbytes for copy in copies_of(spare) - shared)
            return len(spare) + places > (_FEWEST if own + size > self.budget else _MOST)

        if is_crowded():
            needed = set(self._needed())
            spare = [moment for moment in spare if moment not in needed]
        while spare and is_crowded():
            spare.remove(least := _least_missed(spare, self.moments))
            self.remove([least])
        excess = self.nbytes(in_memory=True) + size - self.budget
        for moment in sorted(self.moments, key=lambda moment: moment not in lasting):
            if excess <= 0:
                return
            moving = {copy for copy in copies_of([moment]) if copy.in_memory}
            try:
                to_disk(moving)
            except FileError:
                return
            excess -= sum(copy.nbytes for copy in moving)

    def lasting(self) -> set[Moment]:
        """Those that are never dropped to make room."""
        moments = self.moments
        branches = {moment.branch for moment in moments}
        ends = (end for branch in branches for end in at_end(branch, moments)[-1:])
        changes = [moment for moment in moments if moment.borders_change][-2 * MAX_CHANGES :]
        return {*ends, *changes, *(moment for moment in moments if moment.kept)}


def _least_missed(spare: Collection[Moment], moments: Sequence[Moment]) -> Moment:
    """The one that leaves the smallest gap. A branch's first counts more."""

    def worths() -> Iterator[tuple[tuple[bool, int], Moment]]:
        for branch in dict.fromkeys(moment.branch for moment in spare):
            own = [moment for moment in moments if moment.branch is branch]
            steps = [branch.first_step, *(moment.step for moment in own), branch.last_step]
            for index, moment in enumerate(own):
                if moment in spare:
                    yield (index == 0, steps[index + 2] - steps[index]), moment

    return min(worths(), key=lambda pair: pair[0])[1]
