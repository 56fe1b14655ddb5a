"""The loss, the accuracy, Predictions and a new head all take an output for what it is."""

import numpy as np
import pytest

import workbench as wb
from tests.support import assert_close, floats, ints, parse, run_onnxruntime

X = 2 * floats(24, 4)
CONSTANTS = {
    "one": np.float32(1),
    "half": np.float32(0.5),
    "low": np.float32(0.1),
    "tiny": np.float32(1e-9),
    "index": np.array(1),
    "a0": ints(0),
    "a1": ints(1),
    "a2": ints(2),
}
IF = """t = ReduceMax<keepdims = 0>(x) c = Less(t, one) y = If(c) <
    then_branch = a () => (float[N, 1] p) { p = Sigmoid(z) },
    else_branch = b () => (float[N, 1] q) { q = Sigmoid(z) }>"""

# The number of scores, and the nodes that make y from them.
MARKS = {
    "in an If": (1, IF),
    "mean of one": (1, "p = Sigmoid(z) y = ReduceMean(p, a1)"),
    "mean of three": (3, "p = Sigmoid(z) y = ReduceMean(p, a1)"),
    "largest": (3, "p = Sigmoid(z) y = ReduceMax(p, a1)"),
    "clipped": (1, "p = Sigmoid(z) y = Clip(p, low)"),
    "indexed": (3, "p = Sigmoid(z) y = Gather<axis = 1>(p, index)"),
    "one class of two": (2, "p = Softmax(z) y = Gather<axis = 1>(p, index)"),
    "one class of three": (3, "p = Softmax(z) y = Slice(p, a1, a2, a1)"),
    "spelled out": (1, "n = Neg(z) e = Exp(n) s = Add(e, one) y = Reciprocal(s)"),
    "complement": (1, "p = Sigmoid(z) y = Sub(one, p)"),
    "product": (1, "p = Sigmoid(z) h = Mul(z, half) q = Sigmoid(h) y = Mul(p, q)"),
    "from Tanh": (1, "s = Mul(z, low) t = Tanh(s) u = Add(t, one) y = Mul(u, half)"),
    "hard": (1, "s = Mul(z, low) y = HardSigmoid(s)"),
}
CLASSES = {
    "spelled out": (
        5,
        "m = ReduceMax(z, a1) d = Sub(z, m) e = Exp(d) s = ReduceSum(e, a1) y = Div(e, s)",
    ),
    "by a reciprocal": (
        5,
        "e = Exp(z) f = Exp(z) s = ReduceSum(f, a1) r = Reciprocal(s) y = Mul(e, r)",
    ),
    "with an epsilon": (5, "e = Exp(z) s = ReduceSum(e, a1) t = Add(s, tiny) y = Div(e, t)"),
    "by LogSumExp": (5, "l = ReduceLogSumExp(z, a1) d = Sub(z, l) y = Exp(d)"),
    "from LogSoftmax": (5, "l = LogSoftmax(z) y = Exp(l)"),
    "beside its complement": (1, "p = Sigmoid(z) q = Sub(one, p) y = Concat<axis = 1>(q, p)"),
    "normalised sigmoids": (3, "p = Sigmoid(z) s = ReduceSum(p, a1) y = Div(p, s)"),
    "ensemble": (3, "p = Softmax(z) h = Mul(z, half) q = Softmax(h) y = Mean(p, q)"),
    "some classes": (4, "p = Softmax(z) y = Slice(p, a0, a2, a1)"),
    "clipped": (3, "p = Softmax(z) y = Clip(p, low)"),
    "after Relu": (3, "r = Relu(z) y = Softmax(r)"),
}


def ending(scores, nodes, scale=1):
    text = f"(float[N, 4] x) => (float[?] y) {{ z = MatMul(x, w) {nodes} }}"
    proto = parse(text, w=scale * floats(4, scores), **CONSTANTS)
    proto.graph.output[0].type.tensor_type.ClearField("shape")
    return proto


def assert_reads(proto, loss, labels, chances, right, engine):
    """`chances` are those that the file gives the labels."""
    session = wb.TrainingSession(wb.load(proto, engine=engine), loss=loss)
    expected, data = -np.log(chances).mean(), (X, labels)
    assert session.evaluate(data) == pytest.approx(
        {"loss": expected, "accuracy": right.mean()}, 1e-3
    )
    predictions = wb.analysis.predict(session, data)
    assert predictions.losses.mean() == pytest.approx(expected, 1e-3)
    assert predictions.accuracy == pytest.approx(right.mean())
    assert session.step({"x": X, "labels": labels}) == pytest.approx(expected, 1e-3)
    assert session.parameters["w"].grad.any()


@pytest.mark.parametrize("engine", ["auto", "reference"])
@pytest.mark.parametrize("kind", MARKS)
def test_one_probability_is_not_squashed_again(kind, engine):
    proto, labels = ending(*MARKS[kind], scale=0.5), np.arange(len(X)) % 2
    p = run_onnxruntime(proto, {"x": X})["y"].ravel().astype(float)
    assert_reads(
        proto, "bce_with_logits", labels, np.where(labels, p, 1 - p), (p > 0.5) == labels, engine
    )


@pytest.mark.parametrize("engine", ["auto", "reference"])
@pytest.mark.parametrize("kind", CLASSES)
def test_probabilities_of_classes_are_not_squashed_again(kind, engine):
    proto, labels = ending(*CLASSES[kind], scale=0.5), np.arange(len(X)) % 2
    p = run_onnxruntime(proto, {"x": X})["y"].astype(float)
    assert_reads(
        proto, "cross_entropy", labels, p[np.arange(len(X)), labels], p.argmax(1) == labels, engine
    )


@pytest.mark.parametrize("kind", ["in an If", "mean of one", "spelled out"])
def test_logits_are_used_where_a_probability_has_rounded_to_0_or_1(kind):
    session = wb.TrainingSession(wb.load(ending(*MARKS[kind], scale=100)), loss="bce_with_logits")
    z = X @ (100 * floats(4, 1))
    loss = session.eval_step({"x": X, "labels": z < 0})["loss"]
    assert loss == pytest.approx(np.logaddexp(np.abs(z), 0).mean(), 1e-5)


@pytest.mark.parametrize(
    "nodes",
    [
        "s = Sigmoid(z) y = Mul(z, s)",
        "t = Tanh(z) y = Div(t, low)",
        "s = Sigmoid(z) y = MatMul(s, v)",
    ],
)
def test_a_squashed_hidden_layer_leaves_logits_as_they_are(nodes):
    proto, labels = ending(3, nodes), np.arange(len(X)) % 3
    proto.graph.initializer.extend(
        parse("() => () {}", v=floats(3, 3, low=0, high=0.3)).graph.initializer
    )
    z = run_onnxruntime(proto, {"x": X})["y"].astype(float)
    chances = np.exp(z[np.arange(len(X)), labels]) / np.exp(z).sum(1)
    for engine in ("auto", "reference"):
        assert_reads(proto, "cross_entropy", labels, chances, z.argmax(1) == labels, engine)


@pytest.mark.parametrize(
    "nodes", ["p = Softmax(z) y = Div(p, low)", "p = Sigmoid(z) y = Concat<axis = 1>(z, p)"]
)
def test_what_is_neither_logits_nor_probabilities_is_refused(nodes):
    with pytest.raises(wb.WorkbenchError, match=r"neither logits nor probabilities.*output="):
        wb.TrainingSession(wb.load(ending(3, nodes))).evaluate((X, np.zeros(len(X), int)))


@pytest.mark.parametrize(
    ("opset", "softmax", "axis"),
    [(11, "Softmax<axis = 2>", 2), (13, "Softmax", 2), (13, "Softmax<axis = 1>", 1)],
)
def test_the_classes_lie_on_the_softmaxs_axis(opset, softmax, axis):
    text = f"(float[N, 3, 4] x) => (float[N, 3, 3] y) {{ z = MatMul(x, w) y = {softmax}(z) }}"
    proto, x, labels = (
        parse(text, opset, w=floats(4, 3)),
        X.reshape(8, 3, 4),
        np.arange(24).reshape(8, 3) % 3,
    )
    p = np.moveaxis(run_onnxruntime(proto, {"x": x})["y"], axis, -1)
    loss = wb.TrainingSession(wb.load(proto)).evaluate((x, labels))["loss"]
    assert loss == pytest.approx(-np.log(np.take_along_axis(p, labels[..., None], -1)).mean(), 1e-4)


def test_saliency_is_that_of_the_logit():
    text = "(float[N, 1, 8, 8] x) => (float[N, 1] y) { f = Flatten(x) z = MatMul(f, w) " + IF + "}"
    weight = floats(64, 1)
    model = wb.load(parse(text, w=weight, one=np.float32(1)))
    saliency = wb.analysis.saliency_map(model, floats(2, 1, 8, 8), target=1)
    assert_close(saliency.values, weight.reshape(8, 8))


@pytest.mark.parametrize(
    ("scores", "nodes"),
    [
        *CLASSES.values(),
        *(MARKS[kind] for kind in ("in an If", "mean of three", "clipped", "indexed")),
    ],
)
def test_a_new_head_takes_the_old_ones_place(scores, nodes, tmp_path):
    model = wb.load(ending(scores, nodes)).replace_head(6)
    assert [p.shape for p in model.parameters.values()] == [(4, 6)]
    model.save(tmp_path / "model.onnx")
    chances = run_onnxruntime(tmp_path / "model.onnx", {"x": X})["y"]
    assert chances.shape == (len(X), 6)
    assert 0 < chances.min() <= chances.max() < 1


def test_a_head_on_embeddings_with_their_channels_last_reads_them_all():
    text = "(float[N, 2, 3, 3] x) => (float[N, 1, 1, 5] y) { c = Conv(x, w) y = Reshape(c, s) }"
    source, x = wb.load(parse(text, w=floats(5, 2, 3, 3), s=ints(-1, 1, 1, 5))), floats(4, 2, 3, 3)
    model = source.replace_head(3)
    expected = source.run(x)["y"][:, 0, 0] @ model.parameters["head.weight"].value.T
    assert_close(model.run(x)["logits"], expected)


@pytest.mark.parametrize("labels", [X[:, 0], np.arange(len(X))])
def test_a_function_gets_labels_in_the_outputs_shape(labels):
    model = wb.load(ending(1, "y = Identity(z)"))
    own = wb.TrainingSession(model, loss=lambda y, labels: (y - labels) * (y - labels))
    expected = wb.TrainingSession(model, loss="mse").evaluate((X, labels))
    assert own.evaluate((X, labels)) == pytest.approx(expected)


def test_a_function_that_would_compare_all_pairs_is_refused():
    model = wb.load(ending(1, "y = Identity(z)"))
    session = wb.TrainingSession(model, loss=lambda y, labels: wb.ops.sum(y, 1) - labels)
    with pytest.raises(wb.WorkbenchError, match="each sample with every other"):
        session.step({"x": X, "labels": X[:, 0]})
