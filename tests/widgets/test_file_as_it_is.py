import json

import numpy as np
import pytest

import workbench as wb
from tests.analysis.graphs import parsed
from tests.support import floats
from workbench.analysis.diagnosis.differences import distance
from workbench.analysis.tensors import distributions, heat_maps
from workbench.display.names import shorten
from workbench.widgets import GraphPanel, NodePanel

FIXED = """g (float[2, 2, 3] x) => (float[2, 6] y) <float[3, 3] w = {1, 2, 3, 4, 5, 6, 7, 8, 9}> {
    two = Constant<value = int64[1] {2}>() six = Constant<value = int64[1] {6}>()
    h = MatMul(x, w) shape = Concat<axis = 0>(two, six) flat = Reshape(h, shape) y = Relu(flat) }"""
DATA = floats(8, 2, 3), np.arange(8) % 6


def boxes(panel):
    return {box["name"]: box for box in json.loads(panel.drawing)["boxes"]}


def test_a_fixed_batch_shows_as_the_file_has_it_while_a_free_one_trains(opened):
    model = parsed(FIXED)
    graph = opened(GraphPanel(model, DATA))
    node, session = opened(NodePanel(graph)), graph._workspace.session
    assert session._graph.batch_axes.size is None
    assert graph.drawing == opened(GraphPanel(parsed(FIXED), DATA[0])).drawing
    assert "(2, 2, 3)" in [arrow["text"] for arrow in json.loads(graph.drawing)["arrows"]]
    assert not wb.analysis.compare(session, model).graph.rows

    graph._perform("select", key=boxes(graph)["Relu_5"]["key"])
    assert node.content["tensors"][-1] == ["output", "y", "float32 (2, 6)"]
    sample = graph._workspace.sample()
    largest = wb.analysis.node_activations(session, "Relu_5", sample)["y"].max()
    assert node.content["picture"]["statistics"]["maximum"] == pytest.approx(largest)
    graph._perform("select", key=boxes(graph)["Concat_3"]["key"])
    assert "fixed batch size" in node.content["picture"]["hint"]


def test_an_input_is_found_and_shows_its_type_and_values(opened):
    graph = opened(GraphPanel(wb.nn.sequential((2, 3), [wb.nn.Flatten(), wb.nn.Dense(6)]), DATA))
    node = opened(NodePanel(graph))
    assert boxes(graph)["input"]["lines"] == [["input", "float32"]]
    graph._perform("search", text="input")
    graph._perform("next", step=1)
    assert graph.content["selected"] == boxes(graph)["input"]["key"]
    assert node.content["operator"] == "Input"
    assert ["type", "float32 (batch, 2, 3)"] in node.content["attributes"]
    assert node.content["picture"]["statistics"]["maximum"] == DATA[0][0].max()
    node._perform("node", name="dense1")
    assert node.content["operator"] == "Gemm"


def test_integer_weights_count_and_show_as_weights(opened):
    model = parsed(
        """g (uint8[1, 2] x) => (int32[1, 3] y)
        <int8[2, 3] w = {1, 2, 3, 4, 5, -6}, int8[3] zero = {0, 0, 0}, int64[2] shape = {1, 3}> {
            [product] h = MatMulInteger(x, w, , zero) y = Reshape(h, shape) }"""
    )
    assert model.summary().total_parameters == 6
    assert "6 parameters" in repr(model)
    assert wb.analysis.measure_nodes(model, "parameters")["product"] == 6
    graph = opened(GraphPanel(model))
    node = opened(NodePanel(graph))
    assert boxes(graph)["product"]["lines"][1:] == [["w", "int8 (2, 3)"]]
    graph._perform("select", key=boxes(graph)["product"]["key"], parameter="w")
    assert node.content["tensors"][node.content["tensor"]] == ["weight", "w", "int8 (2, 3)"]
    assert node.content["picture"]["statistics"]["minimum"] == -6


@pytest.mark.parametrize("mask", [np.finfo(np.float32).min, -1e9, -1e4])
def test_a_mask_sets_no_scale(mask):
    scores = np.float32([[1, -2, mask], [0.5, 2, mask]])
    levels, limit, *_ = heat_maps.as_matrix(scores)
    assert (limit, levels[0].tolist()) == (2, [63, -126, -126])
    assert distributions.histogram(scores, distributions.statistics(scores))[:2] == (-2, 2)
    assert "off the scale" in distributions.mask_note(scores)
    assert distance(scores, scores * np.float32([2, 2, 1]))[0] == pytest.approx(0.5)
    model = parsed("g (float[2, 3] x) => (float[2, 3] y) { [copy] y = Identity(x) }")
    assert wb.analysis.measure_nodes(model, "activations", scores)["copy"] == 4


def test_large_values_of_both_signs_are_no_mask():
    weights = np.float32([[-1e9, 5e8, 1]])
    assert heat_maps.as_matrix(weights).limit == 1e9
    assert not distributions.mask_note(weights)


@pytest.mark.parametrize(
    ("name", "longest", "short"),
    [
        ("/encoder/layer.11/attention/self/query/MatMul", 30, "/encoder/…11/…query/MatMul"),
        ("/encoder/layer.11/attention/self/query/MatMul", 20, "…11/…query/MatMul"),
        ("block_1234567_of_a_long_name_7654321", 24, "block_…long_name_7654321"),
        ("some_long_name_123456789012", 15, "some_…"),
        ("short/name", 24, "short/name"),
    ],
)
def test_a_long_name_keeps_its_end_and_cuts_no_number(name, longest, short):
    assert shorten(name, longest) == short
