import numpy as np
import onnx
import pytest
from onnx.helper import make_node as node
from onnx.reference import ReferenceEvaluator

import workbench as wb
from tests.support import floats, make_proto, oracle, small_batch, small_classifier

quantization = oracle("onnxruntime.quantization")

nn = wb.nn
X = floats(8, 1, 8, 8)


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self.batches = iter([{"input": X}])

    def get_next(self):
        return next(self.batches, None)


def relative(a, b):
    return np.linalg.norm(a - b) / max(np.linalg.norm(a), np.linalg.norm(b))


def static(source, target, **options):
    quantization.quantize_static(source, target, Calibration(), **options)


AS_OPERATORS = {
    "quant_format": quantization.QuantFormat.QOperator,
    "activation_type": quantization.QuantType.QUInt8,
}
QUANTISERS = {
    "dynamic": quantization.quantize_dynamic,
    "qdq": static,
    "operators": lambda *paths, **options: static(
        *paths, op_types_to_quantize=["Conv", "Relu"], **AS_OPERATORS, **options
    ),
}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    layers = [nn.Conv2d(4, 3), nn.ReLU(), nn.Flatten(), nn.Dense(8), nn.ReLU(), nn.Dense(8)]
    path = tmp_path_factory.mktemp("models") / "float.onnx"
    nn.sequential((1, 8, 8), [*layers, nn.Softmax()]).save(path)
    return path


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("kind", QUANTISERS)
def test_a_quantised_model_differs_by_rounding_only_from_its_first_layer_on(
    source, tmp_path, kind, per_channel
):
    QUANTISERS[kind](source, path := tmp_path / "quantised.onnx", per_channel=per_channel)
    # Not onnxruntime, whose 8-bit products saturate on some processors.
    outputs = (
        ReferenceEvaluator(str(model)).run(None, {"input": X})[0] for model in (source, path)
    )
    expected = relative(*outputs)
    for first, second in ((source, path), (path, source)):
        found = wb.analysis.compare(first, second, X)
        weights = {row.name: row for row in found.weights}
        assert weights.keys() == wb.load(source).parameters.keys()
        assert weights["conv1.weight"].relative > 0
        assert max(row.relative for row in [*found.weights, *found.activations]) < 0.03
        assert found.first_divergence.node.startswith("conv1")
        assert found.activations.rows[-1].name == "output"
        assert found.activations.rows[-1].relative == pytest.approx(expected, rel=0.2)
        assert any("Quantize" in row.what for row in found.graph)
        assert not any(row.what.startswith("weight") for row in found.graph)


@pytest.mark.parametrize("per_channel", [False, True])
def test_dense_layers_that_became_qgemm_are_compared_too(source, tmp_path, per_channel):
    path = tmp_path / "quantised.onnx"
    static(source, path, per_channel=per_channel, **AS_OPERATORS)
    assert {"QGemm", "QLinearSoftmax"} <= {each.op_type for each in onnx.load(path).graph.node}
    found = wb.analysis.compare(source, path, X)
    assert {row.name for row in found.weights} == wb.load(source).parameters.keys()
    assert found.activations.rows[-1].name == "output"
    assert 0 < max(row.relative for row in [*found.weights, *found.activations]) < 0.03


@pytest.mark.parametrize("options", [{}, AS_OPERATORS])
def test_a_quantised_classifier_is_explained_by_occlusion_and_read_as_probabilities(
    source, tmp_path, options
):
    static(source, path := tmp_path / "quantised.onnx", **options)
    model = wb.load(path)
    found = wb.analysis.saliency_map(model, X)
    assert (found.method, found.values.any()) == ("occlusion", True)
    confidence = wb.analysis.predict(model, X).confidence
    assert confidence == pytest.approx(model.run(X)["output"].max(1), abs=0.01)


def test_the_first_divergence_is_where_a_weight_was_changed_even_if_all_names_differ(
    source, tmp_path
):
    model = wb.load(source)
    changed = model.with_parameters({"dense1.bias": np.ones(8)})
    changed.save(path := tmp_path / "changed.onnx")
    renamed = wb.load(onnx.compose.add_prefix(onnx.load(path), "other/"))
    values = (each.run(X, "dense1")["dense1"] for each in (model, changed))
    expected = pytest.approx(relative(*values), rel=1e-4)
    for second in (changed, renamed):
        found = wb.analysis.compare(model, second, X)
        assert found.first_divergence[:3] == ("dense1", "dense1", expected)
        assert [row.name for row in found.weights if row.relative] == ["dense1.bias"]
        assert len(found.activations) == 7
    assert wb.analysis.compare(model, changed, X, tolerance=2).first_divergence is None
    assert "made up" in wb.analysis.compare(model, changed).verdict


def test_a_session_is_compared_with_its_start():
    session = wb.TrainingSession(small_classifier(), trainable="dense2.*")
    assert wb.analysis.compare(session, None, small_batch()).first_divergence is None
    session.step(small_batch())
    found = wb.analysis.compare(session, None, small_batch(), tolerance=0)
    assert (found.first_divergence.node, len(found.graph)) == ("dense2", 0)
    with pytest.raises(wb.WorkbenchError, match="second one"):
        wb.analysis.compare(small_classifier())


def test_other_attributes_shapes_and_inputs_are_reported():
    def leaky(alpha, width=3):
        nodes = [node("LeakyRelu", ["x"], ["y"], "<leak>", alpha=alpha)]
        return wb.load(make_proto(nodes, {"x": floats(2, width)}, ["y"]))

    found = wb.analysis.compare(leaky(0.1), leaky(0.5), -np.ones((2, 3)))
    assert found.graph.rows == [("alpha of <leak>", "0.1", "0.5", "<leak>")]
    assert found.first_divergence.largest == pytest.approx(0.4)
    assert "<leak>" not in found._repr_html_()
    assert "could not both run" in wb.analysis.compare(leaky(0.1), leaky(0.1, 4)).verdict
    model = small_classifier()
    headed = wb.analysis.compare(model, model.replace_head(5), small_batch())
    assert "shape (8, 3) against (8, 5)" in headed.verdict
    assert ("weight dense2.bias", "(3,)", "(5,)", "dense2") in headed.graph.rows
