import numpy as np
import pytest

from workbench.engine.function import Function
from workbench.engine.program import Program
from workbench.primitives import elementwise as ew
from workbench.primitives import reductions
from workbench.primitives.softmax import softmax
from workbench.primitives.tensor import constant

MAGNITUDES = np.concatenate([np.geomspace(1e-30, 1e30, 3000), np.linspace(0, 90, 9001)])
POINTS = np.concatenate([MAGNITUDES, -MAGNITUDES, [np.inf, -np.inf, np.nan]]).astype(np.float32)


def on_tape(function, x):
    return Function(lambda feeds: Program({"y": function(feeds["x"])}))({"x": x})["y"]


@pytest.mark.parametrize(
    "function",
    [ew.exp, ew.expm1, ew.log, ew.tanh, ew.erf, ew.sigmoid, ew.softplus, ew.sqrt, ew.relu, ew.sign],
    ids=lambda function: function.name,
)
def test_functions_are_within_a_few_ulp_and_keep_nan_and_infinity(function):
    with np.errstate(over="ignore"):
        exact = function(constant(POINTS, np.float64)).numpy().astype(np.float32)
    smallest_normal = np.finfo(np.float32).tiny
    np.testing.assert_allclose(on_tape(function, POINTS), exact, rtol=5e-7, atol=smallest_normal)


@pytest.mark.parametrize(
    "function", [reductions.Max.of, reductions.Min.of, reductions.Sum.of, lambda x: softmax(x, 0)]
)
@pytest.mark.parametrize("position", [0, 17, 99])
def test_one_nan_spreads_to_the_whole_result(function, position):
    x = np.ones(100, np.float32)
    x[position] = np.nan
    assert np.isnan(on_tape(function, x)).all()


def test_denormals_are_flushed_on_the_tape_only():
    tiny = np.full(3, 1e-20, np.float32)
    assert not on_tape(lambda x: x * x, tiny).any()
    assert (tiny * tiny).all()
