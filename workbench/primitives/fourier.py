"""The discrete Fourier transform."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from workbench.arrays import Array, DType, Shape, widened
from workbench.primitives.tensor import Gradients, Primitive, ShapeError, Tensor


@dataclass(frozen=True)
class Fourier(Primitive):
    """The inverse divides by the length. The last axis holds the real and the imaginary part."""

    axis: int
    inverse: bool

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        (x,) = inputs
        if not 0 <= self.axis < x.ndim - 1 or x.shape[-1] != 2 or not x.shape[self.axis]:
            raise ShapeError(f"axis {self.axis} of {x.shape} is not a complex signal")
        return x.shape, x.dtype

    def evaluate(self, *inputs: Array) -> npt.ArrayLike:
        (x,) = inputs
        pairs = np.ascontiguousarray(widened(x))
        signal = pairs.view(np.result_type(pairs, np.complex64))
        result = (np.fft.ifft if self.inverse else np.fft.fft)(signal, axis=self.axis)
        return np.ascontiguousarray(result).view(pairs.dtype).astype(x.dtype)

    def gradients(self, grad: Tensor, output: Tensor, *inputs: Tensor) -> Gradients:
        opposite, length = Fourier(self.axis, not self.inverse)(grad), grad.shape[self.axis]
        return [opposite / length if self.inverse else opposite * length]
