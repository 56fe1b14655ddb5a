import json

import numpy as np

import workbench as wb
from tests.support import floats, make_proto, node
from workbench.widgets import GraphPanel, NodePanel, ParametersPanel


def packed_model():
    """Each byte holds the codes 0 and 15, which stand for -8 and 7 steps."""
    layer = node("MatMulNBits", ["x", "onnx::MatMul_7_Q4", "s"], ["h"], K=64, N=3, block_size=32)
    layer.domain, layer.name = "com.microsoft", "/up/MatMul_Q4"
    weights = {
        "onnx::MatMul_7_Q4": np.full((3, 2, 16), 0xF0, np.uint8),
        "s": np.full((3, 2), 0.5, np.float32),
        "bias": floats(3),
    }
    nodes = [layer, node("Add", ["h", "bias"], ["y"])]
    return wb.load(make_proto(nodes, {"x": floats(4, 64)}, ["y"], weights, free=1))


def extremes(panel):
    statistics = panel.content["picture"]["statistics"]
    return statistics["minimum"], statistics["maximum"]


def test_all_panels_show_the_numbers_and_how_they_are_stored(opened):
    graph = opened(GraphPanel(packed_model(), (floats(4, 64), np.arange(4) % 3)))
    inspector, parameters = opened(NodePanel(graph)), opened(ParametersPanel(graph))
    name, stored = "onnx::MatMul_7_Q4", "int4 (64, 3), blocks of 32"
    (box,) = [box for box in json.loads(graph.drawing)["boxes"] if name in box["parameters"]]
    assert box["lines"][1:] == [["weight", stored]]
    assert parameters.content["editable"]

    graph._perform("select", key=box["key"], parameter=name)
    assert inspector.content["tensors"][inspector.content["tensor"]] == ["weight", name, stored]
    assert extremes(inspector) == extremes(parameters) == (-4, 3.5)
    assert parameters._tensors[-1] == (name, "(64, 3)", 192, "up.weight", "int4, blocks of 32")
    assert (parameters.content["editable"], parameters.content["quantities"]) == (False, ["values"])

    inspector._perform("tensor", index=1)
    bench = type("Bench", (), {"session": graph._workspace.session})
    assert eval(graph._workspace.echo, {"wb": wb, "bench": bench}).shape == (64, 3)
    inspector._perform("quantity", quantity="gradients")
    assert inspector.content["picture"]["hint"] == "A quantised weight has no gradient."


def test_a_layer_shows_the_weight_behind_its_dequantize_linear(opened):
    nodes = [node("DequantizeLinear", ["w", "s"], ["v"]), node("Conv", ["x", "v"], ["y"])]
    nodes[1].name = "conv"
    weights = {"w": np.arange(18, dtype=np.int8).reshape(2, 1, 3, 3), "s": np.float32(0.5)}
    inspector = opened(
        NodePanel(wb.load(make_proto(nodes, {"x": floats(1, 1, 4, 4)}, ["y"], weights)))
    )
    inspector._perform("node", name="conv")
    assert extremes(inspector) == (0, 8.5)
    caption = inspector.content["picture"]["heat_map"]["caption"]
    assert caption == "2 filters, 3 × 3 each; trains in float, and is rounded to int8"
    assert extremes(opened(ParametersPanel(inspector))) == (0, 8.5)


def test_a_weight_folds_into_its_layer_and_has_a_tab():
    nodes = [node("DequantizeLinear", ["w", "s"], ["v"]), node("MatMul", ["x", "v"], ["y"])]
    nodes[0].name, nodes[1].name = "w_DequantizeLinear", "/dense/MatMul"
    nodes.append(node("Relu", ["y"], ["z"]))
    weights = {"w": np.ones((2, 3), np.int8), "s": np.float32(0.5)}
    model = wb.load(make_proto(nodes, {"x": floats(1, 2)}, ["z"], weights))
    bench = wb.Workbench(model)
    try:
        parts = bench._panels[GraphPanel]._folding.tree.parts
        assert [part.all_parameters() for part in parts if part.name == "dense"] == [{"w": (2, 3)}]
        assert ParametersPanel in bench._panels
    finally:
        bench.close()
