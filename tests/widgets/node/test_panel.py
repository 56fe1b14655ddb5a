import numpy as np
import pytest

import workbench as wb
from tests.analysis.graphs import parsed
from workbench.widgets import NodePanel

LAYERS = [wb.nn.Conv2d(4, 3, stride=2), wb.nn.ReLU(), wb.nn.Flatten(), wb.nn.Dense(3)]
MODEL = wb.nn.sequential((1, 9, 9), LAYERS)
DATA = np.random.default_rng(0).normal(size=(8, 1, 9, 9)).astype(np.float32), np.arange(8) % 3


def assert_shows(panel, tensor):
    shown = panel.content["picture"]["statistics"]
    expected = tensor.min(), tensor.max(), tensor.mean()
    found = shown["minimum"], shown["maximum"], shown["mean"]
    assert found == pytest.approx(expected, rel=1e-3, abs=1e-6)


def test_it_shows_what_its_echo_gives_for_the_chosen_sample(opened):
    bench = opened(wb.Workbench(MODEL, DATA))
    panel = bench._panels[NodePanel]
    assert ["strides", "[2, 2]"] in panel.content["attributes"]
    assert panel.content["picture"]["heat_map"]["caption"] == "4 maps, 4 × 4 each"

    panel._perform("go_to", row="5")
    assert panel.content["sample"] == {"index": 5, "row": 5, "last": 7, "count": 8, "label": "2"}
    assert_shows(panel, MODEL.run(DATA[0][5:6], "conv1")["conv1"])
    assert_shows(panel, eval(bench._workspace.echo)["conv1"])
    panel._perform("quantity", quantity="gradients")
    assert_shows(panel, eval(bench._workspace.echo)["conv1"])

    panel._perform("tensor", index=1)
    bench.session.train_step(bench.sample)
    assert_shows(panel, bench.session.parameters["conv1.weight"].grad)
    assert_shows(panel, eval(bench._workspace.echo)["conv1.weight"])
    panel._perform("quantity", quantity="values")
    assert_shows(panel, eval(bench._workspace.echo))


def test_activations_follow_the_parameters(opened):
    panel = opened(NodePanel(MODEL, DATA))
    panel._workspace.session.load_parameters({"conv1.weight": np.zeros((4, 1, 3, 3))})
    panel._workspace.settle()
    assert_shows(panel, MODEL.parameters["conv1.bias"].value)


@pytest.mark.parametrize(("index", "words"), [("8", "no sample 8"), ("first", "whole number")])
def test_a_sample_that_is_not_there_is_refused(opened, index, words):
    panel = opened(NodePanel(MODEL, DATA))
    panel._perform("go_to", row=index)
    assert words in panel.notice["text"]
    assert panel.content["sample"]["index"] == 0


def test_without_data_it_shows_weights_and_inferred_shapes(opened):
    panel = opened(NodePanel(MODEL))
    assert_shows(panel, MODEL.parameters["conv1.weight"].value)
    assert panel.content["tensors"][-1] == ["output", "conv1", "float32 (batch, 4, 4, 4)"]
    panel._perform("tensor", index=3)
    assert panel.content["picture"] == {"hint": "Activations need data to run on."}


def test_a_model_that_does_not_train_shows_integers_constants_and_text(opened):
    model = parsed(
        """g (float[2, 3] x) => (string[2, 3] y) <float scale = {0.5}> {
            [quantise] q = QuantizeLinear(x, scale) [spell] y = Cast<to = 8>(q) }"""
    )
    panel = opened(NodePanel(model, np.float32([[1, 2, 3], [4, 5, 6]])))
    panel._perform("sample", index=1)
    assert ["constant", "scale", "float32 0.5"] in panel.content["tensors"]
    assert_shows(panel, np.array([8, 10, 12]))
    panel._perform("node", name="spell")
    assert panel.content["picture"]["hint"].startswith("[8, 10, 12")
    panel._perform("quantity", quantity="gradients")
    assert "does not train" in panel.content["picture"]["hint"]


def test_a_sample_is_known_by_its_row_though_only_some_are_kept(opened):
    data = wb.data.moons(samples=10_000)
    panel = opened(wb.widgets.NodePanel(wb.nn.sequential((2,), [wb.nn.Dense(2)]), data))
    panel._perform("go_to", row="9,999")
    sample = panel.content["sample"]
    assert sample["row"] == sample["last"] == 9_999 > sample["count"]
    np.testing.assert_array_equal(panel._workspace.sample()["input"], data.x[-1:])
