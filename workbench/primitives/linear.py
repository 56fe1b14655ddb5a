"""Matrix products and determinants."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import Literal

import numpy as np
import numpy.typing as npt

from workbench.arrays import FLOAT32, Array, DType, Shape, widened
from workbench.primitives.elementwise import broadcast_shapes, multiply
from workbench.primitives.movement import broadcast_to, expand_dims, reshape
from workbench.primitives.opaque import in_numpy
from workbench.primitives.tensor import Gradients, Primitive, ShapeError, Tensor, common_dtype


@dataclass(frozen=True)
class Matmul(Primitive):
    """(..., rows, depth) times (..., depth, columns), with equal leading axes, or none in b."""

    gradient: Literal[0, 1] | None = None
    """The operand that is the gradient of a layer's result. Padding leaves rows of it all zero."""

    heavy = True

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        a, b = inputs
        batch = a.shape[:-2] if b.ndim > 2 else ()
        if min(a.ndim, b.ndim) < 2 or (*batch, a.shape[-1]) != b.shape[:-1]:
            raise ShapeError(f"cannot multiply matrices of shapes {a.shape} and {b.shape}")
        return (*a.shape[:-1], b.shape[-1]), common_dtype(a, b)

    def evaluate(self, *inputs: Array) -> npt.ArrayLike:
        a, b = inputs
        rows = a.reshape(prod(a.shape[:-1]), len(b)) if b.ndim == 2 else a
        return np.asarray(widened(rows) @ widened(b)).reshape(*a.shape[:-1], b.shape[-1])

    def gradients(self, grad: Tensor, output: Tensor, *inputs: Tensor) -> Gradients:
        a, b = inputs
        if b.ndim > 2:
            return grad @ b.T, a.T @ grad
        return input_gradient(grad, b), weight_gradient(as_rows(a), as_rows(grad))


def input_gradient(grad: Tensor, weights: Tensor) -> Tensor:
    return Matmul(gradient=0)(grad, weights.T)


def weight_gradient(rows: Tensor, grad: Tensor) -> Tensor:
    return Matmul(gradient=1)(rows.T, grad)


def as_rows(x: Tensor) -> Tensor:
    """One tall matrix, so that a weight's gradient is one product, and not a sum of many."""
    return reshape(x, (prod(x.shape[:-1]), x.shape[-1]))


def matmul(a: Tensor, b: Tensor) -> Tensor:
    return by_numpy_rules(_float_product, a, b)


def by_numpy_rules(product: Callable[[Tensor, Tensor], Tensor], a: Tensor, b: Tensor) -> Tensor:
    """A `product` of matrices, for which vectors are promoted. Leading axes have to broadcast."""
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ShapeError(f"cannot multiply matrices of shapes {a.shape} and {b.shape}")
    if b.ndim == 1:
        return reshape(by_numpy_rules(product, a, expand_dims(b, [1])), a.shape[:-1])
    if a.ndim == 1:
        return reshape(product(expand_dims(a, [0]), b), (*b.shape[:-2], b.shape[-1]))
    return product(a, b)


def on_one_batch(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """As `Matmul` takes them."""
    if b.ndim == 2:
        return a, b
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return broadcast_to(a, batch + a.shape[-2:]), broadcast_to(b, batch + b.shape[-2:])


def _float_product(a: Tensor, b: Tensor) -> Tensor:
    if b.ndim == 2:
        exact = quantized.on_integers(Matmul(), a, b)
        return Matmul()(a, b) if exact is None else exact
    # Attention scales its queries and keys, but scaling their product takes no pass of its own.
    (a, a_scale), (b, b_scale) = _unscaled(a), _unscaled(b)
    product = recognition.as_attention(Matmul()(*on_one_batch(a, b)))
    return product if a_scale == b_scale == 1 else product * (a_scale * b_scale)


def _unscaled(x: Tensor) -> tuple[Tensor, float]:
    if x.origin and x.origin.primitive is multiply and x.dtype == FLOAT32:
        whole, scale = x.origin.inputs
        moderate = scale.is_constant and scale.size == 1 and 1 / 32 <= scale.numpy().item() <= 32
        if moderate and whole.shape == x.shape:
            return whole, scale.numpy().item()
    return x, 1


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


# These are made of products, and a product may turn out to be one of them.
from workbench.primitives.attention import recognition  # noqa: E402
from workbench.primitives.quantization import products as quantized  # noqa: E402
