"""Operators that scale, fill in, select and join numeric features."""

from collections.abc import Callable, Sequence
from math import isnan, prod

import numpy as np

from workbench.arrays import FLOAT32, is_float
from workbench.operators.ml.attributes import as_floats, choose, ml_operator, one_list, per_column
from workbench.primitives.elementwise import absolute, cast, equal, sqrt, where
from workbench.primitives.indexing import gather
from workbench.primitives.movement import concatenate, full, reshape, split
from workbench.primitives.reductions import Max, Sum, SumSquares
from workbench.primitives.tensor import ShapeError, Tensor, constant


@ml_operator("Scaler", since=1)
def scaler(x: Tensor, *, offset: Sequence[float] = (0,), scale: Sequence[float] = (1,)) -> Tensor:
    x = as_floats(x)
    centred = x - constant(per_column("offset", np.array(offset, x.dtype), x))
    return cast(centred * constant(per_column("scale", np.array(scale, x.dtype), x)), FLOAT32)


def _unless_zero(divisor: Tensor) -> Tensor:
    return where(equal(divisor, 0), 1, divisor)


_NORMS: dict[str, Callable[[Tensor], Tensor]] = {
    "MAX": lambda x: _unless_zero(Max.of(x, [-1], keepdims=True)),
    "L1": lambda x: _unless_zero(Sum.of(absolute(x), [-1], keepdims=True)),
    "L2": lambda x: sqrt(_unless_zero(SumSquares.of(x, [-1], keepdims=True))),
}


@ml_operator("Normalizer", since=1)
def normalizer(x: Tensor, *, norm: str = "MAX") -> Tensor:
    if x.ndim > 2:
        raise ShapeError(f"the input must be (samples, features), but has shape {x.shape}")
    x = as_floats(x)
    return cast(x / choose("norm", norm, _NORMS)(x), FLOAT32)


@ml_operator("Binarizer", since=1)
def binarizer(x: Tensor, *, threshold: float = 0.0) -> Tensor:
    return cast((x if is_float(x.dtype) else cast(x, np.float64)) > threshold, x.dtype)


@ml_operator("Imputer", since=1)
def imputer(
    x: Tensor,
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Tensor:
    imputed = one_list("imputed values", floats=imputed_value_floats, ints=imputed_value_int64s)
    if is_float(imputed.dtype) != is_float(x.dtype):
        raise ShapeError(f"the imputed values are {imputed.dtype}, but the input is {x.dtype}")
    filling = constant(per_column("the list of imputed values", imputed, x), x.dtype)
    replaced = replaced_value_float if is_float(x.dtype) else replaced_value_int64
    if isnan(replaced):
        return where(equal(x, x), x, filling)
    return where(equal(x, replaced), filling, x)


@ml_operator("ArrayFeatureExtractor", since=1)
def array_feature_extractor(x: Tensor, indices: Tensor) -> Tensor:
    # Exporters rely on ONNX Runtime's shapes: a vector gives one row, and the indices are flat.
    rows = reshape(x, (1, x.size)) if x.ndim == 1 else x
    return gather(rows, reshape(indices, (indices.size,)), -1)


@ml_operator("FeatureVectorizer", since=1)
def feature_vectorizer(*inputs: Tensor, inputdimensions: Sequence[int]) -> Tensor:
    if len(inputs) != len(inputdimensions):
        raise ValueError(f"it has {len(inputs)} inputs, but {len(inputdimensions)} inputdimensions")
    return concatenate(list(map(_with_width, inputs, inputdimensions)), 1)


def _with_width(x: Tensor, width: int) -> Tensor:
    """Rows of `x`, cut short or padded with zeros."""
    rows, columns = (x.shape[0], prod(x.shape[1:])) if x.ndim > 1 else (1, x.size)
    x = reshape(cast(x, FLOAT32), (rows, columns))
    if width <= columns:
        return split(x, [width, columns - width], 1)[0]
    return concatenate([x, full((rows, width - columns), 0, FLOAT32)], 1)
