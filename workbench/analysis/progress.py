"""Follows a session as it trains, reading only what is new."""

import numpy as np

from workbench.analysis.curves import Envelope
from workbench.analysis.probe import between_steps
from workbench.training.session import TrainingSession
from workbench.training.state import State

_LOSS_POINTS, _VALIDATION_POINTS = 512, 128


class Progress:
    """Bounded curves of a session's history, and marks on them. `update` catches up."""

    def __init__(self, session: TrainingSession) -> None:
        self._session = session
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
        self.loss, self.validation_loss = Envelope(_LOSS_POINTS), Envelope(_VALIDATION_POINTS)

    def update(self) -> None:
        with between_steps(self._session) as state:
            if state.losses is not self._state.losses:  # a snapshot or checkpoint was restored
                self._start_over(state)
            self.marks, self.learning_rate = state.marks, self._session.learning_rate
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
