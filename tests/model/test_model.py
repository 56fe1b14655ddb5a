import numpy as np
import onnx
import pytest

import workbench as wb
from tests.support import (
    assert_close,
    floats,
    make_proto,
    node,
    run_onnxruntime,
    small_classifier,
)

X = floats(4, 6)


@pytest.fixture(scope="module")
def model():
    return small_classifier()


def test_inputs_outputs_and_parameters_are_described(model):
    assert model.inputs == {"input": wb.TensorType(np.dtype("float32"), ("batch", 6))}
    assert model.outputs["output"].shape == ("batch", 3)
    assert {name: p.shape for name, p in model.parameters.items()} == {
        "dense1.weight": (9, 6),
        "dense1.bias": (9,),
        "dense2.weight": (3, 9),
        "dense2.bias": (3,),
    }


@pytest.mark.parametrize("batch", [0, 1, 2, 77])
def test_any_batch_size_gives_what_onnxruntime_gives(model, tmp_path, batch):
    model.save(tmp_path / "model.onnx")
    feeds = {"input": floats(batch, 6)}
    assert_close(model.run(feeds), run_onnxruntime(tmp_path / "model.onnx", feeds))


def test_any_value_can_be_asked_for(model):
    values = model.run(X, ["dense1", "tanh1", "input", "dense2.bias"])
    assert_close(values["tanh1"], np.tanh(values["dense1"]))
    assert_close(values["input"], X)
    assert_close(values["dense2.bias"], model.parameters["dense2.bias"].value)
    with pytest.raises(wb.WorkbenchError, match="Did you mean 'tanh1'"):
        model.run(X, "tanh")


@pytest.mark.parametrize(
    "form",
    [
        lambda x: x.tolist(),
        lambda x: x.astype(np.float64),
        lambda x: x.astype(">f4"),
        lambda x: x.astype(object),
        np.asfortranarray,
        lambda x: x.repeat(2, 1)[:, ::2],
        lambda x: {"input": x},
    ],
)
def test_feeds_in_other_forms_give_the_same_bits(model, form):
    np.testing.assert_array_equal(model.run(form(X))["output"], model.run(X)["output"])


def test_objects_in_a_dict_of_feeds_are_read_as_text_or_refused():
    words = np.array(["cat", "dog"], object)
    nodes = [node("Equal", ["x", "words"], ["y"])]
    model = wb.load(make_proto(nodes, {"x": words}, [("y", bool)], {"words": words}))
    assert model.run({"x": np.array([b"cat", b"cow"], object)})["y"].tolist() == [True, False]
    with pytest.raises(wb.WorkbenchError, match="must be text"):
        model.run({"x": np.array(["cat", np.nan], object)})


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"image": X}, "no input 'image', and 'input' must be given"),
        (X[0], r"shape \(6,\), but the model takes \(batch, 6\). Add the batch axis"),
        (X.reshape(4, 2, 3), r"x.reshape\(-1, 6\)"),
        (X[:, :5], r"shape \(4, 5\)"),
        (X.astype(str), "holds text"),
        (X.astype(complex), "complex128"),
        (X.astype(float) * 1e300, "cannot hold"),
        ([[1.0] * 6, [2.0]], "not a rectangular array"),
        ([[None] * 6], "values of type object"),
        (np.ma.masked_less(X, 0), "masked"),
    ],
)
def test_wrong_feeds_are_explained(model, feeds, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        model.run(feeds)


def test_an_index_out_of_range_is_refused_before_it_is_used():
    nodes = [node("Gather", ["table", "ids"], ["y"], name="embed")]
    model = wb.load(make_proto(nodes, {"ids": np.array([0, 0])}, ["y"], {"table": X}))
    with pytest.raises(wb.WorkbenchError, match=r"Index 10+ at position \[1\].*-4 to 3.*'embed'"):
        model.run([0, 10**15])


def test_shapes_that_clash_inside_the_graph_name_the_node():
    nodes = [node("Add", ["a", "b"], ["y"], name="join")]
    model = wb.load(make_proto(nodes, {"a": X, "b": X}, ["y"], free=1))
    with pytest.raises(wb.WorkbenchError, match=r"'join' \(Add\).*\(4, 6\) and \(3, 6\)"):
        model.run({"a": X, "b": X[:3]})


@pytest.mark.parametrize("engine", ["auto", "reference"])
def test_results_belong_to_the_caller(engine):
    proto = make_proto([node("Identity", ["x"], ["y"])], {"x": X}, ["y", "w"], {"w": X})
    model, feed = wb.load(proto, engine=engine), X.copy()
    first = model.run(feed)
    feed += 1
    model.run(feed)["w"][:] = 0
    assert_close(first, {"y": X, "w": X})
    assert_close(model.run(feed)["w"], X)


def test_a_model_never_changes(model):
    before = model.run(X)
    changed = model.with_parameters({"dense2.weight": np.zeros((3, 9))})
    wb.TrainingSession(model).step({"input": X, "labels": [0, 1, 2, 0]})
    with pytest.raises(ValueError, match="read-only"):
        model.parameters["dense1.bias"].value[0] = 1
    assert_close(model.run(X), before, tolerance=0)
    assert_close(changed.run(X)["output"][0], model.parameters["dense2.bias"].value)


def test_gradients_reach_inputs_parameters_and_inner_values(model):
    seed = floats(4, 3)
    grads = model.gradients(X, {"output": seed}, wrt=["tanh1", "dense2.bias", "input"])
    by_hidden = seed @ model.parameters["dense2.weight"].value
    slope = 1 - model.run(X, "tanh1")["tanh1"] ** 2
    assert_close(grads["tanh1"], by_hidden)
    assert_close(grads["dense2.bias"], seed.sum(0))
    assert_close(grads["input"], by_hidden * slope @ model.parameters["dense1.weight"].value)
    with pytest.raises(wb.WorkbenchError, match=r"gradient of 'output' has shape \(3,\)"):
        model.gradients(X, seed[0])


def test_saving_keeps_names_versions_and_metadata(tmp_path):
    proto = make_proto(
        [node("Add", ["x", "b"], ["y"], name="n")],
        {"x": X},
        ["y"],
        {"b": X},
        opset=13,
        ir_version=7,
    )
    proto.producer_name, proto.doc_string = "someone", "about"
    onnx.helper.set_model_props(proto, {"classes": "a,b"})
    wb.load(proto).save(tmp_path / "copy.onnx")
    copy = onnx.load(tmp_path / "copy.onnx")
    del copy.graph.value_info[:]
    assert copy == proto


def test_names_stay_text_in_tables():
    nodes = [node("Neg", ["x"], ["y"], name="<img src=x>")]
    model = wb.load(make_proto(nodes, {"x": X}, ["y"]))
    for table in (model.summary(), model.profile(X)):
        assert "&lt;img src=x&gt;" in table._repr_html_()
        assert "<img src=x>" in repr(table)
