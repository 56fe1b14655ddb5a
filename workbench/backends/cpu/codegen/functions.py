"""Elementary functions on float32 vectors: within a few ulp, and true to NaN and infinity."""

import math
from collections.abc import Callable, Sequence
from functools import cache

from llvmlite import ir
from numpy.polynomial import Chebyshev, Polynomial

from workbench.backends.cpu.codegen.values import (
    FLOAT,
    INT32,
    Number,
    Value,
    apply,
    builder,
    choose,
    fma,
    select,
)

_MANTISSA_BITS = 23
_EXPONENT_BIAS = 127
# ln 2 in two parts. The first has so few bits that its small multiples are exact.
_LN2_HEAD = round(math.log(2) * 2**12) / 2**12
_LN2_TAIL = math.log(2) - _LN2_HEAD
# A float32 this large has no fraction bits, so adding it rounds to a whole number.
_ROUNDER = 1.5 * 2**_MANTISSA_BITS
# Likewise π/2, for float64. The cosine is what `math.pi / 2` itself falls short by.
_HALF_PI_HEAD = round(math.pi / 2 * 2**28) / 2**28
_HALF_PI_TAIL = math.pi / 2 - _HALF_PI_HEAD + math.cos(math.pi / 2)
_LARGEST_REDUCED_ANGLE = 2**22


def maximum(a: Value, b: Value) -> Value:
    """The greater operand, or NaN if either is."""
    return select((a > b) | ~a.equals(a), a, b)


def minimum(a: Value, b: Value) -> Value:
    return select((a < b) | ~a.equals(a), a, b)


def _clamp(x: Value, low: float, high: float) -> Value:
    x = select(x < low, low, x)  # NaN fails both tests, and passes through
    return select(x > high, high, x)


def _horner(x: Value, coefficients: Sequence[float]) -> Value:
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = fma(total, x, coefficient)
    return total


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The constant term comes first. The even and odd terms need not wait for each other."""
    even, odd = (_horner(x * x, coefficients[start::2]) for start in (0, 1))
    return fma(odd, x, even)


def _fitted(
    function: Callable[[float], float],
    span: tuple[float, float],
    degree: int,
    weight: Callable[[float], float] = lambda _: 1,
) -> list[float]:
    """A polynomial with nearly the least error over the span."""
    points = Chebyshev.basis(200, span).roots().real.tolist()
    values, weights = ([f(x) for x in points] for f in (function, weight))
    return [float(c) for c in Polynomial.fit(points, values, degree, w=weights).convert().coef]


def _bits(x: Value) -> Value:
    return x.to(INT32, "bitcast")


def _rounded(a: Value, b: Number, bias: int) -> tuple[Value, Value]:
    """The whole n nearest to a * b, and an integer whose low bits are n + `bias`."""
    shifted = fma(a, b, _ROUNDER + bias)
    return shifted - (_ROUNDER + bias), _bits(shifted)


def _power_of_two(biased: Value) -> Value:
    return (biased << _MANTISSA_BITS).to(FLOAT, "bitcast")


@cache
def _exp_tail() -> list[float]:
    return _fitted(lambda r: (math.expm1(r) - r) / r**2, (-0.35, 0.35), 4, abs)


def _split_exp(x: Value, bias: int) -> tuple[Value, Value]:
    """A whole n, biased as by `_rounded`, and a small p such that exp(x) = 2^n * (1 + p)."""
    n, biased = _rounded(x, 1 / math.log(2), bias)
    r = fma(n, -_LN2_TAIL, fma(n, -_LN2_HEAD, x))
    return biased, fma(r * r, _polynomial(r, _exp_tail()), r)


def exp(x: Value) -> Value:
    n, p = _split_exp(_clamp(x, -104, 89), 2 * _EXPONENT_BIAS)
    # Scaling in two halves lets the result underflow to zero and overflow to infinity.
    first, second = _power_of_two(n >> 1), _power_of_two(n - (n >> 1))
    return fma(first, p, first) * second


def exp_up_to_one(x: Value) -> Value:
    """For x <= 0, which takes fewer steps. A result below the normal range is zero."""
    n, p = _split_exp(select(x < -88, -88, x), _EXPONENT_BIAS)
    scale = _power_of_two(n)
    return fma(scale, p, scale)


def expm1(x: Value) -> Value:
    n, p = _split_exp(_clamp(x, -20, 89), _EXPONENT_BIAS - 1)
    half_scale = _power_of_two(n)  # 2^128 itself is no float32
    return 2 * fma(half_scale, p, half_scale - 0.5)


def log(x: Value) -> Value:
    denormal = x < 2.0 ** (1 - _EXPONENT_BIAS)  # whose bits do not tell its exponent
    scaled = select(denormal, x * 2.0**_MANTISSA_BITS, x)
    return _log_of_normal(scaled, select(denormal, _bits(x).like(_MANTISSA_BITS), 0))


def _log_of_normal(x: Value, halvings: Value | int = 0) -> Value:
    """log(x / 2^halvings)"""
    # x = 2^n * m with m near 1, and log m = 2 atanh((m - 1) / (m + 1)).
    n = (_bits(x) - _bits(x.like(math.sqrt(0.5)))) >> _MANTISSA_BITS
    m = (_bits(x) - (n << _MANTISSA_BITS)).to(FLOAT, "bitcast")
    s = (m - 1) / (m + 1)
    log_m = s * _horner(s * s, [2 / k for k in range(1, 11, 2)])
    result = fma((n - halvings).to(FLOAT, "sitofp"), math.log(2), log_m)
    result = select(x < math.inf, result, x)
    return select(x > 0, result, select(x.equals(0), x.like(-math.inf), math.nan))


def tanh(x: Value) -> Value:
    t = expm1(-2 * abs(x))
    return apply("copysign", t / (t + 2), x)


def sigmoid(x: Value) -> Value:
    return 1 / (1 + exp(-x))


def log1p(x: Value) -> Value:
    rounded = 1 + x
    # The quotient makes up for the bits of x that the sum dropped.
    corrected = _log_of_normal(rounded) * (x / (rounded - 1))
    return select(rounded.equals(1) | x.equals(math.inf), x, corrected)


def softplus(x: Value) -> Value:
    return select(x > 0, x, 0) + log1p(exp(-abs(x)))


def _split_angle(x: Value) -> tuple[Value, Value]:
    """A whole n and a small r such that x = n π/2 + r. Near a zero, float32 would cancel away."""
    emit, wide = builder(), x.to(ir.DoubleType(), "fpext").ir

    def times(value: ir.Value, factor: float) -> ir.Value:
        return emit.fmul(value, wide.type([factor] * x.lanes if x.lanes else factor))

    n = apply("rint", Value(times(wide, 2 / math.pi)))
    r = emit.fsub(emit.fsub(wide, times(n.ir, _HALF_PI_HEAD)), times(n.ir, _HALF_PI_TAIL))
    return _bits(n.to(FLOAT, "fptrunc") + _ROUNDER), Value(r).to(FLOAT, "fptrunc")


def _wave(x: Value, quarter_turns: int, name: str) -> Value:
    """The sine, some quarter turns ahead. Huge angles go to the C library's function `name`."""
    n, r = _split_angle(x)
    n, square = n + quarter_turns, r * r
    taylor = [(-1) ** (k // 2) / math.factorial(k) for k in range(11)]
    sine, cosine = r * _horner(square, taylor[1::2]), _horner(square, taylor[::2])
    wave = select((n & 1).equals(0), sine, cosine)
    wave = select((n & 2).equals(0), wave, -wave)
    huge = abs(x) > _LARGEST_REDUCED_ANGLE
    none_huge = Value(builder().bitcast(huge.ir, ir.IntType(x.lanes or 1))).equals(0)
    return choose(none_huge, lambda: wave, lambda: select(huge, apply(name, x), wave))


def sin(x: Value) -> Value:
    return select(x.equals(0), x, _wave(x, 0, "sin"))  # -0 keeps its sign


def cos(x: Value) -> Value:
    return _wave(x, 1, "cos")


@cache
def _erf_polynomials() -> tuple[list[float], list[float]]:
    """p and q, where erf(x) = 1 - 2^(x p(x)) from 0 to 4, and 2^r = 1 + r q(r) near 0."""

    def effect(x: float) -> float:
        """How far an error in p moves the result."""
        return max(x * math.erfc(x) / math.erf(x), 1e-4)

    p = _fitted(lambda x: math.log2(math.erfc(x)) / x, (0, 4), 8, effect)
    return p, _fitted(lambda r: math.expm1(r * math.log(2)) / r, (-0.5, 0.5), 5)


def erf(x: Value) -> Value:
    p, q = _erf_polynomials()
    size = select(abs(x) > 4, 4, abs(x))
    slope = _polynomial(size, p)
    n, biased = _rounded(size, slope, _EXPONENT_BIAS)
    r, scale = fma(size, slope, -n), _power_of_two(biased)
    return apply("copysign", fma(scale * r, _polynomial(r, q), scale - 1), x)
