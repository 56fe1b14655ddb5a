"""Figures of a session's buffers. Each takes what its namesake in `wb.analysis` takes."""

from collections.abc import Sequence

import numpy as np
from matplotlib.colors import BoundaryNorm
from matplotlib.figure import Figure

from workbench.analysis.buffers import differences, landscape
from workbench.display.figure import RAMP, TRAINING_COLOUR, panels, percent
from workbench.plots.bars import named_bars, shortened
from workbench.training.loop.batches import Data
from workbench.training.session import TrainingSession

_BANDS = 14


def buffer_difference(session: TrainingSession, first: str | None, second: str | None) -> Figure:
    """The length of each layer's difference, over its length in the first buffer."""
    found = differences.buffer_difference(session, first, second)
    lengths = [row.relative for row in found]
    figure, axes = named_bars([row.layer for row in found], lengths, "Relative difference")
    axes.set_title(" → ".join(map(shortened, found.names)), parse_math=False, fontsize=11)
    axes.set_xlim(left=0)
    axes.xaxis.set_major_formatter(percent)
    return figure


def blend_losses(
    session: TrainingSession,
    first: str | None,
    second: str | None,
    data: Data,
    *,
    points: int = landscape.POINTS,
) -> Figure:
    """The loss, and a classifier's accuracy, on the straight line between two buffers."""
    found = landscape.blend_losses(session, first, second, data, points=points)
    curves = {"Loss": found.loss} | ({} if found.accuracy is None else {"Accuracy": found.accuracy})
    figure, row = panels(len(curves))
    start, end = map(shortened, found.names)
    for axes, (label, values) in zip(row, curves.items(), strict=True):
        axes.plot(found.shares, values, "o-", color=TRAINING_COLOUR, markersize=3)
        axes.set_xlabel(f"Share of {end}, blended into {start}", parse_math=False)
        axes.set_ylabel(label)
        axes.xaxis.set_major_formatter(percent)
    for axes in row[1:]:
        axes.yaxis.set_major_formatter(percent)
    return figure


def loss_landscape(
    session: TrainingSession,
    data: Data,
    *,
    through: Sequence[str | None] = (None,),
    points: int = landscape.POINTS,
    seed: int = 0,
) -> Figure:
    """Contours of the loss, evenly spaced in its logarithm. Where it is not finite, none."""
    found = landscape.loss_landscape(session, data, through=through, points=points, seed=seed)
    figure, (axes,) = panels(1)
    figure.set_figheight(4.2)
    axes.set(xlim=found.x[[0, -1]], ylim=found.y[[0, -1]])
    axes.grid(False)
    if (loss := np.ma.masked_invalid(found.loss)).count():
        low, high = float(loss.min()), float(loss.max())
        spaced = np.geomspace if low > 0 else np.linspace
        levels = spaced(low, high if high > low else low + 1, _BANDS + 1)
        norm = BoundaryNorm(levels, RAMP.N)
        bands = axes.contourf(found.x, found.y, loss, levels, cmap=RAMP, norm=norm)
        figure.colorbar(bands, ax=axes, label="Loss", format="{x:.3g}")

    box = {"boxstyle": "round", "facecolor": "white", "linewidth": 0}
    for name, place in found.places.items():
        axes.plot(*place, "o", color="black", markeredgecolor="white")
        label = axes.annotate(shortened(name), place, (0, 10), textcoords="offset points")
        label.set(ha="center", bbox=box, fontsize=9, parse_math=False)
    first, *others = map(shortened, found.places)
    across = f"Distance from {first} towards {others[0]}" if others else "First random direction"
    axes.set_xlabel(across, parse_math=False)
    axes.set_ylabel("Distance from that line" if others else "Second random direction")
    return figure
