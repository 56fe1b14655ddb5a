"""Panels whose weights stay small in memory, and are widened on their way into a product.

A coding describes a *group*: a few rows of B, one vector wide. A panel holds its groups in the
order (rows, vectors).
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from llvmlite import ir

from workbench.arrays import DType
from workbench.backends.cpu.codegen import halves
from workbench.backends.cpu.codegen.pointers import Pointer
from workbench.backends.cpu.codegen.target import LANES
from workbench.backends.cpu.codegen.values import (
    BYTE,
    FLOAT,
    INT16,
    INT32,
    Number,
    Value,
    builder,
    integer,
    select,
    splat,
)


class Coding(ABC):
    steps: int = 8
    """The rows in a group."""

    @property
    @abstractmethod
    def words(self) -> int:
        """The size of a group, in 32 bits."""

    @abstractmethod
    def rows(self, group: Pointer) -> Iterator[Value]:
        """Emits the reading of each, as a tile takes it."""

    def levels(self, group: Pointer) -> Iterator[Value]:
        """The rows, less any work that `scaled` can do once for their weighted sum."""
        return self.rows(group)

    def scaled(self, group: Pointer, total: Value, factors: Value) -> Value:
        """`total` sums the levels, times factors that sum to `factors`."""
        return total


@dataclass(frozen=True)
class Halves(Coding):
    dtype: DType

    @property
    def words(self) -> int:
        return self.steps * LANES // 2

    def rows(self, group: Pointer) -> Iterator[Value]:
        for step in range(self.steps):
            bits = (Pointer.at(group.address, INT16) + step * LANES).load(LANES)
            yield halves.widened(bits, self.dtype)


@dataclass(frozen=True)
class SignedBytes(Coding):
    per_word: int
    """As in `Dot`."""

    @property
    def words(self) -> int:
        return self.steps * LANES * self.per_word // 4

    def rows(self, group: Pointer) -> Iterator[Value]:
        count = self.per_word * LANES
        for step in range(self.steps):
            row = (Pointer.at(group.address, BYTE) + step * count).load(count)
            yield (row.to(INT16, "sext") if self.per_word == 2 else row).regrouped(FLOAT, LANES)


@dataclass(frozen=True)
class Blocks(Coding):
    """Vectors of words that each hold a column's next codes, then the scales, then the zeros."""

    bits: int
    zero: int | None
    """If all have the same, which is then not stored."""
    table: tuple[float, ...]
    steps: int = 32
    meets_bytes: bool = False
    """As in `Dequantize`."""

    @property
    def _code_words(self) -> int:
        return self.steps * self.bits // 32 * LANES

    @property
    def words(self) -> int:
        return self._code_words + LANES * (1 + (self.zero is None))

    def rows(self, group: Pointer, first: Number = 0, count: int | None = None) -> Iterator[Value]:
        scale, zero = self._parameters(group)
        return ((level - zero) * scale for level in self.levels(group, first, count))

    def levels(
        self, group: Pointer, first: Number = 0, count: int | None = None
    ) -> Iterator[Value]:
        """`count` of them, or all. `first` is a multiple of that."""
        start = integer(first) * self.bits
        for bit in range(0, (count or self.steps) * self.bits, self.bits):
            if not bit % 32:
                words = (
                    (group + ((start >> 5) + bit // 32) * LANES).load(LANES).to(INT32, "bitcast")
                )
                words >>= (start & 31).to(INT32, "trunc")
            codes = (words >> bit % 32) & (2**self.bits - 1)
            yield _looked_up(self.table, codes) if self.table else codes.to(FLOAT, "sitofp")

    def scaled(self, group: Pointer, total: Value, factors: Value) -> Value:
        scale, zero = self._parameters(group)
        scaled: Value = (total - zero * factors) * scale
        return scaled

    def _parameters(self, group: Pointer) -> tuple[Value, Value]:
        scales = group + self._code_words
        zero = (scales + LANES).load(LANES) if self.zero is None else splat(self.zero, LANES)
        return scales.load(LANES), zero

    def bytes(self, group: Pointer) -> Iterator[Value]:
        """Words of four codes each, in the order of `byte_order`."""
        for start in range(0, self._code_words, LANES):
            words = (group + start).load(LANES).to(INT32, "bitcast")
            for shift in range(0, 8, self.bits):
                yield ((words >> shift) & (2**self.bits - 1) * 0x01010101).to(FLOAT, "bitcast")

    @property
    def byte_order(self) -> list[int]:
        rows = np.arange(self.steps).reshape(-1, 4, 8 // self.bits)
        return list(rows.swapaxes(1, 2).ravel().tolist())


def _looked_up(table: Sequence[float], codes: Value) -> Value:
    """In registers. LLVM makes one permutation of a vector that is filled lane by lane."""
    if len(table) > LANES:
        half = len(table) // 2
        low, high = (_looked_up(part, codes & (half - 1)) for part in (table[:half], table[half:]))
        return select(codes < half, low, high)
    entries, found = ir.VectorType(FLOAT, LANES)(list(map(float, table))), splat(0, LANES).ir
    for lane in map(INT32, range(LANES)):
        entry = builder().extract_element(entries, builder().extract_element(codes.ir, lane))
        found = builder().insert_element(found, entry, lane)
    return Value(found)
