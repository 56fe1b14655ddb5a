"""Attention for a single query, which a block would nearly all pad.

The lanes run along a head instead. Each segment of the keys has a softmax of its own, so that
threads can share a long cache, and a second kernel merges them.
"""

import math
from typing import Any, NamedTuple

from workbench.arrays import FLOAT32
from workbench.backends.cpu.attention.blocks import LOWEST, greater, normalizer, or_zero
from workbench.backends.cpu.attention.emitting import (
    at_most,
    divided,
    emitted_kernel,
    items_of,
    when,
)
from workbench.backends.cpu.attention.matrices import dot, for_vectors
from workbench.backends.cpu.attention.operands import (
    AttentionOperands,
    StridedMatrix,
    address_and_strides,
)
from workbench.backends.cpu.codegen.functions import exp_up_to_one
from workbench.backends.cpu.codegen.pointers import Pointer
from workbench.backends.cpu.codegen.simd import emit_fold, emit_load, emit_store
from workbench.backends.cpu.codegen.target import LANES
from workbench.backends.cpu.codegen.values import Value, Variable, fma, loop, select, shuffle, splat
from workbench.backends.cpu.kernel import Floats, Instruction, Integers, ceil_div, chunk_size
from workbench.compiler.views import View

_SEGMENT = 64
_STRIP = 8 * LANES  # columns whose sums stay in registers


class DecodingArgs(NamedTuple):
    q: Integers  # each of these is from `address_and_strides`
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


def _scores(q: Pointer, k: StridedMatrix, keys: Value, size: Value) -> Value:
    """With one key for each lane. The last stands in for those past it."""
    rows = [k.row(at_most(keys - 1, i)) for i in range(LANES)]
    totals = [Variable(splat(0, LANES)) for _ in rows]

    def step(at: Value, mask: Value | None) -> None:
        part = (q + at).load(LANES, mask)
        for row, total in zip(rows, totals, strict=True):
            total.value = fma((row + at).load(LANES, mask), part, total.value)

    for_vectors(size, step)
    sums = [total.value for total in totals]
    even, odd = (range(start, 2 * LANES, 2) for start in (0, 1))
    while len(sums) > 1:
        pairs = zip(sums[::2], sums[1::2], strict=True)
        sums = [shuffle(a, b, even) + shuffle(a, b, odd) for a, b in pairs]
    return sums[0]


def _exponentiate(logits: Pointer, count: Value) -> tuple[Value, Value]:
    """Turns them into exp(logit - peak), with NaN as zero. Gives the peak and the total."""
    peaks, total = Variable(splat(LOWEST, LANES)), Variable(splat(0, LANES))
    with loop(0, count, LANES) as at:
        peaks.value = greater(emit_load(logits + at, count - at, LANES, LOWEST), peaks.value)
    peak = emit_fold(peaks.value, greater)
    with loop(0, count, LANES) as at:
        weight = exp_up_to_one(emit_load(logits + at, count - at, LANES, -math.inf) - peak)
        total.value += weight
        emit_store(logits + at, count - at, or_zero(weight))
    return peak, emit_fold(total.value, Value.__add__)


def _mix(weights: Pointer, x: StridedMatrix, rows: Value, size: Value, to: Pointer) -> None:
    """The weighted sum of the rows."""

    def strip(column: Value, lanes: int) -> None:
        total = Variable(splat(0, lanes))
        with loop(0, rows) as row:
            part = emit_load(x.row(row) + column, size - column, lanes, 0)
            total.value = fma(part, weights[row], total.value)
        emit_store(to + column, size - column, total.value)

    whole = size & -_STRIP
    with loop(0, whole, _STRIP) as column:
        strip(column, _STRIP)
    with loop(whole, size, _STRIP // 2) as column:
        strip(column, _STRIP // 2)


@emitted_kernel(DecodingArgs)
def attention_segments(args: Any, chunk: Value, logits: Pointer) -> None:
    """An item is one segment of one head of keys, which stays in the cache for its whole group."""
    with items_of(args, chunk) as item:
        index, segment = divided(item, args.segments)
        batch, shared = divided(index, args.heads / args.group)
        first = segment * _SEGMENT
        keys = at_most(args.keys - first, _SEGMENT)
        k, v = (
            StridedMatrix.of_head(x, batch, shared).starting_at(first) for x in (args.k, args.v)
        )
        with loop(shared * args.group, (shared + 1) * args.group) as head:
            q, bias, keep = (
                StridedMatrix.of_head(x, batch, head) for x in (args.q, args.bias, args.keep)
            )
            with loop(0, keys, LANES) as key:
                scores = _scores(q.first, k.starting_at(key), keys - key, args.key_size)
                (logits + key).store(scores * args.scale)
            with when(keep.is_present), loop(0, keys) as key:
                (logits + key).store(select(keep.T.row(first + key)[0].equals(0), 0, logits[key]))
            with when(bias.is_present), loop(0, keys) as key:
                (logits + key).store(logits[key] + bias.T.row(first + key)[0])
            slot = (batch * args.heads + head) * args.segments + segment
            peak, total = _exponentiate(logits, keys)
            (args.peaks + slot).store(peak)
            (args.totals + slot).store(total)
            _mix(logits, v, keys, args.value_size, args.mixed + slot * args.value_size)


@emitted_kernel(DecodingArgs)
def attention_merge(args: Any, chunk: Value, scratch: Pointer) -> None:
    """An item is one query head. The segments' peaks become their weights."""
    size = args.value_size
    with items_of(args, chunk) as item:
        slot = item * args.segments
        weights = args.peaks + slot
        _exponentiate(weights, args.segments)
        factor = normalizer(dot(weights, args.totals + slot, args.segments), args.void)
        mixed = StridedMatrix.of_rows(args.mixed + slot * size, size)
        _mix(weights, mixed, args.segments, size, scratch)
        to = StridedMatrix.of_head(args.result, *divided(item, args.heads)).first
        with loop(0, size, LANES) as at:
            emit_store(to + at, size - at, (scratch + at).load(LANES) * factor)


def decode(x: AttentionOperands, result: View) -> list[Instruction]:
    (batch, heads, _, key_size), (_, shared, keys, value_size) = x.q.shape, x.v.shape
    segments, group = ceil_div(keys, _SEGMENT), heads // shared
    slots = batch * heads * segments
    q, k, v, bias, keep, into = map(address_and_strides, [*x[:5], result])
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
