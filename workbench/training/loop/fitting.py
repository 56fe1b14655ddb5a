"""The loop behind `TrainingSession.fit`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Protocol

import numpy as np

from workbench.checkpoints.sources import read_any
from workbench.errors import ArgumentError
from workbench.files import PathLike, as_path
from workbench.interrupts import raise_lost_interrupt, recovering_interrupts
from workbench.training.history import History, scores_of
from workbench.training.io.loading import Saved
from workbench.training.loop.callbacks import Callback, EarlyStopping, OnEpoch, Saving, as_callback
from workbench.training.step.trainer import Trainer, trainer_of

if TYPE_CHECKING:
    from workbench.training.session import TrainingSession


def prepared_callbacks(
    trainer: Trainer,
    callbacks: Iterable[Callback | OnEpoch],
    has_validation: bool,
    checkpoint: PathLike | None,
    every: int | None,
    resume: bool,
) -> list[Callback]:
    """Saving comes first, so that a failing callback loses no epoch."""
    chosen = list(map(as_callback, callbacks if isinstance(callbacks, Iterable) else [callbacks]))
    for stopping in _stoppers(chosen):
        stopping.check(has_validation)
    if checkpoint is None and (resume or every):
        raise ArgumentError("resume and checkpoint_every need a file. Pass checkpoint=path.")
    return chosen if checkpoint is None else [Saving(trainer, checkpoint, every, resume), *chosen]


def _stoppers(callbacks: Iterable[Callback]) -> list[EarlyStopping]:
    return [callback for callback in callbacks if isinstance(callback, EarlyStopping)]


class EpochLoop(Protocol):
    """As `Epochs` does it."""

    def batches_in(self, epochs: int) -> int | None: ...

    def close_if_due(self) -> bool: ...

    def step(self) -> float: ...


def saved_run(checkpoint: PathLike | None, resume: bool) -> Saved | None:
    """What to go on from. It is read first, since it says how the data is to be taken."""
    if resume and checkpoint is not None and as_path(checkpoint).exists():
        return read_any(checkpoint)
    return None


def fit(
    session: TrainingSession,
    loop: EpochLoop,
    epochs: int,
    callbacks: Sequence[Callback],
    *,
    resumed: bool,
    shown: bool,
) -> History:
    from tqdm.auto import tqdm  # looks for Jupyter, so not at import time

    trainer = trainer_of(session)
    for callback in callbacks:
        callback.on_start(session)
    with trainer.lock:
        state = trainer.state
        if resumed:
            stopped = [stopping.catch_up(state) for stopping in _stoppers(callbacks)]
            epochs = 0 if any(stopped) else epochs - state.position.epoch
        else:
            state.best_parameters = {}  # of a fit that was interrupted, and is not taken up
        total = loop.batches_in(epochs) if epochs > 0 else 0
        first_step, first_epoch = len(state.losses), len(state.metrics)

    bar = tqdm(total=total, unit="batch", desc="Epoch 1", disable=not shown)
    with _telling_of_interrupts(session, callbacks), bar:
        finished, stop = 0, False
        while finished < epochs and not stop:
            raise_lost_interrupt()
            with trainer.lock:
                loss = None if loop.close_if_due() else loop.step()
                closed = not trainer.state.position.samples_done
                metrics = dict(trainer.state.metrics[-1]) if closed else {"loss": loss or 0}
            if bar.update(loss is not None) or closed:
                bar.set_description(f"Epoch {finished + 1}/{epochs}", refresh=False)
                results = {k: f"{v:.4g}" for k, v in scores_of(metrics).items()}
                bar.set_postfix(results, refresh=False)
            finished += closed
            answers = [each.on_step(session, loss) for each in callbacks if loss is not None]
            answers += [callback.on_epoch(session, metrics) for callback in callbacks if closed]
            stop = any(isinstance(answer, bool | np.bool_) and answer for answer in answers)

    for callback in reversed(callbacks):  # saving is last, after any going back to the best
        callback.on_end(session)
    with trainer.lock:
        return History(trainer.state.record, first_step, first_epoch)


@contextmanager
def _telling_of_interrupts(
    session: TrainingSession, callbacks: Sequence[Callback]
) -> Iterator[None]:
    try:
        with recovering_interrupts():
            yield
    except KeyboardInterrupt:
        for callback in callbacks:
            callback.on_interrupt(session)
        raise
