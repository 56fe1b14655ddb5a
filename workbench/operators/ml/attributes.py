"""Reads the attributes of this domain, which come as flat lists with one name for each type."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from workbench.arrays import FLOAT32, INT64, Array, DType
from workbench.operators.registry import operator
from workbench.primitives.elementwise import cast
from workbench.primitives.movement import reshape
from workbench.primitives.tensor import ShapeError, Tensor

T = TypeVar("T")

STRING: DType = np.dtype(object)

ml_operator = partial(operator, domain="ai.onnx.ml")


def one_list(
    what: str,
    *,
    ints: Sequence[int] = (),
    strings: Sequence[str] = (),
    floats: Sequence[float] = (),
    tensor: Array | None = None,
) -> Array:
    """The one list that is given, of those that differ only in type."""
    typed = ((ints, INT64), (strings, STRING), (floats, FLOAT32))
    given = [np.array(values, dtype) for values, dtype in typed if values]
    if tensor is not None:
        given.append(tensor.ravel())
    if len(given) != 1:
        raise ValueError(f"it needs exactly one list of {what}, but has {len(given)}")
    return given[0]


def choose(name: str, choice: Any, choices: Mapping[Any, T]) -> T:
    if choice not in choices:
        raise ValueError(f"{name} is {choice!r}, but must be one of {list(choices)}")
    return choices[choice]


def as_floats(x: Tensor) -> Tensor:
    """Doubles stay, so that the result is rounded only once."""
    if x.dtype == STRING:
        raise ShapeError("the input must be numbers, but is text")
    return x if x.dtype == np.float64 else cast(x, FLOAT32)


def as_rows(x: Tensor) -> Tensor:
    """A matrix of floats with a row for each sample. A vector is one sample."""
    if x.ndim not in (1, 2):
        raise ShapeError(f"the input must be (samples, features), but has shape {x.shape}")
    return as_floats(x if x.ndim == 2 else reshape(x, (1, x.size)))


def per_column(name: str, values: Array, x: Tensor) -> Array:
    """`values` in a shape that broadcasts along the last axis of `x`."""
    if values.size == 1:
        return values.reshape(())
    if values.shape != x.shape[-1:]:
        raise ShapeError(f"{name} has {values.size} values, but the input has shape {x.shape}")
    return values


def as_matrix(name: str, values: Sequence[float], rows: int, columns: int, dtype: DType) -> Array:
    if len(values) != rows * columns:
        raise ShapeError(f"{name} has {len(values)} values, where {rows} × {columns} are needed")
    return np.array(values, dtype).reshape(rows, columns)
