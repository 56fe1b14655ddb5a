"""The learning-rate range test, in Python, as a figure and in the controls."""

from contextlib import closing

import numpy as np
import pytest

import workbench as wb
from tests.support import floats, small_batch, small_classifier, state_of
from workbench.backends.cpu.backend import CpuBackend

DATA = small_batch(256)


def test_it_finds_where_gradient_descent_turns_unstable():
    x = floats(64, 1)
    model = wb.nn.sequential((1,), [wb.nn.Dense(1)])
    session = wb.TrainingSession(model, loss="mse", optimizer=wb.SGD(), trainable="*.weight")
    found = wb.analysis.learning_rate_range(session, (x, 5 * x + floats(64, 1, seed=1)), high=1e3)
    unstable = 1 / np.mean(x**2)
    np.testing.assert_allclose(found.rates, np.geomspace(1e-7, 1e3, 100)[: len(found.rates)])
    assert unstable < found.rates[-1] < 1e3
    assert unstable / 50 < found.suggestion < unstable / 3


def test_the_session_and_its_timeline_stay_as_they_are_and_nothing_compiles(monkeypatch):
    session = wb.TrainingSession(small_classifier(), accumulate=2, schedule=wb.schedules.Cosine(9))
    timeline = wb.Timeline(session)
    session.fit(DATA, progress=False)
    before, moments = state_of(session), timeline.moments
    monkeypatch.delattr(CpuBackend, "compile")
    found = wb.analysis.learning_rate_range(session, DATA, low=1e-5, high=1e37, steps=60)
    assert np.isfinite(found.losses).all()
    assert (state_of(session), timeline.moments) == (before, moments)


def test_rates_that_do_nothing_give_no_suggestion():
    session = wb.TrainingSession(small_classifier())
    figure = wb.plots.learning_rate_range(session, DATA, high=1e-6, steps=30)
    assert figure.axes[0].get_title() == "No rate lowered the loss clearly"
    with pytest.raises(wb.WorkbenchError, match="low must be below high"):
        wb.analysis.learning_rate_range(session, DATA, low=20)


def test_the_controls_show_the_same_test():
    session = wb.TrainingSession(small_classifier())
    expected = wb.analysis.learning_rate_range(session, DATA)
    with closing(wb.widgets.ControlsPanel(session, DATA)) as panel:
        panel._perform("test_rates")
        shown = panel.content["rates"]
        assert (shown["testing"], shown["suggestion"]) == (False, expected.suggestion)
        assert [loss for _, loss, _ in shown["points"]] == expected.losses.tolist()
        panel._perform("close_rates")
        assert (panel.content["rates"], session.step_count) == (None, 0)
