import numpy as np
import pytest

import workbench as wb
from workbench.training.curves.envelopes import Window
from workbench.training.curves.series import Series, value_axis

FALLING = 2 / np.arange(1, 101)


def series(values, first=1):
    points = np.column_stack([first + np.arange(len(values)), values, values, values])
    return Series(points, points[:0])


def with_spike(height):
    return series([*FALLING[:50], height, *FALLING[50:]])


@pytest.mark.parametrize(
    ("own", "branches", "log", "expected"),
    [
        (series(FALLING), [], None, (False, None)),
        (with_spike(300), [], None, (False, 2)),
        (with_spike(300), [], True, (True, None)),
        (with_spike(1e9), [], True, (True, 2)),
        (series(FALLING), [series([300] + [4] * 20, 50)], None, (False, 4)),
        (series(FALLING), [series([300] * 20, 50)], None, (True, None)),
        (series(FALLING), [series([300] * 20, 50)], False, (False, None)),
        (series(-FALLING), [], None, (False, None)),
    ],
)
def test_spikes_are_left_out_and_branches_are_not(own, branches, log, expected):
    assert value_axis("loss", own, branches, None, log) == expected


def test_only_what_is_in_view_counts_and_rates_always_fit():
    own, far = with_spike(300), [series([1e4] * 20, 80)]
    assert value_axis("loss", own, far, Window(40, 60), None) == (False, 2 / 40)
    assert value_axis("learning_rate", own, far, None, None) == (False, None)


def test_the_figures_leave_a_spike_out_and_repeat_no_colour():
    x = np.random.default_rng(0).normal(size=(64, 2)).astype("float32")
    session = wb.TrainingSession(wb.nn.sequential((2,), [wb.nn.Dense(2)]), loss="mse")
    runner, timeline = wb.Runner(session, (x, x)), wb.Timeline(session)
    runner.step(20)
    session.step({"input": x, "labels": x + 100})
    spike, usual = sorted(session.history.loss)[:-3:-1]
    (axes,) = wb.plots.training_curves(session).axes
    assert usual < axes.get_ylim()[1] < 1.1 * usual
    assert axes.get_title("right") == f"↑ up to {spike:.3g}"

    for _ in range(20):
        timeline.rewind(0, branch="main")
        runner.step(2)
    for figure, count in [
        (wb.plots.training_curves(session), 8),
        (wb.plots.timeline_branches(timeline), 21),
    ]:
        lines, _ = figure.axes[0].get_legend_handles_labels()
        assert len({line.get_color() for line in lines}) == len(lines) == count
