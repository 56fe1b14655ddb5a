"""The curves of a run as it grows, and an axis on which each can be read.

It reads only what is new in the record, and waits for no step.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from itertools import chain
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from workbench.arrays import Array
from workbench.training.curves.envelopes import Envelope, Window, smoothed
from workbench.training.history import Record, scores_of

LOSS, LEARNING_RATE = "loss", "learning_rate"

_STEP_POINTS, _EPOCH_POINTS = 512, 128
_NOT_METRICS = ("epoch", "step", LOSS, "val_loss")
_step_of = itemgetter("step")
_USUAL, _SPIKE, _SPIKE_IN_LOGS, _FAR_APART = 0.8, 2.5, 1000, 6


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
    return quantity.endswith(("accuracy", "precision", "recall", "f1"))


def in_words(results: Mapping[str, float]) -> str:
    """As in "loss 0.4123, accuracy 85.9%"."""
    return ", ".join(
        f"{name} {value:.1%}" if is_share(name) else f"{name} {value:.4g}"
        for name, value in scores_of(results).items()
    )


class ValueAxis(NamedTuple):
    log: bool
    ceiling: float | None = None
    """If there are spikes, the highest of the other values."""


def value_axis(
    quantity: str, own: Series, branches: Sequence[Series], window: Window | None, log: bool | None
) -> ValueAxis:
    """It holds the start of the run and most of each curve; what is far above those is a spike.

    If a loss stays far above where the run began, only a log scale can show it beside the rest.
    So that is when there is one, if `log` is None.
    """
    if is_share(quantity):
        return ValueAxis(log=False)
    # The session's own curves have a band, up to their highest values.
    drawn = [_within(points, window)[:, [0, 3]] for points in own]
    drawn += [_within(points, window)[:, [0, 2]] for series in branches for points in series]
    curves = [curve for curve in drawn if len(curve)]
    if quantity == LEARNING_RATE or not curves:
        return ValueAxis(bool(log))
    values = np.concatenate(curves)[:, 1]
    start = min(curves, key=lambda curve: curve[0, 0])[0, 1]
    usual = max(start, *(np.quantile(curve[:, 1], _USUAL, method="lower") for curve in curves))
    if usual <= 0:
        return ValueAxis(bool(log))
    if log is None and quantity == LOSS and values.min() >= 0:
        level = max(start, np.quantile(values, 1 - _USUAL))
        log = values[values <= usual * _SPIKE].max() > _FAR_APART * level > 0
    spikes = values > usual * (_SPIKE_IN_LOGS if log else _SPIKE)
    return ValueAxis(bool(log), float(values[~spikes].max()) if spikes.any() else None)


def _within(points: Array, window: Window | None) -> Array:
    """A curve that only passes through the window counts with its points on both sides."""
    if window is None or not len(points):
        return points
    steps = points[:, 0]
    inside = (steps >= window.first) & (steps <= window.last)
    passes = not inside.any() and steps[0] < window.first < steps[-1]
    return points if passes else points[inside]
