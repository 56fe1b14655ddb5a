"""A verdict covers all values and rows, or says what it covers, and when it is out of date."""

import numpy as np
import pytest
from onnx.helper import make_node as node

import workbench as wb
from tests.support import floats, make_proto, small_batch, small_classifier
from workbench.widgets import BuffersPanel, ControlsPanel, DiagnosisPanel, NodePanel


def logarithm(x, free=1):
    return wb.load(make_proto([node("Log", ["x"], ["y"], "log")], {"x": x}, ["y"], free=free))


def test_node_counts_every_value_of_a_large_weight(opened):
    session = wb.TrainingSession(wb.nn.sequential((1000,), [wb.nn.Dense(1000)]))
    weight = session.get_parameters()["dense1.weight"]
    weight[123, 400:409], weight[7, 7] = np.nan, 50
    session.load_parameters({"dense1.weight": weight})
    shown = opened(NodePanel(session)).content["picture"]["statistics"]
    assert (shown["not_finite"], shown["maximum"], shown["sampled"]) == (9, 50, 0)


@pytest.mark.parametrize(("row", "fixed"), [(1, False), (4321, False), (4998, True)])
def test_the_check_selects_the_very_row_though_it_was_not_among_the_samples(
    opened, monkeypatch, row, fixed
):
    monkeypatch.setattr("workbench.analysis.samples._MAX_UNLABELLED", 2048)
    x = floats(5000, 3, low=1, high=2)
    x[row, 1] = -1
    panel = opened(DiagnosisPanel(logarithm(x[:48], free=not fixed), x))
    workspace, shown = panel._workspace, opened(NodePanel(panel))
    assert row not in workspace.samples.rows
    panel._perform("check")
    assert panel.content["result"]["scope"] == f"Sample {row:,}, the first that fails"
    np.testing.assert_array_equal(workspace.sample()["x"][0], x[row])
    assert shown.content["sample"]["row"] == row
    assert shown.content["picture"]["statistics"]["not_finite"] == 1


def test_the_check_covers_training_and_validation_data(opened):
    model = wb.nn.sequential((2,), [wb.nn.Dense(2)])
    train, test = ((floats(n, 2), np.arange(n) % 2) for n in (300, 2100))
    panel = opened(DiagnosisPanel(model, train, test))
    panel._perform("check")
    scope = "All 2,100 validation samples and all 300 training samples, at step 0"
    assert panel.content["result"]["scope"] == scope

    train[0][200] = 3e38
    model = model.with_parameters({"dense1.weight": np.ones((2, 2))})
    panel = opened(DiagnosisPanel(model, train, test))
    panel._perform("check")
    assert panel.content["result"]["scope"].startswith("Training sample 200, the first")
    assert panel._workspace.selection.sample == 0


def test_results_are_out_of_date_once_the_parameters_change(opened):
    panel = opened(DiagnosisPanel(small_classifier(), small_batch()))
    panel._perform("compare")
    panel._perform("profile", training=False)
    panel._perform("check")
    assert panel.content["result"]["verdict"] == "No NaN and no infinity."
    assert not panel.content["result"]["outdated"]
    panel._workspace.session.load_parameters({"dense2.bias": [0, np.nan, 0]})
    panel._settle()
    assert panel.content["result"]["verdict"] is None
    panel._perform("tolerance", text="0.5")
    for view in ("compare", "profile", "numbers"):
        panel._perform("view", view=view)
        assert panel.content["result"]["outdated"]
    panel._perform("check")
    assert panel.content["result"]["harmful"]
    assert not panel.content["result"]["outdated"]


def test_the_paused_validation_numbers_are_those_of_evaluate(opened):
    model, test = wb.nn.sequential((2,), [wb.nn.Dense(2)]), wb.data.moons(samples=5000)
    panel = opened(ControlsPanel(model, wb.data.moons(), test))
    for _ in range(2):
        panel._perform("step")
        results = panel._workspace.runner.evaluate()
        shown = panel.content["validation_loss"], panel.content["validation_accuracy"]
        assert shown == pytest.approx((results["loss"], results["accuracy"]), rel=1e-6)


def test_data_that_came_alone_is_not_called_training_data(opened):
    session = wb.TrainingSession(wb.nn.sequential((2,), [wb.nn.Dense(2)]))
    data = wb.data.moons(samples=5000)
    batches = [{"input": data.x, "labels": data.y}] * 2
    for given, basis in [
        ((data,), "2,048 of 5,000 samples"),
        ((data, wb.data.moons(samples=50)), "50 validation samples"),
        ((batches,), "the first 5,000 samples"),
    ]:
        assert opened(BuffersPanel(session, *given)).content["basis"] == f"Losses on {basis}"


def test_a_long_table_has_pages_and_prints_whole():
    nodes = [node("Neg", [f"v{i}"], [f"v{i + 1}"], f"n{i}.") for i in range(450)]
    table = wb.load(make_proto(nodes, {"v0": floats(2)}, ["v450"])).summary()

    def listed(text):
        return [i for i in range(450) if f"n{i}." in text]

    assert listed(repr(table)) == list(range(200))
    assert "page 1 of 3" in repr(table)
    assert listed(table.page(3)._repr_html_()) == list(range(400, 450))
    assert listed(str(table)) == list(range(450))
    with pytest.raises(wb.WorkbenchError, match="The last is 3"):
        table.page(4)
