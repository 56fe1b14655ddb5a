"""Reads a right-hand operand whose columns lie in rows of memory, as weights do going backward.

Turning each layer on its way into the nearest cache costs far less than a copy of the whole.
"""

from dataclasses import dataclass

from workbench.backends.cpu.codegen.pointers import Pointer, first_lanes
from workbench.backends.cpu.codegen.routines import Routine
from workbench.backends.cpu.codegen.target import LANES
from workbench.backends.cpu.codegen.values import FLOAT, Value, builder, loop, select
from workbench.backends.cpu.elementwise.transposing import transposed


@dataclass(frozen=True)
class Transposer(Routine):
    def emit(
        self, source: Value, layer: Value, depth: Value, columns: Value, stride: Value, pitch: Value
    ) -> None:
        """It writes whole squares. Past the last column, it reads that one again."""
        whole = depth & -LANES
        with loop(0, columns, LANES) as left:
            lasts = (select(left + i < columns, left + i, columns - 1) for i in range(LANES))
            lines = [Pointer.at(source, FLOAT) + column * stride for column in lasts]

            def square(top: Value, mask: Value | None = None) -> None:
                corner = Pointer.at(layer, FLOAT) + (top * pitch + left)
                for i, row in enumerate(transposed([(x + top).load(LANES, mask) for x in lines])):
                    (corner + pitch * i).store(row)

            with loop(0, whole, LANES) as top:
                square(top)
            with builder().if_then((whole < depth).ir):
                square(whole, first_lanes(depth - whole, LANES))
