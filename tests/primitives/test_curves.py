import numpy as np
import pytest

from tests.support import assert_close, assert_cpu_agrees, floats, steps_of
from workbench.operators.arithmetic import erf
from workbench.primitives import elementwise as ew
from workbench.primitives.differentiation import gradients, watch
from workbench.primitives.tensor import ancestry, constant

CURVES = {
    "GELU": lambda x: x * (erf(x / 2**0.5) + 1) * 0.5,
    "GELU by tanh": lambda x: 0.5 * x * (1 + ew.tanh(0.8 * (x + 0.045 * x * x * x))),
    "SiLU": lambda x: x * ew.sigmoid(x),
    "Mish": lambda x: x * ew.tanh(ew.softplus(x)),
}


def shared_step(x):
    gate = ew.sigmoid(x)
    return x * gate + ew.sin(gate) * constant(floats(40), x.dtype)


def gradient_of(function, x):
    y = function(x := watch(x))
    return gradients({y: constant(np.ones(y.shape), x.dtype)}, [x])[0]


def has_slope(grad):
    return any(x.origin and x.origin.primitive is ew.early for x in ancestry([grad]))


@pytest.mark.parametrize("function", [*CURVES.values(), shared_step], ids=[*CURVES, "shared"])
def test_the_gradient_matches_finite_differences(function):
    x, step = floats(40).astype(np.float64), 1e-7
    grad = gradient_of(function, constant(x))
    above, below = (function(constant(x + change)).numpy() for change in (step, -step))
    assert_close(grad.numpy(), (above - below) / (2 * step), 1e-6)
    assert has_slope(grad) == (function is not shared_step)
    assert_cpu_agrees(lambda x: gradient_of(function, x), floats(40))


def test_a_step_that_is_an_output_too_passes_on_both_gradients():
    x, one = watch(constant(floats(9))), constant(np.ones(9, np.float32))
    gate = ew.sigmoid(x)
    (grad,) = gradients({x * gate: one, gate: one}, [x])
    s = gate.numpy()
    assert_close(grad.numpy(), s + (x.numpy() + 1) * s * (1 - s))


@pytest.mark.parametrize("rectify", [ew.relu, lambda x: ew.maximum(x, 0)])
def test_a_rectifier_stops_an_infinite_gradient(rectify):
    def root(x):
        return ew.sqrt(rectify(x + ew.tanh(x)) * constant(np.float32([1, 2])))

    assert gradient_of(root, constant(np.float32([-1, -2]))).numpy().tolist() == [0, 0]


def test_a_small_gradient_of_a_steep_curve_fits_into_float16():
    x = watch(constant(np.float16([3.2])))
    (grad,) = gradients({ew.exp(x * x): constant(np.float16([1e-3]))}, [x])
    np.testing.assert_allclose(grad.numpy(), 1e-3 * 6.4 * np.exp(3.2**2), 0.01)


def test_the_backward_pass_of_gelu_only_multiplies():
    def layers(x, w):
        y = CURVES["GELU"]((x := watch(x)) @ w) @ w
        return gradients({y: y}, [x])

    products = [name for name in steps_of(layers, floats(32, 32), floats(32, 32)) if "mat" in name]
    assert {"erf", "exp"} <= set(products[0].split())
    assert products[1:] == ["matmul", "matmul multiply", "matmul"]


@pytest.mark.parametrize("divisor", [3, 1e-39, 3e38, 0, np.inf])
def test_a_quick_quotient_is_right_for_extreme_divisors_too(divisor):
    a, b = np.float32([1e-10, 3, -1e30]), np.float32(divisor)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(ew.quick_quotient(constant(a), constant(b)).numpy(), a / b, 2e-7)
