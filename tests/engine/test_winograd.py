import random

import numpy as np
import pytest

import workbench as wb
from tests.support import assert_tape_agrees, floats, make_proto, node, steps_of
from workbench.operators.convolution import conv
from workbench.primitives import elementwise as ew
from workbench.primitives.tensor import constant

TRANSFORM = "subtract add"


def convolution(x, w, operator="Conv", dtype=np.float32):
    proto = make_proto([node(operator, ["x", "w"], ["y"])], {"x": x}, [("y", dtype)], {"w": w})
    return wb.load(proto).run({"x": x})["y"]


@pytest.mark.parametrize("seed", range(12))
def test_any_size_padding_and_banding_agrees_with_the_reference(seed, monkeypatch):
    pick = random.Random(seed).choice
    monkeypatch.setattr("workbench.engine.lowering.winograd._BAND_ELEMENTS", 1 << pick([1, 16, 22]))
    channels, filters = pick([64, 70]), pick([64, 100])
    there = constant(floats(filters, channels, 3, 3) / 24)
    back, bias = constant(floats(channels, filters, 3, 3) / 24), constant(floats(channels))
    pads = [pick([0, 1, 2]) for _ in range(4)]

    def block(x):
        hidden = ew.relu(conv(x, there, pads=pads))
        return [hidden, x + conv(hidden, back, bias, pads=[2 - pad for pad in pads])]

    x = floats(pick([1, 3]), channels, pick([10, 11]), pick([10, 13]))
    assert_tape_agrees(block, x)
    assert steps_of(block, x).count(TRANSFORM) >= 2


def test_weights_that_train_go_the_direct_way():
    steps = steps_of(lambda x, w: [conv(x, w)], floats(1, 64, 10, 10), floats(64, 64, 3, 3))
    assert TRANSFORM not in steps


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("position", [4, 5])
def test_a_bad_pixel_spoils_only_the_windows_that_hold_it(value, position):
    x, spoilt = floats(1, 64, 12, 12), np.zeros((1, 64, 10, 10), bool)
    x[0, 7, position, position] = value
    spoilt[..., position - 2 : position + 1, position - 2 : position + 1] = True
    np.testing.assert_array_equal(~np.isfinite(convolution(x, floats(64, 64, 3, 3))), spoilt)


@pytest.mark.parametrize("channels", [28, 64])
def test_integer_convolutions_stay_exact(channels):
    draw = np.random.default_rng(0).integers
    x, w = (draw(250, 256, s, np.uint8) for s in [(1, channels, 12, 12), (64, channels, 3, 3)])
    windows = np.lib.stride_tricks.sliding_window_view(x.astype(int), (3, 3), (2, 3))
    exact = np.einsum("nchwij,fcij->nfhw", windows, w.astype(int))
    np.testing.assert_array_equal(convolution(x, w, "ConvInteger", np.int32), exact)
