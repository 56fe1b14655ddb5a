"""Matrix multiplication."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod

import numpy as np
import numpy.typing as npt

from workbench.arrays import Array, DType, Shape, widened
from workbench.primitives.elementwise import broadcast_shapes
from workbench.primitives.movement import broadcast_to, expand_dims, reshape
from workbench.primitives.tensor import Gradients, Primitive, ShapeError, Tensor, common_dtype


@dataclass(frozen=True)
class Matmul(Primitive):
    """(..., rows, depth) times (..., depth, columns), with equal leading axes."""

    heavy = True

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        a, b = inputs
        if min(a.ndim, b.ndim) < 2 or (*a.shape[:-2], a.shape[-1]) != b.shape[:-1]:
            raise ShapeError(f"cannot multiply matrices of shapes {a.shape} and {b.shape}")
        return (*a.shape[:-1], b.shape[-1]), common_dtype(a, b)

    def evaluate(self, *inputs: Array) -> npt.ArrayLike:
        a, b = inputs
        return np.asarray(widened(a) @ widened(b))

    def gradients(self, grad: Tensor, output: Tensor, *inputs: Tensor) -> Gradients:
        a, b = inputs
        return grad @ b.T, a.T @ grad


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """The product by NumPy's rules: vectors are promoted and leading axes broadcast."""
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ShapeError(f"cannot multiply matrices of shapes {a.shape} and {b.shape}")
    if b.ndim == 1:
        return reshape(matmul(a, expand_dims(b, [1])), a.shape[:-1])
    if b.ndim == 2:
        # One tall product, so that the gradient of b is one product too, and not a sum of many.
        rows = reshape(a, (prod(a.shape[:-1]), a.shape[-1]))
        return reshape(Matmul()(rows, b), (*a.shape[:-1], b.shape[-1]))
    if a.ndim == 1:
        return reshape(matmul(expand_dims(a, [0]), b), (*b.shape[:-2], b.shape[-1]))
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return Matmul()(broadcast_to(a, batch + a.shape[-2:]), broadcast_to(b, batch + b.shape[-2:]))
