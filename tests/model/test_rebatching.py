import numpy as np
import pytest

import workbench as wb
from tests.graph.support import constant, function, load, saved, valid_proto
from tests.support import assert_close, floats, ints, node, run_onnxruntime

T, HEADS, E = 3, 2, 4
W = floats(E, E)


def flattening(n):
    nodes = [node("Reshape", ["x", "s"], ["f"]), node("MatMul", ["f", "w"], ["y"])]
    return nodes, {"s": ints(n, -1), "w": floats(T * E, 2)}


def attention(n):
    """As PyTorch writes it: time first, and the batch folded into the heads and into time."""
    nodes = [
        node("Transpose", ["x"], ["t"], perm=[1, 0, 2]),
        node("Reshape", ["t", "split"], ["r"]),
        node("Transpose", ["r"], ["q"], perm=[1, 0, 2]),
        node("Transpose", ["r"], ["k"], perm=[1, 2, 0]),
        node("MatMul", ["q", "k"], ["scores"]),
        node("Add", ["scores", "slopes"], ["biased"]),
        node("MatMul", ["biased", "q"], ["mixed"]),
        node("Transpose", ["mixed"], ["m"], perm=[1, 0, 2]),
        node("Reshape", ["m", "rows"], ["flat"]),
        node("MatMul", ["flat", "w"], ["p"]),
        node("Reshape", ["p", "back"], ["b"]),
        node("Transpose", ["b"], ["y"], perm=[1, 0, 2]),
    ]
    shapes = {"split": ints(T, n * HEADS, -1), "rows": ints(T * n, E), "back": ints(T, n, E)}
    return nodes, {**shapes, "w": W, "slopes": np.tile(floats(HEADS, T, T), (n, 1, 1))}


def class_token(n):
    nodes = [node("Expand", ["token", "s"], ["e"]), node("Concat", ["e", "x"], ["y"], axis=1)]
    return nodes, {"token": floats(1, 1, E), "s": ints(n, 1, E)}


def recurrence(n):
    nodes = [
        node("Transpose", ["x"], ["t"], perm=[1, 0, 2]),
        node("LSTM", ["t", "w", "w", "", "", "zero", "zero"], ["", "h"], hidden_size=E),
        node("Transpose", ["h"], ["y"], perm=[1, 0, 2]),
    ]
    return nodes, {"w": floats(1, 4 * E, E), "zero": np.zeros((1, n, E), "f")}


def expanded_state(n):
    nodes = [
        node("Shape", ["x"], ["s"]),
        node("Expand", ["ones", "s"], ["e"]),
        node("Sub", ["x", "e"], ["y"]),
    ]
    return nodes, {"ones": np.ones((n, T, E), "f")}


def resizing(n):
    return [node("Resize", ["x", "", "", "s"], ["y"])], {"s": ints(n, T, 2 * E)}


def assert_matches_runs_apart(proto, n, x, tmp_path):
    model = load(proto).with_dynamic_batch()
    parts = [run_onnxruntime(proto, {"x": part})["y"] for part in np.split(x, len(x) // n)]
    for count in (1, 5):
        assert_close(model.run(x[:count])["y"], np.concatenate(parts)[:count])
    assert isinstance(model.inputs["x"].shape[0], str)
    assert model.outputs["y"].shape[0] == model.inputs["x"].shape[0]
    assert list(model.parameters) == list(load(proto).parameters)
    saved(model, proto, {"x": x}, tmp_path)


@pytest.mark.parametrize("free", [0, 1], ids=["declared", "only baked in"])
@pytest.mark.parametrize("n", [1, 2])
@pytest.mark.parametrize(
    "make", [flattening, attention, class_token, recurrence, expanded_state, resizing]
)
def test_a_baked_in_batch_size_is_freed(tmp_path, make, n, free):
    (nodes, tensors), x = make(n), floats(6, T, E)
    assert_matches_runs_apart(valid_proto(nodes, {"x": x[:n]}, tensors, free=free), n, x, tmp_path)


@pytest.mark.parametrize("n", [1, 2])
@pytest.mark.parametrize("make", [flattening, class_token, recurrence])
def test_the_rewrite_keeps_to_an_old_opset(tmp_path, make, n):
    (nodes, tensors), x = make(n), floats(6, T, E)
    assert_matches_runs_apart(valid_proto(nodes, {"x": x[:n]}, tensors, opset=8), n, x, tmp_path)


def test_indices_stay_valid_and_a_free_length_stays_free(tmp_path):
    nodes = [node("Gather", ["table", "x"], ["e"]), node("Reshape", ["e", "s"], ["y"])]
    x = np.random.default_rng(0).integers(0, 3, (5, 9))
    proto = valid_proto(nodes, {"x": x[:1]}, {"table": W[:3], "s": ints(1, -1, 2, 2)}, free=2)
    assert_matches_runs_apart(proto, 1, x, tmp_path)


def test_a_batch_size_inside_a_function_is_freed(tmp_path):
    body = [constant("s", [1, -1], np.int64), node("Reshape", ["a", "s"], ["out"])]
    x, nodes = floats(5, T, E), [node("Flat", ["x"], ["y"], domain="local")]
    proto = valid_proto(nodes, {"x": x[:1]}, functions=[function("Flat", ["a"], body)])
    assert_matches_runs_apart(proto, 1, x, tmp_path)


def test_training_modes_do_not_stand_in_the_way_and_are_kept():
    tensors = dict.fromkeys("abcd", W[0] ** 2)
    nodes = [node("BatchNormalization", ["x", *tensors], ["y", "m", "v"], training_mode=1)]
    model = load(valid_proto(nodes, {"x": W[:2]}, tensors)).with_dynamic_batch()
    assert model._graph.nodes[0].attributes["training_mode"].value == 1


@pytest.mark.parametrize(
    ("blocker", "reason"),
    [
        (node("Softmax", ["x"], ["h"], name="culprit", axis=0), "mixes the samples"),
        (node("Squeeze", ["x", "zero"], ["h"], name="culprit"), "only takes a batch of 1"),
        (node("Gather", ["x", "zero"], ["h"], name="culprit"), "mixes the samples"),
        (node("ReduceMean", ["x"], ["h"], name="culprit"), "mixes the samples"),
    ],
)
def test_the_node_that_stands_in_the_way_is_named(blocker, reason):
    proto = valid_proto([blocker, node("Relu", ["h"], ["y"])], {"x": W[:1]}, {"zero": ints(0)})
    with pytest.raises(wb.WorkbenchError, match=f"'culprit' .*{reason}"):
        load(proto).with_dynamic_batch()


def test_only_a_fixed_batch_is_rewritten_for_training():
    fixed, free = (
        load(valid_proto([node("Relu", ["x"], ["y"])], {"x": W}, free=n)) for n in (0, 1)
    )
    assert free._rebatched() is free
    assert fixed._rebatched().inputs["x"].shape == ("batch", E)
