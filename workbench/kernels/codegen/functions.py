"""Elementary functions on float32 vectors: within a few ulp, and true to NaN and infinity."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from workbench.kernels.codegen.values import FLOAT, INT32, Value, apply, fma, select

_MANTISSA_BITS = 23
_EXPONENT_BIAS = 127
# ln 2 in two parts. The first has so few bits that its small multiples are exact.
_LN2_HEAD = round(math.log(2) * 2**12) / 2**12
_LN2_TAIL = math.log(2) - _LN2_HEAD
# A float32 this large has no fraction bits, so adding it rounds to a whole number.
_ROUNDER = 1.5 * 2**_MANTISSA_BITS


def maximum(a: Value, b: Value) -> Value:
    """The greater operand, or NaN if either is."""
    return select((a > b) | ~a.equals(a), a, b)


def minimum(a: Value, b: Value) -> Value:
    return select((a < b) | ~a.equals(a), a, b)


def _clamp(x: Value, low: float, high: float) -> Value:
    x = select(x < low, low, x)  # NaN fails both tests, and passes through
    return select(x > high, high, x)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Horner's rule. The constant term comes first."""
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = fma(total, x, coefficient)
    return total


def _bits(x: Value) -> Value:
    return x.to(INT32, "bitcast")


def _power_of_two(n: Value) -> Value:
    return ((n + _EXPONENT_BIAS) << _MANTISSA_BITS).to(FLOAT, "bitcast")


def _split_exp(x: Value) -> tuple[Value, Value]:
    """A whole n and a small p such that exp(x) = 2^n * (1 + p)."""
    shifted = fma(x, 1 / math.log(2), _ROUNDER)
    n = shifted - _ROUNDER
    r = fma(n, -_LN2_TAIL, fma(n, -_LN2_HEAD, x))
    p = fma(r * r, _polynomial(r, [1 / math.factorial(k) for k in range(2, 8)]), r)
    return _bits(shifted) - _bits(x.like(_ROUNDER)), p


def exp(x: Value) -> Value:
    n, p = _split_exp(_clamp(x, -104, 89))
    # Scaling in two halves lets the result underflow to zero and overflow to infinity.
    half = n >> 1
    return (p + 1) * _power_of_two(half) * _power_of_two(n - half)


def expm1(x: Value) -> Value:
    n, p = _split_exp(_clamp(x, -20, 89))
    half_scale = _power_of_two(n - 1)  # 2^128 itself is no float32
    return 2 * fma(half_scale, p, half_scale - 0.5)


def log(x: Value) -> Value:
    # x = 2^n * m with m near 1, and log m = 2 atanh((m - 1) / (m + 1)).
    n = (_bits(x) - _bits(x.like(math.sqrt(0.5)))) >> _MANTISSA_BITS
    m = (_bits(x) - (n << _MANTISSA_BITS)).to(FLOAT, "bitcast")
    s = (m - 1) / (m + 1)
    log_m = s * _polynomial(s * s, [2 / k for k in range(1, 11, 2)])
    result = fma(n.to(FLOAT, "sitofp"), math.log(2), log_m)
    result = select(x < math.inf, result, x)
    return select(x > 0, result, select(x.equals(0), x.like(-math.inf), math.nan))


def tanh(x: Value) -> Value:
    t = expm1(-2 * abs(x))
    return apply("copysign", t / (t + 2), x)


def sigmoid(x: Value) -> Value:
    return 1 / (1 + exp(-x))


def softplus(x: Value) -> Value:
    small = exp(-abs(x))
    rounded = 1 + small
    # The quotient makes up for the bits of `small` that the sum dropped.
    log1p = select(rounded.equals(1), small, log(rounded) * small / (rounded - 1))
    return select(x > 0, x, 0) + log1p


def erf(x: Value) -> Value:
    # Below 1, erf(x) / x is smooth in x². Above, log erfc is smooth, and from 4 on erf is 1.
    def fit(function: np.ufunc, degree: int, low: float, high: float) -> list[float]:
        series = Chebyshev.interpolate(lambda t: function(t).astype(float), degree, [low, high])
        return [float(c) for c in series.convert(kind=Polynomial).coef]

    ratio = fit(np.frompyfunc(lambda t: math.erf(t**0.5) / t**0.5, 1, 1), 6, 0, 1)
    tail = fit(np.frompyfunc(lambda t: math.log(math.erfc(t + 1)), 1, 1), 8, 0, 3)
    near = x * _polynomial(x * x, ratio)
    far = -expm1(_polynomial(_clamp(abs(x), 1, 4) - 1, tail))
    return select(abs(x) < 1, near, apply("copysign", far, x))
