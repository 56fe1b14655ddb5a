"""How elements lie on the device: as 32-bit words, the only type that every adapter has.

A narrower element takes a whole word, since two threads cannot write parts of one.
"""

from collections.abc import Sequence

import numpy as np

from workbench.arrays import BOOL, FLOAT32, INT64, Array, DType

WORD = 4  # bytes


def words_per(dtype: DType) -> int:
    return max(dtype.itemsize // WORD, 1)


def to_words(array: Array) -> Array:
    """Flat and row-major."""
    flat = np.ascontiguousarray(array).reshape(-1)
    return flat.view(f"u{min(flat.itemsize, WORD)}").astype(np.uint32, copy=False)


def from_words(words: Array, dtype: DType) -> Array:
    return words.astype(f"u{min(dtype.itemsize, WORD)}", copy=False).view(dtype)


def kind_of(dtype: DType) -> str:
    """f for float32, b for bool, i and u for integers of one word, l for int64, or else x."""
    if dtype in (FLOAT32, BOOL):
        return dtype.kind
    if dtype.kind in "iu" and dtype.itemsize <= WORD:
        return dtype.kind
    return "l" if dtype == INT64 else "x"


def wgsl_type(dtype: DType) -> str:
    plain = {"f": "f32", "b": "bool", "i": "i32"}.get(kind_of(dtype), "u32")
    return plain if words_per(dtype) == 1 else f"vec{words_per(dtype)}u"


def wrapped(value: str, dtype: DType) -> str:
    """After arithmetic in 32 bits, within the range of a narrower integer."""
    is_narrow = dtype.kind in "iu" and dtype.itemsize < WORD
    return f"extractBits({value}, 0u, {8 * dtype.itemsize}u)" if is_narrow else value


def decoded(words: Sequence[str], dtype: DType) -> str:
    if len(words) > 1:
        return f"{wgsl_type(dtype)}({', '.join(words)})"
    if dtype == BOOL:
        return f"({words[0]} != 0u)"
    return wrapped(f"bitcast<{wgsl_type(dtype)}>({words[0]})", dtype)


def encoded(value: str, dtype: DType) -> list[str]:
    if words_per(dtype) > 1:
        return [f"{value}[{index}]" for index in range(words_per(dtype))]
    return [f"u32({value})" if dtype == BOOL else f"bitcast<u32>({value})"]
