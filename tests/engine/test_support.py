"""A model with an unsupported operator loads, and refuses only what needs that operator."""

import pickle
from xml.etree import ElementTree

import numpy as np
import onnx
import onnx.parser
import pytest

import workbench as wb
from tests.support import assert_close, make_proto, node, run_onnxruntime
from tests.unsupported import LABELS, PLACES, REFUSAL, H, W, X, with_unsupported
from workbench.compat import onnx_backend, onnxruntime, vespa
from workbench.display.colours import ALARM
from workbench.engine.support import cut_points
from workbench.graph.types import shape_of
from workbench.operators import registry

everywhere = pytest.mark.parametrize("place", PLACES)


@everywhere
@pytest.mark.parametrize("engine", ["auto", "reference"])
def test_only_what_needs_the_operator_is_refused(place, engine):
    model = wb.load(with_unsupported(place), engine=engine)
    assert_close(model.parameters["w"].value, W, 0)
    assert_close(model.run(X, "h")["h"], H)
    assert_close(model.gradients(X, {"h": np.ones_like(H)})["w"], X.T @ (H > 0).astype("f"))
    for refused in [
        lambda: model.run(X),
        lambda: model.gradients(X, H),
        lambda: model.profile(X),
        lambda: wb.TrainingSession(model),
        lambda: wb.analysis.measure_nodes(model, "flops", X),
        lambda: wb.analysis.find_non_finite(model, X),
        model.with_dynamic_batch,
    ]:
        with pytest.raises(wb.WorkbenchError, match=REFUSAL):
            refused()


def test_a_refusal_lists_all_that_are_needed_and_no_others():
    nodes = [node("Odd", ["x"], ["a"]), node("Fancy", ["a"], ["b"]), node("Fancy", ["b"], ["y"])]
    model = wb.load(make_proto(nodes, {"x": X}, ["y"]))
    with pytest.raises(wb.WorkbenchError, match=r": Fancy \(opset 21\) ×2, Odd \(opset 21\) ×1\."):
        model.run(X)
    with pytest.raises(wb.WorkbenchError, match=r": Odd \(opset 21\) ×1\."):
        model.run(X, "a")


@everywhere
def test_a_cut_before_the_node_is_a_valid_model_that_trains(place, tmp_path):
    model = wb.load(with_unsupported(place))
    assert cut_points(model._graph, ["y"]) == ["h"]
    assert shape_of(model._graph.typed.graph[1].outputs[0]) == ("N", 3)
    model.cut("h").save(path := tmp_path / "cut.onnx")
    onnx.checker.check_model(path, full_check=True)
    assert not onnx.load(path).functions
    assert_close(run_onnxruntime(path, {"x": X})["h"], H)
    session = wb.TrainingSession(model.cut("h"), loss="mse")
    assert session.step({"x": X, "labels": 0 * H}) == pytest.approx((H**2).mean())


def test_a_cut_finds_a_type_that_onnx_cannot_infer_and_drops_a_node_without_outputs(monkeypatch):
    monkeypatch.setitem(registry.OPERATORS, ("", "Twice"), {1: registry.Operator(lambda x: 2 * x)})
    nodes = [node("Twice", ["x"], ["h"]), node("Print", ["h"], []), node("Odd", ["h"], ["y"])]
    model = wb.load(make_proto(nodes, {"x": X}, ["y"])).cut("h")
    assert model.outputs == {"h": wb.TensorType(np.dtype("float32"), (None, None))}
    assert [each.op_type for each in model._graph.nodes] == ["Twice"]
    assert_close(model.run(X)["h"], 2 * X)


def test_the_cut_points_are_the_computed_values_before_the_first_obstacles():
    proto = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 18]>
        g (float[N,4] x) => (float[N,4] y) {
            one = Constant<value_float = 1.0>()
            a = Relu(x)
            b = Neg(x)
            c = Odd(x, one, a)
            d = Neg(c)
            y = Odd(d, b)
        }""")
    graph = wb.load(proto)._graph
    assert [cut_points(graph, [name]) for name in "bdy"] == [[], ["a"], ["a", "b"]]


def test_an_output_that_does_not_need_the_operator_trains():
    model = wb.load(with_unsupported(outputs="float[N,3] h, float[N,3] y"))
    session = wb.TrainingSession(model, optimizer=wb.SGD(lr=0.5))
    alone = wb.TrainingSession(model.cut("h"), optimizer=wb.SGD(lr=0.5))
    for each in (session, alone):
        each.step({"x": X, "labels": LABELS})
    assert_close(session.parameters["w"].value, alone.parameters["w"].value)
    assert not np.allclose(session.parameters["w"].value, W)


@everywhere
def test_an_operator_that_is_registered_later_is_used(place, monkeypatch):
    monkeypatch.setitem(registry.OPERATORS, ("vendor", "Finish"), {})
    model = pickle.loads(pickle.dumps(wb.load(with_unsupported(place))))
    for refused in (lambda: model.run(X), lambda: model.gradients(X, H)):
        with pytest.raises(wb.WorkbenchError, match=REFUSAL):
            refused()
    wb.register_operator("Finish", domain="vendor")(lambda x: 3 * x)
    assert_close(model.run(X)["y"], -3 * H)
    assert_close(model.gradients(X, H)["w"], -3 * X.T @ H)


@pytest.mark.parametrize(
    "opener", [onnxruntime.InferenceSession, vespa.OnnxEvaluator, onnx_backend.prepare]
)
def test_other_tools_interfaces_refuse_at_once(opener):
    with pytest.raises(wb.WorkbenchError, match=REFUSAL):
        opener(with_unsupported().SerializeToString())


def test_the_backend_says_that_it_is_not_compatible():
    assert not onnx_backend.is_compatible(with_unsupported())
    assert onnx_backend.is_compatible(with_unsupported(outputs="float[N,3] h"))


@everywhere
def test_the_pictures_mark_the_node(place):
    def marks(model):
        texts = ElementTree.fromstring(model._repr_svg_()).findall(".//{*}text")
        drawn = wb.plots.model_graph(model).axes[0].texts
        found = [text.text for text in texts if text.get("fill") == ALARM]
        assert [text.get_text() for text in drawn if text.get_color() == ALARM] == found
        return found

    model = wb.load(with_unsupported(place))
    holder = ["1 unsupported inside"] if place in ("subgraph", "function") else []
    assert marks(model) == ["unsupported", *holder]
    assert marks(model.cut("h")) == []


@everywhere
def test_the_summary_marks_the_node(place):
    summary = wb.load(with_unsupported(place)).summary()
    assert [row.node for row in summary.rows if not row.is_supported] == ["tail"]
    assert repr(summary).count("(unsupported)") == 1
