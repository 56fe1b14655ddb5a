"""Writes a run's curves as TensorBoard's event files."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from workbench.errors import ArgumentError, FileError
from workbench.files import PathLike, as_path
from workbench.training.history import scores_of
from workbench.training.loop.callbacks import Callback
from workbench.training.step.trainer import trainer_of

if TYPE_CHECKING:
    from workbench.training.session import TrainingSession


class TensorBoard(Callback):
    """A callback that logs losses, learning rates and metrics for TensorBoard.

    A run that is resumed from an earlier step replaces what was logged after that step.

    >>> session.fit(data, callbacks=[wb.TensorBoard("logs")])
    """

    def __init__(self, log_dir: PathLike) -> None:
        try:
            from tensorboardX import SummaryWriter
        except ImportError:
            raise ArgumentError(
                "Logging for TensorBoard needs tensorboardX. Install it with: pip install "
                "'onnx-workbench[tensorboard]'"
            ) from None
        self._open, self._folder = SummaryWriter, as_path(log_dir).absolute()
        self._writer: Any = None
        self._logged = 0

    def on_start(self, session: TrainingSession) -> None:
        self.on_end(session)  # of a fit that an error ended
        self._logged = session.step_count
        try:
            self._writer = self._open(
                str(self._folder),
                purge_step=self._logged + 1,
                flush_secs=5,
                filename_suffix=f".{time.time_ns()}",  # its own name changes only once a second
            )
        except OSError as error:
            raise FileError(
                f"Cannot log in '{self._folder}': {error.strerror}. Choose another folder."
            ) from None

    def on_step(self, session: TrainingSession, loss: float) -> None:
        self._log_updates(session)

    def on_epoch(self, session: TrainingSession, metrics: Mapping[str, float]) -> None:
        self._log_updates(session)
        for name, value in scores_of(metrics).items():
            self._writer.add_scalar(f"epoch/{name}", value, self._logged)

    def _log_updates(self, session: TrainingSession) -> None:
        """With `accumulate`, not every batch makes one."""
        with (trainer := trainer_of(session)).lock:
            state = trainer.state
            for index in range(self._logged, len(state.losses)):
                self._writer.add_scalar("step/loss", state.losses[index], index + 1)
                self._writer.add_scalar("step/learning_rate", state.rates[index], index + 1)
            self._logged = len(state.losses)

    def on_end(self, session: TrainingSession) -> None:
        if self._writer is not None:
            self._writer.close()
            self._writer = None

    on_interrupt = on_end
