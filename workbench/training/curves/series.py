"""Follows the record of a run as it grows, reading only what is new and waiting for no step."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Mapping
from itertools import chain
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from workbench.arrays import Array
from workbench.training.curves.envelopes import Envelope, Window, smoothed
from workbench.training.record import Record, scores_of

LOSS, LEARNING_RATE = "loss", "learning_rate"

_STEP_POINTS, _EPOCH_POINTS = 512, 128
_NOT_METRICS = ("epoch", "step", LOSS, "val_loss")
_step_of = itemgetter("step")


class Series(NamedTuple):
    """The points of one quantity, of which a part may be empty."""

    training: Array
    validation: Array


class Progress:
    """Bounded curves of "loss", "learning_rate" and each of the epochs' metrics, within a window.

    The record's first loss is that of the step after `steps_before`.
    """

    def __init__(
        self, record: Record, window: Window | None = None, *, steps_before: int = 0
    ) -> None:
        self._record, self._window, self._steps_before = record, window, steps_before
        self._curves: dict[str, tuple[Envelope, int]] = {}
        """Each with the index up to which it has read."""
        self._names: dict[str, None] = {}
        self._epochs_named = 0

    def quantities(self) -> list[str]:
        """What there is to plot. The validation loss goes with the loss."""
        epochs = self._record.metrics[self._epochs_named :]
        self._epochs_named += len(epochs)
        self._names |= dict.fromkeys(chain.from_iterable(epochs))
        return [LOSS, *(name for name in self._names if name not in _NOT_METRICS), LEARNING_RATE]

    def series(self, quantity: str, smoothing: float = 0, *, since: int = 0) -> Series:
        """From the last points at or before the step `since`. Only the loss is smoothed."""
        points = self.points(quantity)
        if quantity == LOSS:
            both = smoothed(points, smoothing), self.points("val_loss")
        else:
            both = (points, points[:0]) if quantity == LEARNING_RATE else (points[:0], points)
        return Series(*(x[max(int(x[:, 0].searchsorted(since, "right")) - 1, 0) :] for x in both))

    def points(self, name: str) -> Array:
        """As from `Envelope`, with a value beyond each edge, so that a line reaches it."""
        start, stop = self._indices(name)
        if name not in self._curves:
            buckets = _STEP_POINTS if name in (LOSS, LEARNING_RATE) else _EPOCH_POINTS
            origin = self._window.first if self._window else self._steps_before
            self._curves[name] = Envelope(buckets, origin=origin), 0
        envelope, read = self._curves[name]
        envelope.extend(*self._read(name, max(start, read), stop))
        self._curves[name] = envelope, stop
        if self._window is None:
            return envelope.points()
        return np.vstack(
            [self._single(name, start - 1), envelope.points(), self._single(name, stop)]
        )

    def _indices(self, name: str) -> tuple[int, int]:
        if name in (LOSS, LEARNING_RATE):
            count, first = len(self._record.losses), self._steps_before + 1
            low, high = self._window or (first, first + count)
            return min(max(low - first, 0), count), min(max(high - first + 1, 0), count)
        epochs = self._record.metrics
        if self._window is None:
            return 0, len(epochs)
        low, high = self._window
        return bisect_left(epochs, low, key=_step_of), bisect_right(epochs, high, key=_step_of)

    def _read(self, name: str, start: int, stop: int) -> tuple[Array, Array]:
        # Of slices only: a view on the run's own array would keep training from appending to it.
        if name in (LOSS, LEARNING_RATE):
            column = self._record.losses if name == LOSS else self._record.rates
            values = np.asarray(column[start:stop])
            return np.arange(len(values)) + (self._steps_before + start + 1), values
        epochs = [epoch for epoch in self._record.metrics[start:stop] if name in epoch]
        return np.array([*map(_step_of, epochs)]), np.array([epoch[name] for epoch in epochs])

    def _single(self, name: str, index: int) -> Array:
        steps, values = self._read(name, max(index, 0), index + 1)
        return np.column_stack([steps, values, values, values])[np.isfinite(values)]


def title_of(quantity: str) -> str:
    if quantity.startswith("val_"):
        return f"Validation {quantity.removeprefix('val_')}"
    return {LOSS: "Loss", LEARNING_RATE: "Learning rate"}.get(quantity, quantity)


def is_share(quantity: str) -> bool:
    """Whether it reads best in percent."""
    return quantity.endswith("accuracy")


def in_words(results: Mapping[str, float]) -> str:
    """As in "loss 0.4123, accuracy 85.9%"."""
    return ", ".join(
        f"{name} {value:.1%}" if is_share(name) else f"{name} {value:.4g}"
        for name, value in scores_of(results).items()
    )
