"""The contiguous parameter buffer: every tensor flattened row-major, one after another."""

from collections.abc import Iterable, Mapping
from math import prod
from typing import Any

import numpy as np

from workbench.arrays import FLOAT32, Array, Shape, convert
from workbench.errors import ArgumentError


def join(arrays: Iterable[Array]) -> Array:
    return np.concatenate([np.empty(0, FLOAT32), *(array.ravel() for array in arrays)])


def split(buffer: Any, shapes: Mapping[str, Shape], advice: str) -> dict[str, Array]:
    """The tensors in `buffer`, an array or its little-endian bytes."""
    sizes = [prod(shape) for shape in shapes.values()]
    size = sum(sizes)
    if isinstance(buffer, bytes | bytearray) or (
        isinstance(buffer, memoryview) and buffer.itemsize == 1
    ):
        buffer = np.frombuffer(bytes(buffer), np.uint8)
    if isinstance(buffer, np.ndarray) and buffer.dtype == np.uint8:
        if buffer.size != 4 * size:
            raise ArgumentError(
                f"The buffer has {buffer.size:,} bytes, but {size:,} float32 parameters take "
                f"{4 * size:,}. {advice}"
            )
        buffer = buffer.ravel().view("<f4")
    values = convert(buffer, FLOAT32, "The buffer")
    if values.shape != (size,):
        found = f"{values.size:,} values" if values.ndim == 1 else f"shape {values.shape}"
        raise ArgumentError(
            f"The buffer has {found}, but must be a flat array of {size:,} parameters. {advice}"
        )
    parts = np.split(values, np.cumsum(sizes, dtype=int))[:-1]
    return {name: part.reshape(shapes[name]) for name, part in zip(shapes, parts, strict=True)}
