"""Seeded random networks, forward and backward, on the executable and on the reference engine.

Fusion, recomputation, placement and working in place depend on each other, so they are tried
together. Their size thresholds are lowered, so that small tensors take the ways of large ones.
"""

import random
from functools import partial

import numpy as np
import pytest

from tests.support import assert_close, assert_cpu_agrees, floats, on_cpu, steps_of
from workbench.backends.cpu.backend import CPU
from workbench.backends.interface import FlatBuffer
from workbench.compiler.program import Program
from workbench.operators.convolution import conv
from workbench.primitives import elementwise as ew
from workbench.primitives.convolution import ConvolveBack
from workbench.primitives.differentiation import gradients, watch
from workbench.primitives.movement import concatenate, reshape, split, transpose
from workbench.primitives.normalization import moments
from workbench.primitives.pooling import MaxPool, SumPool
from workbench.primitives.reductions import Sum, SumSquares, mean
from workbench.primitives.softmax import softmax
from workbench.primitives.tensor import constant
from workbench.primitives.windows import Slide

SEEDS = range(20)


@pytest.fixture(autouse=True)
def _small_counts_as_large(monkeypatch):
    monkeypatch.setattr("workbench.compiler.rematerialization._STAYS_IN_CACHE", 1)
    monkeypatch.setattr("workbench.compiler.plan._WORTH_TRANSPOSING", 1)
    monkeypatch.setattr("workbench.compiler.pipeline.WORTH_NO_COPY", 64)
    monkeypatch.setattr("workbench.backends.cpu.runtime.executable.WORTH_NO_COPY", 64)
    monkeypatch.setattr("workbench.backends.cpu.kernel.CYCLES_PER_CHUNK", 500)
    monkeypatch.setattr("workbench.backends.cpu.elementwise.fused._WORTH_STREAMING", 1000)
    monkeypatch.setattr("workbench.backends.cpu.convolution.winograd.lowering._MIN_PATCHES", 1)
    monkeypatch.setattr(
        "workbench.backends.cpu.convolution.winograd.lowering._MIN_PATCHES_IF_CHANGING", 12
    )


class Network:
    """Makes the same choices for the same seed. Its weights are constants, or hang on a feed."""

    def __init__(self, seed, one):
        self.random, self.one, self.weights = random.Random(seed), one, []
        self.pick = self.random.choice

    def weight(self, *shape):
        values = constant(
            floats(*shape, seed=len(self.weights)) / np.float32(np.prod(shape[1:]) ** 0.5)
        )
        if self.random.random() < 0.3:
            return values
        self.weights.append(watch(values * self.one))
        return self.weights[-1]

    def activation(self, x):
        return self.pick([ew.tanh, ew.relu, lambda x: x * (1 + ew.erf(x)), lambda x: x])(x)

    def normalized(self, x, axes, shape):
        average, variance = moments(x, axes)
        return (x - average) * (self.weight(*shape) / ew.sqrt(variance + 0.1)) + self.weight(*shape)

    def convolution(self, x, filters, stride=1):
        groups = self.pick([1, 1, 1, np.gcd(x.shape[1], filters).item()])
        taps = self.pick([1, 3, 3])
        w, bias = self.weight(filters, x.shape[1] // groups, taps, taps), self.weight(filters)
        return conv(x, w, bias, group=groups, pads=[taps // 2] * 4, strides=[stride] * 2)

    def image_layer(self, x):
        channels, width = x.shape[1], self.pick([3, 16, 16, 20, 32, 80])
        halving = tuple(Slide(size, (size + 1) // 2, 3, 2, 1, -1) for size in x.shape[2:])
        doubling = tuple(Slide(2 * size, size, 3, 2, 1, -1) for size in x.shape[2:])
        return self.pick(
            [
                lambda: self.convolution(x, width, self.pick([1, 2])),
                lambda: x + self.convolution(x, channels),
                lambda: self.normalized(self.convolution(x, width), (0, 2, 3), (width, 1, 1)),
                lambda: concatenate([x, self.convolution(x, width), ew.tanh(x)], 1),
                lambda: self.pick([MaxPool, SumPool])(halving)(x),
                lambda: x * ew.sigmoid(mean(x, (2, 3), keepdims=True)),
                lambda: ConvolveBack(doubling, 1)(x, self.weight(channels, width, 3, 3)),
            ]
        )()

    def attention(self, x):
        batch, length, width = x.shape
        q, k, v = (
            transpose(reshape(part, (batch, length, 2, -1)), (0, 2, 1, 3))
            for part in split(x @ self.weight(96, width).T, [32] * 3, 2)
        )
        mixed = softmax((q * 0.25) @ k.T, -1) @ v
        return reshape(transpose(mixed, (0, 2, 1, 3)), (batch, length, 32))

    def sequence_layer(self, x):
        width, wider = x.shape[-1], self.pick([5, 16, 48, 100])
        return self.pick(
            [
                lambda: x @ self.weight(wider, width).T + self.weight(wider),
                lambda: x + x @ self.weight(width, width) * 0.5,
                lambda: x @ self.weight(wider, width).T + self.weight(x.shape[1], wider),
                lambda: self.normalized(x, (2,), (width,)),
                lambda: x / ew.sqrt(1 + SumSquares.of(x, (self.pick([0, 1, 2]),), keepdims=True)),
                lambda: concatenate([ew.tanh(x), x * x], self.pick([1, 2])),
                lambda: transpose(x, (0, 2, 1)),
                lambda: self.attention(x),
            ]
        )()


def assert_network_agrees(seed, layer, shape, training):
    def run(x, one):
        network, layers = Network(seed, one), [watch(x)]
        for _ in range(4):
            layers.append(network.activation(layer(network, layers[-1])))
        results = [layers[-1], network.pick(layers)]
        if training:
            seeds = {layers[-1]: constant(floats(*layers[-1].shape, seed=7))}
            results += gradients(seeds, [layers[0], *network.weights])
        return results

    assert_cpu_agrees(run, floats(*shape, seed=seed), np.ones((), np.float32), tolerance=3e-5)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_image_networks(seed):
    pick = random.Random(seed).choice
    shape = pick([1, 3]), pick([1, 3, 16]), pick([1, 5, 8]), pick([4, 7])
    assert_network_agrees(seed, Network.image_layer, shape, training=seed % 4 > 0)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_sequence_networks(seed):
    pick = random.Random(seed).choice
    shape = pick([1, 3]), pick([1, 7, 16, 33]), pick([6, 32, 70])
    assert_network_agrees(seed, Network.sequence_layer, shape, training=seed % 4 > 0)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_recurrences(seed):
    """From the third step on, the weights are packed, and the rows are cut in half."""
    pick = random.Random(seed).choice
    rows, width = pick([15, 16, 17, 31, 50, 301, 1100]), pick([3, 16, 40, 100, 130])

    def unrolled(x, w):
        state, w = x, watch(w)
        for _ in range(5):
            state = ew.tanh(x + state @ (w.T if seed % 2 else w))
        return [state, *gradients({state: x}, [w])]

    w = floats(width, width, seed=1) / np.float32(width**0.5)
    assert_cpu_agrees(unrolled, floats(rows, width, seed=seed), w, tolerance=3e-5)


@pytest.mark.parametrize(
    ("shape", "copies"), [((256, 256), 1), ((2048, 1024), 0), ((300_000, 2), 0)]
)
def test_recurring_weights_are_copied_only_if_the_copy_is_small(shape, copies):
    def four_uses(w, *inputs):
        return [x @ w for x in inputs]

    arrays = np.zeros(shape, np.float32), *np.zeros((4, 16, shape[0]), np.float32)
    assert steps_of(four_uses, *arrays).count("copy") == copies


@pytest.mark.parametrize("width", [2, 3, 4])
def test_a_loop_goes_down_the_columns_of_a_thin_transposed_operand(width):
    assert_cpu_agrees(lambda x, y: x + y.T, floats(3, 37, width), floats(3, width, 37, seed=1))


@pytest.mark.parametrize(("taps", "stride"), [(1, 1), (1, 2), (3, 1), (3, 2)])
@pytest.mark.parametrize("sizes", [(70,), (5, 37), (2, 3, 20)])
def test_a_convolution_that_is_a_result_is_computed_plane_by_plane(
    taps, stride, sizes, monkeypatch
):
    monkeypatch.setattr("workbench.backends.cpu.convolution.planar.TRANSPOSING", 0)
    monkeypatch.setattr(
        "workbench.backends.cpu.convolution.planar.tile_cycles", lambda *sizes: -sizes[1]
    )
    rank, bias = len(sizes), constant(floats(7))

    def layer(x, w):
        return ew.relu(conv(x, w, bias, pads=[taps // 2] * 2 * rank, strides=[stride] * rank))

    x, w = floats(2, 9, *sizes), floats(7, 9, *[taps] * rank)
    assert_cpu_agrees(layer, x, w)
    assert steps_of(lambda *feeds: [layer(*feeds)], x, w)[-1] == "matmul add relu"


def test_a_results_memory_serves_again_only_when_no_view_of_it_is_left():
    compiled = on_cpu(lambda feeds: Program({"y": feeds["x"] + 1}))
    corner = compiled({"x": np.zeros((64, 64), np.float32)})["y"][:2, :2]
    addresses = {compiled({"x": floats(64, 64)})["y"].ctypes.data for _ in range(5)}
    assert corner.tolist() == [[1, 1], [1, 1]]
    assert len(addresses) == 1


def test_a_sum_over_two_products():
    def towers(x, a, b):
        return Sum.of((x @ a) * (x @ b), [1])

    assert_cpu_agrees(towers, floats(9, 6), floats(6, 20), floats(6, 20, seed=1))


def test_an_update_may_be_a_product_of_the_entry_that_it_overwrites():
    w = floats(40, 40)
    flat = FlatBuffer.of(CPU, {"w": w})
    on_cpu(lambda _, own: Program({}, updates={own["w"]: own["w"] + own["w"] @ own["w"]}))({}, flat)
    assert_close(flat.download("w"), w + w @ w)


def test_bias_activation_and_residual_are_a_products_epilogue():
    w, bias = constant(floats(32, 32)), constant(floats(32))
    assert steps_of(lambda x: [x + ew.relu(x @ w + bias)], floats(2, 9, 32)) == ["matmul add relu"]


def test_the_sums_of_one_tensor_share_a_pass(monkeypatch):
    monkeypatch.setattr("workbench.backends.cpu.kernel.CYCLES_PER_CHUNK", 10**6)

    def sums(x, y):
        return [Sum.of(ew.tanh(x) * z, [axis]) for z, axis in [(y, 0), (x, 1)]]

    assert steps_of(sums, floats(9, 32), floats(9, 32, seed=1)) == ["tanh multiply sum"]


def test_parts_that_lie_side_by_side_are_copied_at_once():
    def rotated(x):
        first, *others = split(ew.tanh(x), [2] * 4, 0)
        return [concatenate([*others, first], 0)]

    assert_cpu_agrees(rotated, floats(8, 5))
    assert steps_of(rotated, floats(8, 5)) == ["tanh", "copy", "copy"]


def test_a_feed_is_never_written_and_results_share_no_memory():
    x = floats(64, 64)
    before = x.copy()
    compiled = on_cpu(lambda feeds: Program({"y": (y := feeds["x"] + 1), "z": y, "x": feeds["x"]}))
    results = [*compiled({"x": x}).values(), *compiled({"x": x[::-1]}).values()]
    np.testing.assert_array_equal(x, before)
    np.testing.assert_array_equal(results[3], before[::-1] + 1)
    arrays = [x, *results]
    assert not any(np.shares_memory(a, b) for i, a in enumerate(arrays) for b in arrays[:i])


def test_parts_that_are_joined_twice_are_not_copied():
    def joined(x, order=(0, 1, 2)):
        parts = [ew.tanh(x), ew.exp(x), x + 1]
        return [Sum.of(concatenate([parts[i] for i in each], 0), [1]) for each in (order, range(3))]

    x = floats(9, 32)
    assert "copy" not in steps_of(joined, x)
    for order in [(0, 1, 2), (0, 1), (1, 2, 0), (0, 2), (1, 1)]:
        assert_cpu_agrees(partial(joined, order=order), x)
