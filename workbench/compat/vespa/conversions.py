"""Types and values between ONNX and Vespa, by Vespa's rules, which wrap and clamp silently."""

import warnings
from collections.abc import Iterable

import numpy as np

from workbench.arrays import Array, DType, is_float
from workbench.compat.vespa.tensor import Tensor
from workbench.compat.vespa.types import Dimension, TensorType
from workbench.errors import ModelError, quoted
from workbench.graph import types as onnx_types

_CELL_TYPES = {
    "float64": "double",
    "float32": "float",
    "float16": "float",
    "bfloat16": "bfloat16",
    "int8": "int8",
    "int16": "double",
    "int32": "double",
    "int64": "double",
}


def vespa_type(dtype: DType, shape: Iterable[onnx_types.Dimension]) -> TensorType:
    dimensions = [
        Dimension(f"d{axis}", size if isinstance(size, int) and size > 0 else None)
        for axis, size in enumerate(shape)
    ]
    return TensorType(_CELL_TYPES.get(dtype.name, "double"), dimensions)


def _check_supported(dtype: DType, what: str) -> None:
    if dtype.name not in _CELL_TYPES:
        raise ModelError(
            f"{what} holds {'text' if dtype.hasobject else dtype}, which Vespa cannot convert. "
            f"Export the model with one of {quoted(_CELL_TYPES)} there."
        )


def to_onnx(tensor: Tensor, dtype: DType, what: str) -> Array:
    """Neither the tensor's cell type nor the names of its dimensions matter."""
    _check_supported(dtype, what)
    values = tensor.numpy()
    if not is_float(dtype):
        wide = _truncated(values, np.dtype(np.int64 if dtype == np.int64 else np.int32))
        return wide.astype(dtype)  # keeps the low bits
    with np.errstate(over="ignore", invalid="ignore"):
        return (values if dtype == np.float64 else values.astype(np.float32)).astype(dtype)


def _truncated(values: Array, dtype: DType) -> Array:
    """Java's cast to int or long."""
    limits = np.iinfo(dtype)
    values = np.nan_to_num(values.astype(np.float64))
    too_large = values >= float(limits.max)  # not clipped: a double cannot hold long's maximum
    fitting = np.where(too_large, 0, np.maximum(values, limits.min)).astype(dtype)
    return np.where(too_large, limits.max, fitting)


def to_vespa(values: Array, what: str) -> Tensor:
    _check_supported(values.dtype, what)
    found = vespa_type(values.dtype, values.shape)
    axes = [int(dimension.name[1:]) for dimension in found.dimensions]
    if axes != sorted(axes):
        warnings.warn(
            f"{what} has {values.ndim} axes. Vespa sorts d10 before d2 without moving the cells, "
            "so they are mislabelled, here as there. Reshape it to at most 10 axes.",
            stacklevel=2,
        )
    return Tensor(found, values.reshape([values.shape[axis] for axis in axes]))
