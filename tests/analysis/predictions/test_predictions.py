import numpy as np
import pytest
from onnx.helper import make_node as node

import workbench as wb
from tests.support import assert_close, floats, make_proto, small_classifier
from workbench.analysis.predictions.images import Images

nn = wb.nn
X = floats(2100, 6)
Y = X[:, :3].argmax(1)


def log_softmax(x):
    return x - np.logaddexp.reduce(x, 1, keepdims=True)


def passing(example, *nodes, free=1):
    """A model that gives its input as the scores, perhaps through an ending."""
    nodes = nodes or [node("Identity", ["x"], ["y"])]
    return wb.load(make_proto(nodes, {"x": example}, ["y"], free=free))


@pytest.mark.parametrize("trains", [False, True])
def test_all_of_the_data_is_predicted_with_the_loss_and_accuracy_of_an_evaluation(trains):
    model = small_classifier()
    session = wb.TrainingSession(model)
    data = wb.data.Dataset(X, Y, class_names=["a", "b", "<c>"])
    found = wb.analysis.predict(session if trains else model, data)
    logits = model.run(X)["output"]
    losses, said = -log_softmax(logits)[range(len(X)), Y], logits.argmax(1)
    assert_close(found.losses, losses)
    assert_close(found.confidence, np.exp(log_softmax(logits).max(1)))
    assert found.accuracy == pytest.approx(session.evaluate(data)["accuracy"])
    assert found.worst(3).tolist() == np.argsort(-losses)[:3].tolist()
    counts = [[np.sum((i == Y) & (said == j)) for j in range(3)] for i in range(3)]
    assert found.confusion().counts.tolist() == counts
    mixed_up = np.flatnonzero((Y == 2) & (said == 0))
    assert found.where(label="<c>", predicted=0).tolist() == mixed_up.tolist()
    assert "worst of 2,100" in repr(found)
    assert "<c>" not in found._repr_html_()


@pytest.mark.parametrize("ending", ["Softmax", "LogSoftmax"])
def test_an_ending_is_not_applied_twice_and_does_not_cap_the_loss(ending):
    x = np.array([[200, 0, 0], [0, 1, 2]], np.float32)
    found = wb.analysis.predict(passing(x, node(ending, ["x"], ["y"])), (x, [1, 2]))
    assert_close(found.losses, -log_softmax(x)[[0, 1], [1, 2]])


@pytest.mark.parametrize("op_type", ["Identity", "Sigmoid"])
@pytest.mark.parametrize("shape", [(4,), (4, 1)])
def test_one_logit_makes_two_classes(op_type, shape):
    x, y = np.array([[-30], [0.2], [-0.2], [30]], np.float32), np.array([1, 1, 0, 0])
    found = wb.analysis.predict(passing(x, node(op_type, ["x"], ["y"])), (x, y.reshape(shape)))
    assert found.predicted.tolist() == [0, 1, 0, 1]
    assert_close(found.losses, np.logaddexp(0, x[:, 0] * (1 - 2 * y)).astype(np.float32))
    assert found.confusion().counts.tolist() == [[1, 1], [1, 1]]


def test_the_loss_of_a_session_decides_that_zeros_and_ones_are_a_regression():
    session = wb.TrainingSession(nn.sequential((6,), [nn.Dense(2)]), loss="mse")
    y = (X[:50, :2] > 0).astype(np.float32)
    found, output = wb.analysis.predict(session, (X[:50], y)), session.predict(X[:50])["output"]
    residuals = found.residuals(output=1)
    error = y[:, 1] - output[:, 1]
    assert residuals.values == pytest.approx(error, abs=1e-6)
    assert residuals.r_squared == pytest.approx(1 - np.mean(error**2) / y[:, 1].var(), rel=1e-4)
    assert found.losses.mean() == pytest.approx(session.evaluate((X[:50], y))["loss"], rel=1e-5)
    with pytest.raises(wb.WorkbenchError, match="residuals"):
        found.confusion()


@pytest.mark.parametrize("axis", [1, 2])
def test_each_token_counts_unless_it_is_ignored(axis):
    x, y = floats(5, 4, 3), np.arange(20).reshape(5, 4) % 3
    y[:, 0] = -100
    scores = np.moveaxis(x, 2, axis)
    found = wb.analysis.predict(passing(scores), (scores, y))
    assert found.accuracy == np.mean(x.argmax(2)[:, 1:] == y[:, 1:])
    assert found.confusion().counts.sum() == 15


def test_a_fixed_batch_size_one_hot_labels_and_no_labels_change_no_prediction():
    model, x = passing(X[:4], free=0), X[:10]
    assert wb.analysis.predict(model, (x, np.eye(6)[x.argmax(1)])).accuracy == 1
    ended = passing(X[:4], node("Softmax", ["x"], ["y"]), free=0)
    assert wb.analysis.predict(ended, x).predicted.tolist() == x.argmax(1).tolist()


def test_of_a_thousand_classes_the_most_confused_are_shown_and_no_sample_is_lost():
    labels = np.array([*range(0, 1000, 5), *[700] * 9, *[31] * 4])
    said = np.array([*range(0, 1000, 5), *[13] * 9, *[999] * 4])
    x = np.eye(1000, dtype=np.float32)[said]
    matrix = wb.analysis.predict(passing(x), (x, labels)).confusion(limit=5)
    assert matrix.names == ["13", "31", "700", "999", "others"]
    assert (matrix.counts[2, 0], matrix.counts[1, 3], matrix.counts.sum()) == (9, 4, len(x))


def test_labels_that_the_model_cannot_give_are_refused():
    with pytest.raises(wb.WorkbenchError, match="A label is 3, but"):
        wb.analysis.predict(small_classifier(), (X, Y + 1))
    with pytest.raises(wb.WorkbenchError, match="does not fit"):
        wb.analysis.predict(small_classifier(), (X, X[:, 0]))


def test_pictures_are_found_in_every_layout_and_tables_are_not():
    picture = np.random.default_rng(0).integers(0, 256, (2, 16, 16, 3), np.uint8)
    picture[0, 0, 0] = 255
    planes = picture.transpose(0, 3, 1, 2)
    for batch in (picture, planes, planes.reshape(2, -1), planes / 255):
        assert np.array_equal(Images.of(batch).coloured(batch, 64), picture)
    assert Images.of(floats(2, 784)).coloured(floats(2, 784), 14).shape == (2, 14, 14, 3)
    assert Images.of(floats(2, 64), [f"c{i}" for i in range(64)]) is None
    assert Images.of(np.zeros((2, 256), np.int64)) is None


@pytest.mark.parametrize("shape", [(49 * 4,), (3, 14, 14), (14, 14, 3)])
def test_the_saliency_of_a_linear_model_is_its_weights(shape):
    session = wb.TrainingSession(nn.sequential(shape, [nn.Flatten(), nn.Dense(3), nn.Softmax()]))
    data = floats(4, *shape), [0, 1, 2, 0]
    session.fit(data, progress=False)
    weights, pixels = (
        Images.of(data[0]).pixels(x)[2]
        for x in (session.parameters["dense1.weight"].value, data[0])
    )
    found = wb.analysis.saliency_map(session, data, 2, target=2)
    assert_close(found.values, weights.sum(-1))
    hidden = wb.analysis.saliency_map(session, data, 2, target=2, method="occlusion")
    corner = (weights * (pixels - pixels.mean((0, 1))))[:2, :2].sum()
    assert hidden.values[0, 0] == pytest.approx(corner, abs=1e-5)
    assert wb.analysis.saliency_map(session, data, 1).target == (
        session.predict(data[0])["output"][1].argmax()
    )
    with pytest.raises(wb.WorkbenchError, match="no sample 4"):
        wb.analysis.saliency_map(session, data, 4)


@pytest.mark.parametrize("weight", [[[0, 0], [1, -2]], [[1, -2]]])
def test_the_boundary_of_a_linear_model_is_its_line(weight):
    model = nn.sequential((2,), [nn.Dense(len(weight))]).with_parameters(
        {"dense1.weight": weight, "dense1.bias": [0, 0.3][-len(weight) :]}
    )
    found = wb.analysis.decision_boundary(model, wb.data.moons(), resolution=40)
    (line,) = found.lines
    assert np.abs(line @ [1, -2] + 0.3).max() < 1e-5
    assert np.array_equal(found.predicted, found.x - 2 * found.y[:, None] + 0.3 > 0)


def test_a_verdict_of_minus_one_does_not_make_an_ignored_label_right():
    said, labels = np.array([[-1], [-1], [1], [0]]), np.array([-1, -1, 1, 1])
    proto = make_proto([node("Identity", ["x"], ["y"])], {"x": said}, [("y", np.int64)], free=1)
    assert wb.analysis.predict(wb.load(proto), (said, labels)).accuracy == 0.5


def test_test_data_that_lacks_a_class_is_named_as_the_session_numbers_it():
    session = wb.TrainingSession(nn.sequential((6,), [nn.Dense(3)]))
    session.fit(wb.data.Dataset(X[:3], ["ant", "bee", "cat"]), progress=False)
    found = wb.analysis.predict(session, wb.data.Dataset(X[:3], ["bee", "cat", "cat"]))
    assert [found.name_of(label) for label in found.labels] == ["bee", "cat", "cat"]
    assert found.where(label="bee").tolist() == [0]
