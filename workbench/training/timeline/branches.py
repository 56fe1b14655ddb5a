"""The tree that a timeline grows: branches, and the moments along them."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from workbench.arrays import FLOAT32
from workbench.checkpoints.snapshot import Snapshot
from workbench.training.history import History, Record
from workbench.training.step.recipe import Recipe
from workbench.training.timeline.copies import Copy

GROUPS = ("parameters", "gradients", "optimizer_state")


@dataclass(eq=False, repr=False)
class Branch:
    """A stretch of training that left its `parent` after `first_step` steps."""

    name: str
    parent: Branch | None
    first_step: int
    record: Record

    @property
    def last_step(self) -> int:
        return len(self.record.losses)

    @property
    def history(self) -> History:
        """From step 0, and so with the part that it shares with its parent."""
        return History(self.record)

    def __repr__(self) -> str:
        return f"Branch({self.name!r}, steps {self.first_step:,} to {self.last_step:,})"


class Intervention(NamedTuple):
    """Of the parameters, by anything but a step."""

    label: str
    step: int
    before: weakref.ref[Moment] | None = None
    edited: Sequence[str] = ()
    """The parameters to put back, if it can be undone."""


class Settings(NamedTuple):
    recipe: Recipe
    trainable: Sequence[str]
    batch_size: int | None


class Past(NamedTuple):
    """What led to a state."""

    change: Intervention | None
    settings: Settings
    """Of the last step."""
    comparable_from: int
    """The first step with this data, and with no change of the parameters since."""


@dataclass(eq=False, repr=False)
class Moment:
    """A state that the timeline can go back to."""

    branch: Branch
    step: int
    epochs: int
    bare: Snapshot
    """Without its history, which the branch has, and without its `copies`."""
    copies: Mapping[str, Mapping[str, Copy]]
    """By group and name."""
    past: Past
    kept: bool = False
    """Whether `keep` asked for it."""
    borders_change: bool = False
    was_end: bool = False

    @property
    def label(self) -> str:
        """What was done to the parameters at this step, if anything."""
        change = self.past.change
        return change.label if change and change.step == self.step else ""

    @property
    def nbytes(self) -> int:
        """With the tensors that it shares with other moments."""
        return sum(copy.nbytes for copy in copies_of([self]))

    def snapshot(self) -> Snapshot:
        """For `TrainingSession.restore`."""
        record = self.branch.record
        parameters, gradients, optimizer_state = (
            {name: copy.array for name, copy in self.copies[group].items()} for group in GROUPS
        )
        return replace(
            self.bare,
            parameters=parameters,
            gradients=gradients,
            optimizer_state=optimizer_state,
            losses=np.array(record.losses[: self.step], FLOAT32),
            rates=np.array(record.rates[: self.step], FLOAT32),
            metrics=tuple(record.metrics[: self.epochs]),
        )

    def __repr__(self) -> str:
        label = f", {self.label}" if self.label else ""
        return f"Moment({self.branch.name!r}, step {self.step:,}{label})"


def copies_of(moments: Iterable[Moment]) -> set[Copy]:
    return {
        copy for moment in moments for group in moment.copies.values() for copy in group.values()
    }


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


def at_end(branch: Branch, moments: Sequence[Moment]) -> list[Moment]:
    """Those at its last step. The last of them is the branch's end."""
    last = branch.last_step
    return [moment for moment in moments if moment.branch is branch and moment.step == last]


def begins_with(branch: Branch, losses: Sequence[float]) -> bool:
    own = branch.record.losses[: len(losses)]
    return np.array_equal(own, losses[:], equal_nan=True)
