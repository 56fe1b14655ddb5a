"""Softmax, log-softmax and cross-entropy over the middle axis of (outer, length, inner).

A *line* is a sequence of vectors. Where `inner` is 1 they run along the axis, and their lanes are
folded together. Otherwise each lane is a softmax of its own, so few classes waste no lanes.
"""

import math
from typing import NamedTuple

from workbench.backends.cpu.codegen import functions
from workbench.backends.cpu.codegen.simd import (
    count_blocks,
    emit_load,
    exp,
    least,
    load,
    log1p,
    max_lanes,
    maximum,
    splat,
    store,
    sum_lanes,
)
from workbench.backends.cpu.codegen.staging import inline, staged
from workbench.backends.cpu.codegen.target import LANES
from workbench.backends.cpu.codegen.values import Value, select
from workbench.backends.cpu.kernel import (
    Floats,
    Instruction,
    Integers,
    NativeFunction,
    Vector,
    ceil_div,
    chunk_size,
    kernel,
    overwrites,
)
from workbench.compiler.views import View

_LINES_AT_ONCE = 8


class SoftmaxArgs(NamedTuple):
    logits: Floats
    result: Floats
    labels: Integers  # (outer, 1, inner), checked to lie below `length`
    length: int
    inner: int
    lines: int
    lines_per_chunk: int


class Line(NamedTuple):
    start: int
    step: int
    vectors: int
    lanes: int  # in use in the first vector
    shrink: int  # how many fewer are left for each next one


_load_logits = staged(lambda source, count: emit_load(source, count, LANES, -math.inf))


@inline
def _line(args: SoftmaxArgs, index: int) -> Line:
    if args.inner == 1:
        vectors = count_blocks(args.length, LANES)
        return Line(index * args.length, LANES, vectors, args.length, LANES)
    strips = count_blocks(args.inner, LANES)
    column = index % strips * LANES
    start = index // strips * args.length * args.inner + column
    return Line(start, args.inner, args.length, args.inner - column, 0)


@inline
def _read(source: Floats, line: Line, i: int) -> Vector:
    return _load_logits(source + line.start + i * line.step, line.lanes - i * line.shrink)


@inline
def _write(destination: Floats, line: Line, i: int, vector: Vector) -> None:
    store(destination + line.start + i * line.step, line.lanes - i * line.shrink, vector)


@inline
def _peak(args: SoftmaxArgs, line: Line) -> Vector:
    peak = _read(args.logits, line, 0)
    for i in range(1, line.vectors):
        peak = maximum(peak, _read(args.logits, line, i))
    return splat(max_lanes(peak), LANES) if args.inner == 1 else peak


@inline
def _across(args: SoftmaxArgs, totals: Vector) -> Vector:
    return splat(sum_lanes(totals), LANES) if args.inner == 1 else totals


@staged
def _term_or_peak(shifted: Value) -> tuple[Value, Value]:
    is_peak = shifted.equals(0)
    return select(is_peak, 0, functions.exp(shifted)), select(is_peak, shifted.like(1), 0)


@inline
def _log_total(args: SoftmaxArgs, line: Line, peak: Vector) -> Vector:
    """log Σ exp(logit - peak). The peak's own term, 1, would round a tiny loss away."""
    rest = peaks = splat(0, LANES)
    for i in range(line.vectors):
        term, count = _term_or_peak(_read(args.logits, line, i) - peak)
        rest, peaks = rest + term, peaks + count
    return log1p(_across(args, rest) + (_across(args, peaks) - splat(1, LANES)))


@inline
def _lines_of(args: SoftmaxArgs, chunk: int) -> range:
    first = chunk * args.lines_per_chunk
    return range(first, least(first + args.lines_per_chunk, args.lines))


@kernel
def softmax(args: SoftmaxArgs, chunk: int, scratch: Floats) -> None:
    """Takes several lines through each phase, since within one line each waits for the last."""
    first = chunk * args.lines_per_chunk
    stop = least(first + args.lines_per_chunk, args.lines)
    for top in range(first, stop, _LINES_AT_ONCE):
        count = least(_LINES_AT_ONCE, stop - top)
        for n in range(count):
            store(scratch + n * LANES, LANES, _peak(args, _line(args, top + n)))
        for n in range(count):
            line, total = _line(args, top + n), splat(0, LANES)
            peak = load(scratch + n * LANES, LANES, LANES, 0)
            for i in range(line.vectors):
                term = exp(_read(args.logits, line, i) - peak)
                _write(args.result, line, i, term)
                total += term
            store(scratch + n * LANES, LANES, total)
        for n in range(count):
            line = _line(args, top + n)
            scale = splat(1, LANES) / _across(args, load(scratch + n * LANES, LANES, LANES, 0))
            for i in range(line.vectors):
                _write(args.result, line, i, _read(args.result, line, i) * scale)


@kernel
def log_softmax(args: SoftmaxArgs, chunk: int, scratch: Floats) -> None:
    for index in _lines_of(args, chunk):
        line = _line(args, index)
        peak = _peak(args, line)
        log_total = _log_total(args, line, peak)
        for i in range(line.vectors):
            _write(args.result, line, i, _read(args.logits, line, i) - peak - log_total)


@kernel
def cross_entropy(args: SoftmaxArgs, chunk: int, scratch: Floats) -> None:
    peaks, log_totals = scratch, scratch + LANES
    for index in _lines_of(args, chunk):
        line = _line(args, index)
        peak = _peak(args, line)
        store(peaks, LANES, peak)
        store(log_totals, LANES, _log_total(args, line, peak))
        column = line.start % args.inner
        sample = line.start // (args.length * args.inner) * args.inner + column
        for lane in range(least(args.inner - column, LANES)):
            logit = args.logits[line.start + args.labels[sample + lane] * args.inner + lane]
            args.result[sample + lane] = log_totals[lane] - (logit - peaks[lane])


def over_lines(
    function: NativeFunction, logits: View, result: View, labels: View | None = None
) -> Instruction:
    """One of the three kernels. `logits` is (outer, length, inner), and every view is dense."""
    outer, length, inner = logits.shape
    lines = outer * ceil_div(inner, LANES)
    per_chunk = chunk_size(lines, 80 + 2 * logits.size / lines)
    args = SoftmaxArgs(logits, result, labels or 0, length, inner, lines, per_chunk)
    # All of a line is read before any of it is written, or each vector just before it is.
    in_place = overwrites([logits], [result]) if labels is None else ()
    return Instruction(function, args, ceil_div(lines, per_chunk), in_place)
