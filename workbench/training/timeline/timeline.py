"""Automatic snapshots of a run, and the branches that grow from them."""

from __future__ import annotations

import time
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from workbench.arrays import Array
from workbench.errors import ArgumentError, FileError, whole_number
from workbench.interrupts import deferring_interrupts
from workbench.training.loop.runner import is_training
from workbench.training.session import TrainingSession
from workbench.training.step.state import State
from workbench.training.timeline.archive import Archive
from workbench.training.timeline.branches import (
    Branch,
    Change,
    Moment,
    Past,
    Settings,
    at_end,
    leading_to,
)
from workbench.training.timeline.copies import free_disk, same_bits
from workbench.training.timeline.divergence import (
    Divergence,
    WayBack,
    find_divergence,
    settle_on,
    way_back,
)
from workbench.training.timeline.tree import Tree

DEFAULT_BUDGET = 256 << 20
# A snapshot costs a few steps' time, so they come at least this many steps apart, and further
# apart as a branch grows.
_SHORTEST_GAP, _GAPS_PER_BRANCH = 10, 8
# Routine snapshots of this many bytes or more get only a share of the time: in the background,
# and wherever they go to disk.
_COSTLY, _SHARE, _SHARE_ON_DISK = 1 << 20, 0.015, 0.1
_HABIT = 16  # steps in a row with a write, after which such writes count as part of training


class Timeline:
    """Takes snapshots while a session trains, by whatever means, and around each change.

    Training on from an earlier moment starts a branch, and the old one stays. Snapshots take up to
    `budget` bytes of memory (256 MiB), and beyond that lie on disk. A session has one timeline:
    making it again gives the same one.
    """

    def __new__(cls, session: TrainingSession, *, budget: int | None = None) -> Timeline:
        if not isinstance(session, TrainingSession):
            raise ArgumentError(f"Expected a TrainingSession, not a {type(session).__name__}.")
        witness = session._trainer.witness
        return witness if isinstance(witness, cls) else super().__new__(cls)

    def __init__(self, session: TrainingSession, *, budget: int | None = None) -> None:
        budget = None if budget is None else whole_number("budget", budget, minimum=0)
        self._trainer = trainer = session._trainer
        if trainer.witness is self:
            self.budget = self.budget if budget is None else budget
            return
        with trainer.turns.door, trainer.turns.room:
            state, budget = trainer.state, DEFAULT_BUDGET if budget is None else budget
            self._archive = Archive(budget, session._graph.parameters, self._needed)
            self._tree = Tree(trainer, self._archive)
            self._past = Past(None, _settings_of(state), len(state.losses))
            self._latest: Moment | None = None
            """The moment that was last taken or gone back to."""
            self._fingerprint: tuple[object, ...] = ()
            """Of the state at that time."""
            self._outgoing: tuple[weakref.ref[Moment] | None, Sequence[float]] = None, ()
            self._due, self._affordable_from, self._writes_in_a_row = 0, 0.0, 0
            self._samples = state.position.samples
            trainer.witness = self
            self._take_routinely()

    @property
    def budget(self) -> int:
        """In bytes of memory. Routine snapshots are thinned out to fit, and others go to disk."""
        return self._archive.budget

    @budget.setter
    def budget(self, budget: int) -> None:
        if (budget := whole_number("budget", budget, minimum=0)) != self.budget:
            with self._between_steps():
                self._archive.budget = budget
                self._archive.make_room()

    @property
    def nbytes(self) -> int:
        """The memory that the moments take."""
        return self._archive.nbytes(in_memory=True)

    @property
    def disk_bytes(self) -> int:
        return self._archive.nbytes(in_memory=False)

    @property
    def branch(self) -> Branch:
        """The one that was last trained on or gone back to."""
        return self._tree.current

    @property
    def branches(self) -> list[Branch]:
        return list(self._tree.branches)

    @property
    def moments(self) -> list[Moment]:
        """Those of all branches, in the order in which they were taken."""
        return list(self._archive.moments)

    def keep(self) -> Moment:
        """Takes a snapshot now, which stays until it is deleted."""
        with self._between_steps():
            moment = self._present() or self._take()
            moment.kept, self._writes_in_a_row = True, 0
            return moment

    def rewind(self, to: Moment | int, *, branch: Branch | str | None = None) -> Moment:
        """Goes to a moment, or to the last one at or before a step of a branch (the current one).

        The state that is left stays as the end of its branch. If its parameters were changed since
        the last step, that is a new branch, and the trained end stays too.
        """
        with self._between_steps():
            named = None if branch is None else self._tree.named(branch)
            moment = self._tree.require_own(to) if isinstance(to, Moment) else self._find(to, named)
            followed, trainer = named or self._tree.current, self._trainer
            snapshot = moment.snapshot()
            self._hold_present()
            with deferring_interrupts():
                if moment not in self._archive.moments:  # dropped, but somebody held on to it
                    self._archive.insert(moment)
                left, losses = self._tree.current, trainer.state.losses
                trainer.adopt(trainer.state.restored(snapshot, "The snapshot"))
                trainer.follow(snapshot.schema)
                self._tree.leave(losses)
                self._writes_in_a_row = 0
                followed = self._tree.current if named is None and followed is left else followed
                self._tree.current = followed if leading_to(followed, [moment]) else moment.branch
                self._tree.rewound_to = (
                    moment,
                    trainer.state.losses,
                    trainer.state.parameters.writes,
                )
                self._past, self._samples = moment._past, trainer.state.position.samples
                self._latest, self._fingerprint = moment, _fingerprint_of(trainer.state)
            return moment

    def delete(self, what: Branch | Moment | str) -> None:
        """Frees a moment, or a branch with its moments. Branches that grew from it stay."""
        with self._between_steps():
            if isinstance(what, Moment):
                self._tree.delete_moment(self._tree.require_own(what))
            else:
                self._tree.delete_branch(self._tree.named(what))
            self._latest = self._latest if self._latest in self.moments else None

    @property
    def divergence(self) -> Divergence | None:
        """How the loss has risen, if it lies far above its best and has stayed there."""
        trainer, state, refused = self._trainer, self._trainer.state, self._is_refused
        return find_divergence(
            state.record,
            0 if refused else self._past.comparable_from,
            state.batch_size,
            classifies=trainer.objective.classifies,
            refused=refused,
        )

    def recover(self) -> Moment:
        """Goes back to the parameters and the settings from before the run diverged.

        If it diverged under those very settings, the learning rate becomes a tenth.
        """
        with self._between_steps():
            if (way := self._way_back()) is None:
                raise ArgumentError(
                    "The run has not diverged, or no snapshot is from before it did. To go back "
                    "anyway, use rewind."
                )
            self.rewind(way.moment)
            settle_on(self._trainer, way.settings)
            return way.moment

    def close(self) -> None:
        """Stops taking snapshots, and frees them."""
        with self._trainer.turns.door, self._trainer.turns.room:
            if self._trainer.witness is self:
                self._trainer.witness = None
            self._archive.moments = []
            self._tree.rewound_to = self._latest = None

    def __repr__(self) -> str:
        return f"Timeline({len(self.moments)} moments, {len(self._tree.branches)} branches)"

    @contextmanager
    def _between_steps(self) -> Iterator[None]:
        with self._trainer.turns.door, self._trainer.turns.room:
            if self._trainer.witness is not self:
                raise ArgumentError("This timeline is closed. Timeline(session) starts a new one.")
            yield

    # What the trainer calls

    def before_step(self) -> None:
        state, record = self._trainer.state, self._tree.current._record
        step = len(state.losses)
        if state.losses is not record.losses:
            self._follow_restore()
        elif state.marks is not record.marks:  # a replay from before it would lack this change
            self._tree.current._record = state.record
            last = max(
                (m.step for m in self.moments if m.branch is self._tree.current), default=step
            )
            self._due = min(self._due, step if last == step else last + _SHORTEST_GAP)
            self._affordable_from = 0.0
        if state.position.samples not in (0, self._samples):
            self._samples = state.position.samples
            self._past = self._past._replace(comparable_from=step)
        if step >= self._due:
            self._take_if_affordable(step)
        settings = self._past.settings
        if state.recipe is not settings.recipe or state.marks is not record.marks:
            self._past = self._past._replace(settings=_settings_of(state))

    def before_change(self, *, may_be_habit: bool = False) -> None:
        """A loop that clips or averages the parameters at every step would fill the disk."""
        state, change = self._trainer.state, self._past.change
        gap = len(state.losses) - change.step if may_be_habit and change else None
        self._writes_in_a_row = self._writes_in_a_row + (gap or 0) if gap in (0, 1) else 0
        moment = self._hold_present() if self._writes_in_a_row < _HABIT else None
        if moment:
            moment._borders_change = True
        self._outgoing = weakref.ref(moment) if moment else None, state.losses

    def after_change(self, label: str) -> None:
        (before, losses), state = self._outgoing, self._trainer.state
        step = len(state.losses)
        self._past = self._past._replace(change=Change(label, step, before))
        if state.losses is not losses:
            self._tree.leave(losses)
            self._past = self._past._replace(settings=_settings_of(state))
            self._samples = state.position.samples
        if self._writes_in_a_row < _HABIT:
            self._past = self._past._replace(comparable_from=step)
            self._due, self._affordable_from = step, 0.0

    # Edits

    @property
    def _label_here(self) -> str:
        """What was done to the parameters since the last step."""
        change = self._past.change
        return change.label if change and change.step == len(self._trainer.state.losses) else ""

    def _edit(self, values: Mapping[str, Array], label: str) -> None:
        """Makes a change that `_undo` can take back."""
        self._writes_in_a_row = 0
        self._trainer.write(values, label)
        assert self._past.change
        self._past = self._past._replace(change=self._past.change._replace(edited=list(values)))

    def _edits(self) -> list[tuple[Change, Moment]]:
        """Those in a row that came last, the latest first, each with the moment before it."""
        found, change = list[tuple[Change, Moment]](), self._past.change
        while change and change.edited and change.before and (before := change.before()):
            if before not in self._archive.moments or (found and found[0][0].step != change.step):
                break
            found.append((change, before))
            change = before._past.change
        return found

    def _undo(self, change: Change, before: Moment) -> None:
        copies, self._writes_in_a_row = before._copies["parameters"], 0
        self._trainer.write({n: copies[n].array for n in change.edited}, f"undone: {change.label}")
        self._past = before._past._replace(settings=self._past.settings)

    # Branches

    def _follow_restore(self) -> None:
        self._tree.follow_restore()
        self._due, self._affordable_from = len(self._trainer.state.losses), 0.0

    def _find(self, to: int, named: Branch | None) -> Moment:
        step = whole_number("The step", to, minimum=0)
        if named in (None, self._tree.current) and step >= self._tree.current.last_step:
            self._hold_present()
        branch = named or self._tree.current
        if not (earlier := [m for m in leading_to(branch, self.moments) if m.step <= step]):
            raise ArgumentError(
                f"There is no snapshot at or before step {step:,}. The timeline's moments list "
                "those that there are."
            )
        last = earlier[-1]
        alike = [m for m in earlier if (m.branch, m.step) == (last.branch, last.step)]
        if named and last.step == named.last_step > named.first_step:  # its end as it was trained
            alike = [moment for moment in alike if not moment.label] or alike
        if last.step == branch.last_step:
            return alike[-1]
        return ([moment for moment in alike if moment.kept] or alike)[-1]

    # Divergence

    @property
    def _is_refused(self) -> bool:
        refusal = self._trainer.refusal
        return refusal is not None and refusal.step == len(self._trainer.state.losses)

    def _way_back(self) -> WayBack | None:
        found, branch = self.divergence, self._tree.standing_on()
        if found is None or branch is None:
            return None
        return way_back(found, leading_to(branch, self.moments), self._trainer.state)

    def _needed(self) -> list[Moment | None]:
        way, rewound = self._way_back(), self._tree.rewound_to
        return [way and way.moment, rewound and rewound[0]]

    # Snapshots

    @property
    def _snapshot_size(self) -> int:
        """At most, since what is frozen is stored once."""
        state = self._trainer.state
        return 2 * state.gradients.memory.nbytes + state.optimizer_state.memory.nbytes

    def _present(self) -> Moment | None:
        """The moment that the session's state equals, if that is known."""
        is_same = self._fingerprint == _fingerprint_of(self._trainer.state)
        return self._latest if is_same and self._latest in self._archive.moments else None

    def _hold_present(self) -> Moment | None:
        """A moment with the session's parameters. After a rewind, settings alone get none."""
        state, rewound = self._trainer.state, self._tree.rewound_to
        if state.awaits_parameters:
            return None
        if moment := self._present():
            return moment
        if state.losses is not self._tree.current._record.losses:
            if rewound and rewound[2] == state.parameters.writes:
                return rewound[0]
            same_step = (m for m in reversed(self.moments) if m.step == len(state.losses))
            if not rewound and (twin := next((m for m in same_step if _holds(m, state)), None)):
                return twin
        return self._take()

    def _take_if_affordable(self, step: int) -> None:
        size = self._snapshot_size
        is_timed = size >= _COSTLY and (size > self.budget or is_training(self._trainer))
        if (started := time.monotonic()) < self._affordable_from and is_timed:
            return
        grown = step - self._tree.current.first_step
        self._take_routinely()
        self._due = step + max(_SHORTEST_GAP, grown // _GAPS_PER_BRANCH)
        if size >= _COSTLY:
            share = _SHARE_ON_DISK if size > self.budget else _SHARE
            self._affordable_from = started + (time.monotonic() - started) / share

    def _take_routinely(self) -> None:
        """Training matters more than these, and the disk is for the ends first."""
        size, present = self._snapshot_size, self._present()
        if self._trainer.state.awaits_parameters or (
            present and present.branch is self._tree.current
        ):
            return
        with suppress(FileError, OSError):
            if size <= self.budget or free_disk() > 4 * size:
                self._take()

    def _take(self) -> Moment:
        state = self._trainer.state
        live = state.snapshot(history=False, copy=False)
        relatives = [moment for moment in (self._latest, *self.moments[-1:]) if moment]
        bare, copies = self._archive.stored(live, relatives)
        if state.losses is not self._tree.current._record.losses:
            self._follow_restore()
        branch = self._tree.current
        branch._record = state.record
        moment = Moment(branch, branch.last_step, len(state.metrics), bare, copies, self._past)
        moment._borders_change = bool(moment.label) and self._writes_in_a_row < _HABIT
        # One that differs only in its settings is out of date, unless an undo leads to it.
        outdated = [
            other
            for other in at_end(branch, self.moments)[-1:]
            if other._past.change is self._past.change and not (other.kept or other._borders_change)
        ]
        self._archive.add(moment, replacing=outdated)
        self._latest, self._fingerprint = moment, _fingerprint_of(state)
        return moment


def _settings_of(state: State) -> Settings:
    return Settings(state.recipe, tuple(state.gradients), state.batch_size)


def _fingerprint_of(state: State) -> tuple[object, ...]:
    """Changes whenever the state does."""
    counts = state.edition, state.gradients.writes, len(state.metrics)
    return state.gradients, *counts, state.recipe, state.marks, state.position, state.batch_size


def _holds(moment: Moment, state: State) -> bool:
    banks = {"parameters": state.parameters, "optimizer_state": state.optimizer_state}
    return all(
        moment._copies[group].keys() == bank.keys()
        and same_bits((copy.array, bank[name]) for name, copy in moment._copies[group].items())
        for group, bank in banks.items()
    )


def timeline_of(session: TrainingSession) -> Timeline | None:
    """Without starting one."""
    witness = session._trainer.witness
    return witness if isinstance(witness, Timeline) else None
