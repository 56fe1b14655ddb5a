"""Curves of a training run."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from workbench.arrays import Array
from workbench.plots.figure import TRAINING_COLOUR, VALIDATION_COLOUR, panels


def training_curves(
    loss: Array, metrics: Sequence[Mapping[str, float]], *, first_step: int = 1
) -> Figure:
    def series(name: str) -> tuple[list[float], list[float]]:
        epochs = [epoch for epoch in metrics if name in epoch]
        return [epoch["step"] for epoch in epochs], [epoch[name] for epoch in epochs]

    accuracy = series("val_accuracy")
    figure, (left, *right) = panels(2 if accuracy[0] else 1)
    steps = np.arange(len(loss)) + first_step
    left.plot(steps, loss, color=TRAINING_COLOUR, linewidth=0.8, label="training")
    if (validation := series("val_loss"))[0]:
        left.plot(*validation, "o-", color=VALIDATION_COLOUR, markersize=4, label="validation")
        left.legend(frameon=False)
    left.set(xlabel="Step", ylabel="Loss")
    for axes in right:
        axes.plot(*accuracy, "o-", color=VALIDATION_COLOUR, markersize=4)
        axes.set(xlabel="Step", ylabel="Validation accuracy", xlim=left.get_xlim())
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    return figure
