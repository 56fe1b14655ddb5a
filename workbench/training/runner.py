"""Training in the background."""

from __future__ import annotations

import atexit
import threading
import weakref
from itertools import count
from typing import Self

from workbench.errors import ArgumentError, whole_number
from workbench.model.feeds import Feeds
from workbench.training.batches import Data
from workbench.training.epochs import Epochs
from workbench.training.session import TrainingSession
from workbench.training.trainer import Trainer
from workbench.training.turns import Turns


class _Steered(Epochs):
    """Its batch size can change on the way, so a restored snapshot brings back its own."""

    def __init__(self, trainer: Trainer, data: Data, batch_size: int, validation: Data | None):
        super().__init__(trainer, data, batch_size, validation)
        self._losses = trainer.state.losses
        trainer.state.batch_size = self.batch_size

    def follow_restores(self) -> None:
        state = self._trainer.state
        if state.losses is not self._losses:
            self._losses = state.losses
            if self.batch_size and state.batch_size and state.batch_size != self.batch_size:
                self.resize_batches(state.batch_size)

    def next_batch(self) -> Feeds:
        self.follow_restores()
        return super().next_batch()


class _Run:
    """One stretch of training on a thread of its own. It holds no reference to its runner."""

    def __init__(self, epochs: _Steered, turns: Turns, steps: int | None) -> None:
        self.error: Exception | None = None
        self._stopping = threading.Event()
        self.thread = threading.Thread(
            target=self._train, args=(epochs, turns, steps), name="workbench-runner", daemon=True
        )
        self.thread.start()

    def _train(self, epochs: _Steered, turns: Turns, steps: int | None) -> None:
        try:
            for _ in count() if steps is None else range(steps):
                if self._stopping.is_set():
                    return
                with turns.for_loop():
                    epochs.step()
        except Exception as error:  # nobody would see it on this thread
            self.error = error

    def request_stop(self) -> None:
        self._stopping.set()

    def stop(self) -> None:
        self.request_stop()
        self.thread.join()


_runs: weakref.WeakKeyDictionary[Trainer, _Run] = weakref.WeakKeyDictionary()
_starting = threading.Lock()


def is_training(trainer: Trainer) -> bool:
    """Whether any runner is at work on it."""
    return (run := _runs.get(trainer)) is not None and run.thread.is_alive()


@atexit.register  # a run must not outlive the machine code that it calls
def _stop_all() -> None:
    for run in list(_runs.values()):
        run.stop()


class Runner:
    """Trains a session on a background thread. The session can be used meanwhile.

    Training stops when the runner is paused, when nothing refers to it any more, or when another
    runner starts on the same session. So running a cell again leaves no old thread training.
    """

    def __init__(
        self,
        session: TrainingSession,
        data: Data,
        *,
        batch_size: int = 64,
        validation: Data | None = None,
    ) -> None:
        if not isinstance(session, TrainingSession):
            raise ArgumentError(f"Expected a TrainingSession, not a {type(session).__name__}.")
        self._session = session
        self._trainer = session._trainer
        self._epochs = _Steered(self._trainer, data, batch_size, validation)
        self._run: _Run | None = None

    @property
    def session(self) -> TrainingSession:
        return self._session

    @property
    def batch_size(self) -> int | None:
        """It can be assigned while training. None for data that comes as batches."""
        with self._trainer.turns.door, self._trainer.turns.room:
            self._epochs.follow_restores()
            return self._epochs.batch_size

    @batch_size.setter
    def batch_size(self, batch_size: int) -> None:
        with self._trainer.turns.door, self._trainer.turns.room:
            if (old := self.batch_size) is None:
                raise ArgumentError("This data comes as batches. Pass arrays to choose their size.")
            self._epochs.resize_batches(batch_size)
            if self._epochs.batch_size != old:
                self._trainer.state.batch_size = self._epochs.batch_size
                self._trainer.state.mark("batch size", f"batch size {batch_size:,}")

    @property
    def running(self) -> bool:
        return self._run is not None and self._run.thread.is_alive()

    @property
    def error(self) -> Exception | None:
        """What stopped the last `start`, if something went wrong."""
        return self._run.error if self._run else None

    def start(self, *, steps: int | None = None) -> None:
        """Trains until paused, or for a number of steps, and returns at once."""
        steps = None if steps is None else whole_number("steps", steps, minimum=1)
        with _starting:
            if earlier := _runs.get(self._trainer):
                earlier.stop()
            self._run = _runs[self._trainer] = _Run(self._epochs, self._trainer.turns, steps)

    def pause(self) -> None:
        """Returns once the step under way is finished."""
        if self._run:
            self._run.stop()

    def wait(self) -> None:
        """Returns once training has stopped, and raises the error that stopped it, if any."""
        if self._run:
            self._run.thread.join()
            if self._run.error:
                raise self._run.error

    def step(self, n: int = 1) -> float:
        """Pauses, takes `n` steps on this thread, and returns the last loss."""
        steps = whole_number("n", n, minimum=1)
        self.pause()
        self._run = None
        for _ in range(steps):
            with self._trainer.turns.for_loop():
                loss = self._epochs.step()
        return loss

    def train_step(self) -> float:
        """Pauses, adds the next batch's gradients to the session's, and returns its loss."""
        self.pause()
        self._run = None
        with self._trainer.turns.for_loop():
            return self._epochs.step(update=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.pause()

    def __del__(self) -> None:
        if run := getattr(self, "_run", None):
            run.request_stop()

    def __repr__(self) -> str:
        return (
            f"Runner({'training' if self.running else 'paused'}, step {self.session.step_count:,})"
        )
