import random

import numpy as np
import pytest

import workbench as wb
from tests.support import assert_cpu_agrees, floats, make_proto, node, steps_of
from workbench.backends.cpu.backend import CPU
from workbench.backends.reference.backend import REFERENCE
from workbench.compiler.program import Program
from workbench.engine.function import Function
from workbench.operators.convolution import conv, conv_transpose
from workbench.primitives import elementwise as ew
from workbench.primitives.differentiation import gradients, watch
from workbench.primitives.tensor import constant


def convolution(x, w, operator="Conv", dtype=np.float32):
    proto = make_proto([node(operator, ["x", "w"], ["y"])], {"x": x}, [("y", dtype)], {"w": w})
    return wb.load(proto).run({"x": x})["y"]


def with_gradients(x, w, seed, pads=(1, 1, 1, 1)):
    x, w = watch(x), watch(w)
    y = conv(x, w, pads=pads)
    return [y, *gradients({y: seed}, [x, w])]


def layer_arrays(batch, channels, filters, height, width, pads=(1, 1, 1, 1)):
    sizes = height + pads[0] + pads[2] - 2, width + pads[1] + pads[3] - 2
    x, w = floats(batch, channels, height, width), floats(filters, channels, 3, 3)
    return x, w, floats(batch, filters, *sizes, seed=1)


def results_of(arrays, backend=CPU):
    function = Function(lambda x: Program(dict(enumerate(with_gradients(*x.values())))), backend)
    return list(function(dict(enumerate(arrays))).values())


def kernels_of(function, *arrays):
    return [name.split()[0] for name in steps_of(function, *arrays)]


@pytest.mark.parametrize("seed", range(8))
def test_a_residual_block_with_fixed_weights_agrees_with_the_reference(seed):
    pick = random.Random(seed).choice
    channels, filters = pick([16, 37, 70]), pick([24, 100, 270])
    there = constant(floats(filters, channels, 3, 3) / 24)
    back, bias = constant(floats(channels, filters, 3, 3) / 24), constant(floats(channels))
    pads = [pick([0, 1, 2]) for _ in range(4)]

    def block(x):
        hidden = ew.relu(conv(x, there, pads=pads))
        return [hidden, x + conv(hidden, back, bias, pads=[2 - pad for pad in pads])]

    x = floats(pick([1, 3]), channels, pick([10, 11]), pick([10, 13, 117]))
    assert_cpu_agrees(block, x)
    assert kernels_of(block, x).count("winograd") == 2


@pytest.mark.parametrize("seed", range(12))
def test_both_gradients_agree_with_the_reference_at_any_size_and_padding(seed):
    pick = random.Random(seed).choice
    pads = [pick([0, 1, 1, 2, 3]) for _ in range(4)]
    channels = pick([16, 19, 32, 65]), pick([16, 23, 48, 130])
    arrays = layer_arrays(pick([4, 9]), *channels, pick([10, 11]), pick([10, 13, 71]), pads)

    def layer(*feeds):
        return with_gradients(*feeds, pads)

    assert_cpu_agrees(layer, *arrays)
    kernels = kernels_of(layer, *arrays)
    assert (kernels.count("winograd"), kernels.count("winograd_gradient")) == (2, 1)


@pytest.mark.parametrize("pads", [[0, 0, 0, 0], [1, 0, 3, 4]])
def test_a_transposed_convolution_agrees_with_the_reference(pads):
    def layer(x, w):
        return [ew.relu(conv_transpose(x, w, pads=pads))]

    arrays = floats(3, 20, 12, 13), floats(20, 17, 3, 3)
    assert_cpu_agrees(layer, *arrays)
    assert "winograd" in kernels_of(layer, *arrays)


@pytest.mark.parametrize("sizes", [(32, 8, 32, 8, 8), (32, 32, 32, 1, 1), (1, 64, 64, 8, 8)])
def test_few_channels_or_patches_go_the_direct_way(sizes):
    assert not any("winograd" in name for name in kernels_of(with_gradients, *layer_arrays(*sizes)))


def test_an_odd_image_is_computed_where_its_patches_need_it():
    w = constant(floats(16, 16, 3, 3))

    def steps_at(size):
        def layers(x):
            return [conv(conv(x, w, pads=[1] * 4), w, pads=[1] * 4)]

        return len(steps_of(layers, floats(2, 16, size, size)))

    assert steps_at(15) == steps_at(16)


def test_errors_stay_within_a_few_roundings_of_double_precision():
    x, w, seed = layer_arrays(16, 64, 48, 20, 20)
    arrays = np.maximum(x, 0), w, seed
    precise = results_of([array.astype(np.float64) for array in arrays], backend=REFERENCE)
    for found, expected in zip(results_of(arrays), precise, strict=True):
        assert np.abs(found - expected).max() < 1e-6 * np.abs(expected).max()


def test_results_do_not_depend_on_the_threads(threads):
    arrays, runs = layer_arrays(16, 40, 70, 15, 15), []
    for count in (1, 3):
        threads(count)
        runs.append([result.tobytes() for result in results_of(arrays)])
    assert runs[0] == runs[1]


def test_the_weights_of_a_dead_channel_get_no_gradient():
    x, w, seed = layer_arrays(8, 20, 20, 9, 9)
    x[:, 3] = seed[:, 17] = 0
    _, _, gradient = results_of([x, w, seed])
    assert not gradient[:, 3].any()
    assert not gradient[17].any()
    assert np.count_nonzero(gradient) == 19 * 19 * 9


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
