import numpy as np
import onnx
import pytest

import workbench as wb
from tests.support import assert_close, floats, run_onnxruntime
from workbench import nn


def checked_run(model, feeds, folder):
    model.save(folder / "model.onnx")
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    results = model.run(feeds)
    assert_close(results, run_onnxruntime(folder / "model.onnx", feeds))
    return results


def test_a_cell_that_is_called_twice_is_two_steps_of_its_layer(tmp_path):
    def forward(first, second):
        cell = nn.LSTMCell(3)
        h, c = cell(second, *cell(first))
        return {"h": h, "c": c}

    model, x = nn.network({"first": (4,), "second": (4,)}, forward), floats(5, 2, 4)
    results = checked_run(model, {"first": x[:, 0].copy(), "second": x[:, 1].copy()}, tmp_path)
    assert len(model.parameters) == 3
    assert_close(results["h"], nn.sequential((2, 4), [nn.LSTM(3)]).run(x)["output"])


def test_a_block_shares_its_weights_when_called_again_but_not_in_a_list():
    block = nn.Residual([nn.Dense(4, bias=False)] * 2)
    shared = nn.network({"x": (4,)}, lambda x: block(block(x)))
    assert list(shared.parameters) == ["dense1.weight", "dense2.weight"]
    assert len(nn.sequential((4,), [block, block]).parameters) == 4
    x, (a, b) = floats(2, 4), (p.value for p in shared.parameters.values())
    step = np.eye(4, dtype=np.float32) + a.T @ b.T
    assert_close(shared.run(x)["output"], x @ step @ step)


def test_values_can_be_added_multiplied_joined_and_returned_twice(tmp_path):
    def forward(a, b):
        product = a * b
        return {"y": nn.Concat(dim=2)(2 * product + 1, b), "p": product, "q": product, "same": a}

    a, b = floats(2, 3, 4), floats(2, 3, 1)
    results = checked_run(
        nn.network({"a": (3, 4), "b": (3, 1)}, forward), {"a": a, "b": b}, tmp_path
    )
    y = np.concatenate([2 * a * b + 1, b], 2)
    assert_close(results, {"y": y, "p": a * b, "q": a * b, "same": a})


def test_a_mask_hides_keys_from_cross_attention(tmp_path):
    def forward(query, memory, mask):
        y, weights = nn.MultiheadAttention(2, need_weights=True)(query, memory, memory, mask)
        return {"y": y, "weights": weights}

    model = nn.network({"query": (3, 4), "memory": (5, 6), "mask": (1, 1, 5)}, forward)
    mask = np.zeros((2, 1, 1, 5), np.float32)
    mask[1, ..., 3:] = -np.inf
    feeds = {"query": floats(2, 3, 4), "memory": floats(2, 5, 6), "mask": mask}
    weights = checked_run(model, feeds, tmp_path)["weights"]
    assert_close(weights.sum(-1), np.ones((2, 3), np.float32))
    np.testing.assert_array_equal(weights > 0, np.broadcast_to(mask[:, 0] == 0, (2, 3, 5)))


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda a: a, "one argument for each of the inputs 'a', 'b'"),
        (lambda a, b: None, "returned None"),
        (lambda a, b: (a, b), "a dict of several"),
        (lambda a, b: {"a": nn.ReLU()(b)}, "'a' cannot name"),
        (lambda a, b: a + b, r"'add1'.*\(4,\) and \(2, 3\)"),
        (lambda a, b: a * np.ones(4), "no value of this network"),
        (lambda a, b: nn.ReLU()(a, b), "'relu1'.*at most 1"),
        (lambda a, b: nn.ReLU()(np.ones(4)), "build a model"),
        (lambda a, b: nn.LSTMCell(4)(a, a), "Give h and c of shape"),
        (lambda a, b: nn.LSTMCell(4)(a, (a, a)), "an argument of its own"),
        (lambda a, b: nn.Concat()(a, b), "cannot join"),
        (lambda a, b: nn.Attention()(b, b, b, a), "mask of shape"),
        (lambda a, b: (dense := nn.Dense(2))(dense(a)), "shares 'dense1.weight'"),
        (lambda a, b: {"y": nn.Embedding(3, 2)(a), "z": nn.Tanh()(a)}, "'tanh1' reads it as"),
    ],
)
def test_mistakes_are_explained(forward, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        nn.network({"a": (4,), "b": (2, 3)}, forward)
