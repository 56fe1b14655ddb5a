import numpy as np
import pytest

import workbench as wb
from workbench.training.losses.choice import fitting_loss

X = np.zeros((4, 3), np.float32)
ONE_HOT = np.eye(2)[[0, 1, 1, 0]]


def ending_in(*layers):
    return wb.nn.sequential((3,), layers)._graph


@pytest.mark.parametrize(
    ("outputs", "labels", "loss"),
    [
        (3, [0, 2, 1, 1], "cross_entropy"),
        (2, [0.0, 1.0, 1.0, 0.0], "cross_entropy"),
        (2, ["cat", "dog", "cat", "cat"], "cross_entropy"),
        (2, ONE_HOT, "cross_entropy"),
        (1, [0, 1, 1, 0], "bce_with_logits"),
        (1, [[0.0], [1.0], [1.0], [0.0]], "bce_with_logits"),
        (1, [True, False, True, True], "bce_with_logits"),
        (1, ["no", "yes", "no", "no"], "bce_with_logits"),
        (2, [[0, 1], [1, 1], [0, 0], [1, 0]], "bce_with_logits"),
        (1, [0.5, 0.25, 1.0, 0.0], "mse"),
        (1, [120_000, 95_000, 0, 1], "mse"),
        (2, ONE_HOT * 1.5, "mse"),
    ],
)
def test_the_labels_and_the_output_decide_in_every_form_of_data(outputs, labels, loss):
    graph, y = ending_in(wb.nn.Dense(outputs)), np.array(labels)
    batches = [{"input": X[i : i + 2], "labels": y[i : i + 2]} for i in (0, 2)]
    for data in [(X, labels), wb.data.Dataset(X, y), {"input": X, "labels": y}, batches]:
        assert fitting_loss(graph, data) == loss


def test_without_labels_the_output_decides_and_a_generator_is_not_read():
    batches = iter([{"input": X, "labels": [0, 1, 1, 0]}])
    for data in (None, batches):
        assert fitting_loss(ending_in(wb.nn.Dense(3)), data) == "cross_entropy"
        assert fitting_loss(ending_in(wb.nn.Dense(1)), data) == "mse"
        assert fitting_loss(ending_in(wb.nn.Dense(1), wb.nn.Sigmoid()), data) == "bce_with_logits"
    assert len(list(batches)) == 1


def test_masks_are_binary_for_one_channel_and_classes_for_several():
    masks = np.random.default_rng(0).integers(0, 2, (4, 5, 5))
    for channels, loss in [(1, "bce_with_logits"), (2, "cross_entropy")]:
        model = wb.nn.sequential((1, 5, 5), [wb.nn.Conv2d(channels, 1)])
        assert fitting_loss(model._graph, (masks[:, None], masks)) == loss
