"""Operators that turn maps into tensors, and back."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from workbench.arrays import FLOAT32, INT64, Array
from workbench.operators.ml.attributes import STRING, choose, ml_operator, one_list
from workbench.operators.operands import require_table
from workbench.primitives.tensor import ShapeError, Tensor, constant, require_eager


@ml_operator("ZipMap", since=1)
def zip_map(
    x: Tensor, *, classlabels_int64s: Sequence[int] = (), classlabels_strings: Sequence[str] = ()
) -> list[dict[Any, float]]:
    keys = one_list("class labels", ints=classlabels_int64s, strings=classlabels_strings).tolist()
    if x.ndim > 2 or x.shape[-1:] != (len(keys),):
        raise ShapeError(f"there are {len(keys)} labels, but the scores have shape {x.shape}")
    require_eager()  # or an executable would be made for each few scores
    return [dict(zip(keys, row, strict=True)) for row in np.atleast_2d(x.numpy()).tolist()]


def _values_of(mapping: Mapping[Any, Any]) -> Array:
    """A map does not say its type. Python's own floats are taken for float32."""
    items = list(mapping.values())
    if any(isinstance(item, str) for item in items):
        return np.array(items, STRING)
    values = np.array(items)
    if all(type(item) is float for item in items):
        with np.errstate(over="ignore"):
            narrow = values.astype(FLOAT32)
        if not np.array_equal(narrow, values, equal_nan=True):
            raise NotImplementedError("a map of float64 values")
        return narrow
    return values


@ml_operator("DictVectorizer", since=1)
def dict_vectorizer(
    x: Mapping[Any, Any],
    *,
    int64_vocabulary: Sequence[int] = (),
    string_vocabulary: Sequence[str] = (),
) -> Tensor:
    """Keys outside the vocabulary are ignored, as in scikit-learn."""
    words = one_list("vocabulary", ints=int64_vocabulary, strings=string_vocabulary).tolist()
    dtype = _values_of(x).dtype
    return constant([[x.get(word, "" if dtype == STRING else 0) for word in words]], dtype)


def _as_text(value: str | float) -> str:
    return value if isinstance(value, str) else f"{value:f}"


_CASTS: dict[str, tuple[Any, Any, object]] = {
    "TO_FLOAT": (float, FLOAT32, 0),
    "TO_INT64": (int, INT64, 0),
    "TO_STRING": (_as_text, STRING, "0"),
}


@ml_operator("CastMap", since=1)
def cast_map(
    x: Mapping[int, Any], *, cast_to: str = "TO_FLOAT", map_form: str = "DENSE", max_map: int = 1
) -> Tensor:
    convert, dtype, padding = choose("cast_to", cast_to, _CASTS)
    keys = sorted(x)
    values = [convert(x[key]) for key in keys]
    if choose("map_form", map_form, {"DENSE": True, "SPARSE": False}):
        return constant([values], dtype)
    if outside := [key for key in keys if not 0 <= key < max_map]:
        raise ValueError(f"the map has the key {outside[0]}, but max_map is {max_map}")
    require_table(max_map)
    row = np.full((1, max_map), padding, dtype)
    row[0, keys] = values
    return constant(row)
