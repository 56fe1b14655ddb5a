"""The determinant of square matrices."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from workbench.arrays import Array, DType, Shape
from workbench.primitives.movement import expand_dims
from workbench.primitives.opaque import in_numpy
from workbench.primitives.tensor import Gradients, Primitive, ShapeError, Tensor


@dataclass(frozen=True)
class Determinant(Primitive):
    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        (x,) = inputs
        if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
            raise ShapeError(f"only square matrices have a determinant, but the shape is {x.shape}")
        return x.shape[:-2], x.dtype

    def evaluate(self, *inputs: Array) -> npt.ArrayLike:
        (x,) = inputs
        return np.asarray(np.linalg.det(x.astype(np.float64)), x.dtype)

    def gradients(self, grad: Tensor, output: Tensor, *inputs: Tensor) -> Gradients:
        (x,) = inputs
        return [expand_dims(grad, [-2, -1]) * in_numpy(_cofactors, x, shape=x.shape, dtype=x.dtype)]


def _cofactors(x: Array) -> Array:
    """From singular values rather than the inverse, so that a singular matrix has them too."""
    finite = np.isfinite(x).all((-2, -1), keepdims=True)
    left, values, right = np.linalg.svd(np.where(finite, x.astype(np.float64), 0))
    others = np.where(np.eye(x.shape[-1], dtype=bool), 1, values[..., None, :]).prod(-1)
    sign = np.sign(np.linalg.det(left @ right))[..., None, None]
    return np.where(finite, sign * (left * others[..., None, :]) @ right, np.nan).astype(x.dtype)
