"""Curves of a training run, and of the branches of its timeline."""

from collections.abc import Sequence

from matplotlib.colors import hsv_to_rgb, to_hex
from matplotlib.figure import Figure

from workbench.analysis.runs.lanes import Lane, lanes
from workbench.display.colours import GREY
from workbench.display.figure import INKS, panels
from workbench.errors import ArgumentError
from workbench.training.curves.envelopes import Window, checked_smoothing
from workbench.training.curves.figure import OtherRun, curves_figure, draw_other, finish_curves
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
    """The loss of each branch, above a lane for each with a dot per moment."""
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
