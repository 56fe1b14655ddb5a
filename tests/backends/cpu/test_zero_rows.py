"""Gradients whose rows are partly zero, as those of a padded batch are."""

import numpy as np
import pytest

from tests.support import assert_close, eagerly, floats, on_cpu
from workbench.compiler.program import Program
from workbench.operators.ort.low_bit import nbits_weights
from workbench.primitives.differentiation import gradients, watch
from workbench.primitives.movement import reshape
from workbench.primitives.tensor import constant

DEPTH, COLUMNS = 352, 389


def packed():
    codes = np.random.default_rng(0).integers(0, 256, (COLUMNS, DEPTH // 32, 16), np.uint8)
    scales = constant(floats(COLUMNS, DEPTH // 32))
    return nbits_weights(constant(codes), scales, K=DEPTH, N=COLUMNS, block_size=32)


WEIGHTS = {
    "trained": lambda w: w,
    "trained, stored the other way round": lambda w: reshape(w, (COLUMNS, DEPTH)).T,
    "frozen": lambda w: constant(floats(DEPTH, COLUMNS)),
    "in 4 bits": lambda w: packed(),
}


def backward(weights):
    def build(feeds):
        x, w = watch(feeds["x"]), watch(feeds["w"])
        of_x, of_w = gradients({x @ weights(w): feeds["grad"]}, [x, w])
        return Program({"x": of_x + feeds["x"], "w": of_w})  # the sum is an epilogue

    return build


def padded(batch, length, share, seed=0):
    grad = floats(batch, length, COLUMNS, seed=seed)
    grad[np.random.default_rng(seed).random((batch, length)) < share] = 0
    return {"x": floats(batch, length, DEPTH), "w": floats(DEPTH, COLUMNS), "grad": grad}


@pytest.mark.parametrize("weights", WEIGHTS.values(), ids=WEIGHTS)
def test_any_rows_may_be_zero(weights):
    compiled = on_cpu(build := backward(weights))
    sizes = (3, 50), (7, 61), (2, 700), (5, 33), (16, 17)
    for seed, (size, share) in enumerate(zip(sizes, (0.3, 1, 0.6, 0, 0.99), strict=True)):
        feeds = padded(*size, share, seed)
        assert_close(compiled(feeds), eagerly(build, feeds), 1e-5)
        assert "find_live_rows" in [step.name for step in compiled.executable(feeds).steps]


@pytest.mark.parametrize("value", [np.nan, 1e-30, -1])
@pytest.mark.parametrize("column", [0, 200, COLUMNS - 1])
def test_one_element_keeps_its_row(value, column):
    feeds = padded(4, 40, share=1)
    feeds["grad"][2, 17, column] = value
    got = on_cpu(backward(WEIGHTS["trained"]))(feeds)
    x, w = feeds["x"][2, 17], feeds["w"][:, column]
    np.testing.assert_allclose(got["w"][:, column], x * value, rtol=1e-6)
    np.testing.assert_allclose(got["x"][2, 17], w * np.float32(value) + x, atol=1e-6)
