"""The record of a stretch of training."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from workbench.arrays import FLOAT32

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class History:
    """`loss` has one value per step, taken before that step's update.

    `metrics` has a dict per finished epoch: "epoch", "step", the mean "loss", and, with
    validation data, "val_loss" and "val_accuracy".
    """

    def __init__(
        self, loss: Sequence[float], metrics: Iterable[Mapping[str, float]], steps_before: int = 0
    ) -> None:
        self.loss = np.array(loss, FLOAT32)
        self.metrics = [dict(epoch) for epoch in metrics]
        self._steps_before = steps_before

    def plot(self) -> Figure:
        """A matplotlib figure of the loss, and of the validation results."""
        from workbench.plots.curves import training_curves

        return training_curves(self.loss, self.metrics, first_step=self._steps_before + 1)

    def __repr__(self) -> str:
        last = self.metrics[-1] if self.metrics else {}
        results = (f", {k}={v:.4g}" for k, v in last.items() if k not in ("epoch", "step"))
        return f"History({len(self.loss):,} steps, {len(self.metrics)} epochs{''.join(results)})"
