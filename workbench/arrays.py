"""NumPy arrays as every layer needs them: their types, alignment and safe conversion."""

import mmap
from collections.abc import Iterator
from functools import cache
from math import prod, sqrt
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt

from workbench.errors import FeedError
from workbench.limits import MemoryLimitError, format_bytes, require_memory

Array: TypeAlias = npt.NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]

BOOL: DType = np.dtype(np.bool_)
FLOAT32: DType = np.dtype(np.float32)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)

_ELEMENTS_PER_PIECE = 1 << 18
CACHE_LINE = 64


class Spec(NamedTuple):
    """An array without its values."""

    shape: Shape
    dtype: DType


@cache
def is_float(dtype: DType) -> bool:
    """True also for bfloat16 and the 8-bit floats, which NumPy does not count as floats."""
    return dtype.kind == "f" or "float" in dtype.name


def is_narrow_float(dtype: DType) -> bool:
    """Narrower than float32."""
    return is_float(dtype) and dtype.itemsize < 4


def is_half(dtype: DType) -> bool:
    """float16 or bfloat16."""
    return dtype.itemsize == 2 and is_float(dtype)


def is_integer(dtype: DType) -> bool:
    """True also for the 2-bit and 4-bit integers."""
    return dtype.kind in "iu" or dtype.name.startswith(("int", "uint"))


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def aligned_zeros(shape: Shape, dtype: npt.DTypeLike) -> Array:
    """Zeros that start on a cache line, so that no vector load straddles two."""
    size = prod(shape) * np.dtype(dtype).itemsize
    require_memory(size, "An array")
    try:
        memory = np.zeros(size + CACHE_LINE, np.uint8)
    except (MemoryError, ValueError):
        raise _too_large(size) from None
    start = -memory.ctypes.data % CACHE_LINE
    return memory[start : start + size].view(dtype).reshape(shape)


def result_copy(array: Array) -> Array:
    """A row-major copy. A broadcast view can be far larger than memory."""
    require_memory(array.nbytes, "A result")
    try:
        return array.copy()
    except (MemoryError, ValueError):
        raise _too_large(array.size * array.itemsize) from None


def _too_large(size: int) -> MemoryLimitError:
    return MemoryLimitError(
        f"There is not enough memory for {format_bytes(size)}. Use a smaller batch or model."
    )


def frozen_copy(array: Array) -> Array:
    """An aligned, read-only copy."""
    copy = array.copy() if array.dtype.hasobject else aligned_zeros(array.shape, array.dtype)
    copy[...] = array
    copy.flags.writeable = False
    return copy


def byte_pieces(array: Array) -> Iterator[memoryview]:
    """Its content in C order and little-endian, without a copy of the whole."""
    flat, dtype = array.reshape(-1), array.dtype.newbyteorder("<")
    for start in range(0, flat.size, _ELEMENTS_PER_PIECE):
        piece = flat[start : start + _ELEMENTS_PER_PIECE]
        yield np.ascontiguousarray(piece, dtype).view(np.uint8).data


def is_mapped(array: Array) -> bool:
    """Whether the array's memory is a file's."""
    owner: Any = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    return isinstance(owner, mmap.mmap)


def as_array(data: object, what: str) -> Array:
    """A user's data as an array. `what` names it in an error, as in "Input 'image'"."""
    if isinstance(data, np.ma.MaskedArray) and data.mask.any():
        raise FeedError(f"{what} has masked values. Choose a value for them with .filled().")
    try:
        return np.asarray(data)
    except (ValueError, TypeError, RuntimeError) as error:
        raise FeedError(f"{what} is not a rectangular array of numbers: {error}") from None


def convert(data: object, dtype: DType, what: str) -> Array:
    """`data` as an array of `dtype`. Floats may round; any other change of value is refused."""
    array = as_array(data, what)
    if array.dtype == dtype and not dtype.hasobject:
        return array
    require_memory(array.size * dtype.itemsize, what)
    if dtype.hasobject:
        return _texts(array, what)
    if array.dtype.hasobject:
        array = as_array(array.tolist(), what)
    if array.dtype.kind != "b" and not is_float(array.dtype) and not is_integer(array.dtype):
        found = "text" if array.dtype.kind in "SUT" else f"values of type {array.dtype}"
        raise FeedError(f"{what} holds {found}, but must be {dtype}. Convert it to numbers first.")
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
        changed = np.isinf(converted) & ~np.isinf(array) if is_float(dtype) else converted != array
    if changed.any():
        position = first_position(changed)
        raise FeedError(
            f"{what} must be {dtype}, which cannot hold the {array[position]} at position "
            f"{list(position)}. Correct the data, or convert it yourself with .astype()."
        )
    return converted


def _texts(array: Array, what: str) -> Array:
    """ONNX's strings are Python's here, in an array of objects."""
    items = array.ravel().tolist()
    if not all(isinstance(item, str | bytes) for item in items):
        raise FeedError(f"{what} must be text, but is {array.dtype}. Convert it: x.astype(str).")
    texts = [x.decode(errors="surrogateescape") if isinstance(x, bytes) else x for x in items]
    return np.array(texts, object).reshape(array.shape)


def first_position(mask: Array) -> tuple[int, ...]:
    """The index of the first true element."""
    return tuple(int(i) for i in np.unravel_index(np.argmax(mask), mask.shape))


def widened(array: Array) -> Array:
    """Floats narrower than float32 as float32, so that long sums of them stay accurate."""
    return array.astype(FLOAT32) if is_narrow_float(array.dtype) else array


def root_mean_square(array: Array) -> float:
    """In double precision. Zero for an empty array."""
    return sqrt(np.square(array, dtype=np.float64).sum() / max(array.size, 1))


def reshaped_axis(before: Shape, after: Shape, axis: int) -> int | None:
    """Where an axis is after a reshape, if it is still whole."""
    wanted = prod(before[:axis]), before[axis]
    return max((a for a, n in enumerate(after) if (prod(after[:a]), n) == wanted), default=None)


def lasts(tensor: Array) -> bool:
    """A model's own tensor may be of another type, or mapped from a file that can change."""
    return tensor.dtype == FLOAT32 and not tensor.flags.writeable and not is_mapped(tensor)
