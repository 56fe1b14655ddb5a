"""Training in the background."""

from __future__ import annotations

import atexit
import os
import threading
import time
import weakref
from collections.abc import Iterator
from copy import copy
from itertools import count
from typing import Self

from workbench.data.schema import Schema
from workbench.errors import ArgumentError, WorkbenchError, whole_number
from workbench.model.feeds import Feeds
from workbench.training.loop.batches import Data
from workbench.training.loop.epochs import Epochs
from workbench.training.loop.evaluation import evaluate
from workbench.training.session import TrainingSession
from workbench.training.step.trainer import Trainer, trainer_of


class _Steered(Epochs):
    """It outlives restores, which bring back their batch size."""

    def __init__(
        self, trainer: Trainer, data: Data, batch_size: int | None, validation: Data | None
    ):
        size = trainer.state.batch_size if batch_size is None else batch_size
        super().__init__(trainer, data, size, validation)
        self._losses = trainer.state.losses
        trainer.state.batch_size = self.batch_size

    def _read(self, trained: Schema | None, batch_size: int) -> None:
        """Panels show its data, and may export, before the first step."""
        super()._read(trained, batch_size)
        self._trainer.proposal = self.schema

    @property
    def next_size(self) -> int | None:
        state, own = self._trainer.state, self.batch_size
        return own if state.losses is self._losses else own and (state.batch_size or own)

    def follow_restores(self) -> None:
        if self._trainer.state.losses is self._losses:
            return
        if (size := self.next_size) and size != self.batch_size:
            self.resize_batches(size)
        self._losses = self._trainer.state.losses

    def next_batch(self) -> Feeds:
        self.follow_restores()
        return super().next_batch()

    def evaluate(self) -> dict[str, float]:
        if self._validation is None and isinstance(self.batches, Iterator):
            raise ArgumentError(
                "Evaluating would use up the generator of training batches. Pass validation data."
            )
        self._follow_schema()
        trainer, batches = self._trainer, self._validation
        return evaluate(trainer, self.batches if batches is None else batches, {})


class _Run:
    """One stretch of training on a thread of its own. It holds no reference to its runner."""

    def __init__(self, epochs: _Steered, trainer: Trainer, steps: int | None) -> None:
        self.error: Exception | None = None
        self.told_to_stop = threading.Event()
        self.thread = threading.Thread(
            target=self._train, args=(epochs, trainer, steps), name="workbench-runner", daemon=True
        )
        self.thread.start()

    def _train(self, epochs: _Steered, trainer: Trainer, steps: int | None) -> None:
        try:
            for _ in count() if steps is None else range(steps):
                if rest := rest_left(trainer):
                    self.told_to_stop.wait(rest)
                if self.told_to_stop.is_set():
                    return
                with trainer.lock:
                    epochs.step()
        except Exception as error:  # nobody would see it on this thread
            self.error = error

    def stop(self, patience: float | None = None) -> None:
        if self.thread.is_alive():  # in a forked child it is not, and its event may be locked
            self.told_to_stop.set()
            self.thread.join(patience)


_runs: weakref.WeakKeyDictionary[Trainer, _Run] = weakref.WeakKeyDictionary()
_rest_until: weakref.WeakKeyDictionary[Trainer, float] = weakref.WeakKeyDictionary()
_starting = threading.Lock()


def _forget_after_fork() -> None:
    global _starting
    _starting = threading.Lock()
    _runs.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_after_fork)


def is_training(trainer: Trainer) -> bool:
    """Whether any runner is at work on it."""
    return (run := _runs.get(trainer)) is not None and run.thread.is_alive()


def ask_for_rest(trainer: Trainer, seconds: float) -> None:
    """Has its runner leave the cores to others, but for half of the time at most."""
    if (now := time.monotonic()) >= _rest_until.get(trainer, 0) + seconds:
        _rest_until[trainer] = now + seconds


def rest_left(trainer: Trainer) -> float:
    return max(_rest_until.get(trainer, 0) - time.monotonic(), 0)


def stopping(trainer: Trainer) -> threading.Thread | None:
    """The thread of a runner that has been paused, while it finishes its last step."""
    run = _runs.get(trainer)
    return run.thread if run and run.told_to_stop.is_set() and run.thread.is_alive() else None


def stop_training(trainer: Trainer, *, patience: float | None = None) -> None:
    """Pauses whichever runner is at work on it, and waits for its step, or for so many seconds."""
    if run := _runs.get(trainer):
        run.stop(patience)


@atexit.register  # a run must not outlive the machine code that it calls
def _stop_all() -> None:
    for run in list(_runs.values()):
        run.stop()


class Runner:
    """Trains a session on a background thread. The session can be used meanwhile.

    Training stops when the runner is paused, when nothing refers to it any more, or when another
    runner starts on the same session. So running a cell again leaves no old thread training.

    Without a `batch_size`, it goes on with the one that the session last trained with.

    >>> runner = wb.Runner(session, data)
    >>> runner.start(steps=10)
    >>> runner.wait()
    """

    def __init__(
        self,
        session: TrainingSession,
        data: Data,
        *,
        batch_size: int | None = None,
        validation: Data | None = None,
    ) -> None:
        self._session, self._trainer = session, trainer_of(session)
        self._epochs = _Steered(self._trainer, data, batch_size, validation)
        self._run: _Run | None = None
        self._refusal: Exception | None = None

    @property
    def session(self) -> TrainingSession:
        """The session that it trains."""
        return self._session

    @property
    def batch_size(self) -> int | None:
        """The batch size, which can be assigned while training.

        It is None for data that comes as batches.
        """
        return self._epochs.next_size

    @batch_size.setter
    def batch_size(self, batch_size: int) -> None:
        with self._trainer.lock:
            if (old := self.batch_size) is None:
                raise ArgumentError("This data comes as batches. Pass arrays to choose their size.")
            self._epochs.follow_restores()
            self._epochs.resize_batches(batch_size)
            if self._epochs.batch_size != old:
                self._trainer.state.batch_size = self._epochs.batch_size
                self._trainer.state.mark("batch size", f"batch size {batch_size:,}")

    @property
    def running(self) -> bool:
        """Whether it is training."""
        return (run := self._run) is not None and run.thread.is_alive()

    @property
    def error(self) -> Exception | None:
        """The error that stopped training, or None.

        It is that of the last `start`, `step` or `train_step`.
        """
        return run.error if (run := self._run) else self._refusal

    def start(self, *, steps: int | None = None) -> None:
        """Trains until paused, or for a number of steps, and returns at once."""
        steps = None if steps is None else whole_number("steps", steps, minimum=1)
        with _starting:
            stop_training(self._trainer)
            self._refusal = None
            self._run = _runs[self._trainer] = _Run(self._epochs, self._trainer, steps)

    def pause(self) -> None:
        """Stops training, once the step under way is finished."""
        if self._run:
            self._run.stop()

    def wait(self) -> None:
        """Waits until training stops, and raises any error that stopped it."""
        if self._run:
            self._run.thread.join()
            if self._run.error:
                raise self._run.error

    def step(self, n: int = 1) -> float:
        """Pauses, takes `n` steps on this thread, and returns the last loss."""
        return self._here(whole_number("n", n, minimum=1), update=True)

    def train_step(self) -> float:
        """Pauses, adds the next batch's gradients to the session's, and returns its loss."""
        return self._here(1, update=False)

    def evaluate(self) -> dict[str, float]:
        """`session.evaluate` on the validation data, or else on the training data."""
        with self._trainer.lock:
            return self._epochs.evaluate()

    def _here(self, batches: int, *, update: bool) -> float:
        self.pause()
        self._run = self._refusal = None
        try:
            for _ in range(batches):
                with self._trainer.lock:
                    loss = self._epochs.step(update=update)
        except WorkbenchError as error:
            self._refusal = copy(error)  # whose traceback would keep this runner alive
            raise
        return loss

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.pause()

    def __del__(self) -> None:
        if (run := getattr(self, "_run", None)) and run.thread.is_alive():
            run.told_to_stop.set()

    def __repr__(self) -> str:
        return (
            f"Runner({'training' if self.running else 'paused'}, step {self.session.step_count:,})"
        )
