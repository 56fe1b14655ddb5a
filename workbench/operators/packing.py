"""Packs small codes into words, and unpacks them."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from workbench.arrays import Array, DType
from workbench.operators.operands import integers
from workbench.operators.registry import operator
from workbench.primitives.movement import swap_axes
from workbench.primitives.opaque import in_numpy
from workbench.primitives.tensor import ShapeError, Tensor


@dataclass(frozen=True)
class _Packing:
    """Each group of codes is one number in base `radix`. Its bits follow the last group's."""

    radix: int
    group_size: int
    word: DType

    @classmethod
    def of(cls, word: DType, bits: int = 0, radix: int = 0, group_size: int = 0) -> "_Packing":
        if bool(bits) == bool(radix or group_size):
            raise ValueError("it needs either bits, or radix and group_size")
        if bits:
            radix, group_size = 2 ** min(bits, 9), 1
        if not (2 <= radix <= 256 and 0 < group_size < 63 and radix**group_size < 2**63):
            raise ValueError("a code must fit in 8 bits, and a group in 63")
        if word not in (np.uint8, np.uint32):
            raise ValueError(f"words must be uint8 or uint32, not {word}")
        return cls(radix, group_size, word)

    @property
    def group_bits(self) -> int:
        return int(self.radix**self.group_size - 1).bit_length()

    @property
    def place_values(self) -> Array:
        """In the narrowest type that holds a group's number."""
        values = [self.radix**place for place in range(self.group_size)]
        return np.array(values, np.min_scalar_type(2**self.group_bits - 1).newbyteorder("<"))

    def groups(self, count: int) -> int:
        return -(-count // self.group_size)

    def words(self, count: int) -> int:
        return -(-self.groups(count) * self.group_bits // (8 * self.word.itemsize))

    def pack(self, codes: Array) -> Array:
        *rows, count = codes.shape
        groups, places = self.groups(count), self.place_values
        digits = _padded(codes, groups * self.group_size).reshape(*rows, groups, self.group_size)
        numbers = (digits * places).sum(-1, places.dtype, keepdims=True)
        stream = _bits(numbers, self.group_bits).reshape(*rows, groups * self.group_bits)
        return _from_bits(stream, self.words(count), self.word)

    def unpack(self, words: Array, count: int) -> Array:
        rows, groups, places = words.shape[:-1], self.groups(count), self.place_values
        stream = _bits(words, groups * self.group_bits).reshape(*rows, groups, self.group_bits)
        digits = _from_bits(stream, 1, places.dtype) // places % np.uint16(self.radix)
        return np.asarray(digits.reshape(*rows, groups * self.group_size)[..., :count], np.uint8)


def _padded(x: Array, length: int) -> Array:
    return np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, length - x.shape[-1])])


def _bits(numbers: Array, count: int) -> Array:
    """The first bits of each row, the least significant first."""
    octets = np.ascontiguousarray(numbers, numbers.dtype.newbyteorder("<")).view(np.uint8)
    return np.unpackbits(octets, -1, count, "little")


def _from_bits(bits: Array, length: int, dtype: DType) -> Array:
    octets = _padded(np.packbits(bits, -1, "little"), length * dtype.itemsize)
    return np.ascontiguousarray(octets).view(dtype.newbyteorder("<"))


@operator("Pack", since=29)
def pack(x: Tensor, *, axis: int = -1, output_type: int = 2, **coding: int) -> Tensor:
    packing, rows = _Packing.of(ir.DataType(output_type).numpy(), **coding), swap_axes(x, axis, -1)
    shape = (*rows.shape[:-1], packing.words(rows.shape[-1]))
    return swap_axes(in_numpy(packing.pack, rows, shape=shape, dtype=packing.word), axis, -1)


@operator("Unpack", since=29)
def unpack(x: Tensor, count: Tensor, *, axis: int = -1, **coding: int) -> Tensor:
    packing, rows = _Packing.of(x.dtype, **coding), swap_axes(x, axis, -1)
    (length,) = integers(count)
    if length < 0 or rows.shape[-1] != packing.words(length):
        raise ShapeError(f"{rows.shape[-1]} words do not hold exactly {length} codes")
    shape = (*rows.shape[:-1], length)
    codes = in_numpy(lambda words: packing.unpack(words, length), rows, shape=shape, dtype=np.uint8)
    return swap_axes(codes, axis, -1)
