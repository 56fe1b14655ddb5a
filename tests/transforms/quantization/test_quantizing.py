import logging
import sys

import numpy as np
import pytest

import workbench as wb
from tests.support import floats, parse
from workbench import nn
from workbench.data.owners import graph_of

X = floats(24, 32)
MLP = nn.sequential((32,), [nn.Dense(64), nn.ReLU(), nn.Dense(3)])
FORMS = [("float16", None), ("int8", None), ("int4", None), ("int8", X), ("int4", X)]


def relative(a, b):
    return np.linalg.norm(a - b) / np.linalg.norm(b)


def stored_as(model):
    graph = graph_of(model)
    floats_ = [str(x.dtype) for x in graph.parameters.values() if x.ndim > 1]
    return sorted(
        [*floats_, *(x.code_type for x in graph.quantized_weights.values() if x.shape[1:])]
    )


@pytest.mark.parametrize(
    ("form", "code_type", "error"),
    [
        *zip(
            FORMS,
            ["float16", "int8", "uint4", "int8", "int4"],
            [2e-3, 0.03, 0.2, 0.03, 0.2],
            strict=True,
        )
    ],
)
def test_each_form_stays_close_and_runs_in_onnxruntime(form, code_type, error, shipped):
    small = MLP.quantize(form[0], data=form[1])
    assert stored_as(small) == [code_type] * 2
    assert (small.inputs, small.outputs) == (MLP.inputs, MLP.outputs)
    assert 0 < relative(small.run(X)["output"], MLP.run(X)["output"]) < error
    shipped(small, {"input": X}, small.run(X), 2e-2)


@pytest.mark.parametrize(("kind", "data"), FORMS)
def test_a_named_node_stays_in_float(kind, data):
    small = MLP.quantize(kind, data=data, keep_float="*2")
    assert stored_as(small).count("float32") == 1
    (kept,) = (x.value for x in small.parameters.values() if x.value.ndim > 1 and 3 in x.shape)
    assert sorted(kept.ravel()) == sorted(MLP.parameters["dense2.weight"].value.ravel())


@pytest.mark.parametrize("kind", ["float16", "int8"])
def test_the_result_knows_its_data_and_scales_features_that_float16_cannot_hold(kind):
    names = [f"f{index}" for index in range(32)]
    raw = wb.data.Dataset(1e6 + 1e3 * X, np.array(list("abc") * 8), feature_names=names)
    model = wb.TrainingSession(MLP).to_model(data=raw.standardized())
    small = model.quantize(kind, data=raw.standardized() if kind == "int8" else None)
    assert (small.feature_names, small.class_names) == (names, ["a", "b", "c"])
    assert small._schema == model._schema
    assert relative(small.run(raw.x)["output"], model.run(raw.x)["output"]) < 0.03


def test_batch_norms_and_transposes_are_folded_in_an_old_file_of_a_fixed_batch(shipped):
    text = """(float[2, 3, 5, 5] x) => (float[2, 4] y) {
        c = Conv(x, k)  n = BatchNormalization<epsilon = 0.5>(c, scale, shift, mean, variance)
        r = Relu(n)  f = Flatten(r)  t = Transpose(w)  y = MatMul(f, t) }"""
    norm = {name: floats(6, seed=i) for i, name in enumerate(["scale", "shift", "mean"])}
    weights = {"k": floats(6, 3, 3, 3), "w": floats(4, 54), "variance": floats(6, low=0.1, high=2)}
    model, x = wb.load(parse(text, 9, **norm, **weights)), floats(5, 3, 5, 5)
    small = model.quantize("int8", data=x)
    assert not small.parameters
    assert relative(small.run(x[:2])["y"], model.run(x[:2])["y"]) < 0.03
    proto = shipped(small, {"x": x[:2]}, small.run(x[:2]), 2e-2)
    assert not {"BatchNormalization", "Transpose"} & {node.op_type for node in proto.graph.node}


def test_every_form_of_data_calibrates_alike():
    y = np.zeros(24, int)
    forms = [(X, y), {"input": X, "labels": y}, wb.data.Dataset(X, y), [X[:9], X[9:]], iter([X])]
    forms += [[(X[:9], y[:9]), (X[9:], y[9:])], lambda: iter([(X, y)])]
    expected = MLP.quantize("int8", data=X).run(X)["output"]
    for data in forms:
        np.testing.assert_allclose(
            MLP.quantize("int8", data=data).run(X)["output"], expected, atol=1e-6
        )


def test_one_scale_for_each_tensor_can_be_asked_for():
    for per_channel, grouping in [(True, "per channel"), (False, "")]:
        small = MLP.quantize("int4", data=X, per_channel=per_channel)
        assert {x.grouping for x in graph_of(small).quantized_weights.values()} == {grouping}


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("int3", {}, "Did you mean 'int8'"),
        ("float16", {"data": X}, "Leave out data"),
        ("int8", {"per_channel": False}, "Pass data"),
        ("int8", {"keep_float": "dens1"}, "dense1"),
        ("int4", {"keep_float": "*"}, "Keep fewer nodes"),
        ("int8", {"data": X[:, :5]}, "the model takes"),
        ("int8", {"data": X[:0]}, "no samples"),
        ("int8", {"data": X * np.nan}, "NaN"),
        ("int8", {"data": "data.csv"}, "workbench.data.load"),
    ],
)
def test_what_cannot_work_is_refused(kind, options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        MLP.quantize(kind, **options)


def test_a_model_is_quantised_only_once():
    with pytest.raises(wb.WorkbenchError, match="quantised already"):
        MLP.quantize("int8").quantize("int4")


def test_it_leaves_logging_alone_and_says_how_to_get_the_tools(monkeypatch):
    monkeypatch.setattr(logging.getLogger(), "handlers", [])
    MLP.quantize("int8")
    assert not logging.getLogger().handlers
    monkeypatch.setitem(sys.modules, "onnxruntime.quantization", None)
    with pytest.raises(wb.WorkbenchError, match="pip install onnxruntime"):
        MLP.quantize("int8")
