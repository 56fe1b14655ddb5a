"""Compares the GPU with NumPy. What both the quick and the long tests need."""

import json
import random

import numpy as np

import workbench as wb
from tests.backends.cpu.test_rewrites import Network
from tests.operators.case import Fixed, case
from tests.support import assert_close, eagerly, floats
from workbench.backends.gpu.backend import open_gpu
from workbench.backends.gpu.runtime.executable import is_native
from workbench.compiler.program import Program
from workbench.data.owners import graph_of
from workbench.engine.function import Function
from workbench.primitives.differentiation import gradients, watch
from workbench.primitives.tensor import constant


def on_gpu(model):
    return wb.Model(graph_of(model), open_gpu())


def compiled(function, arrays):
    """`function` maps tensors to a tensor or a list. Gives the builder, on the GPU, and feeds."""

    def build(feeds):
        results = function(*feeds.values())
        return Program(dict(enumerate(results if isinstance(results, list) else [results])))

    return build, Function(build, open_gpu()), {f"x{i}": x for i, x in enumerate(arrays)}


def steps_of(function, feeds):
    schedule = function.executable(feeds).schedule
    return schedule.compute + schedule.commit


def assert_gpu_agrees(function, *arrays, tolerance=1e-5):
    """All of it must run in shaders. Returns the steps' names."""
    build, on_device, feeds = compiled(function, arrays)
    assert_close(on_device(feeds), eagerly(build, feeds), tolerance)
    steps = steps_of(on_device, feeds)
    assert [step.name for step in steps if not is_native(step)] == []
    return [step.name for step in steps]


def with_gradients(function):
    """For all float operands, under a fixed random gradient of the result."""

    def both_ways(*inputs):
        watched = [watch(x) if x.dtype == np.float32 else x for x in inputs]
        y = function(*watched)
        wrt = [x for x in watched if x.dtype == np.float32]
        return [y, *gradients({y: constant(floats(*y.shape, seed=9))}, wrt)]

    return both_ways


def assert_random_network_agrees(seed, depth):
    pick = random.Random(seed).choice
    layer, shape = [
        (Network.image_layer, (pick([1, 3]), pick([1, 3, 16]), pick([1, 5, 8]), pick([4, 7]))),
        (Network.sequence_layer, (pick([1, 3]), pick([1, 7, 33]), pick([6, 32, 70]))),
    ][seed % 2]

    def run(x, one):
        network, layers = Network(seed, one), [watch(x)]
        for _ in range(depth):
            layers.append(network.activation(layer(network, layers[-1])))
        seeds = {layers[-1]: constant(floats(*layers[-1].shape, seed=7))}
        return [layers[-1], network.pick(layers), *gradients(seeds, [layers[0], *network.weights])]

    assert_gpu_agrees(run, floats(*shape, seed=seed), np.ones((), np.float32), tolerance=3e-5)


def published_convolutions(outside_data):
    layers = json.loads((outside_data / "conv-cases.json").read_text())["cases"]
    assert len(layers) == 43
    return layers


def assert_convolution_agrees(layer):
    """With the reference engine in float64, under the bounds that these cases come with."""

    def filled(shape):
        k = np.arange(np.prod(shape))
        return (0.1 * (3 * k % 10) + 0.01 * (3 * (k // 10) % 10)).astype(np.float32).reshape(shape)

    x, *weights = (filled(s) for key in ("input", "kernel", "bias") if (s := layer[key + "Shape"]))
    attributes = {key: layer[key] for key in ("strides", "dilations", "group")}
    attributes |= {"auto_pad": layer["autoPad"]} if "autoPad" in layer else {"pads": layer["pads"]}
    proto, feeds = case("Conv", x, *map(Fixed, weights), opset=7, **attributes).build()
    exact, exact_feeds = case("Conv", x, *weights, opset=7, **attributes).build(np.float64)
    y = wb.load(proto, device="gpu").run(feeds)["y0"]
    expected = wb.load(exact, engine="reference").run(exact_feeds)["y0"]
    assert expected.dtype == np.float64
    assert list(y.shape) == layer["outputShape"]
    assert (abs(y - expected) <= np.maximum(1e-3, 1e-5 * abs(expected))).all(), layer
