"""The right-hand operand of a product, as tiles read it: in panels of a few vectors' width."""

from dataclasses import dataclass
from functools import lru_cache
from math import gcd
from typing import NamedTuple, cast

import numpy as np

from workbench.arrays import FLOAT32, INT64, Array, Shape, aligned_zeros, round_up
from workbench.backends.cpu.codegen.target import LANES
from workbench.backends.cpu.grids import Grid, offsets_of
from workbench.backends.cpu.kernel import ceil_div, power_of_two_within
from workbench.backends.cpu.products.codings import Blocks, Coding
from workbench.backends.cpu.products.decoders import BlockTransposer, Transposer, Widener
from workbench.backends.cpu.products.dots import FLOATS, Dot
from workbench.backends.cpu.products.tiles import MAX_VECTORS
from workbench.compiler.views import View
from workbench.sizes.arithmetic import late, length, span


@late
def panel_width(columns: int) -> int:
    """As wide as the registers allow, but so that the last panel is not needlessly narrow."""
    return round_up(ceil_div(columns, ceil_div(columns, MAX_VECTORS * LANES)), LANES)


class Panels(NamedTuple):
    """The columns have unit stride."""

    view: View
    width: int
    batch_offsets: Array
    panel_stride: int
    row_offsets: Array
    bundle: int = 1
    """As in `Tile`: a row holds this many of B's, interleaved."""
    gathered: int = 0
    """Whether a panel's rows lie apart or end within a vector, so that the kernel copies them."""
    read_by_all: int = 0
    """Whether every thread reads all of it. Each then keeps to its own rows, and no activations
    pass between the cores' caches."""
    coding: Coding | None = None
    dot: Dot = FLOATS
    is_turned: bool = False
    """Whether it is stored the other way round, so that the kernel transposes each layer."""

    @classmethod
    def in_place(cls, b: Grid) -> "Panels":
        width = panel_width(b.shape[2])
        gathered = _lies_apart(b.shape[2], width, b.row_offsets)
        return cls(b.view, width, b.batch_offsets, width, b.row_offsets, gathered=gathered)

    @classmethod
    def turned(cls, b: Grid) -> "Panels":
        width = panel_width(b.shape[2])
        stride = width * b.view.strides[-1]
        return cls(b.view, width, b.batch_offsets, stride, b.row_offsets, is_turned=True)

    @classmethod
    def packed(cls, view: View) -> "Panels":
        """Of a view whose shape is from `packed_shape`."""
        matrices, panel_stride, row_stride = view.strides[:3]
        offsets = (
            offsets_of(view.shape[:1], (matrices,)),
            offsets_of(view.shape[2:3], (row_stride,)),
        )
        return cls(view, view.shape[3], offsets[0], panel_stride, offsets[1], view.shape[-1])

    @classmethod
    def coded(cls, view: View, coding: Coding) -> "Panels":
        """Of (matrices, panels, groups, vectors, words). Only a group's first row has a place."""
        matrices, _, groups, vectors, words = view.shape
        rows = _spread_over(groups * coding.steps, coding.steps, vectors * words)
        batch = offsets_of((matrices,), view.strides[:1])
        return cls(view, vectors * LANES, batch, view.strides[1], rows, coding=coding)

    @property
    def prefix(self) -> str:
        """For the name of its product in a profile."""
        return "integer " if self.dot != FLOATS else "packed " if self.coding else ""

    def transposed(self, columns: int) -> "Panels":
        """Of coded blocks, as the panels of their transpose, which has so many columns."""
        _, panels, _, vectors, words = self.view.shape
        rows = offsets_of((panels, vectors, LANES), (self.panel_stride, words, 0))
        return self._replace(
            width=panel_width(columns), panel_stride=0, row_offsets=rows, is_turned=True
        )

    @property
    def group(self) -> int:
        """How many rows its `decoder` makes at a time."""
        return LANES if self.is_turned else self.coding.steps if self.coding else 1

    @property
    def decoder(self) -> int:
        """The routine that brings a layer into the form that tiles read, or 0."""
        if self.is_turned:
            is_coded = isinstance(self.coding, Blocks)
            return (
                BlockTransposer(cast(Blocks, self.coding)) if is_coded else Transposer()
            ).address
        return Widener(self.coding).address if self.coding else 0

    @property
    def decoder_stride(self) -> int:
        return self.view.strides[2 if self.coding else -1]

    @property
    def row(self) -> tuple[int, int]:
        """How many words one row of a panel has, and how far apart they lie."""
        if self.coding:
            return ceil_div(self.width // LANES * self.coding.words, self.coding.steps), 1
        return self.width * self.bundle, self.decoder_stride if self.is_turned else 1


@lru_cache(64)
def _spread_over(rows: int, steps: int, words: int) -> Array:
    return np.asarray(np.arange(rows) * words // steps, INT64)


@late
def _lies_apart(columns: int, width: int, row_offsets: Array) -> int:
    return int(columns != width or (row_offsets != np.arange(len(row_offsets)) * width).any())


@late
def bundle_for(a: Grid, b: Grid) -> int:
    """The largest that fits into a tile, and into the runs of neighbours in A's depth."""
    most = MAX_VECTORS // ceil_div(b.shape[2], LANES) if a.view.is_unit(-1) else 1
    return gcd(power_of_two_within(most), a.view.shape[-1])


def packed_shape(b: Grid, bundle: int = 1) -> Shape:
    """(matrices, panels, rows, width, bundle)."""
    matrices, depth, columns = b.shape
    width = panel_width(columns)
    return matrices, ceil_div(columns, width), depth // bundle, width, bundle


def packing_copies(b: View, packed: View) -> list[tuple[View, View]]:
    """The sources and destinations that pack `b`. What lies past its last column is left as is."""
    (*lead, columns), (matrices, _, rows, width, bundle) = b.shape, packed.shape
    whole, rest = columns // width, columns % width
    copies = []
    for panels, used in [(span(whole), width), (span(whole, whole + 1), rest)]:
        if panels and used:
            taken = span(panels.start * width, panels.start * width + length(panels) * used)
            shape = (*lead[:-1], lead[-1] // bundle, bundle, length(panels), used)
            place = packed.sliced([span(matrices), panels, span(rows), span(used), span(bundle)])
            source = b.sliced([*map(span, lead), taken])
            copies.append((source.split(shape), place.transposed([0, 2, 4, 1, 3]).split(shape)))
    return copies


@dataclass(frozen=True)
class PackConstant:
    """Packs weights once, while planning."""

    shape: Shape

    def __call__(self, b: Array) -> Array:
        packed = aligned_zeros(self.shape, FLOAT32)
        for source, destination in packing_copies(View.of(b), View.of(packed)):
            destination.array_at(packed.ctypes.data)[...] = source.array_at(source.buffer.address)
        return packed
