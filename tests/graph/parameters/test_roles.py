import numpy as np
import pytest

import workbench as wb
from tests.graph.support import constant, function, load, saved, subgraph, valid_proto
from tests.support import assert_close, floats, ints, make_proto, node, run_onnxruntime
from workbench.training.parameters import with_named_constants

X, W = floats(2, 8, 8), floats(8, 8)
ANGLES = np.arange(8)[:, None] * 100.0 ** -(np.arange(4) / 4)
LOWER = np.tri(8)


def found(nodes, tensors, *, as_nodes=False):
    """The weights besides "w", when `nodes` make "y" from "h", a layer's output."""
    tensors = {n: x if x.dtype == np.int64 else x.astype("f") for n, x in tensors.items()}
    makers = [constant(name, x, x.dtype) for name, x in tensors.items()] if as_nodes else []
    nodes = [*makers, node("MatMul", ["x", "w"], ["h"]), *nodes]
    proto = make_proto(nodes, {"x": X}, ["y"], {"w": W, **({} if as_nodes else tensors)})
    return [name for name in load(proto).parameters if name != "w"]


LEARNED = {
    "position table": ("Add", 0.02 * floats(1, 8, 8)),
    "fresh position table": ("Add", np.zeros((1, 8, 8))),
    "bounded position table": ("Add", floats(8, 8, low=-1, high=1)),
    "layer scale": ("Mul", np.full(8, 1e-6)),
    "fresh scale": ("Mul", np.ones(8)),
    "closed gate": ("Mul", np.zeros(8)),
    "lone slope": ("PRelu", np.array([0.25])),
}
FIXED = {
    "infinite mask": ("Add", np.where(LOWER, 0, -np.inf)),
    "huge mask": ("Add", np.where(LOWER, 0, -1e4)),
    "window mask": ("Add", np.where(LOWER, 0, -100)),
    "mask with slopes": ("Add", np.where(LOWER, -np.arange(8), -1e9)),
    "binary mask": ("Mul", LOWER),
    "interleaved sinusoids": ("Add", np.stack([np.sin(ANGLES), np.cos(ANGLES)], -1).reshape(8, 8)),
    "sinusoids by channel": ("Add", np.hstack([np.sin(ANGLES), np.cos(ANGLES)]).T),
    "rotary cosines": ("Mul", np.cos(np.tile(ANGLES, 2))[None]),
    "rotary sines": ("Mul", np.sin(np.tile(ANGLES, 2))[None]),
    "short rotary sines": ("Mul", np.sin(np.tile(ANGLES, 2))[:2, None]),
    "epsilon": ("Add", np.array(1e-5)),
    "exponents": ("Pow", np.full(8, 2)),
    "bound": ("Clip", np.array(0)),
}


@pytest.mark.parametrize("as_nodes", [False, True])
@pytest.mark.parametrize("kind", [*LEARNED, *FIXED])
def test_learned_tensors_are_told_from_fixed_ones(kind, as_nodes):
    op, tensor = {**LEARNED, **FIXED}[kind]
    names = found([node(op, ["h", "t"], ["y"])], {"t": tensor}, as_nodes=as_nodes)
    assert names == ["t"] * (kind in LEARNED)


def test_an_expanded_class_token_is_a_weight_even_when_it_is_zero():
    nodes = [node("Expand", ["t", "s"], ["e"]), node("Concat", ["e", "h"], ["y"], axis=1)]
    assert found(nodes, {"t": np.zeros((1, 1, 8)), "s": ints(2, 1, 8)}) == ["t"]


def test_resize_scales_are_no_weights_even_when_concatenated():
    nodes = [node("Concat", ["a", "b"], ["s"], axis=0), node("Resize", ["h", "", "s"], ["y"])]
    assert found(nodes, {"a": np.ones(1), "b": np.array([2, 3])}) == []


def test_rotary_frequencies_are_no_weights():
    nodes = [node("Mul", ["h", "t"], ["angles"]), node("Cos", ["angles"], ["y"])]
    assert found(nodes, {"t": 0.5 ** np.arange(8)}) == []


def test_a_weight_is_found_behind_quantisation_and_constant_arithmetic():
    nodes = [
        node("Mul", ["v", "gain"], ["scaled"]),
        node("QuantizeLinear", ["scaled", "step"], ["q"]),
        node("DequantizeLinear", ["q", "step"], ["d"]),
        node("MatMul", ["h", "d"], ["y"]),
    ]
    assert found(nodes, {"v": W, "gain": np.array(2), "step": np.array(0.1)}) == ["v"]


@pytest.mark.parametrize("is_zero", [True, False])
def test_an_initial_state_is_a_weight_only_if_it_is_not_zero(is_zero):
    nodes = [node("RNN", ["h", "a", "b", "", "", "state"], ["y"], hidden_size=8)]
    tensors = {"a": W[None], "b": W[None], "state": W[None] * (not is_zero)}
    assert found(nodes, tensors) == ["a", "b"] + ["state"] * (not is_zero)


def test_the_zero_state_of_an_unrolled_cell_is_no_weight():
    nodes = [node("MatMul", ["state", "u"], ["r"]), node("Add", ["h", "r"], ["y"])]
    assert found(nodes, {"state": np.zeros((8, 8)), "u": W}) == ["u"]


def test_the_normalisation_of_an_input_is_no_weight_but_its_position_table_is():
    nodes = [
        node("Add", ["x", "mean"], ["centred"]),
        node("Mul", ["centred", "spread"], ["scaled"]),
        node("Add", ["scaled", "positions"], ["placed"]),
        node("MatMul", ["placed", "w"], ["y"]),
    ]
    tensors = {"mean": W[0], "spread": W[1], "positions": W, "w": W}
    assert list(load(make_proto(nodes, {"x": X}, ["y"], tensors)).parameters) == ["positions", "w"]


def test_an_initializer_marked_not_trained_stays_so_after_it_was_chosen_and_saved(tmp_path):
    nodes = [node("MatMul", ["x", "fixed"], ["h"]), node("MatMul", ["h", "w"], ["y"])]
    proto = valid_proto(nodes, {"x": X}, {"fixed": W, "w": W})
    proto.graph.initializer[0].doc_string = "Not trained."
    assert list(load(proto).parameters) == ["w"]
    chosen = wb.Model(with_named_constants(load(proto)._graph, "fixed")).with_parameters(
        {"fixed": 2 * W}
    )
    assert list(chosen.parameters) == ["w", "fixed"]
    assert list(load(saved(chosen, proto, {"x": X}, tmp_path)).parameters) == ["w"]


def test_a_constant_that_is_no_weight_is_chosen_only_by_its_exact_name():
    nodes = [
        constant("power", 2),
        node("MatMul", ["x", "w"], ["h"]),
        node("Pow", ["h", "power"], ["y"]),
    ]
    model = load(make_proto(nodes, {"x": X}, ["y"], {"w": W}))
    assert with_named_constants(model._graph, ["pow*", "w", "h"]) is model._graph
    chosen = wb.Model(with_named_constants(model._graph, ["power"]))
    assert [(p.name, p.trainable) for p in chosen.parameters.values()] == [
        ("w", True),
        ("power", False),
    ]
    assert_close(chosen.with_parameters({"power": 1}).run(X)["y"], X @ W)


def test_a_parameter_stays_one_when_it_is_given_the_numbers_of_a_mask():
    nodes = [node("Relu", ["x"], ["h"]), node("Mul", ["h", "t"], ["y"])]
    model = load(make_proto(nodes, {"x": X}, ["y"], {"t": W}))
    assert list(model.with_parameters({"t": LOWER}).parameters) == ["t"]


def test_weights_are_found_in_and_through_nested_functions(tmp_path):
    inner = [
        constant("bias", W[0]),
        node("MatMul", ["a", "matrix"], ["p"]),
        node("Add", ["p", "bias"], ["out"]),
    ]
    outer = [node("Dense", ["a", "matrix"], ["out"], domain="local")]
    functions = [
        function("Dense", ["a", "matrix"], inner),
        function("Block", ["a", "matrix"], outer),
    ]
    nodes = [node("Block", ["x", "w"], ["y"], domain="local")]
    proto = valid_proto(nodes, {"x": X}, {"w": W}, functions=functions)
    model = load(proto).with_parameters({"bias": W[1]})
    assert list(model.parameters) == ["w", "bias"]
    assert_close(model.run(X)["y"], X @ W + W[1])
    assert list(load(saved(model, proto, {"x": X}, tmp_path)).parameters) == ["w", "bias"]


def test_equally_named_weights_of_two_branches_are_two_parameters(tmp_path):
    then, otherwise = (
        subgraph([node("MatMul", ["x", "w"], [name])], {}, {name: "f"}, {"w": w})
        for name, w in [("a", W), ("b", -W)]
    )
    feeds = {"x": X, "flag": np.array(False)}
    proto = valid_proto(
        [node("If", ["flag"], ["y"], then_branch=then, else_branch=otherwise)], feeds
    )
    model = load(proto)
    assert len(model.parameters) == 2
    assert_close(model.run(feeds), run_onnxruntime(proto, feeds))
    saved(model, proto, feeds, tmp_path)


def test_a_weight_that_a_scan_carries_is_found_but_its_zero_state_is_not():
    steps = [
        node("MatMul", ["row", "matrix"], ["p"]),
        node("Add", ["p", "sum"], ["next"]),
        node("Identity", ["matrix"], ["same"]),
    ]
    body = subgraph(steps, {"sum": "f", "matrix": "f", "row": "f"}, {"next": "f", "same": "f"})
    nodes = [node("Scan", ["zero", "w", "x"], ["y", "_"], body=body, num_scan_inputs=1)]
    proto = make_proto(nodes, {"x": X}, ["y"], {"zero": 0 * W, "w": W})
    assert list(load(proto).parameters) == ["w"]


def test_the_summary_tells_which_merged_tensors_were_separated():
    nodes = [
        node("Identity", ["b1"], ["b2"]),
        node("Add", ["x", "b1"], ["h"]),
        node("Add", ["h", "b2"], ["y"]),
    ]
    model = load(make_proto(nodes, {"x": X}, ["y"], {"b1": 0 * W[0]}))
    assert "separated, to train apart: 'b2'" in repr(model.summary())
    assert "separated" not in repr(wb.nn.sequential((2,), [wb.nn.Dense(2)]).summary())


@pytest.mark.parametrize(
    ("scopes", "scale", "expected"),
    [
        (["a", "b"], np.ones(8, "f"), ["a.weight", "b.weight"]),
        (["a", "a"], np.ones(8, "f"), ["a.weight"]),
        (["a", "b"], W[0], ["a.weight"]),
    ],
)
def test_a_fresh_tensor_that_two_modules_read_is_separated(scopes, scale, expected):
    nodes = [node("LayerNormalization", [x, "a.weight"], [y]) for x, y in ["xh", "hy"]]
    for norm, scope in zip(nodes, scopes, strict=True):
        norm.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=repr(["", scope, "norm"]))
    assert (
        list(load(make_proto(nodes, {"x": X}, ["y"], {"a.weight": scale})).parameters) == expected
    )


def test_one_tensor_for_scale_and_variance_becomes_a_weight_and_a_statistic():
    nodes = [node("BatchNormalization", ["x", "ones", "zeros", "zeros", "ones"], ["y"])]
    tensors = {"ones": np.ones(8, "f"), "zeros": np.zeros(8, "f")}
    parameters = load(make_proto(nodes, {"x": X}, ["y"], tensors)).parameters
    assert [p.trainable for p in parameters.values()] == [True, True, False, False]


def test_float16_weights_are_parameters_and_stay_float16():
    nodes = [node("Cast", ["w"], ["wide"], to=1), node("MatMul", ["x", "wide"], ["y"])]
    model = load(make_proto(nodes, {"x": X}, ["y"], {"w": W.astype(np.float16)}))
    assert model.with_parameters({"w": -W}).parameters["w"].value.dtype == np.float16
