"""How far up an axis must reach for several curves, so that each can be read."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from workbench.arrays import Array
from workbench.training.curves.envelopes import Window
from workbench.training.curves.series import LEARNING_RATE, LOSS, Series, is_share

_USUAL, _SPIKE, _SPIKE_IN_LOGS, _FAR_APART = 0.8, 2.5, 1000, 6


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
