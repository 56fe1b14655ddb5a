"""Weights that stay in the type and packing of their file.

Widening a constant would fold, and leave a float32 copy. A large one is traced instead, as a
*packed* tensor: `Unpack` of constants. A back end's products can then read it as it is stored.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import numpy.typing as npt

from workbench.arrays import FLOAT32, INT32, Array, DType, Shape
from workbench.primitives import elementwise as ew
from workbench.primitives.conversion import convert
from workbench.primitives.folding import positions
from workbench.primitives.indexing import Gather
from workbench.primitives.movement import (
    Reshape,
    Slice,
    Transpose,
    expand_dims,
    reshape,
    slice_along,
)
from workbench.primitives.quantization.rounding import levels_of
from workbench.primitives.tensor import (
    Origin,
    Primitive,
    Tensor,
    Unpack,
    constant,
    setting,
    tracing,
)
from workbench.sizes.arithmetic import span

_WORTH_PACKING = 1024  # elements


def _stays_packed(stored: Tensor, *others: Tensor) -> bool:
    is_weight = stored.is_constant and stored.ndim > 1 and stored.size >= _WORTH_PACKING
    return tracing.get() and is_weight and all(x.is_constant for x in others)


def _packed(primitive: Unpack, *inputs: Tensor) -> Tensor:
    return Tensor(*primitive.infer(*inputs), origin=Origin(primitive, inputs))


@dataclass(frozen=True)
class Widen(Unpack):
    """From 16-bit floats."""

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        return inputs[0].shape, FLOAT32

    def evaluate(self, *inputs: Array) -> npt.ArrayLike:
        return inputs[0].astype(FLOAT32)

    def moved(self, move: Primitive, stored: tuple[Tensor, ...], *others: Tensor) -> Tensor | None:
        commutes = isinstance(move, Gather | Reshape | Slice | Transpose)
        return widen_halves(move(*stored, *others)) if commutes else None


def widen_halves(x: Tensor) -> Tensor:
    """16-bit floats as float32."""
    return _packed(Widen(), x) if _stays_packed(x) else ew.cast(x, FLOAT32)


@dataclass(frozen=True)
class Dequantize(Unpack):
    """(codes, scale, zero) to (level - zero) * scale. All have the same number of axes.

    The scale and the zero point are float32 and broadcast, except that along `axis` they may have
    one entry for each `block`.
    """

    axis: int
    length: int
    """Of that axis in the result."""
    block: int = 1
    bits: int = 0
    """If not 0, each byte holds several codes along that axis, the first in its lowest bits."""
    table: tuple[float, ...] = ()
    """The level of each code, unless that is the code itself."""
    meets_bytes: bool = False
    """Whether a product may round its other operand to 8 bits, with a scale for each block."""

    def __call__(self, *inputs: Tensor) -> Tensor:
        return _packed(self, *inputs) if _stays_packed(*inputs) else self._spelled_out(*inputs)

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        shape = inputs[0].shape
        return (*shape[: self.axis], self.length, *shape[self.axis + 1 :]), FLOAT32

    def evaluate(self, *inputs: Array) -> npt.ArrayLike:
        with setting(tracing, False):
            return self._spelled_out(*map(constant, inputs)).numpy()

    def _spelled_out(self, codes: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
        if self.bits:
            codes = unpack_bits(codes, self.bits, self.axis, self.length)
        if self.table:
            codes = Gather(0)(constant(self.table, FLOAT32), ew.cast(codes, np.int64))
        return (levels_of(codes) - self._spread(zero)) * self._spread(scale)

    def _spread(self, x: Tensor) -> Tensor:
        if self.block == 1 or x.shape[self.axis] == 1:
            return x
        return Gather(self.axis)(x, positions(self.length) / self.block)

    def moved(self, move: Primitive, stored: tuple[Tensor, ...], *others: Tensor) -> Tensor | None:
        if isinstance(move, Transpose):
            return replace(self, axis=move.order.index(self.axis))(*map(move, stored))
        if not isinstance(move, Gather):
            return None
        if move.axis == self.axis and (self.block > 1 or self.bits):
            return None
        return self.gathered(move.axis, others[0], *stored)

    def gathered(self, axis: int, indices: Tensor, *stored: Tensor) -> Tensor:
        """Only the slices at checked `indices`, along an axis that has no blocks."""
        flat = reshape(indices, [indices.size])
        parts = [
            x if i and x.shape[axis] == 1 else Gather(axis)(x, flat) for i, x in enumerate(stored)
        ]
        rows = replace(self, length=flat.size) if axis == self.axis else self
        result = rows(*parts)
        return reshape(result, result.shape[:axis] + indices.shape + result.shape[axis + 1 :])


def unpack_bits(packed: Tensor, bits: int, axis: int, length: int) -> Tensor:
    """The first `length` codes along an axis of bytes that hold several each, the lowest first."""
    before, (size, *after) = packed.shape[:axis], packed.shape[axis:]
    shifts = np.arange(0, 8, bits).reshape(-1, *[1] * len(after))
    # Products and masks are vector instructions, and divisions are not.
    raised = expand_dims(convert(packed, INT32), [axis + 1]) * constant(256 >> shifts, INT32)
    fields = ew.cast(ew.bitwise_and(raised, (2**bits - 1) * 256), FLOAT32) * (1 / 256)
    return slice_along(reshape(fields, (*before, size * len(shifts), *after)), axis, span(length))
