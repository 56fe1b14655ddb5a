import numpy as np
import pytest

from tests.support import assert_close, floats, steps_of
from workbench.primitives.differentiation import gradients, watch
from workbench.primitives.softmax import softmax
from workbench.primitives.tensor import constant


def attention_gradients(scores, values, axis=-1, between=lambda weights: weights):
    scores, values = watch(scores), watch(values)
    mixed = between(softmax(scores, axis)) @ values
    return gradients({mixed: constant(floats(*mixed.shape, seed=7))}, [scores, values])


@pytest.mark.parametrize("axis", [-1, 1])
def test_it_equals_the_gradient_taken_step_by_step(axis):
    scores, values = floats(2, 5, 9), floats(2, 9, 4)
    scores[:, 1:, 6:] = -np.inf
    feeds = constant(scores), constant(values)
    expected = attention_gradients(*feeds, axis, between=watch)
    for grad, stepwise in zip(attention_gradients(*feeds, axis), expected, strict=True):
        assert_close(grad.numpy(), stepwise.numpy(), 1e-6)


def test_the_gradient_of_the_scores_is_a_products_epilogue():
    steps = steps_of(attention_gradients, floats(2, 32, 32), floats(2, 32, 16))
    assert "matmul subtract multiply" in steps
