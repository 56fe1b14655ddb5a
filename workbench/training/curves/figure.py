"""A run's curves as a matplotlib figure."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, StrMethodFormatter

from workbench.checkpoints.snapshot import Mark
from workbench.display.colours import QUIET
from workbench.display.figure import TRAINING_COLOUR, VALIDATION_COLOUR, panels, percent
from workbench.errors import unknown_name
from workbench.training.curves.envelopes import Window
from workbench.training.curves.series import (
    LEARNING_RATE,
    Progress,
    Series,
    is_share,
    title_of,
    value_axis,
)
from workbench.training.history import Record

_MAX_DOTS, _MAX_LABELS, _LABEL_LENGTH, _MAX_PLOTS = 40, 20, 28, 6


class OtherRun(NamedTuple):
    """Drawn behind the run's own curves, from step `since` on, if it `departs` from them."""

    record: Record
    label: str
    colour: str
    since: int
    departs: bool


def curves_figure(
    record: Record,
    before: int = 0,
    others: Sequence[OtherRun] = (),
    show: str | Sequence[str] | None = None,
    smoothing: float = 0,
    log: bool | None = None,
    window: Window | None = None,
) -> Figure:
    """The record's first loss is that of the step after `before`."""
    progress = Progress(record, window, steps_before=before)
    shown = _chosen(progress, show)
    end = max([before + len(record.losses), *(len(other.record.losses) for other in others)])
    figure, row = panels(len(shown))
    for quantity, axes in zip(shown, row, strict=True):
        own, behind = progress.series(quantity, smoothing), []
        _draw_own(axes, own)
        for other in filter(lambda other: other.departs, others):
            series = Progress(other.record, window).series(quantity, smoothing, since=other.since)
            behind.append(series)
            draw_other(axes, series, other.label, other.colour)
        axis = value_axis(quantity, own, behind, window, log)
        finish_curves(axes, quantity, axis.log)
        if axis.ceiling is not None:
            _cut_spikes(axes, axis.ceiling)
        axes.set_xlim(window or (before, end + max((end - before) / 50, 1)))
        _draw_marks(axes, record.marks, labelled=axes is row[0])
    if len(row[0].get_legend_handles_labels()[1]) > 1:
        row[0].legend(frameon=False, fontsize=8)
    return figure


def _chosen(progress: Progress, show: str | Sequence[str] | None) -> list[str]:
    known = progress.quantities()
    if show is None:
        rates = progress.points(LEARNING_RATE)[:, [1, 3]]
        varies = rates.size and rates.min() < rates.max()
        return known[:-1][: _MAX_PLOTS - 1] + ([LEARNING_RATE] if varies else [])
    return named_curves(show, known)


def named_curves(show: str | Sequence[str], known: Sequence[str]) -> list[str]:
    chosen = list(map(str, show)) if isinstance(show, list | tuple) and show else [str(show)]
    if unknown := [name for name in chosen if name not in known]:
        raise unknown_name("curve", unknown[0], known)
    return chosen


def _cut_spikes(axes: Axes, ceiling: float) -> None:
    peak, low = axes.dataLim.ymax, axes.dataLim.ymin
    if axes.get_yscale() == "log":
        axes.set_ylim(axes.dataLim.minposy / 1.2, ceiling * 1.2)
    else:
        margin = 0.05 * (ceiling - low or ceiling)
        axes.set_ylim(low - margin, ceiling + margin)
    axes.set_title(f"↑ up to {peak:.3g}", loc="right", color=QUIET, fontsize=8)


def _draw_own(axes: Axes, series: Series) -> None:
    colours = TRAINING_COLOUR, VALIDATION_COLOUR
    for label, points, colour in zip(series._fields, series, colours, strict=True):
        if len(points):
            steps, low, mean, high = points.T
            dotted = len(points) == 1 or (label == "validation" and len(points) <= _MAX_DOTS)
            axes.fill_between(steps, low, high, color=colour, alpha=0.18, linewidth=0.8)
            style = "o-" if dotted else "-"
            axes.plot(steps, mean, style, color=colour, linewidth=1.1, markersize=3.5, label=label)


def draw_other(axes: Axes, series: Series, label: str, colour: str) -> None:
    training, validation = (points[:, [0, 2]].T for points in series)
    axes.plot(*training, color=colour, linewidth=0.9, label=label, zorder=1.5)
    axes.plot(*validation, "--", color=colour, linewidth=1.1, zorder=1.5)


def finish_curves(axes: Axes, quantity: str, log: bool) -> None:
    axes.set_xlabel("Step")
    axes.set_ylabel(title_of(quantity), parse_math=False)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=True))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    if is_share(quantity):
        axes.yaxis.set_major_formatter(percent)
    elif log and axes.dataLim.ymax > 0:
        axes.set_yscale("log")
        low, high = axes.get_ylim()
        if 10 * low <= high < 300 * low:  # or there might be a single label
            axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axes.yaxis.set_minor_formatter("{x:g}" if high < 10 * low else "")


def _draw_marks(axes: Axes, marks: Sequence[Mark], labelled: bool) -> None:
    """Newest first, so that where labels would collide the older one gives way."""
    first, last = axes.get_xlim()
    free_up_to = last
    for step, here in groupby(reversed(marks), key=lambda mark: mark.step):
        if not first <= step <= last:
            continue
        axes.axvline(step, color=QUIET, linestyle=(0, (3, 3)), linewidth=0.7)
        if labelled and step <= free_up_to:
            text = ", ".join(reversed([mark.label for mark in here]))
            axes.annotate(
                text if len(text) <= _LABEL_LENGTH else f"{text[: _LABEL_LENGTH - 1]}…",
                (step, 1),
                (2, 0),
                xycoords=axes.get_xaxis_transform(),
                textcoords="offset points",
                rotation=90,
                va="top",
                color=QUIET,
                fontsize=8,
                parse_math=False,
            )
            free_up_to = step - (last - first) / _MAX_LABELS
