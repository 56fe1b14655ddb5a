"""Figures of a diagnosis. Each takes what its namesake in `wb.analysis` takes."""

from math import inf, nan

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from workbench.analysis.diagnosis import comparison, node_profile, non_finite
from workbench.analysis.probe import Subject
from workbench.display.figure import VALIDATION_COLOUR
from workbench.files import PathLike
from workbench.model.feeds import Feeds
from workbench.plots.bars import named_bars

_SLOWEST = 30


def find_non_finite(subject: Subject, feeds: Feeds) -> Figure:
    """The largest magnitude that each node gives."""
    rows = non_finite.find_non_finite(subject, feeds).rows
    peaks = [nan if row.nan else inf if row.infinite else row.peak for row in rows]
    figure, axes = named_bars([row.node for row in rows], peaks, "Largest magnitude")
    _logarithmic(axes, [1, *peaks])
    return figure


def compare(
    first: Subject | PathLike,
    second: Subject | PathLike | None = None,
    feeds: Feeds | None = None,
    *,
    tolerance: float = comparison.TOLERANCE,
    weights: bool = False,
) -> Figure:
    """The relative difference of each activation, or of each weight, and the tolerance."""
    found = comparison.compare(first, second, feeds, tolerance=tolerance)
    rows = (found.weights if weights else found.activations).rows
    relative = [row.relative for row in rows]
    figure, axes = named_bars([row.name for row in rows], relative, "Relative difference")
    _logarithmic(axes, [tolerance or 1, *relative])
    if tolerance and not weights:
        axes.axvline(tolerance, color=VALIDATION_COLOUR, linewidth=1)
    return figure


def profile_nodes(
    subject: Subject, feeds: Feeds | None = None, *, training: bool = False
) -> Figure:
    """The time of the slowest nodes, with each one's share."""
    rows = node_profile.profile_nodes(subject, feeds, training=training).rows[:_SLOWEST]
    times = [row.seconds * 1e6 for row in rows]
    figure, axes = named_bars([row.node for row in rows], times, "Time in µs")
    for place, (row, time) in enumerate(zip(rows, times, strict=True)):
        axes.text(time, place, f" {row.share:.1%}", va="center", fontsize=8)
    axes.margins(x=0.1)
    return figure


def _logarithmic(axes: Axes, values: list[float]) -> None:
    drawn = [value for value in values if 0 < value < inf]
    axes.set_xlim(min(drawn) / 10, max(drawn) * 3)
    axes.set_xscale("log")
    axes.minorticks_off()
