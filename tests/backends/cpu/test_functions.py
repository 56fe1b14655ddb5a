import numpy as np
import pytest

from tests.support import assert_cpu_agrees, on_cpu
from workbench.compiler.program import Program
from workbench.primitives import elementwise as ew
from workbench.primitives import reductions
from workbench.primitives.softmax import softmax
from workbench.primitives.tensor import constant

MAGNITUDES = np.concatenate([np.geomspace(1e-30, 1e30, 3000), np.linspace(0, 90, 9001)])
POINTS = np.concatenate([MAGNITUDES, -MAGNITUDES, [np.inf, -np.inf, np.nan]]).astype(np.float32)


def on_executable(function, x):
    return on_cpu(lambda feeds: Program({"y": function(feeds["x"])}))({"x": x})["y"]


@pytest.mark.parametrize(
    "function",
    [
        *(ew.exp, ew.expm1, ew.log, ew.log1p, ew.tanh, ew.erf, ew.sigmoid, ew.softplus, ew.sqrt),
        *(ew.sin, ew.cos, ew.relu, ew.sign, ew.floor, ew.ceil, ew.round_even),
    ],
    ids=lambda function: function.name,
)
def test_functions_are_within_a_few_ulp_and_keep_nan_and_infinity(function):
    with np.errstate(over="ignore"):
        exact = function(constant(POINTS, np.float64)).numpy().astype(np.float32)
    smallest_normal = np.finfo(np.float32).tiny
    np.testing.assert_allclose(
        on_executable(function, POINTS), exact, rtol=5e-7, atol=smallest_normal
    )


@pytest.mark.parametrize(
    "function", [reductions.Max.of, reductions.Min.of, reductions.Sum.of, lambda x: softmax(x, 0)]
)
@pytest.mark.parametrize("position", [0, 17, 99])
def test_one_nan_spreads_to_the_whole_result(function, position):
    x = np.ones(100, np.float32)
    x[position] = np.nan
    assert np.isnan(on_executable(function, x)).all()


@pytest.mark.parametrize("function", [ew.sin, ew.cos], ids=lambda function: function.name)
def test_waves_keep_their_relative_accuracy_beside_their_zeros(function):
    x = (np.geomspace(1, 1e7, 20_000).round() * np.pi / 2).astype(np.float32)
    exact = function(constant(x, np.float64)).numpy()
    np.testing.assert_allclose(on_executable(function, x), exact, rtol=3e-7)


@pytest.mark.parametrize("function", [ew.truncated_remainder, ew.floored_remainder])
@pytest.mark.parametrize(
    "values",
    [
        np.array([0, -0.0, 0.1, -2.5, 3, 7.5, -1e20, np.inf, -np.inf, np.nan], np.float32),
        np.array([0, 1, -1, 3, -7, 21, 127, -128], np.int8),
        np.array([0, 1, -1, 3, -7, 2**62 + 1, -(2**63)], np.int64),
    ],
    ids=lambda values: values.dtype.name,
)
def test_remainders_are_exact_for_every_sign_and_divisor(function, values):
    assert_cpu_agrees(function, values[:, None], values, tolerance=0)


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.uint64])
def test_integer_arithmetic_wraps_and_works_on_bits(dtype):
    def combine(a, b):
        mixed = ew.bitwise_xor(ew.bitwise_and(a * b, a - b), ew.bitwise_or(a + b, a))
        return [ew.bitwise_not(mixed), ew.equal(a, b)]

    values = np.array([0, 1, 5, 200, -1, -77]).astype(dtype)
    assert_cpu_agrees(combine, values[:, None], values)


def test_denormals_are_flushed_on_the_executable_only():
    tiny = np.full(3, 1e-20, np.float32)
    assert not on_executable(lambda x: x * x, tiny).any()
    assert (tiny * tiny).all()


@pytest.mark.parametrize(
    "function",
    [
        *(ew.log, ew.log1p, ew.expm1, ew.sqrt, ew.tanh, ew.erf, ew.sin, ew.sign, ew.ceil),
        *(lambda x: 1e-30 / x, lambda x: x / 3e-41, lambda x: ew.exp(ew.log(x) / 2)),
    ],
)
def test_functions_are_right_on_denormals_where_those_are_kept(function):
    sizes = np.geomspace(1.5e-45, 1e-37, 500)
    x = np.concatenate([sizes, -sizes, [0]]).astype(np.float32)
    build = on_cpu(lambda feeds: Program({"y": function(feeds["x"])}, keeps_denormals=True))
    exact = function(constant(x)).numpy()
    np.testing.assert_allclose(build({"x": x})["y"], exact, rtol=1e-5, atol=3e-45)
