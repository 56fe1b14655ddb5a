import pytest

import workbench as wb
from tests.support import assert_close, small_batch, small_classifier
from workbench.analysis.probe import Probe
from workbench.backends.interface import Timing


def test_the_steps_of_a_node_add_up_and_a_fused_node_keeps_its_arithmetic(monkeypatch):
    steps = [("dense1", "a", True, 1), ("optimizer", "b", True, 5), ("dense1", "c", False, 2)]
    session = wb.TrainingSession(small_classifier())
    monkeypatch.setattr(session._trainer, "profile", lambda _: [Timing(*step) for step in steps])
    rows = wb.analysis.profile_nodes(session, small_batch(), training=True).rows
    assert rows[:3] == [
        ("optimizer", "", 5, 5 / 8, None, True),
        ("dense1", "Gemm", 3, 3 / 8, 8 * 9 * (2 * 6 + 1), False),
        ("tanh1", "Tanh", 0, 0, 8 * 9, True),
    ]


def test_a_model_is_profiled_without_data_but_not_in_training():
    layers = [wb.nn.Dense(500), wb.nn.Tanh(), wb.nn.Dense(10)]  # far above the clock's resolution
    profile = wb.analysis.profile_nodes(wb.nn.sequential((784,), layers))
    assert {row.node for row in profile} >= {"dense1", "tanh1", "dense2"}
    assert sum(row.share for row in profile) == pytest.approx(1)
    with pytest.raises(wb.WorkbenchError, match="TrainingSession"):
        wb.analysis.profile_nodes(small_classifier(), small_batch(), training=True)


def test_profiling_leaves_no_executable_with_the_first_parameters_baked_in():
    session, batch = wb.TrainingSession(small_classifier()), small_batch()
    (probe := Probe(session)).profile(batch)
    session.step(batch)
    assert_close(probe.values(batch, None)["output"], session.predict(batch)["output"])
