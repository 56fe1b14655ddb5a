import numpy as np
import pytest

import workbench as wb
from tests.graph.support import constant, function, load, saved, valid_proto
from tests.support import assert_close, floats, ints, node, parse, run_onnxruntime
from workbench.primitives.linear import Matmul
from workbench.transforms.batch_axis.freeing import freed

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
    proto = valid_proto(nodes, {"x": x[:n]}, tensors, free=free)
    for tensor in proto.graph.initializer:
        tensor.doc_string = "Not trained." * (tensor.name == "slopes")
    assert_matches_runs_apart(proto, n, x, tmp_path)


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
    assert freed(free._graph) is free._graph
    assert freed(fixed._graph).inputs["x"].shape == ("batch", E)


def parsed(body, signature="(float[4, 3] x) => (float[?, ?] y)", **tensors):
    return parse(f"{signature} {{ {body} }}", **tensors)


@pytest.mark.parametrize(
    ("body", "tensors", "reason"),
    [
        ("y = Add(x, t)", {"t": np.zeros((4, 3), "f")}, "another row of 't'"),
        ("y = PRelu(x, t)", {"t": floats(4, 1)}, "another row of 't'"),
        ("y = Sub(x, t)", {"t": floats(4, 3)}, "differently"),
        ("y = Max(x, t)", {"t": -np.eye(4, 3, dtype="f")}, "differently"),
        ("y = MatMul(t, x)", {"t": np.eye(4, dtype="f")}, "only takes a batch of 4"),
        ("y = Slice(x, a, b)", {"a": ints(1), "b": ints(3)}, "drops some"),
        ("y = Slice(x, a, b)", {"a": ints(0), "b": ints(64)}, "larger batch"),
        ("y = CumSum(x, a)", {"a": np.array(0)}, "mixes"),
        ("s = Size(x) n = Cast<to = 1>(s) y = Div(x, n)", {}, "another batch size"),
        ("e = RandomNormal<shape = [1, 3]>() y = Add(x, e)", {}, "the same noise"),
    ],
)
def test_what_made_up_numbers_could_hide_is_refused(body, tensors, reason):
    with pytest.raises(wb.WorkbenchError, match=reason):
        load(parsed(body, **tensors)).with_dynamic_batch()


@pytest.mark.parametrize(
    ("body", "tensors"),
    [
        ("v, i = TopK(x, k) y = GatherElements<axis = 1>(x, i)", {"k": ints(2)}),
        ("y = Slice(x, a, b)", {"a": ints(0), "b": ints(2**63 - 1)}),
        ('y = Einsum<equation = "bi,ij->bj">(x, w)', {"w": floats(3, 2)}),
        ("e = Expand(t, s) y = Concat<axis = 1>(e, x)", {"t": floats(1, 2), "s": ints(4, 2)}),
        ("e = Tile(t, s) y = Concat<axis = 1>(e, x)", {"t": floats(1, 2), "s": ints(4, 1)}),
    ],
)
def test_work_on_each_sample_alone_is_freed(body, tensors):
    model, x = load(parsed(body, **tensors)), floats(8, 3)
    expected = np.concatenate([model.run(part)["y"] for part in np.split(x, 2)])
    assert_close(model.with_dynamic_batch().run(x[:7])["y"], expected[:7])


def test_each_sample_gets_noise_of_its_own():
    model = load(parsed("e = RandomNormalLike(x) y = Add(x, e)")).with_dynamic_batch()
    assert len(np.unique(model.run(np.zeros((9, 3)))["y"])) == 27


def test_a_table_with_a_row_for_each_step_trains_whole_at_the_files_own_size():
    model = wb.load(parsed("y = Add(x, position)", position=np.zeros((4, 3), "f")))
    x, shift = floats(12, 3), floats(4, 3, seed=1)
    session = wb.TrainingSession(model, loss="mse", optimizer=wb.SGD(lr=3))
    session.fit((x, x + np.tile(shift, (3, 1))), epochs=10, progress=False)
    assert_close(session.to_model().parameters["position"].value, shift)
    with pytest.raises(wb.WorkbenchError, match=r"fixed at 4.*Leave out 3"):
        session.fit((x[:11], x[:11]), progress=False)


def test_rebatching_computes_nothing(monkeypatch):
    def refuse(*inputs):
        raise AssertionError("a product was evaluated")

    monkeypatch.setattr(Matmul, "evaluate", refuse)
    nodes, tensors = attention(1)
    for free in (0, 1):
        model = load(valid_proto(nodes, {"x": floats(1, T, E)}, tensors, free=free))
        assert freed(model._graph).batch_axes.size is None


STREAMING = """h = Gather(state, first) r = Cast<to = 1>(rate) a = Div(x, r) b = Add(a, h)
    y = MatMul(b, w)"""


@pytest.mark.parametrize("batch", ["?", "N", "1", "2"])
def test_a_streaming_models_state_and_settings_go_through_fit(batch):
    signature = f"(float[{batch}, 3] x, float[2, {batch}, 3] state, int64 rate) => (float[?, 1] y)"
    model = wb.load(parsed(STREAMING, signature, first=np.array(0), w=np.zeros((3, 1), "f")))
    x, state, w = floats(50, 3), floats(2, 50, 3), floats(3, 1)
    data = {"x": x, "state": state, "rate": np.array(2), "labels": (x / 2 + state[0]) @ w}
    session = wb.TrainingSession(model, loss="mse", optimizer=wb.SGD(lr=0.2))
    history = session.fit(data, epochs=8, batch_size=8, validation=data, progress=False)
    assert len(history.loss) == 8 * 7
    assert_close(session.parameters["w"].value, w, 1e-3)
    assert wb.analysis.predict(session, data).losses.shape == (50,)
