"""Operators that choose elements by their values. NumPy finds the indices; a gather takes them."""

import numpy as np

from workbench.arrays import BOOL, INT64, Array, widened
from workbench.operators.operands import integers
from workbench.operators.registry import operator
from workbench.primitives.elementwise import cast
from workbench.primitives.indexing import gather, gather_elements
from workbench.primitives.movement import reshape
from workbench.primitives.opaque import derived_from, in_numpy
from workbench.primitives.reductions import Sum
from workbench.primitives.tensor import ShapeError, Tensor, normalize_axis


@operator("TopK", since=1)
def top_k_1(x: Tensor, *, k: int, axis: int = -1, largest: int = 1) -> tuple[Tensor, Tensor]:
    axis = normalize_axis(axis, x.ndim)
    size = x.shape[axis]
    if not 0 <= k <= size:
        raise ShapeError(f"cannot take {k} elements from an axis of size {size}")

    def rank(values: Array) -> Array:
        lines = np.moveaxis(widened(values), axis, -1)
        if largest:  # reversed before and after, so that the lower index still wins a tie
            order = size - 1 - np.argsort(lines[..., ::-1], kind="stable")[..., ::-1][..., :k]
        else:
            order = np.argsort(lines, kind="stable")[..., :k]
        return np.moveaxis(order, -1, axis)

    indices = in_numpy(rank, x, shape=(*x.shape[:axis], k, *x.shape[axis + 1 :]), dtype=INT64)
    return gather_elements(x, indices, axis), indices


@operator("TopK", since=10)
def top_k(
    x: Tensor, k: Tensor, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Tensor, Tensor]:
    """Always sorts, which is one of the orders that `sorted=0` allows."""
    (count,) = integers(k)
    return top_k_1(x, k=count, axis=axis, largest=largest)


def _along(x: Tensor, axis: int | None) -> tuple[Tensor, int]:
    """With no axis, an operator works on the flattened tensor."""
    return (reshape(x, [x.size]), 0) if axis is None else (x, normalize_axis(axis, x.ndim))


@operator("Compress", since=9)
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    if condition.ndim != 1:
        raise ShapeError(f"the condition must be a vector, but has shape {condition.shape}")
    x, axis = _along(x, axis)
    return gather(x, reshape(non_zero(condition), [-1]), axis)


@operator("NonZero", since=9)
def non_zero(x: Tensor) -> Tensor:
    if x.dtype.hasobject:
        return derived_from(_places_of(x.numpy()), x)
    (count,) = integers(Sum.of(cast(cast(x, BOOL), INT64)))
    return in_numpy(_places_of, x, shape=(x.ndim, count), dtype=INT64)


def _places_of(values: Array) -> Array:
    return np.argwhere(values).T.astype(INT64, order="C")


@operator("Unique", since=11)
def unique(x: Tensor, *, axis: int | None = None, sorted: int = 1) -> tuple[Tensor, ...]:
    values = widened(x.numpy())
    if axis is not None:  # NumPy compares slices of numbers only, so ranks stand for the values
        values = np.unique(values, return_inverse=True)[1].reshape(x.shape)
    _, first, inverse, counts = np.unique(values, True, True, True, axis=axis)
    if not sorted:
        order = np.argsort(first)
        first, inverse, counts = first[order], np.argsort(order)[inverse], counts[order]
    x, axis = _along(x, axis)
    facts = [derived_from(fact.ravel().astype(INT64), x) for fact in (first, inverse, counts)]
    return gather(x, facts[0], axis), *facts
