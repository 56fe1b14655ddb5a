"""One row times coded panels, as in decoding a token: each weight is widened in a register."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import NamedTuple

from workbench.arrays import round_up
from workbench.backends.cpu.codegen.functions import maximum
from workbench.backends.cpu.codegen.pointers import Pointer
from workbench.backends.cpu.codegen.routines import Routine
from workbench.backends.cpu.codegen.simd import count_blocks, emit_fold, least
from workbench.backends.cpu.codegen.target import LANES
from workbench.backends.cpu.codegen.values import (
    BYTE,
    FLOAT,
    INT32,
    Value,
    Variable,
    apply,
    fma,
    loop,
    select,
    shuffle,
    splat,
)
from workbench.backends.cpu.kernel import (
    SCRATCH_BYTES,
    Floats,
    Instruction,
    Integers,
    call_address,
    ceil_div,
    kernel,
)
from workbench.backends.cpu.products.blocking import FLOATS_PER_LINE
from workbench.backends.cpu.products.codings import Blocks, Coding
from workbench.backends.cpu.products.dots import PAIRS, Dot, fastest_dot
from workbench.backends.cpu.products.epilogues import Epilogue
from workbench.backends.cpu.products.panels import Panels
from workbench.backends.cpu.runtime.threads import num_threads
from workbench.compiler.views import View

_FETCH_AHEAD = 512  # words
_LONGEST_ROUNDED = SCRATCH_BYTES // 2
# Each chunk starts its streams anew, so they are as long as keeps every thread busy.
_FEWEST_WORDS, _ENOUGH_WORDS = 6_000, 48_000


@dataclass(frozen=True)
class TwoPanels(Routine):
    """Two streams arrive sooner than one, and have enough sums to hide each one's latency."""

    coding: Coding
    dot: Dot
    vectors: int

    def emit(self, a: Value, first: Value, second: Value, groups: Value, sums: Value) -> None:
        size = self.vectors * self.coding.words
        totals = [Variable(splat(0, LANES)) for _ in range(2 * self.vectors)]
        with loop(0, groups) as index:
            starts = [Pointer.at(panel, FLOAT) + index * size for panel in (first, second)]
            for start in starts:
                for line in range(0, size, FLOATS_PER_LINE):
                    (start + _FETCH_AHEAD + line).prefetch()
            own = [
                start + offset for start in starts for offset in range(0, size, self.coding.words)
            ]
            added = self._added([x.value for x in totals], Pointer.at(a, FLOAT), index, own)
            for total, value in zip(totals, added, strict=True):
                total.value = value
        for vector, total in enumerate(totals):
            (Pointer.at(sums, FLOAT) + vector * LANES).store(total.value)

    def _sums(self, factors: Pointer, rows: Iterable[Iterable[Value]]) -> list[Value]:
        """Of each group's rows, times the factors. The groups take turns."""
        sums: Iterable[Value] = repeat(splat(0, LANES))
        for step, levels in enumerate(zip(*rows, strict=True)):
            factor = splat(factors[step], LANES)
            sums = [self._step(factor, *pair) for pair in zip(levels, sums, strict=False)]
        return list(sums)

    def _step(self, factor: Value, level: Value, total: Value) -> Value:
        return self.dot(factor, level, total)

    def _added(
        self, totals: Sequence[Value], a: Pointer, index: Value, groups: Sequence[Pointer]
    ) -> Iterator[Value]:
        factors = a + index * self.coding.steps
        parts = self._sums(factors, map(self.coding.levels, groups))
        weight = emit_fold(factors.load(self.coding.steps), Value.__add__)
        for total, group, part in zip(totals, groups, parts, strict=True):
            yield self.dot.add(total, self.coding.scaled(group, part, weight))


@dataclass(frozen=True)
class TwoPanelsOnBytes(TwoPanels):
    """For a row that `RoundRow` made. Codes need no widening then, and memory is the limit."""

    coding: Blocks

    def _step(self, factor: Value, level: Value, total: Value) -> Value:
        return self.dot(level, factor, total)  # the codes are the unsigned ones

    def _added(
        self, totals: Sequence[Value], a: Pointer, index: Value, groups: Sequence[Pointer]
    ) -> Iterator[Value]:
        factors = a + index * _rounded_words(self.coding)
        parts = self._sums(factors + 2, map(self.coding.bytes, groups))
        for total, group, part in zip(totals, groups, parts, strict=True):
            sums = part.to(INT32, "bitcast").to(FLOAT, "sitofp")
            yield fma(self.coding.scaled(group, sums, factors[1]), factors[0], total)


def _rounded_words(coding: Blocks) -> int:
    return 2 + coding.steps // 4


@dataclass(frozen=True)
class RoundRow(Routine):
    """Each group's factors become a scale, the sum of their levels, and those as signed bytes."""

    coding: Blocks

    def emit(self, a: Value, groups: Value, rounded: Value) -> None:
        steps = self.coding.steps
        with loop(0, groups) as index:
            factors = (Pointer.at(a, FLOAT) + index * steps).load(steps)
            scale = emit_fold(abs(factors), maximum) / 127
            levels = apply("rint", factors * select(scale > 0, 1 / scale, 0))
            home = Pointer.at(rounded, FLOAT) + index * _rounded_words(self.coding)
            home[0], home[1] = scale, emit_fold(levels, Value.__add__)
            small = levels.to(INT32, "fptosi").to(BYTE, "trunc")
            (home + 2).store(shuffle(small, small, self.coding.byte_order))


class VecmatArgs(NamedTuple):
    a: Floats
    b: Floats
    rounding: int  # a `RoundRow`, or 0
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
    half, a = count_blocks(count, 2), args.a
    if args.rounding:
        a = scratch + 2 * args.panel
        call_address(args.rounding, (args.a, args.groups, a))
    for upper in range(first, first + half):
        lower = least(upper + half, first + count - 1)
        panels = args.b + upper * args.panel_stride, args.b + lower * args.panel_stride
        call_address(args.routine, (a, *panels, args.groups, scratch))
        for which in range(1 + (upper + half == lower)):
            left = (upper + which * half) * args.panel
            width = least(args.panel, args.columns - left)
            place = scratch + which * args.panel, args.panel, args.placements, 1, width
            call_address(args.epilogue, (*place, 0, 0, left, 0, 0, left))


def multiply_row(row: View, b: Panels, epilogue: Epilogue, row_axes: int) -> Instruction:
    """The row is dense, and has whole groups."""
    assert b.coding
    (_, panels, groups, vectors, _), columns = b.view.shape, epilogue.outputs[0].shape[-1]
    words, threads = b.view.size, num_threads()
    chunks = min(round_up(ceil_div(words, _ENOUGH_WORDS), threads), ceil_div(words, _FEWEST_WORDS))
    per_chunk = round_up(ceil_div(panels, chunks), 2)
    rounding, panels_routine = 0, TwoPanels(b.coding, b.dot, vectors)
    may_round = (dot := fastest_dot()) != PAIRS and row.size <= _LONGEST_ROUNDED
    if may_round and isinstance(b.coding, Blocks) and b.coding.meets_bytes:
        rounding, panels_routine = (
            RoundRow(b.coding).address,
            TwoPanelsOnBytes(b.coding, dot, vectors),
        )
    routine, placements = epilogue.routine(row_axes)
    args = VecmatArgs(
        a=row,
        b=b.view,
        rounding=rounding,
        routine=panels_routine.address,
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
