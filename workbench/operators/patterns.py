"""Operators that make a regular pattern: a ramp, a diagonal, a one-hot code."""

import numpy as np
import onnx_ir as ir

from workbench.arrays import INT64, is_float
from workbench.operators.operands import integers
from workbench.operators.registry import operator
from workbench.primitives import elementwise as ew
from workbench.primitives.elementwise import cast, equal, where
from workbench.primitives.folding import elements_of, positions
from workbench.primitives.movement import expand_dims, reshape, unstack
from workbench.primitives.tensor import (
    ShapeError,
    Tensor,
    common_dtype,
    constant,
    normalize_axis,
    require_tensor,
)
from workbench.sizes.arithmetic import length, span


@operator("Range", since=11)
def range_(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    dtype = common_dtype(start, limit, delta)
    if not delta:
        raise ValueError("delta is 0")
    if not is_float(dtype):
        (first,), (stop,), (step,) = map(integers, (start, limit, delta))
        return cast(positions(length(span(first, stop, step))) * step + first, dtype)
    wide = ir.DataType(stash_type).numpy() if dtype.itemsize < 4 else dtype
    start, limit, delta = (reshape(cast(x, wide), ()) for x in (start, limit, delta))
    for bound in (start, limit):
        elements_of(bound)  # asks for it, and not for what is made of it
    (count,) = integers(ew.ceil((limit - start) / delta))  # `int` refuses what is not finite
    return cast(start + cast(positions(count if count > 0 else 0), wide) * delta, dtype)


@operator("EyeLike", since=9)
def eye_like(x: Tensor, *, dtype: int | None = None, k: int = 0) -> Tensor:
    rows, columns = x.shape
    require_tensor(x.shape, x.dtype.itemsize)
    element = x.dtype if dtype is None else ir.DataType(dtype).numpy()
    return constant(np.eye(rows, columns, k, bool), element)


@operator("OneHot", since=9)
def one_hot_9(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1) -> Tensor:
    (classes,) = integers(depth)
    if classes < 0 or values.size != 2:
        raise ShapeError(f"cannot code {classes} classes with {values.size} values")
    axis = normalize_axis(axis, indices.ndim + 1)
    numbers = positions(classes, axis, indices.ndim + 1)
    off, on = unstack(reshape(values, [2]), 0)
    return where(equal(expand_dims(cast(indices, INT64), [axis]), numbers), on, off)


@operator("OneHot", since=11)
def one_hot(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1) -> Tensor:
    """Negative indices now count from the end."""
    (classes,), whole = integers(depth), cast(indices, INT64)
    return one_hot_9(where(whole < 0, whole + classes, whole), depth, values, axis=axis)
