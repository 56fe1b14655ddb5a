import numpy as np
import pytest
from onnx.helper import make_node as node

import workbench as wb
from tests.support import floats, make_proto, small_batch, small_classifier
from workbench.widgets import DiagnosisPanel


def echoed(bench):
    return eval(bench._workspace.echo, {"wb": wb, "bench": bench})


def test_a_run_that_diverges_shows_its_diagnosis_and_the_ways_out_work(opened):
    model = wb.nn.sequential((6,), [wb.nn.Dense(9), wb.nn.ReLU(), wb.nn.Dense(6)])
    session = wb.TrainingSession(model, loss="mse", optimizer=wb.SGD(lr=0.5))
    bench = opened(wb.Workbench(session, (floats(64, 6), 20 * floats(64, 6))))
    workspace, panel = bench._workspace, bench._panels[DiagnosisPanel]
    workspace.select_node("relu1")
    bench.runner.start(steps=500)
    with pytest.raises(wb.WorkbenchError) as caught:
        bench.runner.wait()
    workspace.settle()
    assert (workspace.page, workspace.selection.node) == ("Diagnosis", "dense1")
    assert caught.value.node == "dense1"
    refusal = panel.content["refusal"]
    assert (refusal["cause"], refusal["step"]) == (caught.value.cause, session.step_count)
    assert len(panel.content["result"]["nodes"]["rows"]) == 3
    assert np.isfinite(session.get_contiguous_parameters()).all()

    panel._perform("slow_down", rate=refusal["rate"])
    assert session.learning_rate == 0.05
    panel._perform("go_back")
    assert (session.step_count, session.learning_rate) == (0, 0.05)
    bench.runner.step(50)
    workspace.settle()
    assert "refusal" not in panel.content


def test_a_model_that_cannot_be_trained_is_searched_through_all_its_samples(opened):
    x = floats(300, 3, low=1, high=2)
    x[290, 1] = -1
    nodes = [node("Identity", ["x"], ["a"], "first"), node("Log", ["a"], ["y"], "log")]
    bench = opened(wb.Workbench(wb.load(make_proto(nodes, {"x": x}, ["y"], free=1)), x))
    bench._workspace.show("Diagnosis")
    bench._workspace.settle()
    panel = bench._panels[DiagnosisPanel]
    panel._perform("check")
    assert bench._workspace.selection.node == echoed(bench).node == "log"
    assert panel.content["result"]["verdict"].startswith(echoed(bench).cause)


def test_each_measurement_is_what_its_line_of_python_gives(opened, tmp_path):
    model = small_classifier()
    model.with_parameters({"dense2.bias": [1, 2, 3]}).save(path := tmp_path / "it's.onnx")
    bench = opened(wb.Workbench(model, small_batch(100)))
    bench._workspace.show("Diagnosis")
    bench._workspace.settle()
    panel = bench._panels[DiagnosisPanel]
    panel._perform("view", view="compare")
    panel._perform("compare")
    assert "agree" in echoed(bench).verdict == panel.content["result"]["verdict"]
    panel._perform("compare", path=str(path))
    assert "'dense2'" in echoed(bench).verdict == panel.content["result"]["verdict"]
    assert bench._workspace.selection.node == "dense2"

    shown = panel.content
    panel._perform("compare", path=str(tmp_path / "absent.onnx"))
    assert "no file" in panel.notice["text"]
    panel._perform("tolerance", text="nan")
    assert "must be a number" in panel.notice["text"]
    assert panel.content == shown

    panel._perform("view", view="profile")
    panel._perform("profile", training=True)
    nodes = {row["node"] for row in panel.content["result"]["nodes"]["rows"]}
    assert "optimizer" in nodes == {row.node for row in echoed(bench)}
    assert bench.session.step_count == 0
