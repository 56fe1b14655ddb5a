"""Conversions that NumPy's own would get wrong: of text, and of types narrower than 16 bits."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
import numpy.typing as npt

from workbench.arrays import BOOL, Array, DType, Shape, is_float, is_integer, widened
from workbench.primitives.elementwise import cast, gradient_type
from workbench.primitives.tensor import Gradients, Primitive, Tensor

_POWER_OF_TWO = np.dtype(ml_dtypes.float8_e8m0fnu)
_EXPONENT_BIAS, _NAN_EXPONENT = 127, 255
# The least mantissa, as frexp gives it, that rounds up to the next power of two.
_ROUNDS_UP_FROM = {"up": np.nextafter(0.5, 1), "nearest": 0.75, "down": 1.0}


@dataclass(frozen=True)
class Convert(Primitive):
    dtype: DType
    saturate: bool = True
    round_mode: str = "up"

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        if self.round_mode not in _ROUNDS_UP_FROM:
            raise NotImplementedError(f"the rounding mode {self.round_mode!r}")
        return inputs[0].shape, self.dtype

    def evaluate(self, *inputs: Array) -> npt.ArrayLike:
        x = _parsed(inputs[0], self.dtype) if inputs[0].dtype.hasobject else _standard(inputs[0])
        if self.dtype.hasobject:
            return np.array([_text(number) for number in x.ravel()], object).reshape(x.shape)
        if self.dtype == _POWER_OF_TWO:
            return self._power_of_two(np.abs(x.astype(np.float64)))
        if _is_small_float(self.dtype) and self.saturate:
            x = np.clip(x.astype(np.float64), *finite_range(self.dtype))
        return x.astype(self.dtype)

    def _power_of_two(self, x: Array) -> Array:
        mantissa, exponent = np.frexp(x)
        code = exponent - 1 + (mantissa >= _ROUNDS_UP_FROM[self.round_mode]) + _EXPONENT_BIAS
        code = np.where(x < 2.0**-_EXPONENT_BIAS, 0 if self.saturate else _NAN_EXPONENT, code)
        code = np.where(x > 2.0**_EXPONENT_BIAS, _NAN_EXPONENT - self.saturate, code)
        code = np.where(np.isnan(x), _NAN_EXPONENT, code)
        return np.asarray(code.astype(np.uint8).view(_POWER_OF_TWO))

    def gradients(self, grad: Tensor, output: Tensor, *inputs: Tensor) -> Gradients:
        return [convert(grad, gradient_type(inputs[0].dtype))]


def convert(x: Tensor, dtype: DType, *, saturate: bool = True, round_mode: str = "up") -> Tensor:
    """`x` as `dtype`, by the rules of ONNX's Cast."""
    special = (t.hasobject or _is_small_float(t) or _is_small_integer(t) for t in (x.dtype, dtype))
    if x.dtype != dtype and any(special):
        return Convert(dtype, saturate, round_mode)(x)
    return cast(x, dtype)


def finite_range(dtype: DType) -> tuple[float, float]:
    describe: Any = ml_dtypes.finfo if is_float(dtype) else ml_dtypes.iinfo
    limits = describe(dtype)
    return float(limits.min), float(limits.max)


def _is_small_float(dtype: DType) -> bool:
    return is_float(dtype) and dtype.itemsize == 1


def _is_small_integer(dtype: DType) -> bool:
    return is_integer(dtype) and dtype.kind not in "iu"


def _standard(x: Array) -> Array:
    """The same values in a type that converts to every other."""
    return x.astype(np.int8) if _is_small_integer(x.dtype) else widened(x)


def _text(number: np.generic) -> str:
    if not isinstance(number, np.floating):
        return str(int(number.item()))
    plain = np.format_float_positional(number, trim="-")
    return {"nan": "NaN", "inf": "INF", "-inf": "-INF"}.get(plain, plain)


def _parsed(texts: Array, dtype: DType) -> Array:
    if is_float(dtype) or dtype == BOOL:
        return np.array([float(text) for text in texts.flat]).reshape(texts.shape)
    wrapped = [_whole_number(text) % 2**64 for text in texts.flat]
    return np.array(wrapped, np.uint64).view(np.int64).reshape(texts.shape)


def _whole_number(text: str) -> int:
    try:
        return int(text)  # a float would lose the last digits of a large one
    except ValueError:
        return int(float(text))
