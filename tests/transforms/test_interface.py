"""Edits to a model's inputs and outputs."""

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.support import assert_close, floats, parse, run_onnxruntime, small_classifier

X = floats(2, 1, 4, 4)
PICTURES = """(float[2, 1, 4, 4] x) => (float[2, 3] y, float[2, 3, 4, 4] maps) {
    c = Conv(x, k)  maps = Relu(c)  p = GlobalAveragePool(maps)  y = Reshape(p, rows) }"""
DECODER = """(float[b, n] x, float[b, past] cache, float[b, "past + n"] mask)
    => (float[b, "past + n"] y) { all = Concat<axis = 1>(cache, x)  y = Mul(all, mask) }"""


def pictures():
    return wb.load(parse(PICTURES, k=floats(3, 1, 1, 1), rows=[2, 3]))


def shapes(model):
    return {name: kind.shape for name, kind in {**model.inputs, **model.outputs}.items()}


@pytest.fixture
def shipped(tmp_path):
    def run(model, **feeds):
        model.save(path := tmp_path / "edited.onnx")
        onnx.checker.check_model(path, full_check=True)
        results = run_onnxruntime(path, feeds)
        for name, y in model.run(feeds).items():
            assert_close(results[name], y)
        return results

    return run


def test_a_cut_starts_at_an_inner_value(shipped):
    model = pictures()
    rest = model.cut("y", inputs="c")
    assert (shapes(rest), list(rest.parameters)) == ({"c": (2, 3, 4, 4), "y": (2, 3)}, [])
    assert_close(shipped(rest, **model.run(X, "c"))["y"], model.run(X)["y"])


def test_a_cut_keeps_the_inputs_that_it_still_needs_and_the_node_of_another_result(shipped):
    text = """(float[batch, 4] x) => (float[batch, 2] y) {
        a, b = Split<axis = 1, num_outputs = 2>(x)  y = Sub(a, b) }"""
    rest = wb.load(parse(text)).cut(inputs="a")
    assert shapes(rest) == {"a": ("batch", 2), "x": ("batch", 4), "y": ("batch", 2)}
    a, x = floats(3, 2), floats(3, 4, seed=1)
    assert_close(shipped(rest, a=a, x=x)["y"], a - x[:, 2:])


def test_the_rest_of_a_model_keeps_its_classes_but_not_its_features():
    data = wb.data.Dataset(floats(9, 6), np.array(list("abc") * 3), feature_names=list("uvwxyz"))
    model = wb.TrainingSession(small_classifier()).to_model(data=data.standardized())
    inner = model._graph.nodes[-1].inputs[0].name
    rest = model.cut(inputs=inner)
    assert (rest.feature_names, rest.class_names) == (None, ["a", "b", "c"])
    assert not rest._schema.knows_scaling


def test_inputs_and_outputs_are_renamed_and_may_swap_names(shipped):
    model = pictures()
    results = shipped(model.rename({"x": "image", "y": "maps", "maps": "y"}), image=X)
    assert_close(results["maps"], model.run(X)["y"])
    assert list(model.inputs) == ["x"]


def test_a_dimension_is_fixed_by_its_name_also_in_a_sum(shipped):
    model = wb.load(parse(DECODER))
    one = model.with_dimensions({"n": 1})
    assert shapes(one) == {
        "x": ("b", 1),
        "cache": ("b", "past"),
        **dict.fromkeys(["mask", "y"], ("b", "past + 1")),
    }
    fixed = one.with_dimensions({"b": 2, ("cache", -1): 3})
    assert shapes(fixed) == {"x": (2, 1), "cache": (2, 3), "mask": (2, 4), "y": (2, 4)}
    shipped(fixed, x=floats(2, 1), cache=floats(2, 3), mask=floats(2, 4))


def test_dimensions_are_freed_and_the_outputs_follow(shipped):
    free = pictures().with_dimensions({("x", 0): "N", ("x", 2): "side", ("x", 3): "side"})
    assert shapes(free) == {
        "x": ("N", 1, "side", "side"),
        "y": ("N", 3),
        "maps": ("N", 3, "side", "side"),
    }
    assert shipped(free, x=floats(5, 1, 7, 7))["y"].shape == (5, 3)
    other = pictures().with_dimensions({("x", 0): 1, ("x", 3): 9})
    assert shapes(other) == {"x": (1, 1, 4, 9), "y": (1, 3), "maps": (1, 3, 4, 9)}
    shipped(other, x=floats(1, 1, 4, 9))


def test_a_size_that_would_spill_into_the_batch_is_not_freed():
    text = "(float[n, 4, 4] x) => (float[n, 16] y) { y = Reshape(x, rows) }"
    with pytest.raises(wb.WorkbenchError, match="baked into a Reshape"):
        wb.load(parse(text, rows=[-1, 16])).with_dimensions({("x", 1): "height"})


@pytest.mark.parametrize(
    ("body", "constant", "culprit"),
    [
        ("kept = Slice(x, zero, c, one)  y = ReduceMax<keepdims = 0>(kept, one)", [4], "Slice"),
        ("sum = ReduceSum<keepdims = 0>(x, one)  y = Div(sum, c)", np.float32(4), "Div"),
        ("sum = ReduceSum<keepdims = 0>(x, one)  y = Mul(c, sum)", np.float32(0.25), "Mul"),
        ("kept = Slice(x, zero, c, one)  y = ReduceMax<keepdims = 0>(kept, one)", [1], None),
        ("sum = ReduceSum<keepdims = 0>(x, one)  y = Div(sum, c)", np.float32(3), None),
    ],
)
def test_a_size_that_is_baked_into_a_cut_or_a_mean_is_not_freed(body, constant, culprit):
    text = f"(float[n, 4, 3] x) => (float[n, 3] y) {{ {body} }}"
    model = wb.load(parse(text, c=np.array(constant), zero=[0], one=[1]))
    if culprit:
        with pytest.raises(wb.WorkbenchError, match=rf"baked into node .* \({culprit}\)"):
            model.with_dimensions({("x", 1): "length"})
    else:
        assert shapes(model.with_dimensions({("x", 1): "length"}))["x"] == ("n", "length", 3)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda m: m.cut("maps", inputs="p"), "do not need 'p'"),
        (lambda m: m.cut("y", inputs=["c", "p"]), "do not need 'c'"),
        (lambda m: m.cut(inputs="k"), "stored in the model"),
        (lambda m: m.cut(inputs="maps"), "is an output"),
        (lambda m: m.rename({"c": "d"}), "input or output"),
        (lambda m: m.rename({"x": "c"}), "Another value"),
        (lambda m: m.rename({"x": "z", "y": "z"}), "Another value"),
        (lambda m: m.rename({"x": ""}), "a line of text"),
        (lambda m: m.with_dimensions({"batch": 1}), r"Use \(input, axis\)"),
        (lambda m: m.with_dimensions({("x", 4): 1}), "no axis 4"),
        (lambda m: m.with_dimensions({("x", 2): -1}), "A size"),
        (lambda m: m.with_dimensions({("x", 1): "channels"}), r"\(Conv\)"),
    ],
)
def test_an_edit_that_cannot_work_is_refused(edit, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        edit(pictures())
