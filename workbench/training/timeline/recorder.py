"""Takes a timeline's snapshots, as the trainer's hooks, and goes back to them."""

from __future__ import annotations

import time
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress

from workbench.arrays import Array
from workbench.checkpoints.matching import same_bits, same_masks
from workbench.checkpoints.snapshot import Masks
from workbench.errors import ArgumentError, FileError, whole_number
from workbench.interrupts import deferring_interrupts
from workbench.training.loop.runner import is_training
from workbench.training.step.state import State
from workbench.training.step.trainer import Trainer
from workbench.training.timeline.archive import Archive
from workbench.training.timeline.branches import (
    Branch,
    Intervention,
    Moment,
    Past,
    Settings,
    at_end,
    leading_to,
)
from workbench.training.timeline.copies import free_disk
from workbench.training.timeline.divergence import (
    Divergence,
    WayBack,
    find_divergence,
    way_back,
)
from workbench.training.timeline.tree import BranchTree

# A snapshot costs a few steps' time, so they come at least this many steps apart, and further
# apart as a branch grows.
_SHORTEST_GAP, _GAPS_PER_BRANCH = 10, 8
# Routine snapshots of this many bytes or more get only a share of the time: in the background,
# and wherever they go to disk.
_COSTLY, _SHARE, _SHARE_ON_DISK = 1 << 20, 0.015, 0.1
_HABIT = 16  # steps in a row with a write, after which such writes count as part of training


class Recorder:
    """Callers hold the trainer's lock for all that changes something."""

    def __init__(self, trainer: Trainer, budget: int, timeline: object) -> None:
        self.trainer, state = trainer, trainer.state
        self.timeline = timeline
        """What users hold of it."""
        self.archive = Archive(budget, trainer.graph.parameters, self._needed)
        self.tree = BranchTree(trainer, self.archive)
        self.past = Past(None, _settings_of(state), len(state.losses))
        self._latest: Moment | None = None
        """The moment that was last taken or gone back to."""
        self._fingerprint: tuple[object, ...] = ()
        """Of the state at that time."""
        self._outgoing: tuple[weakref.ref[Moment] | None, Sequence[float]] = None, ()
        self._due, self._affordable_from, self._writes_in_a_row = 0, 0.0, 0
        self._samples = state.position.samples
        trainer.hooks = self
        self._take_routinely()

    @property
    def moments(self) -> list[Moment]:
        return self.archive.moments

    def keep(self) -> Moment:
        moment = self._present() or self._take()
        moment.kept, self._writes_in_a_row = True, 0
        return moment

    def rewind(self, to: Moment | int, branch: Branch | str | None = None) -> Moment:
        named = None if branch is None else self.tree.named(branch)
        moment = self.tree.require_own(to) if isinstance(to, Moment) else self._find(to, named)
        followed, trainer = named or self.tree.current, self.trainer
        snapshot = moment.snapshot()
        self.hold_present()
        with deferring_interrupts():
            if moment not in self.archive.moments:  # dropped, but somebody held on to it
                self.archive.insert(moment)
            left, losses = self.tree.current, trainer.state.losses
            trainer.adopt(trainer.state.restored(snapshot, "The snapshot"))
            trainer.follow(snapshot.schema)
            self.tree.leave(losses)
            self._writes_in_a_row = 0
            followed = self.tree.current if named is None and followed is left else followed
            self.tree.current = followed if leading_to(followed, [moment]) else moment.branch
            self.tree.rewound_to = (
                moment,
                trainer.state.losses,
                trainer.state.parameters.version,
            )
            self.past, self._samples = moment.past, trainer.state.position.samples
            self._latest, self._fingerprint = moment, _fingerprint_of(trainer.state)
        return moment

    def delete(self, what: Branch | Moment | str) -> None:
        if isinstance(what, Moment):
            self.tree.delete_moment(self.tree.require_own(what))
        else:
            self.tree.delete_branch(self.tree.named(what))
        self._latest = self._latest if self._latest in self.moments else None

    def close(self) -> None:
        if self.trainer.hooks is self:
            self.trainer.hooks = None
        self.archive.moments = []
        self.tree.rewound_to = self._latest = None

    # What the trainer calls

    def before_step(self) -> None:
        state, record = self.trainer.state, self.tree.current.record
        step = len(state.losses)
        if state.losses is not record.losses:
            self._follow_restore()
        elif state.marks is not record.marks:  # a replay from before it would lack this change
            self.tree.current.record = state.record
            last = max(
                (m.step for m in self.moments if m.branch is self.tree.current), default=step
            )
            self._due = min(self._due, step if last == step else last + _SHORTEST_GAP)
            self._affordable_from = 0.0
        if state.position.samples not in (0, self._samples):
            self._samples = state.position.samples
            self.past = self.past._replace(comparable_from=step)
        if step >= self._due:
            self._take_if_affordable(step)
        settings = self.past.settings
        if state.recipe is not settings.recipe or state.marks is not record.marks:
            self.past = self.past._replace(settings=_settings_of(state))

    def before_change(self, *, may_be_habit: bool = False) -> None:
        """A loop that clips or averages the parameters at every step would fill the disk."""
        state, change = self.trainer.state, self.past.change
        gap = len(state.losses) - change.step if may_be_habit and change else None
        self._writes_in_a_row = self._writes_in_a_row + (gap or 0) if gap in (0, 1) else 0
        moment = self.hold_present() if self._writes_in_a_row < _HABIT else None
        if moment:
            moment.borders_change = True
        self._outgoing = weakref.ref(moment) if moment else None, state.losses

    def after_change(self, label: str) -> None:
        (before, losses), state = self._outgoing, self.trainer.state
        step = len(state.losses)
        self.past = self.past._replace(change=Intervention(label, step, before))
        if state.losses is not losses:
            self.tree.leave(losses)
            self.past = self.past._replace(settings=_settings_of(state))
            self._samples = state.position.samples
        if self._writes_in_a_row < _HABIT:
            self.past = self.past._replace(comparable_from=step)
            self._due, self._affordable_from = step, 0.0

    # Edits

    @property
    def label_here(self) -> str:
        """What was done to the parameters since the last step."""
        change = self.past.change
        return change.label if change and change.step == len(self.trainer.state.losses) else ""

    def edit(self, values: Mapping[str, Array], label: str, masks: Masks | None = None) -> None:
        """Makes a change that `undo` can take back."""
        self._writes_in_a_row = 0
        self.trainer.write(values, label, masks)
        assert self.past.change
        self.past = self.past._replace(change=self.past.change._replace(edited=list(values)))

    def edits(self) -> list[tuple[Intervention, Moment]]:
        """Those in a row that came last, the latest first, each with the moment before it."""
        found, change = list[tuple[Intervention, Moment]](), self.past.change
        while change and change.edited and change.before and (before := change.before()):
            if before not in self.archive.moments or (found and found[0][0].step != change.step):
                break
            found.append((change, before))
            change = before.past.change
        return found

    def undo(self, change: Intervention, before: Moment) -> None:
        copies, self._writes_in_a_row = before.copies["parameters"], 0
        values = {name: copies[name].array for name in change.edited}
        self.trainer.write(values, f"undone: {change.label}", before.bare.masks)
        self.past = before.past._replace(settings=self.past.settings)

    # Branches

    def _follow_restore(self) -> None:
        self.tree.follow_restore()
        self._due, self._affordable_from = len(self.trainer.state.losses), 0.0

    def _find(self, to: int, named: Branch | None) -> Moment:
        step = whole_number("The step", to, minimum=0)
        if named in (None, self.tree.current) and step >= self.tree.current.last_step:
            self.hold_present()
        branch = named or self.tree.current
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
    def divergence(self) -> Divergence | None:
        trainer, state, refused = self.trainer, self.trainer.state, self.is_refused
        return find_divergence(
            state.record,
            0 if refused else self.past.comparable_from,
            state.batch_size,
            classifies=trainer.objective.classifies,
            refused=refused,
        )

    @property
    def is_refused(self) -> bool:
        refusal = self.trainer.refusal
        return refusal is not None and refusal.step == len(self.trainer.state.losses)

    def way_back(self) -> WayBack | None:
        found, branch = self.divergence, self.tree.standing_on()
        if found is None or branch is None:
            return None
        return way_back(found, leading_to(branch, self.moments), self.trainer.state)

    def _needed(self) -> list[Moment | None]:
        way, rewound = self.way_back(), self.tree.rewound_to
        return [way and way.moment, rewound and rewound[0]]

    # Snapshots

    @property
    def _snapshot_size(self) -> int:
        """At most, since what is frozen is stored once."""
        state = self.trainer.state
        return 2 * state.gradients.nbytes + state.optimizer_state.nbytes

    def _present(self) -> Moment | None:
        """The moment that the session's state equals, if that is known."""
        is_same = self._fingerprint == _fingerprint_of(self.trainer.state)
        return self._latest if is_same and self._latest in self.archive.moments else None

    def hold_present(self) -> Moment | None:
        """A moment with the session's parameters. After a rewind, settings alone get none."""
        state, rewound = self.trainer.state, self.tree.rewound_to
        if state.awaits_parameters:
            return None
        if moment := self._present():
            return moment
        if state.losses is not self.tree.current.record.losses:
            if rewound and rewound[2] == state.parameters.version:
                return rewound[0]
            same_step = (m for m in reversed(self.moments) if m.step == len(state.losses))
            if not rewound and (twin := next((m for m in same_step if _holds(m, state)), None)):
                return twin
        return self._take()

    def _take_if_affordable(self, step: int) -> None:
        size = self._snapshot_size
        is_timed = size >= _COSTLY and (size > self.archive.budget or is_training(self.trainer))
        if (started := time.monotonic()) < self._affordable_from and is_timed:
            return
        grown = step - self.tree.current.first_step
        self._take_routinely()
        self._due = step + max(_SHORTEST_GAP, grown // _GAPS_PER_BRANCH)
        if size >= _COSTLY:
            share = _SHARE_ON_DISK if size > self.archive.budget else _SHARE
            self._affordable_from = started + (time.monotonic() - started) / share

    def _take_routinely(self) -> None:
        """Training matters more than these, and the disk is for the ends first."""
        size, present = self._snapshot_size, self._present()
        if self.trainer.state.awaits_parameters or (
            present and present.branch is self.tree.current
        ):
            return
        with suppress(FileError, OSError):
            if size <= self.archive.budget or free_disk() > 4 * size:
                self._take()

    def _take(self) -> Moment:
        state = self.trainer.state
        live = state.snapshot(history=False, copy=False)
        relatives = [moment for moment in (self._latest, *self.moments[-1:]) if moment]
        bare, copies = self.archive.stored(live, relatives)
        if state.losses is not self.tree.current.record.losses:
            self._follow_restore()
        branch = self.tree.current
        branch.record = state.record
        moment = Moment(branch, branch.last_step, len(state.metrics), bare, copies, self.past)
        moment.borders_change = bool(moment.label) and self._writes_in_a_row < _HABIT
        # One that differs only in its settings is out of date, unless an undo leads to it.
        outdated = [
            other
            for other in at_end(branch, self.moments)[-1:]
            if other.past.change is self.past.change and not (other.kept or other.borders_change)
        ]
        self.archive.add(moment, replacing=outdated)
        self._latest, self._fingerprint = moment, _fingerprint_of(state)
        return moment


def _settings_of(state: State) -> Settings:
    return Settings(state.recipe, tuple(state.gradients), state.batch_size)


def _fingerprint_of(state: State) -> tuple[object, ...]:
    """Changes whenever the state does."""
    counts = state.version, state.gradients.version, len(state.metrics)
    return state.gradients, *counts, state.recipe, state.marks, state.position, state.batch_size


def _holds(moment: Moment, state: State) -> bool:
    buffers = {"parameters": state.parameters, "optimizer_state": state.optimizer_state}
    return same_masks(moment.bare.masks, state.masks) and all(
        moment.copies[group].keys() == buffer.specs.keys()
        and same_bits((x.array, buffer.download(name)) for name, x in moment.copies[group].items())
        for group, buffer in buffers.items()
    )


def recorder_of(trainer: Trainer) -> Recorder | None:
    """If it has a timeline."""
    return trainer.hooks if isinstance(trainer.hooks, Recorder) else None
