"""Attention for a single query, which a block would nearly all pad.

The lanes run along a head instead. Each segment of the keys has a softmax of its own, so that
threads can share a long cache, and a second kernel merges them.
"""

import math
from typing import NamedTuple

import numpy as np

from workbench.arrays import FLOAT32
from workbench.backends.cpu.attention import blocks
from workbench.backends.cpu.attention.kernels import LOWEST, AttentionOperands
from workbench.backends.cpu.attention.operands import HeadMatrix, heads_of, matrix_of
from workbench.backends.cpu.codegen.functions import exp_up_to_one
from workbench.backends.cpu.codegen.pointers import Pointer, first_lanes
from workbench.backends.cpu.codegen.simd import (
    emit_fold,
    emit_load,
    emit_store,
    least,
    load,
    splat,
    store,
)
from workbench.backends.cpu.codegen.staging import inline, staged
from workbench.backends.cpu.codegen.target import LANES
from workbench.backends.cpu.codegen.values import (
    Value,
    Variable,
    builder,
    fma,
    loop,
    select,
    shuffle,
)
from workbench.backends.cpu.codegen.values import splat as repeat
from workbench.backends.cpu.kernel import (
    Floats,
    Instruction,
    Integers,
    ceil_div,
    chunk_size,
    kernel,
)
from workbench.compiler.views import View

_SEGMENT = 64
_STRIP = 64  # columns whose sums stay in registers


class DecodingArgs(NamedTuple):
    q: Integers  # each of these is a record of `Heads`
    k: Integers
    v: Integers
    bias: Integers
    keep: Integers
    result: Integers
    mixed: Floats  # (batch, heads, segments, value_size)
    peaks: Floats  # (batch, heads, segments)
    totals: Floats
    scale: float
    void: float
    heads: int
    group: int
    keys: int
    segments: int
    key_size: int
    value_size: int
    items: int
    items_per_chunk: int


@staged
def _dots(q: Pointer, k: Pointer, stride: Value, keys: Value, size: Value) -> Value:
    """With one key for each lane. The last stands in for those past it."""
    rows = [k + select(keys > i, i, keys - 1) * stride for i in range(LANES)]
    totals = [Variable(repeat(0, LANES)) for _ in rows]

    def step(at: Value, mask: Value | None) -> None:
        part = (q + at).load(LANES, mask)
        for row, total in zip(rows, totals, strict=True):
            total.value = fma((row + at).load(LANES, mask), part, total.value)

    whole = size & -LANES
    with loop(0, whole, LANES) as at:
        step(at, None)
    with builder().if_then((whole < size).ir):
        step(whole, first_lanes(size - whole, LANES))
    sums = [total.value for total in totals]
    while len(sums) > 1:
        sums = [
            shuffle(*pair, range(0, 2 * LANES, 2)) + shuffle(*pair, range(1, 2 * LANES, 2))
            for pair in zip(sums[::2], sums[1::2], strict=True)
        ]
    return sums[0]


@staged
def _exponentiate(logits: Pointer, count: Value) -> tuple[Value, Value]:
    """Turns them into exp(logit - peak), with NaN as zero. Gives the peak and the total."""

    def greater(a: Value, b: Value) -> Value:
        return select(a > b, a, b)

    peaks, total = Variable(repeat(LOWEST, LANES)), Variable(repeat(0, LANES))
    with loop(0, count, LANES) as at:
        peaks.value = greater(emit_load(logits + at, count - at, LANES, LOWEST), peaks.value)
    peak = emit_fold(peaks.value, greater)
    with loop(0, count, LANES) as at:
        weight = exp_up_to_one(emit_load(logits + at, count - at, LANES, -math.inf) - peak)
        total.value += weight
        emit_store(logits + at, count - at, blocks.or_zero(weight))
    return peak, emit_fold(total.value, Value.__add__)


@staged
def _mix(
    weights: Pointer, rows: Pointer, stride: Value, count: Value, size: Value, to: Pointer
) -> None:
    """The weighted sum of `count` rows."""

    def strip(column: Value, lanes: int) -> None:
        total = Variable(repeat(0, lanes))
        with loop(0, count) as row:
            part = emit_load(rows + row * stride + column, size - column, lanes, 0)
            total.value = fma(part, weights[row], total.value)
        emit_store(to + column, size - column, total.value)

    whole = size & -_STRIP
    with loop(0, whole, _STRIP) as column:
        strip(column, _STRIP)
    with loop(whole, size, 2 * LANES) as column:
        strip(column, 2 * LANES)


_reciprocal = staged(blocks.reciprocal)


@inline
def _mask(logits: Floats, bias: HeadMatrix, keep: HeadMatrix, first: int, keys: int) -> None:
    for key in range(keys if keep.present else 0):
        if keep.first[(first + key) * keep.column_stride] == 0:
            logits[key] = 0
    for key in range(keys if bias.present else 0):
        logits[key] += bias.first[(first + key) * bias.column_stride]


@kernel
def attention_segments(args: DecodingArgs, chunk: int, scratch: Floats) -> None:
    """An item is one segment of one head of keys, which stays in the cache for its whole group."""
    first, groups = chunk * args.items_per_chunk, args.heads // args.group
    for item in range(first, least(first + args.items_per_chunk, args.items)):
        index, segment = item // args.segments, item % args.segments
        batch, shared, key = index // groups, index % groups, segment * _SEGMENT
        keys = least(_SEGMENT, args.keys - key)
        k, v = matrix_of(args.k, batch, shared, key), matrix_of(args.v, batch, shared, key)
        for head in range(shared * args.group, (shared + 1) * args.group):
            q = matrix_of(args.q, batch, head, 0)
            for at in range(0, keys, LANES):
                rows = k.first + at * k.row_stride
                dots = _dots(q.first, rows, k.row_stride, keys - at, args.key_size)
                store(scratch + at, LANES, dots * splat(args.scale, LANES))
            bias, keep = matrix_of(args.bias, batch, head, 0), matrix_of(args.keep, batch, head, 0)
            _mask(scratch, bias, keep, key, keys)
            slot = (batch * args.heads + head) * args.segments + segment
            args.peaks[slot], args.totals[slot] = _exponentiate(scratch, keys)
            mixed = args.mixed + slot * args.value_size
            _mix(scratch, v.first, v.row_stride, keys, args.value_size, mixed)


@kernel
def attention_merge(args: DecodingArgs, chunk: int, scratch: Floats) -> None:
    """An item is one query head. The segments' peaks become their weights."""
    first, size = chunk * args.items_per_chunk, args.value_size
    for item in range(first, least(first + args.items_per_chunk, args.items)):
        slot = item * args.segments
        weights, total = args.peaks + slot, np.float32(0)
        _exponentiate(weights, args.segments)
        for segment in range(args.segments):
            total += weights[segment] * args.totals[slot + segment]
        _mix(weights, args.mixed + slot * size, size, args.segments, size, scratch)
        factor = _reciprocal(splat(total, LANES), args.void)
        to = matrix_of(args.result, item // args.heads, item % args.heads, 0).first
        for at in range(0, size, LANES):
            store(to + at, size - at, load(scratch + at, size - at, LANES, 0) * factor)


def decode(x: AttentionOperands, result: View) -> list[Instruction]:
    (batch, heads, _, key_size), (_, shared, keys, value_size) = x.q.shape, x.v.shape
    segments, group = ceil_div(keys, _SEGMENT), heads // shared
    slots = batch * heads * segments
    q, k, v, bias, keep, into = map(heads_of, [*x[:5], result])
    mixed, peaks, totals = (View.fresh((n,), FLOAT32) for n in (slots * value_size, slots, slots))
    instructions = []
    for function, items, cycles in [
        (
            attention_segments,
            batch * shared * segments,
            group * _SEGMENT * (key_size + value_size) // LANES,
        ),
        (attention_merge, batch * heads, 100 + segments * value_size // LANES),
    ]:
        per_chunk = chunk_size(items, cycles)
        args = DecodingArgs(
            *(q, k, v, bias, keep, into, mixed, peaks, totals),
            scale=x.scale,
            void=x.void,
            heads=heads,
            group=group,
            keys=keys,
            segments=segments,
            key_size=key_size,
            value_size=value_size,
            items=items,
            items_per_chunk=per_chunk,
        )
        instructions.append(Instruction(function, args, ceil_div(items, per_chunk)))
    return instructions
