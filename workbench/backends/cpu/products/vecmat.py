"""One row times coded panels, as in decoding a token: each weight is widened in a register."""

from dataclasses import dataclass
from typing import NamedTuple

from workbench.backends.cpu.codegen.pointers import Pointer
from workbench.backends.cpu.codegen.routines import Routine
from workbench.backends.cpu.codegen.simd import count_blocks, emit_fold, least
from workbench.backends.cpu.codegen.target import LANES
from workbench.backends.cpu.codegen.values import FLOAT, Value, Variable, loop, splat
from workbench.backends.cpu.kernel import (
    Floats,
    Instruction,
    Integers,
    call_address,
    ceil_div,
    chunk_size,
    kernel,
)
from workbench.backends.cpu.products.blocking import FLOATS_PER_LINE
from workbench.backends.cpu.products.codings import Coding
from workbench.backends.cpu.products.dots import Dot
from workbench.backends.cpu.products.epilogues import Epilogue
from workbench.backends.cpu.products.panels import Panels
from workbench.compiler.views import View

_FETCH_AHEAD = 512  # words
_CYCLES_PER_WORD = 0.8


@dataclass(frozen=True)
class TwoPanels(Routine):
    """Two streams arrive sooner than one, and have enough sums to hide each one's latency."""

    coding: Coding
    dot: Dot
    vectors: int

    def emit(self, a: Value, first: Value, second: Value, groups: Value, sums: Value) -> None:
        coding, size = self.coding, self.vectors * self.coding.words
        totals = [Variable(splat(0, LANES)) for _ in range(2 * self.vectors)]
        with loop(0, groups) as index:
            factors = Pointer.at(a, FLOAT) + index * coding.steps
            starts = [Pointer.at(panel, FLOAT) + index * size for panel in (first, second)]
            for start in starts:
                for line in range(0, size, FLOATS_PER_LINE):
                    (start + _FETCH_AHEAD + line).prefetch()
            own = [start + offset for start in starts for offset in range(0, size, coding.words)]
            parts = [splat(0, LANES)] * len(own)
            for step, levels in enumerate(zip(*map(coding.levels, own), strict=True)):
                factor = splat(factors[step], LANES)
                parts = [self.dot(factor, *pair) for pair in zip(levels, parts, strict=True)]
            weight = emit_fold(factors.load(coding.steps), Value.__add__)
            for total, group, part in zip(totals, own, parts, strict=True):
                total.value = self.dot.add(total.value, coding.scaled(group, part, weight))
        for vector, total in enumerate(totals):
            (Pointer.at(sums, FLOAT) + vector * LANES).store(total.value)


class VecmatArgs(NamedTuple):
    a: Floats
    b: Floats
    routine: int
    epilogue: int
    placements: Integers
    groups: int
    columns: int
    panel: int
    panel_stride: int
    panels: int
    panels_per_chunk: int


@kernel
def vecmat(args: VecmatArgs, chunk: int, scratch: Floats) -> None:
    first = chunk * args.panels_per_chunk
    count = least(args.panels_per_chunk, args.panels - first)
    half = count_blocks(count, 2)
    for upper in range(first, first + half):
        lower = least(upper + half, first + count - 1)
        panels = args.b + upper * args.panel_stride, args.b + lower * args.panel_stride
        call_address(args.routine, (args.a, *panels, args.groups, scratch))
        for which in range(1 + (upper + half == lower)):
            left = (upper + which * half) * args.panel
            width = least(args.panel, args.columns - left)
            place = scratch + which * args.panel, args.panel, args.placements, 1, width
            call_address(args.epilogue, (*place, 0, 0, left, 0, 0, left))


def multiply_row(row: View, b: Panels, epilogue: Epilogue, row_axes: int) -> Instruction:
    """The row is dense, and has whole groups."""
    assert b.coding
    (_, panels, groups, vectors, _), columns = b.view.shape, epilogue.outputs[0].shape[-1]
    per_chunk = 2 * chunk_size(ceil_div(panels, 2), 2 * b.panel_stride * _CYCLES_PER_WORD)
    routine, placements = epilogue.routine(row_axes)
    args = VecmatArgs(
        a=row,
        b=b.view,
        routine=TwoPanels(b.coding, b.dot, vectors).address,
        epilogue=routine.address,
        placements=placements,
        groups=groups,
        columns=columns,
        panel=b.width,
        panel_stride=b.panel_stride,
        panels=panels,
        panels_per_chunk=per_chunk,
    )
    name = " ".join([b.prefix + "vecmat", *epilogue.expression.names])
    return Instruction(vecmat, args, ceil_div(panels, per_chunk), epilogue.overwrites(row), name)
