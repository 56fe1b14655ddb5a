"""The curves of a run, of the branches of its timeline, and of several runs over one another."""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.colors import hsv_to_rgb, to_hex
from matplotlib.figure import Figure

from workbench.analysis.runs.lanes import Lane, lanes
from workbench.arrays import Array
from workbench.display.colours import GREY, INK
from workbench.display.figure import INKS, panels
from workbench.errors import ArgumentError
from workbench.training.curves.envelopes import Window, checked_smoothing, smoothed
from workbench.training.curves.figure import (
    OtherRun,
    curves_figure,
    draw_other,
    finish_curves,
    named_curves,
)
from workbench.training.curves.series import (
    LOSS,
    Progress,
)
from workbench.training.history import History
from workbench.training.session import TrainingSession
from workbench.training.step.trainer import trainer_of
from workbench.training.timeline.recorder import recorder_of
from workbench.training.timeline.timeline import Timeline, recorder_behind

_BRANCH_COLOURS = [GREY, *INKS[2:]]  # the first two are the session's own
_AVERAGE, _OTHERS = INK, "#c4c9d1"
_MAX_PLOTS, _MAX_DOTS, _LABEL_LENGTH = 3, 20, 60
_HEADROOM = 3


def training_curves(
    run: History | TrainingSession,
    *,
    show: str | Sequence[str] | None = None,
    smoothing: float = 0.0,
    log: bool | None = None,
    steps: tuple[int, int] | None = None,
) -> Figure:
    """The loss, the metrics and the learning rate of a run.

    There is a plot for each of `show`: "loss", "learning_rate", or a metric such as "val_accuracy".

    The default is the loss, the metrics, and the learning rate if it ever changed. Dashed lines
    mark interventions. A session's other branches are drawn too, if it has a timeline. By
    default, the scale is logarithmic only if a loss stays far above where the run began.
    """
    window, smoothing = Window.of(steps), checked_smoothing(smoothing)
    if isinstance(run, TrainingSession):
        trainer = trainer_of(run)
        record, before, branches = trainer.state.record, 0, lanes(recorder_of(trainer))
    elif isinstance(run, History):
        record, before, branches = run.record, run.steps_before, []
    else:
        raise ArgumentError(f"Expected a History or a TrainingSession, not a {type(run).__name__}.")

    others = [
        OtherRun(lane.branch.record, lane.branch.name, _colour(lane), lane.shared, lane.departs)
        for lane in branches
    ]
    return curves_figure(record, before, others, show, smoothing, log, window)


def timeline_branches(timeline: Timeline, *, smoothing: float = 0.0, log: bool = False) -> Figure:
    """The loss of each branch of a timeline. Below is a lane for each, with a dot per moment."""
    if not isinstance(timeline, Timeline):
        raise ArgumentError(f"Expected a Timeline, not a {type(timeline).__name__}.")
    smoothing, shown = checked_smoothing(smoothing), lanes(recorder_behind(timeline), most=32)
    row_of = {lane.branch: row for row, lane in enumerate(shown)}
    figure, (curves,) = panels(1)
    figure.set_size_inches(8, 3.4 + 0.25 * len(shown))
    grid = figure.add_gridspec(2, height_ratios=[10, len(shown) + 1])
    curves.set_subplotspec(grid[0])
    strip = figure.add_subplot(grid[1], sharex=curves)

    for row, lane in enumerate(shown):
        branch, colour = lane.branch, _colour(lane)
        series = Progress(branch.record).series(LOSS, smoothing, since=branch.first_step)
        draw_other(curves, series, branch.name, colour)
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


def _colour(lane: Lane) -> str:
    if lane.number < len(_BRANCH_COLOURS):
        return _BRANCH_COLOURS[lane.number]
    return to_hex(tuple(hsv_to_rgb((lane.number * 0.382 % 1, 0.8, 0.45 + 0.2 * (lane.number % 3)))))


def run_curves(
    runs: Any, *, show: str | Sequence[str] | None = None, smoothing: float = 0.0, log: bool = False
) -> Figure:
    """The curves of several runs: a sweep, a cluster's fit, or a dict of histories.

    `show` names "loss", "learning_rate", or metrics such as "val_loss". The first nine runs have a
    colour and a label.
    """
    smoothing = checked_smoothing(smoothing)
    curves = [(str(name), _progress(history)) for name, history in _histories(runs).items()]
    inks = [*INKS, *[_OTHERS] * len(curves)]
    if isinstance(runs, History):
        curves, inks = [("average", _progress(runs)), *curves], [_AVERAGE, *inks]
    shown = _chosen([progress for _, progress in curves], show)
    figure, row = panels(len(shown))
    for quantity, axes in zip(shown, row, strict=True):
        weight = smoothing if quantity == LOSS else 0
        _draw(axes, [smoothed(each.points(quantity), weight) for _, each in curves], inks)
        finish_curves(axes, quantity, log)
        if quantity.endswith(LOSS) and not log:
            _leave_out_divergence(axes)

    labels = [name[:_LABEL_LENGTH] for name, _ in curves][: inks.index(_OTHERS)]
    columns = max(round(13 * figure.get_figwidth() // (max(map(len, labels)) + 8)), 1)
    figure.set_figheight(3.2 + 0.2 * -(-len(labels) // columns))
    legend = figure.legend(
        row[0].lines[: len(labels)],
        labels,
        loc="outside lower left",
        ncols=columns,
        frameon=False,
        fontsize=8,
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure


def _progress(history: History) -> Progress:
    return Progress(history.record, steps_before=history.steps_before)


def _histories(runs: Any) -> Mapping[str, History]:
    found = getattr(runs, "participants" if isinstance(runs, History) else "histories", runs)
    if not isinstance(found, Mapping) or not all(isinstance(x, History) for x in found.values()):
        raise ArgumentError(
            "Expected the result of cluster.sweep or cluster.fit, or a dict of histories, not a "
            f"{type(runs).__name__}. For one run, use training_curves."
        )
    if not found:
        raise ArgumentError("There is no run to draw. Pass at least one.")
    return found


def _chosen(curves: Sequence[Progress], show: str | Sequence[str] | None) -> list[str]:
    validated = any(len(progress.points("val_loss")) for progress in curves)
    named = (name for progress in curves for name in progress.quantities()[:-1])
    known = list(dict.fromkeys([LOSS, *["val_loss"] * validated, *named, "learning_rate"]))
    return known[:-1][:_MAX_PLOTS] if show is None else named_curves(show, known)


def _draw(axes: Axes, curves: Sequence[Array], inks: Sequence[str]) -> None:
    for place, (points, ink) in enumerate(zip(curves, inks, strict=False)):
        marker = "o" if len(points) <= _MAX_DOTS else ""
        look = {"color": ink, "linewidth": 1.1, "markersize": 3, "zorder": 2 + 1 / (place + 1)}
        axes.plot(points[:, 0], points[:, 2], f"{marker}-", **look)  # type: ignore[arg-type]


def _leave_out_divergence(axes: Axes) -> None:
    """One run that blew up would flatten all others."""
    drawn: list[Any] = [line.get_ydata() for line in axes.lines]
    peaks = sorted(values.max() for values in drawn if len(values))
    if peaks and 0 < (limit := _HEADROOM * peaks[(len(peaks) - 1) // 2]) < peaks[-1]:
        low, high = axes.dataLim.ymin, max(peak for peak in peaks if peak <= limit)
        axes.set_ylim(low - (high - low) / 20, high + (high - low) / 4 or high)
