import pickle

import numpy as np
import pytest
from onnx.helper import make_node as node

import workbench as wb
from tests.support import floats, make_proto, small_batch, small_classifier, state_of
from workbench.analysis import find_non_finite

X = floats(4, 3)


def model_of(*nodes, output="y", **initializers):
    return wb.load(make_proto(nodes, {"x": X}, [output], initializers, free=1))


def test_the_first_bad_node_is_found_behind_a_mask_that_is_meant():
    masking = [node("Add", ["x", "mask"], ["a"], "masked"), node("Softmax", ["a"], ["b"], "soft")]
    mask = np.array([0, 0, -np.inf], np.float32)
    sound = find_non_finite(model_of(*masking, output="b", mask=mask), X)
    assert (bool(sound), sound.rows[0].infinite) == (False, 4)
    assert sound.rows[0].peak == np.abs(X[:, :2]).max()
    ending = [node("Log", ["b"], ["c"], "log"), node("Neg", ["c"], ["y"], "last")]
    found = find_non_finite(model_of(*masking, *ending, mask=mask), X)
    assert found.node == "log"
    assert "log is given 0 to" in found.cause


def test_a_nan_that_an_argmax_hides_is_found():
    nodes = node("Sqrt", ["x"], ["a"], "root"), node("ArgMax", ["a"], ["y"], axis=1)
    found = find_non_finite(model_of(*nodes, output=("y", np.int64)), X)
    assert (found.node, found.rows[0].nan) == ("root", np.sum(X < 0))


def test_bad_data_and_bad_weights_are_named_with_the_node_that_reads_them():
    model, batch = small_classifier(), small_batch()
    spoilt = model.with_parameters({"dense2.bias": [0, np.inf, 0]})
    found = find_non_finite(spoilt, batch)
    assert found.node == "dense2"
    assert "'dense2.bias' holds infinity, first at position [1]" in found.cause
    batch["input"][5, 2] = np.nan
    found = find_non_finite(model, batch)
    assert found.node == "dense1"
    assert "'input' holds NaN, first at position [5, 2]" in found.cause


def test_a_session_is_checked_through_its_gradients_and_stays_as_it_is():
    nodes = node("Mul", ["x", "w"], ["a"]), node("Sqrt", ["a"], ["y"], "root")
    session = wb.TrainingSession(model_of(*nodes, w=np.array([1, 2, 3], np.float32)), loss="mse")
    before, feeds = state_of(session), {"x": 0 * X, "labels": X}
    assert not find_non_finite(session, {"x": 0 * X})
    assert "gradient of node 'root'" in find_non_finite(session, feeds).cause
    with pytest.raises(wb.WorkbenchError) as caught:
        session.step(feeds)
    assert pickle.loads(pickle.dumps(caught.value)).node == "root"
    assert state_of(session) == before


def test_gradients_that_are_finite_but_too_large_name_their_parameter():
    session = wb.TrainingSession(wb.nn.sequential((3,), [wb.nn.Dense(2)]))
    with pytest.raises(wb.WorkbenchError, match=r"'dense1\.weight' reaches") as caught:
        session.step({"input": 1e25 * X, "labels": [0, 1, 1, 0]})
    assert caught.value.node == "dense1"
