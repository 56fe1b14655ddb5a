import numpy as np
import pytest
from IPython.core.formatters import DisplayFormatter

import workbench as wb
from tests.support import small_batch, small_classifier

DATA = small_batch(16)


@pytest.fixture(scope="module")
def session():
    """Main has 25 steps. A branch leaves it at 10 with another rate, and runs to 16."""
    session = wb.TrainingSession(small_classifier())
    runner, timeline = wb.Runner(session, DATA, batch_size=8, validation=DATA), wb.Timeline(session)
    runner.step(25)
    timeline.rewind(10)
    session.learning_rate = 0.1
    runner.step(6)
    return session


def lines_of(axes):
    return {line.get_label(): line.get_xydata() for line in axes.lines}


def test_the_figure_has_the_history_its_marks_and_the_other_branch(session):
    loss, accuracy, rate = wb.plots.training_curves(session).axes
    lines, main = lines_of(loss), wb.Timeline(session).branches[0]
    np.testing.assert_array_equal(lines["training"][:, 1], session.history.loss)
    np.testing.assert_array_equal(lines["main"][:, 1], main.history.loss[9:])
    assert [(text.get_text(), text.xy[0]) for text in loss.texts] == [("lr 0.1", 10)]
    assert accuracy.get_ylabel() == "Validation accuracy"
    assert lines_of(rate)["training"][9:11, 1] == pytest.approx([0.001, 0.1])


def test_the_options_choose_scale_and_zoom(session):
    (axes,) = wb.plots.training_curves(session.history, show="loss", log=True, steps=(4, 8)).axes
    assert (axes.get_yscale(), axes.get_xlim()) == ("log", (4, 8))
    assert lines_of(axes)["training"][:, 0].tolist() == [3, 4, 5, 6, 7, 8, 9]


@pytest.mark.parametrize(
    "options", [{"show": "los"}, {"smoothing": 1}, {"steps": (5, 5)}, {"steps": 5}]
)
def test_a_bad_option_is_refused(session, options):
    with pytest.raises(wb.WorkbenchError, match=r"los|smoothing|step"):
        wb.plots.training_curves(session, **options)


def test_the_timeline_has_a_lane_per_branch_and_a_dot_per_moment(session):
    _, strip = wb.plots.timeline_branches(wb.Timeline(session)).axes
    assert [label.get_text() for label in strip.get_yticklabels()] == ["main", "branch 1"]
    dots = [line.get_xdata().tolist() for line in strip.lines if line.get_marker() == "o"]
    assert dots == [[0, 10, 20, 25], [10]]


def test_a_history_and_a_session_show_by_themselves_and_names_stay_text():
    session, shown = wb.TrainingSession(small_classifier()), DisplayFormatter().format
    assert list(shown(session.history)[0]) == ["text/plain"]
    assert "No step has been taken" in shown(session)[0]["text/html"]

    session.step(DATA)
    session._trainer.state.mark("parameters", name := r"<b>$\nonsense$")
    history = session.fit(DATA, validation=DATA, metrics={name: lambda *_: 1}, progress=False)
    assert lines_of(history.plot().axes[0])["training"][:, 0].tolist() == [2]
    assert shown(history)[0].keys() == {"text/plain", "image/png"}
    html = shown(session)[0]["text/html"]
    assert ("&lt;b&gt;" in html, "<b>" in html, "data:image/png" in html) == (True, False, True)


def test_ticks_are_enough_to_read_and_have_no_idle_zeros(session):
    figure = wb.plots.training_curves(session, show=["learning_rate", "val_accuracy"], log=True)
    rate, accuracy = figure.axes
    assert {"0.002", "0.005", "0.01"} <= {label.get_text() for label in rate.get_yticklabels()}
    labels = accuracy.yaxis.get_major_formatter().format_ticks([0.85, 0.855, -1e-17])
    assert labels == ["85%", "85.5%", "0%"]
