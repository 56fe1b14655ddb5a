"""Rounding to a narrow type, such that gradients can pass straight through it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from workbench.arrays import FLOAT32, Array, DType, Shape, is_float
from workbench.primitives import elementwise as ew
from workbench.primitives.conversion import convert, finite_range
from workbench.primitives.tensor import Gradients, Operand, Tensor

_LARGEST_INT32 = 2**31 - 128  # that float32 holds
_round_straight_through = ew.Ufunc("round", np.rint, lambda g, y, x: [g])


@dataclass(frozen=True)
class NearestFloat(ew.Elementwise):
    """The nearest value that the narrow float type `grid` can hold, in the operand's own type."""

    grid: DType

    @property
    def name(self) -> str:
        return f"nearest_{self.grid}"

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        return inputs[0].shape, inputs[0].dtype

    def evaluate(self, *inputs: Array) -> npt.ArrayLike:
        return inputs[0].astype(self.grid).astype(inputs[0].dtype)

    def gradients(self, grad: Tensor, output: Tensor, *inputs: Tensor) -> Gradients:
        return [grad]


class _Store(ew.Cast):
    """The cast of levels, which are exact in both types, to the type that stores them."""

    carries_levels = True

    @property
    def name(self) -> str:
        return "store"

    def evaluate(self, *inputs: Array) -> npt.ArrayLike:
        (levels,) = inputs
        return (levels if is_float(self.dtype) else levels.astype(np.int32)).astype(self.dtype)


def store(levels: Tensor, dtype: DType) -> Tensor:
    """Floats that `dtype` holds exactly, as that type. Unlike a cast, it passes gradients back."""
    return _Store(dtype)(levels)


def quantize(scaled: Tensor, zero: Operand, dtype: DType, *, saturate: bool = True) -> Tensor:
    """`scaled`, rounded and moved by `zero`, as `dtype`. Both are float32 or wider."""
    low, high = finite_range(dtype)
    if is_float(dtype):
        # Adding a zero of +0 would turn -0 into +0, where subtracting does not.
        levels = scaled - (0 - zero)
        levels = NearestFloat(dtype)(ew.clip(levels, low, high) if saturate else levels)
    else:
        high = min(high, _LARGEST_INT32)
        levels = _round_straight_through(scaled) + zero
        levels = ew.clip(ew.where(levels >= low, levels, low), None, high)  # NaN becomes low
    return store(levels, dtype)


def levels_of(quantized: Tensor) -> Tensor:
    """The stored numbers as float32. A type that no kernel has is skipped, if it can be."""
    primitive, inputs = quantized.origin or (None, ())
    skips = isinstance(primitive, _Store) and quantized.dtype.kind not in "iu"
    return convert(inputs[0] if skips else quantized, FLOAT32)
