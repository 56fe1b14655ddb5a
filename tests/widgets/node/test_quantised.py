import numpy as np
from onnx.helper import make_node as node

import workbench as wb
from tests.support import floats, make_proto

X = floats(8, 4)


def test_a_dynamically_quantised_model_opens_and_trains_its_floats(opened):
    nodes = [
        node("DynamicQuantizeLinear", ["x"], ["levels", "step", "zero"]),
        node("Mul", ["step", "w_scale"], ["scale"]),
        node("MatMulInteger", ["levels", "w", "zero"], ["sums"], "product"),
        node("Cast", ["sums"], ["wide"], to=1),
        node("Mul", ["wide", "scale"], ["scaled"]),
        node("Add", ["scaled", "bias"], ["y"]),
    ]
    tensors = {
        "w": np.arange(12, dtype=np.int8).reshape(4, 3),
        "w_scale": np.float32([0.011, 0.02, 0.017]),
        "bias": floats(3),
    }
    model = wb.load(make_proto(nodes, {"x": X}, ["y"], tensors, free=1))
    assert list(model.parameters) == ["bias"]
    bench = opened(wb.Workbench(model, (X, np.arange(8) % 3)))
    bench.runner.step()
    assert (bench.session.parameters["bias"].value != tensors["bias"]).all()
    assert opened(wb.widgets.PredictionsPanel(bench)).content["accuracy"] is not None
