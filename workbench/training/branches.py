"""The tree that a timeline grows: branches, and the moments along them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from workbench.arrays import FLOAT32
from workbench.checkpoints.snapshot import Snapshot
from workbench.training.history import History, Record


@dataclass(eq=False, repr=False)
class Branch:
    """A stretch of training that left its `parent` after `first_step` steps."""

    name: str
    parent: Branch | None
    first_step: int
    _record: Record

    @property
    def last_step(self) -> int:
        return len(self._record.losses)

    @property
    def history(self) -> History:
        """From step 0, and so with the part that it shares with its parent."""
        return History(self._record)

    def __repr__(self) -> str:
        return f"Branch({self.name!r}, steps {self.first_step:,} to {self.last_step:,})"


@dataclass(eq=False, repr=False)
class Moment:
    """A state that the timeline can go back to."""

    branch: Branch
    step: int
    _epochs: int
    _snapshot: Snapshot
    """Without its history, which the branch has."""
    nbytes: int = field(init=False)

    def __post_init__(self) -> None:
        kept = self._snapshot
        groups = kept.parameters, kept.gradients, kept.optimizer_state
        self.nbytes = sum(array.nbytes for group in groups for array in group.values())

    def snapshot(self) -> Snapshot:
        """For `TrainingSession.restore`."""
        record = self.branch._record
        return replace(
            self._snapshot,
            losses=np.array(record.losses[: self.step], FLOAT32),
            rates=np.array(record.rates[: self.step], FLOAT32),
            metrics=tuple(record.metrics[: self._epochs]),
        )

    def __repr__(self) -> str:
        return f"Moment({self.branch.name!r}, step {self.step:,})"


def ancestry(branch: Branch | None, step: int) -> dict[Branch, int]:
    """The branches that lead to a step of this one, each with the step at which it is left."""
    left_at = {}
    while branch:
        left_at[branch] = step
        step, branch = min(step, branch.first_step), branch.parent
    return left_at


def leading_to(branch: Branch, moments: Sequence[Moment]) -> list[Moment]:
    """The moments of a branch, after those of its ancestors up to each fork."""
    left_at = ancestry(branch, branch.last_step)
    on_the_way = (moment for moment in moments if moment.step <= left_at.get(moment.branch, -1))
    return sorted(on_the_way, key=lambda moment: (moment.step, moment.branch.first_step))


def least_missed(moments: Sequence[Moment], wanted: Moment | None) -> Moment:
    """The one that leaves the smallest gap. Starts count more, then `wanted`, then ends."""

    def worths() -> Iterator[tuple[tuple[bool, bool, bool, int], Moment]]:
        for branch in dict.fromkeys(moment.branch for moment in moments):
            own = [moment for moment in moments if moment.branch is branch]
            steps = [branch.first_step, *(moment.step for moment in own), branch.last_step]
            for index, moment in enumerate(own):
                gap = steps[index + 2] - steps[index]
                yield (moment.step == steps[-1], moment is wanted, index == 0, gap), moment

    return min(worths(), key=lambda pair: pair[0])[1]


def begins_with(branch: Branch, losses: Sequence[float]) -> bool:
    own = branch._record.losses[: len(losses)]
    return np.array_equal(own, losses[:], equal_nan=True)
