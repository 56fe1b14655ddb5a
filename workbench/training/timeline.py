"""Automatic snapshots of a run, and the branches that grow from them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from workbench.arrays import FLOAT32
from workbench.checkpoints.snapshot import Snapshot
from workbench.errors import ArgumentError, whole_number
from workbench.training.history import History, Record
from workbench.training.session import TrainingSession
from workbench.training.state import State

DEFAULT_BUDGET = 256 << 20
_MAX_MOMENTS = 128
# A snapshot costs a few steps' time, so they come at least this many steps apart, and further
# apart as a branch grows.
_SHORTEST_GAP, _GAPS_PER_BRANCH = 10, 16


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


class Timeline:
    """Takes snapshots while a session trains, by whatever means, in `budget` bytes (256 MiB).

    Training on from an earlier moment starts a branch, and the old one stays. A session has one
    timeline: making it again gives the same one.
    """

    def __new__(cls, session: TrainingSession, *, budget: int | None = None) -> Timeline:
        if not isinstance(session, TrainingSession):
            raise ArgumentError(f"Expected a TrainingSession, not a {type(session).__name__}.")
        witness = session._trainer.witness
        return witness if isinstance(witness, cls) else super().__new__(cls)

    def __init__(self, session: TrainingSession, *, budget: int | None = None) -> None:
        budget = None if budget is None else whole_number("budget", budget, minimum=0)
        self._trainer = trainer = session._trainer
        with trainer.turns.door, trainer.turns.room:
            if trainer.witness is not self:
                self._budget = DEFAULT_BUDGET
                self._branch = Branch("main", None, 0, trainer.state.record)
                self._branches, self._moments = [self._branch], list[Moment]()
                self._rewound_to: tuple[Moment, State] | None = None
                self._due = 0
                trainer.witness = self
            self.budget = self._budget if budget is None else budget
            if not self._moments and not trainer.state.awaits_parameters:
                self.before_step()

    @property
    def budget(self) -> int:
        """In bytes. Where snapshots lie closest together, one goes to make room."""
        return self._budget

    @budget.setter
    def budget(self, budget: int) -> None:
        with self._trainer.turns.door, self._trainer.turns.room:
            self._budget, self._due = whole_number("budget", budget, minimum=0), 0
            self._thin_out()

    @property
    def nbytes(self) -> int:
        return sum(moment.nbytes for moment in self._moments)

    @property
    def branch(self) -> Branch:
        """The one that was last trained on or gone back to."""
        return self._branch

    @property
    def branches(self) -> list[Branch]:
        return list(self._branches)

    @property
    def moments(self) -> list[Moment]:
        """Those of all branches, in the order in which they were taken."""
        return list(self._moments)

    def keep(self) -> Moment:
        """Takes a snapshot now. Like any other, it may later go to make room."""
        with self._trainer.turns.door, self._trainer.turns.room:
            if (needed := self._snapshot_size) > self._budget:
                raise ArgumentError(
                    f"A snapshot takes {needed:,} bytes, but the budget is {self._budget:,}. "
                    "Assign a larger one to the timeline's budget."
                )
            self._follow_restore()
            return self._take()

    def rewind(self, to: Moment | int) -> Moment:
        """Goes to a moment, or to the last one at or before a step of the current branch.

        The state that is left is kept as the end of its branch.
        """
        with self._trainer.turns.door, self._trainer.turns.room:
            moment = self._find(to)
            self._trainer.restore(moment.snapshot())
            self._rewound_to = moment, self._trainer.state
            if moment not in self._leading_to(self._branch):
                self._branch = moment.branch
            return moment

    def close(self) -> None:
        """Stops taking snapshots, and frees them."""
        with self._trainer.turns.door, self._trainer.turns.room:
            if self._trainer.witness is self:
                self._trainer.witness = None
            self._moments, self._rewound_to = [], None

    def __repr__(self) -> str:
        return f"Timeline({len(self._moments)} moments, {len(self._branches)} branches)"

    # What the trainer calls

    def before_step(self) -> None:
        state, record = self._trainer.state, self._branch._record
        step = len(state.losses)
        if state.losses is not record.losses:
            self._follow_restore()
        elif state.marks is not record.marks:  # a replay from before it would lack this change
            self._branch._record = state.record
            last = max((m.step for m in self._moments if m.branch is self._branch), default=step)
            self._due = min(self._due, step if last == step else last + _SHORTEST_GAP)
        if step >= self._due:
            grown = step - self._branch.first_step
            self._due = step + max(_SHORTEST_GAP, grown // _GAPS_PER_BRANCH)
            if self._snapshot_size <= self._budget:
                self._take()

    def before_restore(self) -> None:
        state = self._trainer.state
        if state.losses is self._branch._record.losses and not state.awaits_parameters:
            self._branch._record = state.record
            if not self._end_of(self._branch) and self._snapshot_size <= self._budget:
                self._take()

    # Branches

    def _follow_restore(self) -> None:
        """The first step after a restore decides whether a branch goes on, or a new one begins."""
        state = self._trainer.state
        if state.losses is self._branch._record.losses:
            return
        moment, restored = self._rewound_to or (None, None)
        if moment and restored and restored.losses is state.losses:
            sources = [moment.branch]
        else:  # restored from elsewhere, but perhaps taken from this run
            sources = [b for b in self._branches if _begins_with(b._record, state.record)]
        step = len(state.losses)
        if ended := [branch for branch in sources if branch.last_step == step]:
            self._branch = ended[-1]
            self._branch._record = state.record
        else:
            parent, first = (sources[0], step) if sources else (None, 0)
            self._branch = Branch(f"branch {len(self._branches)}", parent, first, state.record)
            self._branches.append(self._branch)
        self._rewound_to, self._due = None, step

    def _leading_to(self, branch: Branch) -> list[Moment]:
        """The moments of a branch, after those of its ancestors up to each fork."""
        own = [moment for moment in self._moments if moment.branch is branch]
        inherited = self._leading_to(branch.parent) if branch.parent else []
        return [moment for moment in inherited if moment.step <= branch.first_step] + own

    def _find(self, to: Moment | int) -> Moment:
        if isinstance(to, Moment):
            if to.branch not in self._branches:
                raise ArgumentError(f"{to} belongs to another timeline. Restore its snapshot().")
            return to
        step = whole_number("The step", to, minimum=0)
        if earlier := [m for m in self._leading_to(self._branch) if m.step <= step]:
            return earlier[-1]
        raise ArgumentError(
            f"There is no snapshot at or before step {step:,}. The timeline's moments list those "
            "that there are, and a larger budget keeps more."
        )

    # Snapshots

    @property
    def _snapshot_size(self) -> int:
        state = self._trainer.state
        banks = state.parameters, state.gradients, state.optimizer_state
        return sum(bank.memory.nbytes for bank in banks)

    def _take(self) -> Moment:
        state, branch = self._trainer.state, self._branch
        step = len(state.losses)
        self._moments = [m for m in self._moments if (m.branch, m.step) != (branch, step)]
        self._thin_out(room=self._snapshot_size)
        moment = Moment(branch, step, len(state.metrics), state.snapshot(history=False))
        self._moments = [*self._moments, moment]
        return moment

    def _end_of(self, branch: Branch) -> Moment | None:
        at_end = (m for m in self._moments if (m.branch, m.step) == (branch, branch.last_step))
        return next(at_end, None)

    def _thin_out(self, room: int = 0) -> None:
        while self._moments and (
            self.nbytes + room > self._budget or len(self._moments) + bool(room) > _MAX_MOMENTS
        ):
            least = min(self._worths(), key=lambda pair: pair[0])[1]
            self._moments = [moment for moment in self._moments if moment is not least]

    def _worths(self) -> Iterator[tuple[tuple[int, int], Moment]]:
        """The gap that each moment would leave. A branch's start counts more, and its end most."""
        for branch in self._branches:
            own = [moment for moment in self._moments if moment.branch is branch]
            steps = [branch.first_step, *(moment.step for moment in own), branch.last_step]
            for index, moment in enumerate(own):
                rank = 2 if moment.step == branch.last_step else int(index == 0)
                yield (rank, steps[index + 2] - steps[index]), moment


def _begins_with(whole: Record, start: Record) -> bool:
    first, second = (np.array(r.losses[: len(start.losses)]) for r in (whole, start))
    return np.array_equal(first, second, equal_nan=True)
