"""Ways to watch `fit`, and to stop it."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Literal, TypeAlias

from workbench.arrays import Array, frozen_copy
from workbench.checkpoints.aside import keep_aside
from workbench.checkpoints.snapshot import BestParameters, Mark
from workbench.errors import ArgumentError, unknown_name, whole_number
from workbench.file_kinds import Kind
from workbench.files import PathLike, as_path, kind_at, require_replaceable
from workbench.training.curves.series import is_share
from workbench.training.io.saving import KINDS, Format
from workbench.training.settings import number, takes_two
from workbench.training.step.state import State
from workbench.training.step.trainer import Trainer, trainer_of

if TYPE_CHECKING:
    from workbench.training.session import TrainingSession

OnEpoch: TypeAlias = Callable[["TrainingSession", Mapping[str, float]], bool | None]

_BACK_TO_BEST = "back to the best epoch"


class Callback:
    """A base class whose methods `fit` calls. Returning True after a step or an epoch stops it.

    Override any of the methods. Each may use the session.

    >>> class StopWhenGood(wb.Callback):
    ...     def on_step(self, session, loss):
    ...         return loss < 0.1
    >>> session.fit(data, callbacks=[StopWhenGood()])
    """

    def on_start(self, session: TrainingSession) -> None:
        """Before the first step."""

    def on_step(self, session: TrainingSession, loss: float) -> bool | None:
        """After each batch."""
        return None

    def on_epoch(self, session: TrainingSession, metrics: Mapping[str, float]) -> bool | None:
        """After each epoch and its validation."""
        return None

    def on_end(self, session: TrainingSession) -> None:
        """When `fit` is about to return."""

    def on_interrupt(self, session: TrainingSession) -> None:
        """After Ctrl-C, before the KeyboardInterrupt goes on."""


class Saving(Callback):
    """In safetensors, which resumes exactly, unless the file is the checkpoint of the artifacts."""

    def __init__(self, trainer: Trainer, path: PathLike, every: int | None, resume: bool) -> None:
        self._trainer, self._path = trainer, path
        self._every = None if every is None else whole_number("checkpoint_every", every, minimum=1)
        self._saved_at, self._has_saved = 0, False
        is_theirs = trainer.objective.from_artifacts and kind_at(path) is Kind.ORT_CHECKPOINT
        if is_theirs and resume:
            raise ArgumentError(
                f"'{path}' is in ONNX Runtime's format, which keeps no place in the data to resume "
                "from. Leave out resume, or give checkpoint= a path of its own."
            )
        self._format: Format = "ort" if is_theirs else "safetensors"
        require_replaceable(path, KINDS[self._format])

    def _save(self, session: TrainingSession) -> None:
        with self._trainer.lock:
            if not self._has_saved:
                keep_aside(as_path(self._path), self._trainer.state.losses)
            session.save_checkpoint(self._path, format=self._format)
            self._saved_at, self._has_saved = session.step_count, True

    def on_start(self, session: TrainingSession) -> None:
        # A wrong path should show now, but an old file stays until there is new work to keep.
        self._saved_at = session.step_count
        if not as_path(self._path).is_file():
            self._save(session)

    def on_step(self, session: TrainingSession, loss: float) -> None:
        if self._every and session.step_count - self._saved_at >= self._every:
            self._save(session)

    def on_epoch(self, session: TrainingSession, metrics: Mapping[str, float]) -> None:
        self._save(session)

    on_end = on_interrupt = _save


class _EachEpoch(Callback):
    def __init__(self, function: OnEpoch) -> None:
        self._function = function

    def on_epoch(self, session: TrainingSession, metrics: Mapping[str, float]) -> bool | None:
        return self._function(session, metrics)


def as_callback(choice: Callback | OnEpoch) -> Callback:
    if isinstance(choice, Callback):
        return choice
    if isinstance(choice, type) or not takes_two(choice):
        raise ArgumentError(
            f"{choice!r} is no callback. Pass a function of (session, metrics), or an object such "
            "as workbench.EarlyStopping()."
        )
    return _EachEpoch(choice)


class EarlyStopping(Callback):
    """A callback that stops `fit` when `monitor` has not improved for `patience` epochs.

    An improvement counts if it is more than `min_delta`.

    A loss or a perplexity should fall, and an accuracy, precision, recall or F1 should rise; for
    others, give `mode`. With `restore_best`, `fit` ends with the parameters of the best epoch.

    >>> session.fit(data, epochs=3, callbacks=[wb.EarlyStopping(monitor="loss")])
    """

    def __init__(
        self,
        *,
        monitor: str = "val_loss",
        patience: int = 3,
        min_delta: float = 0.0,
        mode: Literal["min", "max"] | None = None,
        restore_best: bool = True,
    ) -> None:
        falls = "loss" in monitor or "perplexity" in monitor
        rises = "accuracy" in monitor or is_share(monitor)
        mode = mode or ("min" if falls else "max" if rises else None)
        if mode not in ("min", "max"):
            raise ArgumentError(
                f"Say whether {monitor!r} should fall or rise: mode='min' or 'max'."
            )
        self.mode = mode
        self._monitor, self._sign = monitor, 1 if mode == "min" else -1
        self._patience = whole_number("patience", patience, minimum=1)
        self._min_delta, self._restore_best = number("min_delta", min_delta), restore_best
        self._goal = f"{mode} {monitor} by {self._min_delta}"
        self._forget()

    def _forget(self) -> None:
        self._best, self._best_epoch, self._epochs_since_best = math.inf, 0, 0
        self._best_parameters: Mapping[str, Array] = {}  # which outlive a callback's restore

    def on_start(self, session: TrainingSession) -> None:
        self._forget()

    def check(self, has_validation: bool) -> None:
        if self._monitor.startswith("val_") and not has_validation:
            raise ArgumentError(
                f"To watch {self._monitor!r}, fit needs validation data. Pass some."
            )

    def catch_up(self, state: State) -> bool:
        """Takes in the epochs of the run that is resumed. True if it had stopped."""
        for metrics in state.metrics:
            if self._monitor in metrics:
                self._improves(metrics)
        if self._restore_best and self._best_epoch:
            self._recover_best(state)
        return self._epochs_since_best >= self._patience

    def _recover_best(self, state: State) -> None:
        if saved := state.best_parameters.get((self._goal, self._best_epoch)):
            self._best_parameters = saved
            return
        # The run was saved before this callback saw the epoch, or after it went back to it.
        just_ended = state.position[:2] == (self._best_epoch, 0)
        if just_ended or Mark(len(state.losses), "parameters", _BACK_TO_BEST) in state.marks:
            self._keep_best(state)
        else:
            warnings.warn(
                f"The checkpoint lacks the parameters of its best epoch, {self._best_epoch}, so "
                "EarlyStopping can go back only to a better one that is still to come.",
                stacklevel=5,
            )

    def _improves(self, metrics: Mapping[str, float]) -> bool:
        self._epochs_since_best += 1
        if (score := self._sign * metrics[self._monitor]) < self._best - self._min_delta:
            self._best, self._best_epoch, self._epochs_since_best = score, int(metrics["epoch"]), 0
        return not self._epochs_since_best

    def _keep_best(self, state: State) -> None:
        """In the state, so that its checkpoints and snapshots have them too."""
        self._best_parameters = best = {
            name: frozen_copy(x) for name, x in state.values.borrow().items()
        }
        state.best_parameters = {**self._others_in(state), (self._goal, self._best_epoch): best}

    def _others_in(self, state: State) -> BestParameters:
        return {key: x for key, x in state.best_parameters.items() if key[0] != self._goal}

    def on_epoch(self, session: TrainingSession, metrics: Mapping[str, float]) -> bool:
        if self._monitor not in metrics:
            raise unknown_name("metric", self._monitor, metrics)
        if self._improves(metrics) and self._restore_best:
            with trainer_of(session).lock:
                self._keep_best(trainer_of(session).state)
        return self._epochs_since_best >= self._patience

    def on_end(self, session: TrainingSession) -> None:
        trainer = trainer_of(session)
        with trainer.lock:
            if self._best_parameters:
                trainer.write(self._best_parameters, _BACK_TO_BEST)
            trainer.state.best_parameters = self._others_in(trainer.state)
        self._forget()
