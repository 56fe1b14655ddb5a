"""Routines that bring a layer of B into the nearest cache, in the form that a strip's tiles read.

That costs far less than a copy of the whole would. A decoder writes whole groups or squares.
"""

from abc import abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

from workbench.backends.cpu.codegen.pointers import Pointer, first_lanes
from workbench.backends.cpu.codegen.routines import Routine
from workbench.backends.cpu.codegen.target import LANES
from workbench.backends.cpu.codegen.values import FLOAT, INT64, Value, builder, loop, select
from workbench.backends.cpu.elementwise.transposing import transposed
from workbench.backends.cpu.products.codings import Blocks, Coding


class _Layer(NamedTuple):
    panel: Pointer
    row_offsets: Pointer
    left: Value
    depth: Value
    columns: Value
    stride: Value
    """From column to column, or from group to group of the stored panels."""
    destination: Pointer
    pitch: Value

    def put_turned(self, top: Value, left: Value, columns: list[Value]) -> None:
        for i, row in enumerate(transposed(columns)):
            (self.destination + ((top + i) * self.pitch + left)).store(row)


class Decoder(Routine):
    def emit(
        self,
        panel: Value,
        row_offsets: Value,
        left: Value,
        depth: Value,
        columns: Value,
        stride: Value,
        destination: Value,
        pitch: Value,
    ) -> None:
        source = Pointer.at(panel, FLOAT), Pointer.at(row_offsets, INT64)
        self.decode(
            _Layer(*source, left, depth, columns, stride, Pointer.at(destination, FLOAT), pitch)
        )

    @abstractmethod
    def decode(self, layer: _Layer) -> None: ...


@dataclass(frozen=True)
class Widener(Decoder):
    coding: Coding

    def decode(self, layer: _Layer) -> None:
        with loop(0, layer.depth, self.coding.steps) as top, loop(0, layer.columns, LANES) as left:
            group = layer.panel + (layer.row_offsets[top] + left / LANES * self.coding.words)
            for step, row in enumerate(self.coding.rows(group)):
                (layer.destination + ((top + step) * layer.pitch + left)).store(row)


@dataclass(frozen=True)
class Transposer(Decoder):
    """For columns that lie in rows of memory, as those of weights do going backward."""

    def decode(self, layer: _Layer) -> None:
        """Past the last column, it reads that one again."""
        whole, corner = layer.depth & -LANES, layer.panel + layer.row_offsets[0]
        with loop(0, layer.columns, LANES) as left:
            last = layer.columns - 1
            lines = [
                corner + select(left + i < last, left + i, last) * layer.stride
                for i in range(LANES)
            ]
            with loop(0, whole, LANES) as top:
                layer.put_turned(top, left, [(line + top).load(LANES) for line in lines])
            with builder().if_then((whole < layer.depth).ir):
                mask = first_lanes(layer.depth - whole, LANES)
                layer.put_turned(whole, left, [(line + whole).load(LANES, mask) for line in lines])


@dataclass(frozen=True)
class BlockTransposer(Decoder):
    """For the coded panels of B's transpose, so that a backward pass needs none of its own."""

    coding: Blocks

    def decode(self, layer: _Layer) -> None:
        steps = self.coding.steps
        with loop(0, layer.depth, LANES) as top, loop(0, layer.columns, LANES) as left:
            column = layer.left + left
            group = layer.panel + (layer.row_offsets[top] + column / steps * layer.stride)
            layer.put_turned(top, left, [*self.coding.rows(group, column & (steps - 1), LANES)])
