import numpy as np
import pytest

import workbench as wb
from tests.support import floats, oracle, state_of
from workbench import nn

pytestmark = pytest.mark.usefixtures("here")

X = floats(64, 32)
DATA = X, X[:, :3].argmax(1)
MODEL = nn.sequential((32,), [nn.Dense(32), nn.Dense(3)])


@pytest.fixture(autouse=True)
def _needs_the_tools():
    oracle()


def rows(files):
    return {row["cells"][0]: row["cells"][1:] for row in files.content["quantizing"]["rows"]}


def test_a_candidate_is_chosen_trained_and_exported_while_the_session_stays(opened):
    weight = np.array(MODEL.parameters["dense2.weight"].value)
    weight[:, 0] = 3  # which leaves the other numbers in its row few levels
    quiet = {"dense1.weight": np.sign(floats(32, 32)) * (np.arange(32) > 0)[:, None] / 8}
    model = MODEL.with_parameters({"dense2.weight": weight, **quiet})
    files = opened(wb.widgets.FilesPanel(model, DATA))
    workspace = files._workspace
    before = state_of(workspace.session)
    files._perform("compare")
    assert len(rows(files)) == 6
    assert rows(files)["original"][1] == f"{workspace.session.evaluate(DATA)['accuracy']:.1%}"

    files._perform("epochs", text="30")
    for name in ("int4-blocks", "int4-static"):
        files._perform("choose", name=name)
        assert files.content["quantizing"]["layers"][0][0] == "dense2"
        files._perform("train")
        assert float(rows(files)[f"{name}, trained"][2]) < float(rows(files)[name][2])
    files._perform("write", kind="quantized")
    assert workspace.echo == "bench.quantized.save('quantized.onnx')"
    loss = wb.TrainingSession(wb.load("quantized.onnx")).evaluate(DATA)["loss"]
    assert f"{loss:#.4g}" == rows(files)["int4-static, trained"][2]
    assert state_of(workspace.session) == before

    error = rows(files)["int4-static"][3]
    files._perform("keep", node="dense2")
    assert files.content["quantizing"]["chosen"] == "int4-static"
    assert "dense2" not in dict(files.content["quantizing"]["layers"])
    assert float(rows(files)["int4-static"][3][:-1]) < float(error[:-1]) / 3
    workspace.runner.step()
    workspace.settle()
    assert "have changed since" in files.content["quantizing"]["note"]


def test_a_qdq_model_trains_in_the_dashboard_and_is_not_quantised_again(opened):
    bench = opened(wb.Workbench(MODEL.quantize("int8", data=X), DATA))
    bench.runner.step()
    bench._workspace.select_node("dense2")
    assert bench._workspace.selection.parameter == "dense2.weight"
    files = bench._panels[wb.widgets.FilesPanel]
    for command, details, message in [
        ("compare", {}, "quantised already"),
        ("train", {}, "choose a candidate"),
        ("write", {"kind": "quantized"}, "choose one"),
    ]:
        files._perform(command, **details)
        assert files.notice["error"]
        assert message in files.notice["text"]
