"""Curves of a training run, and of the branches of its timeline."""

from collections.abc import Sequence
from itertools import groupby

from matplotlib.axes import Axes
from matplotlib.colors import hsv_to_rgb, to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, StrMethodFormatter

from workbench.analysis.runs.lanes import Lane, lanes
from workbench.checkpoints.snapshot import Mark
from workbench.display.figure import INKS, TRAINING_COLOUR, VALIDATION_COLOUR, panels, percent
from workbench.errors import ArgumentError, unknown_name
from workbench.graphview.svg import GREY, QUIET
from workbench.training.curves.envelopes import Window, checked_smoothing
from workbench.training.curves.series import (
    LEARNING_RATE,
    LOSS,
    Progress,
    Series,
    is_share,
    title_of,
)
from workbench.training.curves.value_axis import value_axis
from workbench.training.history import History
from workbench.training.session import TrainingSession
from workbench.training.timeline.timeline import Timeline, timeline_of

_BRANCH_COLOURS = [GREY, *INKS[2:]]  # the first two are the session's own
_MAX_DOTS, _MAX_LABELS, _LABEL_LENGTH, _MAX_PLOTS = 40, 20, 28, 6


def training_curves(
    run: History | TrainingSession,
    *,
    show: str | Sequence[str] | None = None,
    smoothing: float = 0.0,
    log: bool | None = None,
    steps: tuple[int, int] | None = None,
) -> Figure:
    """A plot for each of `show`: "loss", "learning_rate", or a metric such as "val_accuracy".

    The default is the loss, the metrics, and the learning rate if it ever changed. Dashed lines
    mark interventions. A session's other branches are drawn too, if it has a timeline. By
    default, the scale is logarithmic only if a loss stays far above where the run began.
    """
    window, smoothing = Window.of(steps), checked_smoothing(smoothing)
    if isinstance(run, TrainingSession):
        record, before, others = run._trainer.state.record, 0, lanes(timeline_of(run))
    elif isinstance(run, History):
        record, before, others = run._record, run._steps_before, []
    else:
        raise ArgumentError(f"Expected a History or a TrainingSession, not a {type(run).__name__}.")

    progress = Progress(record, window, steps_before=before)
    shown = _chosen(progress, show)
    end = max([before + len(record.losses), *(lane.branch.last_step for lane in others)])
    figure, row = panels(len(shown))
    for quantity, axes in zip(shown, row, strict=True):
        own, behind = progress.series(quantity, smoothing), []
        _draw_own(axes, own)
        for lane in filter(lambda lane: lane.departs, others):
            other = Progress(lane.branch._record, window)
            behind.append(other.series(quantity, smoothing, since=lane.shared))
            _draw_branch(axes, behind[-1], lane)
        axis = value_axis(quantity, own, behind, window, log)
        finish_curves(axes, quantity, axis.log)
        if axis.ceiling is not None:
            _cut_spikes(axes, axis.ceiling)
        axes.set_xlim(window or (before, end + max((end - before) / 50, 1)))
        _draw_marks(axes, record.marks, labelled=axes is row[0])
    if len(row[0].get_legend_handles_labels()[1]) > 1:
        row[0].legend(frameon=False, fontsize=8)
    return figure


def timeline_branches(timeline: Timeline, *, smoothing: float = 0.0, log: bool = False) -> Figure:
    """The loss of each branch, above a lane for each with a dot per moment."""
    if not isinstance(timeline, Timeline):
        raise ArgumentError(f"Expected a Timeline, not a {type(timeline).__name__}.")
    smoothing, shown = checked_smoothing(smoothing), lanes(timeline, most=32)
    row_of = {lane.branch: row for row, lane in enumerate(shown)}
    figure, (curves,) = panels(1)
    figure.set_size_inches(8, 3.4 + 0.25 * len(shown))
    grid = figure.add_gridspec(2, height_ratios=[10, len(shown) + 1])
    curves.set_subplotspec(grid[0])
    strip = figure.add_subplot(grid[1], sharex=curves)

    for row, lane in enumerate(shown):
        branch, colour = lane.branch, _colour(lane)
        series = Progress(branch._record).series(LOSS, smoothing, since=branch.first_step)
        _draw_branch(curves, series, lane)
        first, last, fork = branch.first_step, branch.last_step, row_of.get(branch.parent, row)  # type: ignore[arg-type]
        strip.plot([first, first, last], [fork, row, row], color=colour, linewidth=1.2)
        moments = [moment.step for moment in timeline.moments if moment.branch is branch]
        strip.plot(moments, [row] * len(moments), "o", color=colour, markersize=3.5)
    finish_curves(curves, LOSS, log)
    curves.set_xlabel("")
    curves.tick_params(labelbottom=False)
    strip.set(xlabel="Step", ylim=(len(shown) - 0.4, -0.6))
    strip.set_yticks(range(len(shown)), [lane.branch.name for lane in shown])
    strip.tick_params(left=False)
    strip.spines[["top", "right", "left"]].set_visible(False)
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


def _colour(lane: Lane) -> str:
    if lane.number < len(_BRANCH_COLOURS):
        return _BRANCH_COLOURS[lane.number]
    return to_hex(tuple(hsv_to_rgb((lane.number * 0.382 % 1, 0.8, 0.45 + 0.2 * (lane.number % 3)))))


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


def _draw_branch(axes: Axes, series: Series, lane: Lane) -> None:
    training, validation = (points[:, [0, 2]].T for points in series)
    axes.plot(*training, color=_colour(lane), linewidth=0.9, label=lane.branch.name, zorder=1.5)
    axes.plot(*validation, "--", color=_colour(lane), linewidth=1.1, zorder=1.5)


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
