"""Automatic snapshots of a run, and the branches that grow from them."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from workbench.errors import ArgumentError, unknown_name, whole_number
from workbench.limits import MemoryLimitError, require_memory
from workbench.training.branches import Branch, Moment, begins_with, leading_to, least_missed
from workbench.training.runner import is_training
from workbench.training.session import TrainingSession

DEFAULT_BUDGET = 256 << 20
_MAX_MOMENTS = 128
# A snapshot costs a few steps' time, so they come at least this many steps apart, and further
# apart as a branch grows.
_SHORTEST_GAP, _GAPS_PER_BRANCH = 10, 8
# In the background, routine snapshots of this many bytes or more get only this share of the time.
_COSTLY, _SHARE = 1 << 20, 0.015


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
        if trainer.witness is not self:
            self._branch = Branch("main", None, 0, trainer.state.record)
            self._branches, self._moments = [self._branch], list[Moment]()
            self._rewound_to: tuple[Branch, Sequence[float]] | None = None
            """With the losses of the state that was restored from it."""
            self._kept: Moment | None = None
            self._budget, self._due = DEFAULT_BUDGET if budget is None else budget, 0
            self._affordable_from = 0.0
            with trainer.turns.door, trainer.turns.room:
                trainer.witness = self
                self._keep_the_end()
        elif budget is not None:
            self.budget = budget

    @property
    def budget(self) -> int:
        """In bytes. Where snapshots lie closest together, one goes to make room."""
        return self._budget

    @budget.setter
    def budget(self, budget: int) -> None:
        with self._between_steps():
            self._budget = whole_number("budget", budget, minimum=0)
            self._thin_out()
            if not self._moments:
                self._keep_the_end()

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
        """Takes a snapshot now, which no change at this step replaces. It may go to make room."""
        with self._between_steps():
            if (needed := self._snapshot_size) > self._budget:
                raise ArgumentError(
                    f"A snapshot takes {needed:,} bytes, but the budget is {self._budget:,}. "
                    "Assign a larger one to the timeline's budget."
                )
            self._follow_restore()
            self._kept = self._take()
            return self._kept

    def rewind(self, to: Moment | int, *, branch: Branch | str | None = None) -> Moment:
        """Goes to a moment, or to the last one at or before a step of a branch (the current one).

        The state that is left is kept as the end of its branch.
        """
        with self._between_steps():
            followed = self._branch if branch is None else self._named(branch)
            moment = self._find(to, followed)
            self._keep_the_end(wanted=moment)
            trainer = self._trainer
            trainer.adopt(trainer.state.restored(moment.snapshot(), "The snapshot"))
            self._rewound_to = moment.branch, trainer.state.losses
            self._branch = followed if leading_to(followed, [moment]) else moment.branch
            return moment

    def close(self) -> None:
        """Stops taking snapshots, and frees them."""
        with self._trainer.turns.door, self._trainer.turns.room:
            if self._trainer.witness is self:
                self._trainer.witness = None
            self._moments, self._rewound_to, self._kept = [], None, None

    def __repr__(self) -> str:
        return f"Timeline({len(self._moments)} moments, {len(self._branches)} branches)"

    @contextmanager
    def _between_steps(self) -> Iterator[None]:
        with self._trainer.turns.door, self._trainer.turns.room:
            if self._trainer.witness is not self:
                raise ArgumentError("This timeline is closed. Timeline(session) starts a new one.")
            yield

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
            self._affordable_from = 0.0
        if step < self._due or (self._kept and self._kept is self._end()):
            return
        if (started := time.monotonic()) < self._affordable_from and is_training(self._trainer):
            return
        self._kept = None
        grown = step - self._branch.first_step
        self._due = step + max(_SHORTEST_GAP, grown // _GAPS_PER_BRANCH)
        self._take_if_it_fits()
        if self._snapshot_size >= _COSTLY:
            self._affordable_from = started + (time.monotonic() - started) / _SHARE

    def before_change(self) -> None:
        self._keep_the_end()

    def after_change(self, label: str) -> None:
        pass

    # Branches

    def _standing_on(self) -> Branch | None:
        """The branch of which the session's history is a beginning. Any thread may ask."""
        losses, rewound = self._trainer.state.losses, self._rewound_to
        if losses is self._branch._record.losses:
            return self._branch
        if rewound and rewound[1] is losses:
            return rewound[0]
        # Restored from elsewhere, but perhaps taken from this run.
        sources = [branch for branch in self._branches if begins_with(branch, losses)]
        ended = [branch for branch in sources if branch.last_step == len(losses)]
        return next(iter(ended[-1:] or sources), None)

    def _follow_restore(self) -> None:
        """The first step after a restore decides whether a branch goes on, or a new one begins."""
        state, source = self._trainer.state, self._standing_on()
        step = len(state.losses)
        if source and source.last_step == step:
            self._branch, source._record = source, state.record
        else:
            name = f"branch {len(self._branches)}"
            self._branch = Branch(name, source, step if source else 0, state.record)
            self._branches = [*self._branches, self._branch]
        self._rewound_to, self._due, self._affordable_from = None, step, 0.0

    def _named(self, branch: Branch | str) -> Branch:
        for known in self._branches:
            if branch in (known, known.name):
                return known
        raise unknown_name("branch", branch, [known.name for known in self._branches])

    def _find(self, to: Moment | int, branch: Branch) -> Moment:
        if isinstance(to, Moment):
            if to.branch not in self._branches:
                raise ArgumentError(f"{to} belongs to another timeline. Restore its snapshot().")
            return to
        step = whole_number("The step", to, minimum=0)
        if branch is self._branch and step >= branch.last_step and not self._end():
            self._keep_the_end()
        if earlier := [m for m in leading_to(branch, self._moments) if m.step <= step]:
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

    def _end(self) -> Moment | None:
        end = self._branch, self._branch.last_step
        return next((m for m in self._moments if (m.branch, m.step) == end), None)

    def _keep_the_end(self, wanted: Moment | None = None) -> None:
        """Of the current branch, if the session is there. `wanted` is about to be restored."""
        state, end = self._trainer.state, self._end()
        if state.losses is self._branch._record.losses and not (
            end and end in (wanted, self._kept)
        ):
            self._branch._record = state.record
            self._take_if_it_fits(wanted)

    def _take_if_it_fits(self, wanted: Moment | None = None) -> None:
        if self._snapshot_size <= self._budget and not self._trainer.state.awaits_parameters:
            with suppress(MemoryLimitError):  # training matters more than its snapshots
                self._take(wanted)

    def _take(self, wanted: Moment | None = None) -> Moment:
        state, branch, end = self._trainer.state, self._branch, self._end()
        require_memory(self._snapshot_size, "A snapshot")
        self._moments = [moment for moment in self._moments if moment is not end]
        self._thin_out(self._snapshot_size, wanted)
        moment = Moment(branch, branch.last_step, len(state.metrics), state.snapshot(history=False))
        self._moments = [*self._moments, moment]
        return moment

    def _thin_out(self, room: int = 0, wanted: Moment | None = None) -> None:
        while self._moments and (
            self.nbytes + room > self._budget or len(self._moments) + bool(room) > _MAX_MOMENTS
        ):
            least = least_missed(self._moments, wanted)
            self._moments = [moment for moment in self._moments if moment is not least]


def timeline_of(session: TrainingSession) -> Timeline | None:
    """Without starting one."""
    witness = session._trainer.witness
    return witness if isinstance(witness, Timeline) else None
