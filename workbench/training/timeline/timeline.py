"""Automatic snapshots of a run, and the branches that grow from them."""

from __future__ import annotations

from typing import cast

from workbench.errors import ArgumentError, whole_number
from workbench.training.session import TrainingSession
from workbench.training.step.trainer import trainer_of
from workbench.training.timeline.branches import (
    Branch,
    Moment,
)
from workbench.training.timeline.divergence import (
    Divergence,
    settle_on,
)
from workbench.training.timeline.recorder import Recorder, recorder_of

DEFAULT_BUDGET = 256 << 20


class Timeline:
    """Takes snapshots while a session trains, so that you can go back to them and branch off.

    It also takes them around each change, whatever drives the session.

    Training on from an earlier moment starts a branch, and the old one stays. Snapshots take up to
    `budget` bytes of memory (256 MiB), and beyond that lie on disk. A session has one timeline:
    making it again gives the same one.

    >>> timeline = wb.Timeline(session)
    >>> session.fit(data)
    >>> timeline.rewind(0)
    """

    def __new__(cls, session: TrainingSession, *, budget: int | None = None) -> Timeline:
        recorder = recorder_of(trainer_of(session))
        return cast(Timeline, recorder.timeline) if recorder else super().__new__(cls)

    def __init__(self, session: TrainingSession, *, budget: int | None = None) -> None:
        budget = None if budget is None else whole_number("budget", budget, minimum=0)
        trainer = trainer_of(session)
        if (recorder := recorder_of(trainer)) and recorder.timeline is self:
            self.budget = self.budget if budget is None else budget
            return
        self._lock = trainer.lock
        with self._lock:
            self._recorder = Recorder(trainer, DEFAULT_BUDGET if budget is None else budget, self)

    @property
    def budget(self) -> int:
        """The bytes of memory that snapshots may take.

        Routine snapshots are thinned out to fit, and others go to disk.
        """
        return self._recorder.archive.budget

    @budget.setter
    def budget(self, budget: int) -> None:
        if (budget := whole_number("budget", budget, minimum=0)) != self.budget:
            with self._lock:
                archive = self._open().archive
                archive.budget = budget
                archive.make_room()

    @property
    def nbytes(self) -> int:
        """The bytes that they take in memory."""
        return self._recorder.archive.nbytes(in_memory=True)

    @property
    def disk_bytes(self) -> int:
        """The bytes that they take on disk."""
        return self._recorder.archive.nbytes(in_memory=False)

    @property
    def branch(self) -> Branch:
        """The current branch: the one that was last trained on or gone back to."""
        return self._recorder.tree.current

    @property
    def branches(self) -> list[Branch]:
        """All branches."""
        return list(self._recorder.tree.branches)

    @property
    def moments(self) -> list[Moment]:
        """The snapshots of all branches, oldest first."""
        return list(self._recorder.archive.moments)

    def keep(self) -> Moment:
        """Takes a snapshot now, which stays until it is deleted."""
        with self._lock:
            return self._open().keep()

    def rewind(self, to: Moment | int, *, branch: Branch | str | None = None) -> Moment:
        """Goes to a moment, or to the last one at or before a step.

        The step is one of `branch`, by default the current branch.

        The state that is left stays as the end of its branch. If its parameters were changed since
        the last step, that is a new branch, and the trained end stays too.
        """
        with self._lock:
            return self._open().rewind(to, branch)

    def delete(self, what: Branch | Moment | str) -> None:
        """Frees a moment, or a branch with its moments. Branches that grew from it stay."""
        with self._lock:
            self._open().delete(what)

    @property
    def divergence(self) -> Divergence | None:
        """How the loss has risen, if the run has diverged.

        That is when it lies far above its best and has stayed there.
        """
        return self._recorder.divergence

    def recover(self) -> Moment:
        """Goes back to before the run diverged. That restores the parameters and the settings.

        If it diverged under those very settings, the learning rate becomes a tenth.
        """
        with self._lock:
            recorder = self._open()
            if (way := recorder.way_back()) is None:
                raise ArgumentError(
                    "The run has not diverged, or no snapshot is from before it did. To go back "
                    "anyway, use rewind."
                )
            recorder.rewind(way.moment)
            settle_on(recorder.trainer, way.settings)
            return way.moment

    def close(self) -> None:
        """Stops taking snapshots, and frees them."""
        with self._lock:
            self._recorder.close()

    def __repr__(self) -> str:
        return (
            f"Timeline({len(self.moments)} moments, {len(self._recorder.tree.branches)} branches)"
        )

    def _open(self) -> Recorder:
        if self._recorder.trainer.hooks is not self._recorder:
            raise ArgumentError("This timeline is closed. Timeline(session) starts a new one.")
        return self._recorder


def recorder_behind(timeline: Timeline) -> Recorder:
    return timeline._recorder  # noqa: SLF001 - the one place that reads it
