"""What happened in a run: as it is noted, and as users get it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from workbench.arrays import FLOAT32
from workbench.checkpoints.snapshot import Mark

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Record(NamedTuple):
    """A run's own lists, which only ever grow. Any thread may take a slice of them."""

    losses: Sequence[float]
    rates: Sequence[float]
    metrics: Sequence[Mapping[str, float]]
    marks: Sequence[Mark]


def scores_of(epoch: Mapping[str, float]) -> dict[str, float]:
    """An epoch's metrics, without those that only say when it was."""
    return {name: value for name, value in epoch.items() if name not in ("epoch", "step")}


class History:
    """The record of a run. `loss` and `learning_rate` have one value per step, `metrics` a dict per
    epoch, and `marks` the interventions, each with a `step` and a `label`.

    A step's loss is taken before its update.

    `metrics` has a dict per finished epoch: "epoch", "step", the mean "loss", and, with
    validation data, "val_loss" and "val_accuracy". `marks` lists what was changed on the way, each
    with its `step` and a `label`.

    >>> session.fit(data).metrics[-1]["loss"]
    """

    def __init__(self, record: Record, steps_before: int = 0, epochs_before: int = 0) -> None:
        self.loss = np.array(record.losses[steps_before:], FLOAT32)
        self.learning_rate = np.array(record.rates[steps_before:], FLOAT32)[: len(self.loss)]
        self.metrics = [dict(epoch) for epoch in record.metrics[epochs_before:]]
        self.marks = [mark for mark in record.marks if mark.step >= steps_before]
        self.steps_before = steps_before

    @property
    def record(self) -> Record:
        return Record(self.loss, self.learning_rate, self.metrics, self.marks)  # type: ignore[arg-type]

    def plot(self) -> Figure:
        """A figure of the curves, as `workbench.plots.training_curves` draws it."""
        from workbench.training.curves.figure import curves_figure  # matplotlib loads slowly

        return curves_figure(self.record, self.steps_before)

    def _repr_png_(self) -> tuple[bytes, dict[str, int]] | None:
        if not len(self.loss):
            return None
        figure = self.plot()
        figure.suptitle(repr(self), x=0.01, ha="left", fontsize=10, parse_math=False)
        return figure._repr_png_()  # type: ignore[attr-defined, no-any-return]

    def __repr__(self) -> str:
        last = self.metrics[-1] if self.metrics else {}
        results = (f", {k}={v:.4g}" for k, v in scores_of(last).items())
        return f"History({len(self.loss):,} steps, {len(self.metrics)} epochs{''.join(results)})"
