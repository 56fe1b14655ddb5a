"""Operators that look values up in a list of categories."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.arrays import FLOAT32, INT64, Array, is_float
from workbench.errors import FeedError, quoted
from workbench.operators.ml.attributes import STRING, ml_operator, one_list
from workbench.primitives.elementwise import cast, equal
from workbench.primitives.movement import expand_dims
from workbench.primitives.opaque import in_numpy
from workbench.primitives.tensor import ShapeError, Tensor, constant, current_node

_ABSENT = -1


def _hashable(values: Array) -> list[Any]:
    """Every NaN becomes None, so that they all are one key."""
    return [item if item == item else None for item in values.ravel().tolist()]


def _positions(x: Tensor, keys: Array, *, refuse_absent: bool = False) -> Tensor:
    """Where each element is in `keys`. Of a repeated key, the last counts."""
    if (x.dtype == STRING) != (keys.dtype == STRING):
        kinds = ["text" if side.dtype == STRING else "numbers" for side in (x, keys)]
        raise ShapeError(f"the input holds {kinds[0]}, but the categories are {kinds[1]}")
    table = {key: position for position, key in enumerate(_hashable(keys))}
    node = current_node.get()

    def find(values: Array) -> Array:
        found = np.array([table.get(item, _ABSENT) for item in _hashable(values)], INT64)
        if refuse_absent and (found == _ABSENT).any():
            unknown = dict.fromkeys(values.ravel()[found == _ABSENT].tolist())
            raise FeedError(
                f"Node {node!r} has no category {quoted(unknown)}. "
                f"Use one of {quoted(keys.tolist())}."
            )
        return found.reshape(values.shape)

    return in_numpy(find, x, shape=x.shape, dtype=INT64)


def _mapped(x: Tensor, keys: Array, values: Array, default: object) -> Tensor:
    if len(keys) != len(values):
        raise ValueError(f"it has {len(keys)} keys, but {len(values)} values")
    table = np.append(values, np.array([default], values.dtype))  # _ABSENT indexes the default
    return in_numpy(table.take, _positions(x, keys), shape=x.shape, dtype=table.dtype)


@ml_operator("CategoryMapper", since=1)
def category_mapper(
    x: Tensor,
    *,
    cats_int64s: Sequence[int] = (),
    cats_strings: Sequence[str] = (),
    default_int64: int = -1,
    default_string: str = "_Unused",
) -> Tensor:
    numbers, texts = np.array(cats_int64s, INT64), np.array(cats_strings, STRING)
    if x.dtype == STRING:
        return _mapped(x, texts, numbers, default_int64)
    return _mapped(x, numbers, texts, default_string)


@ml_operator("LabelEncoder", since=1)
def label_encoder_1(x: Tensor, *, classes_strings: Sequence[str] = (), **defaults: Any) -> Tensor:
    numbers = range(len(classes_strings))
    return category_mapper(x, cats_int64s=numbers, cats_strings=classes_strings, **defaults)


@ml_operator("LabelEncoder", since=2)
def label_encoder(
    x: Tensor,
    *,
    default_float: float = -0.0,
    default_int64: int = -1,
    default_string: str = "_Unused",
    default_tensor: Array | None = None,
    keys_floats: Sequence[float] = (),
    keys_int64s: Sequence[int] = (),
    keys_strings: Sequence[str] = (),
    keys_tensor: Array | None = None,
    values_floats: Sequence[float] = (),
    values_int64s: Sequence[int] = (),
    values_strings: Sequence[str] = (),
    values_tensor: Array | None = None,
) -> Tensor:
    keys = one_list(
        "keys", floats=keys_floats, ints=keys_int64s, strings=keys_strings, tensor=keys_tensor
    )
    values = one_list(
        "values",
        floats=values_floats,
        ints=values_int64s,
        strings=values_strings,
        tensor=values_tensor,
    )
    if default_tensor is not None:
        return _mapped(x, keys, values, default_tensor.item())
    if values.dtype == STRING:
        return _mapped(x, keys, values, default_string)
    return _mapped(x, keys, values, default_float if is_float(values.dtype) else default_int64)


@ml_operator("OneHotEncoder", since=1)
def one_hot_encoder(
    x: Tensor, *, cats_int64s: Sequence[int] = (), cats_strings: Sequence[str] = (), zeros: int = 1
) -> Tensor:
    categories = one_list("categories", ints=cats_int64s, strings=cats_strings)
    if is_float(x.dtype):
        # Not a cast, which would turn NaN into some integer.
        x = in_numpy(np.trunc, x, shape=x.shape, dtype=x.dtype)
    positions = expand_dims(_positions(x, categories, refuse_absent=not zeros), [-1])
    return cast(equal(positions, constant(np.arange(len(categories)), INT64)), FLOAT32)
