"""Ways to watch `fit`, and to stop it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Literal, TypeAlias

from workbench.arrays import Array
from workbench.checkpoints.safetensors_format import is_checkpoint
from workbench.errors import ArgumentError, unknown_name, whole_number
from workbench.files import PathLike, as_path
from workbench.training.settings import number, takes_two

if TYPE_CHECKING:
    from workbench.training.session import TrainingSession

OnEpoch: TypeAlias = Callable[["TrainingSession", Mapping[str, float]], bool | None]


class Callback:
    """Override any of these. Each may use the session; returning True stops `fit`."""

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
    def __init__(self, path: PathLike, every: int | None) -> None:
        self._path = path
        self._every = None if every is None else whole_number("checkpoint_every", every, minimum=1)
        self._saved_at = 0
        if as_path(path).is_file() and as_path(path).stat().st_size and not is_checkpoint(path):
            raise ArgumentError(
                f"'{path}' is another kind of file, which saving would destroy. Take its weights "
                "with load_checkpoint, and give checkpoint= a path of its own."
            )

    def _save(self, session: TrainingSession) -> None:
        session.save_checkpoint(self._path)
        self._saved_at = session.step_count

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

    def on_end(self, session: TrainingSession) -> None:
        self._save(session)

    def on_interrupt(self, session: TrainingSession) -> None:
        self._save(session)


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
    """Stops after `patience` epochs in which `monitor` has not improved by more than `min_delta`.

    A name with "loss" in it should fall and one with "accuracy" should rise; for others, give
    `mode`. With `restore_best`, `fit` ends with the parameters of the best epoch.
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
        mode = mode or ("min" if "loss" in monitor else "max" if "accuracy" in monitor else None)
        if mode not in ("min", "max"):
            raise ArgumentError(
                f"Say whether {monitor!r} should fall or rise: mode='min' or 'max'."
            )
        self._monitor, self._sign = monitor, 1 if mode == "min" else -1
        self._patience = whole_number("patience", patience, minimum=1)
        self._min_delta, self._restore_best = number("min_delta", min_delta), restore_best
        self._forget()

    def _forget(self) -> None:
        self._best, self._epochs_since_best = math.inf, 0
        self._best_parameters: dict[str, Array] = {}

    def on_start(self, session: TrainingSession) -> None:
        self._forget()

    def _check(self, has_validation: bool) -> None:
        if self._monitor.startswith("val_") and not has_validation:
            raise ArgumentError(
                f"To watch {self._monitor!r}, fit needs validation data. Pass some."
            )

    def _catch_up(self, earlier: Iterable[Mapping[str, float]]) -> bool:
        """Takes in the epochs of the run that is resumed. True if it had stopped."""
        for metrics in earlier:
            if self._monitor in metrics:
                self._improves(metrics)
        return self._epochs_since_best >= self._patience

    def _improves(self, metrics: Mapping[str, float]) -> bool:
        self._epochs_since_best += 1
        if (score := self._sign * metrics[self._monitor]) < self._best - self._min_delta:
            self._best, self._epochs_since_best = score, 0
        return not self._epochs_since_best

    def on_epoch(self, session: TrainingSession, metrics: Mapping[str, float]) -> bool:
        if self._monitor not in metrics:
            raise unknown_name("metric", self._monitor, metrics)
        if self._improves(metrics) and self._restore_best:
            self._best_parameters = session.get_parameters()
        return self._epochs_since_best >= self._patience

    def on_end(self, session: TrainingSession) -> None:
        if self._best_parameters:
            with session._trainer.turns.for_loop():
                session._trainer.write(self._best_parameters, "back to the best epoch")
        self._forget()
