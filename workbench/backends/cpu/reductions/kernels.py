"""Folds the middle axis of a dense (outer, length, inner) array.

An instruction folds *segments* of a fixed length, and a longer axis takes several instructions.
So sums stay accurate, and their bits do not depend on the number of threads.
"""

import math
import operator
from collections.abc import Callable
from typing import NamedTuple

from workbench.backends.cpu.codegen import functions
from workbench.backends.cpu.codegen.pointers import Pointer
from workbench.backends.cpu.codegen.simd import (
    count_blocks,
    emit_fold,
    emit_load,
    least,
    load,
    store,
)
from workbench.backends.cpu.codegen.simd import splat as repeat
from workbench.backends.cpu.codegen.staging import staged
from workbench.backends.cpu.codegen.target import LANES
from workbench.backends.cpu.codegen.values import Value, fma, splat
from workbench.backends.cpu.kernel import (
    Floats,
    Instruction,
    NativeFunction,
    address_of,
    ceil_div,
    chunk_size,
    integers_at,
    kernel,
)
from workbench.compiler.views import View

_STEP = 4 * LANES  # four independent totals hide the latency of each
_TERMS_PER_LANE = 128

Combine = Callable[[Value, Value], Value]


class ReduceArgs(NamedTuple):
    source: Floats
    result: Floats  # (outer, segments, inner)
    centres: Floats  # (outer, inner), or null: what a sum of squares subtracts first
    length: int
    inner: int
    segment: int
    tasks: int  # a task is one segment, over `_STEP` of the inner elements
    tasks_per_chunk: int


def _reduction(
    name: str, identity: float, combine: Combine, squared: bool = False
) -> NativeFunction:
    start = staged(lambda: splat(identity, _STEP))
    fold = staged(lambda total: emit_fold(total, combine))

    @staged
    def absorb(total: Value, source: Pointer, count: Value, centre: Value) -> Value:
        if not squared:
            return combine(total, emit_load(source, count, _STEP, identity))
        difference = emit_load(source, count, _STEP, centre) - centre
        return fma(difference, difference, total)

    def reduce(args: ReduceArgs, chunk: int, scratch: Floats) -> None:
        segments = count_blocks(args.length, args.segment)
        strips = count_blocks(args.inner, _STEP)
        first = chunk * args.tasks_per_chunk
        for task in range(first, least(first + args.tasks_per_chunk, args.tasks)):
            line, column = task // strips, task % strips * _STEP
            begin = line % segments * args.segment
            count = least(args.segment, args.length - begin)
            source = args.source + (line // segments * args.length + begin) * args.inner + column
            total = centre = start()
            if squared and address_of(args.centres):
                at = args.centres + line // segments * args.inner + column
                centre = (
                    repeat(at[0], _STEP)
                    if args.inner == 1
                    else load(at, args.inner - column, _STEP, 0)
                )
            if args.inner == 1:
                for i in range(0, count, _STEP):
                    total = absorb(total, source + i, count - i, centre)
                args.result[line] = fold(total)
            else:
                for i in range(count):
                    total = absorb(total, source + i * args.inner, args.inner - column, centre)
                store(args.result + line * args.inner + column, args.inner - column, total)

    return kernel(reduce, name)


SUM = _reduction("sum", 0, operator.add)
SUM_SQUARES = _reduction("sum_squares", 0, operator.add, squared=True)
MAX = _reduction("max", -math.inf, functions.maximum)
MIN = _reduction("min", math.inf, functions.minimum)


@kernel
def integer_sum(args: ReduceArgs, chunk: int, scratch: Floats) -> None:
    """Of int64. Those are counts and masks, which are too small to need vectors."""
    source, result = integers_at(address_of(args.source)), integers_at(address_of(args.result))
    segments, strips = count_blocks(args.length, args.segment), count_blocks(args.inner, _STEP)
    first = chunk * args.tasks_per_chunk
    for task in range(first, least(first + args.tasks_per_chunk, args.tasks)):
        line, left = task // strips, task % strips * _STEP
        begin = line % segments * args.segment
        for column in range(left, least(left + _STEP, args.inner)):
            total = 0
            for i in range(begin, least(begin + args.segment, args.length)):
                total += source[(line // segments * args.length + i) * args.inner + column]
            result[line * args.inner + column] = total


def _segment(inner: int) -> int:
    return _TERMS_PER_LANE * (_STEP if inner == 1 else 1)


def count_segments(source: View) -> int:
    """What is left of the middle axis after one instruction."""
    _, length, inner = source.shape
    return ceil_div(length, _segment(inner))


def reduce_segments(
    reduction: NativeFunction, source: View, result: View, centres: View | None
) -> Instruction:
    outer, length, inner = source.shape
    tasks = outer * count_segments(source) * ceil_div(inner, _STEP)
    per_chunk = chunk_size(tasks, 40 + source.size / tasks / 4)
    args = ReduceArgs(
        source, result, centres or 0, length, inner, _segment(inner), tasks, per_chunk
    )
    return Instruction(reduction, args, ceil_div(tasks, per_chunk))
