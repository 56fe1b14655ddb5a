"""Follows a session as it trains, reading only what is new."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from workbench.analysis.curves import Envelope
from workbench.training.session import TrainingSession
from workbench.training.state import State

_LOSS_POINTS, _VALIDATION_POINTS, _MAX_MARKS = 512, 128, 64


@contextmanager
def between_steps(session: TrainingSession) -> Iterator[State]:
    """Keeps other threads from the session, so that several calls see and make one state."""
    trainer = session._trainer
    with trainer.turns.door, trainer.turns.room:
        yield trainer.state


class Mark(NamedTuple):
    """Something that was done to the run, after `step` steps."""

    step: int
    kind: str
    label: str
    last_loss: bytes
    """Tells whether a restored history still leads through this mark."""


class Progress:
    """Bounded curves of a session's history, and marks on them. `update` catches up."""

    def __init__(self, session: TrainingSession) -> None:
        self._session = session
        self.marks: list[Mark] = []
        with between_steps(session) as state:
            self._start_over(state)
        self.update()

    def _start_over(self, state: State) -> None:
        self._state = state
        self._epochs_read = 0
        self.step = 0
        self.epoch = 0.0
        self.last_loss: float | None = None
        self.last_metrics: dict[str, float] = {}
        self.learning_rate = state.recipe.rate_at(len(state.losses))
        self.loss, self.validation_loss = Envelope(_LOSS_POINTS), Envelope(_VALIDATION_POINTS)

    def update(self) -> None:
        with between_steps(self._session) as state:
            if state.losses is not self._state.losses:  # a snapshot or checkpoint was restored
                self._start_over(state)
                self.marks = [m for m in self.marks if m.last_loss == self._loss_at(m.step)]
                self.mark("restore", "restored")
            rate, self.learning_rate = self.learning_rate, state.recipe.rate_at(len(state.losses))
            if rate != self.learning_rate and state.recipe.schedule is None:
                self.mark("learning rate", f"lr {self.learning_rate:.3g}")
            losses, epochs = state.losses[self.step :], state.metrics[self._epochs_read :]
            position = state.position

        self.loss.extend(self.step + 1 + np.arange(len(losses)), losses)
        validated = [epoch for epoch in epochs if "val_loss" in epoch]
        self.validation_loss.extend(
            [epoch["step"] for epoch in validated], [epoch["val_loss"] for epoch in validated]
        )
        self.step += len(losses)
        self._epochs_read += len(epochs)
        self.epoch = position.epoch + (
            position.samples_done / position.samples if position.samples else 0
        )
        self.last_loss = losses[-1] if losses else self.last_loss
        self.last_metrics = epochs[-1] if epochs else self.last_metrics

    def mark(self, kind: str, label: str) -> None:
        """Marks the current step. Of one kind, only the last mark on a step counts."""
        with between_steps(self._session) as state:
            step = len(state.losses)
            others = [mark for mark in self.marks if (mark.step, mark.kind) != (step, kind)]
            self.marks = [*others, Mark(step, kind, label, self._loss_at(step))][-_MAX_MARKS:]

    def _loss_at(self, step: int) -> bytes:
        return self._state.losses[max(step - 1, 0) : step].tobytes()
