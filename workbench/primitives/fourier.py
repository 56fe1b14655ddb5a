"""The discrete Fourier transform."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from workbench.arrays import Array, DType, Shape
from workbench.primitives.tensor import Gradients, Primitive, ShapeError, Tensor


@dataclass(frozen=True)
class Fourier(Primitive):
    """Unscaled in both directions. The last axis holds the real and the imaginary part."""

    axis: int
    inverse: bool

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        (x,) = inputs
        if not 0 <= self.axis < x.ndim - 1 or x.shape[-1] != 2 or not x.shape[self.axis]:
            raise ShapeError(f"axis {self.axis} of {x.shape} is not a complex signal")
        return x.shape, x.dtype

    def evaluate(self, *inputs: Array) -> npt.ArrayLike:
        (x,) = inputs
        signal = np.ascontiguousarray(x, np.float64).view(np.complex128)
        if self.inverse:
            result = np.fft.ifft(signal, axis=self.axis, norm="forward")
        else:
            result = np.fft.fft(signal, axis=self.axis)
        return np.ascontiguousarray(result).view(np.float64).astype(x.dtype)

    def gradients(self, grad: Tensor, output: Tensor, *inputs: Tensor) -> Gradients:
        return [Fourier(self.axis, not self.inverse)(grad)]
