import numpy as np
import pytest

import workbench as wb
from tests.operators.ort.contrib import Draw, Use, assert_agrees, assert_differentiates
from tests.support import assert_close
from workbench.errors import ModelError

CONV_ACTIVATIONS = {
    "Relu": None,
    "Tanh": None,
    "Sigmoid": None,
    "LeakyRelu": [0.2],
    "Clip": [-0.5, 1.5],
    "HardSigmoid": [0.3, 0.4],
}
GEMM_ACTIVATIONS = {
    **{name: {} for name in ("Relu", "Tanh", "Sigmoid", "Softplus", "Softsign")},
    **{name: {"alpha": 0.3} for name in ("Elu", "LeakyRelu", "ThresholdedRelu")},
    **{name: {"alpha": 0.3, "beta": 0.6} for name in ("HardSigmoid", "ScaledTanh")},
    "ParametricSoftplus": {"alpha": 0.7, "beta": 1.3},
    "Selu": {"alpha": 1.2, "gamma": 0.8},
}


def convolution(draw, activation):
    group, stride, sides = draw.pick(1, 2), draw.pick(1, 2), draw.pick(1, 2)
    inputs = {"x": draw.floats(2, 4, *[6] * sides), "w": draw.floats(6, 4 // group, *[3] * sides)}
    inputs["w"] /= 4
    inputs["bias"] = draw.maybe(draw.floats(6))
    inputs["residual"] = draw.maybe(draw.floats(2, 6, *[6 // stride] * sides))
    attributes = {"group": group, "strides": [stride] * sides, "pads": [1] * 2 * sides}
    attributes |= {"activation": activation, "activation_params": CONV_ACTIVATIONS[activation]}
    return Use("FusedConv", inputs, attributes)


def dense(draw, activation):
    turn_a, turn_b = draw.pick(0, 1), draw.pick(0, 1)
    a, b = draw.floats(5, 7), draw.floats(7, 3) / 2
    inputs = {"a": a.T if turn_a else a, "b": b.T if turn_b else b, "c": draw.maybe(draw.floats(3))}
    attributes = {f"activation_{name}": x for name, x in GEMM_ACTIVATIONS[activation].items()}
    attributes |= {"alpha": draw.maybe(0.7), "beta": draw.maybe(2.0), "activation": activation}
    return Use("FusedGemm", inputs, attributes | {"transA": turn_a, "transB": turn_b})


def product(draw):
    flags = {f"trans{kind}{x}": draw.pick(0, 1) for kind in ("", "Batch") for x in "AB"}

    def stored(name, x):
        x = x.swapaxes(-1, -2) if flags[f"trans{name}"] else x
        return np.moveaxis(x, -2, 0).copy() if flags[f"transBatch{name}"] else x.copy()

    inputs = {"a": stored("A", draw.floats(2, 3, 4, 5)), "b": stored("B", draw.floats(2, 3, 5, 6))}
    return Use("FusedMatMul", inputs, {"alpha": draw.maybe(0.3), **flags})


def distances(draw, metric):
    width = draw.pick(1, 4, 20)
    inputs = {"a": draw.floats(draw.pick(1, 5), width), "b": draw.floats(7, width) + 4}
    return Use("CDist", inputs, {"metric": metric})


USES = [
    *(convolution(Draw(seed), name) for seed, name in enumerate(CONV_ACTIVATIONS)),
    *(dense(Draw(seed), name) for seed, name in enumerate(GEMM_ACTIVATIONS)),
    *(product(Draw(seed)) for seed in range(6)),
    *(distances(Draw(seed), name) for seed, name in enumerate(["euclidean", "sqeuclidean"] * 2)),
]


@pytest.mark.parametrize("use", USES, ids=lambda use: use.operator)
def test_results_are_onnxruntimes_and_gradients_match_finite_differences(use):
    assert_agrees(use)
    assert_differentiates(use)


def test_gemm_fast_gelu_is_a_product_and_fast_gelu():
    draw = Draw(0)
    x, w, bias = draw.floats(2, 3, 5), draw.floats(5, 4), draw.floats(4)
    expected = Use("FastGelu", {"x": x @ w, "bias": bias}).expected()
    assert_agrees(Use("GemmFastGelu", {"x": x, "w": w, "bias": bias}), expected)


def test_a_distance_of_zero_passes_back_no_gradient():
    a = np.float32([[3, 4]])
    proto, feeds = Use(
        "CDist", {"a": a, "b": np.float32([[3, 4], [0, 0]])}, {"metric": "euclidean"}
    ).build()
    assert_close(wb.load(proto).gradients(feeds, np.ones((1, 2)))["a"], a / 5)


@pytest.mark.parametrize(
    ("use", "attributes", "message"),
    [
        (USES[0], {"activation": "Swish"}, "not supported: activation='Swish'"),
        (USES[0], {"activation": "Clip"}, "Clip takes 2 activation_params"),
        (USES[6], {"activation_alpha": 2.0}, "activation_alpha"),
        (USES[-1], {"metric": "cosine"}, "not supported: metric='cosine'"),
    ],
)
def test_attributes_that_cannot_be_followed_are_refused(use, attributes, message):
    with pytest.raises(ModelError, match=message):
        Use(use.operator, use.inputs, use.attributes | attributes).run()
