"""Attention and its gradients, a block of queries against a block of keys at a time.

The forward pass keeps a running softmax. It leaves each query's peak and normalising factor, from
which the backward pass computes the weights again. So memory is linear in the length.
"""

from typing import NamedTuple

import numpy as np

from workbench.arrays import FLOAT32, round_up
from workbench.backends.cpu.attention import blocks
from workbench.backends.cpu.attention.blocks import BLOCK, PITCH
from workbench.backends.cpu.attention.operands import HeadMatrix, heads_of, matrix_of
from workbench.backends.cpu.attention.skipping import headroom, is_weightless, squares
from workbench.backends.cpu.codegen.simd import (
    count_blocks,
    least,
    load,
    padded_width,
    splat,
    store,
    sum_lanes,
)
from workbench.backends.cpu.codegen.staging import inline, staged
from workbench.backends.cpu.codegen.target import LANES
from workbench.backends.cpu.kernel import (
    Floats,
    Instruction,
    Integers,
    NativeFunction,
    call_address,
    ceil_div,
    chunk_size,
    kernel,
)
from workbench.compiler.views import View

LOWEST = float(np.finfo(FLOAT32).min)
"""Where a peak starts. From minus infinity, a masked logit would be NaN away."""


_reciprocal = staged(blocks.reciprocal)


class AttentionOperands(NamedTuple):
    """As `Attend` has them, with masks in the scores' shape and other columns of unit stride."""

    q: View
    k: View
    v: View
    bias: View | None
    keep: View | None
    scale: float
    void: float
    """The weights of a query that has no softmax: NaN or zero."""


class RowStatistics(NamedTuple):
    """Dense, as (batch, heads, queries). A weight is exp(logit - peak) * factor."""

    peaks: View
    factors: View


class AttentionArgs(NamedTuple):
    q: Integers  # each of these is a record of `Heads`
    k: Integers
    v: Integers
    bias: Integers
    keep: Integers
    result: Integers
    grad: Integers  # the backward pass alone has these four
    q_grad: Integers
    k_grad: Integers
    v_grad: Integers
    peaks: Floats
    factors: Floats
    scale: float
    void: float
    heads: int
    group: int  # query heads for each head of keys
    queries: int
    keys: int
    key_size: int
    value_size: int
    items: int
    items_per_chunk: int
    product: int  # the addresses of routines
    into_lanes: int
    out_of_lanes: int
    add_bias: int
    apply_keep: int
    softmax: int


@inline
def _fill(destination: Floats, count: int, value: float) -> None:
    for at in range(0, count, LANES):
        store(destination + at, count - at, splat(value, LANES))


@inline
def _times_lanes(
    args: AttentionArgs,
    x: HeadMatrix,
    key: int,
    keys: int,
    size: int,
    lanes: Floats,
    to: Floats,
    queries: int,
) -> None:
    """The products of keys or values with each of the queries in `lanes`."""
    rows, width = x.first + key * x.row_stride, padded_width(queries)
    call_address(
        args.product, (rows, x.row_stride, 1, lanes, PITCH, to, PITCH, keys, size, width, 0)
    )


@inline
def _mix(
    args: AttentionArgs,
    x: HeadMatrix,
    key: int,
    keys: int,
    size: int,
    weights: Floats,
    to: Floats,
    queries: int,
    resume: int,
) -> None:
    """For each query, the weighted sum of keys or values."""
    rows, width = x.first + key * x.row_stride, padded_width(queries)
    call_address(
        args.product, (rows, 1, x.row_stride, weights, PITCH, to, PITCH, size, keys, width, resume)
    )


@inline
def _mask(routine: int, mask: HeadMatrix, key: int, keys: int, queries: int, block: Floats) -> None:
    if mask.present:
        first = mask.first + key * mask.column_stride
        call_address(routine, (first, mask.row_stride, mask.column_stride, queries, keys, block))


@kernel
def attention(args: AttentionArgs, chunk: int, scratch: Floats) -> None:
    """An item is one block of one head's queries."""
    key_size, value_size = args.key_size, args.value_size
    scale, peaks, totals, scores = (
        scratch,
        scratch + BLOCK,
        scratch + 2 * BLOCK,
        scratch + 3 * BLOCK,
    )
    q_lanes = scores + BLOCK * PITCH
    mixed = q_lanes + padded_width(key_size) * PITCH
    scale[0] = args.scale
    per_head, first = count_blocks(args.queries, BLOCK), chunk * args.items_per_chunk
    for item in range(first, least(first + args.items_per_chunk, args.items)):
        index, query = item // per_head, item % per_head * BLOCK
        batch, head = index // args.heads, index % args.heads
        queries, shared = least(BLOCK, args.queries - query), head // args.group
        q, out = matrix_of(args.q, batch, head, query), matrix_of(args.result, batch, head, query)
        k, v = matrix_of(args.k, batch, shared, 0), matrix_of(args.v, batch, shared, 0)
        bias, keep = (
            matrix_of(args.bias, batch, head, query),
            matrix_of(args.keep, batch, head, query),
        )
        call_address(args.into_lanes, (q.first, q.row_stride, queries, key_size, scale, q_lanes))
        _fill(peaks, BLOCK, np.float32(LOWEST))
        _fill(totals, BLOCK, 0)
        q_bound, resume = -1.0, 0
        for key in range(0, args.keys, BLOCK):
            keys = least(BLOCK, args.keys - key)
            # The first block is never skipped, since it sets `mixed`.
            room = headroom(bias, key, keys, queries, peaks) if key else 0.0
            if room > 0:
                if q_bound < 0:
                    q_bound = squares(q, 0, queries, key_size) * args.scale * args.scale
                bound = q_bound * squares(k, key, keys, key_size)
                if is_weightless(room, bound, squares(v, key, keys, value_size)):
                    continue
            _times_lanes(args, k, key, keys, key_size, q_lanes, scores, queries)
            _mask(args.apply_keep, keep, key, keys, queries, scores)
            _mask(args.add_bias, bias, key, keys, queries, scores)
            call_address(
                args.softmax, (scores, keys, queries, peaks, totals, mixed, resume * value_size)
            )
            _mix(args, v, key, keys, value_size, scores, mixed, queries, resume)
            resume = 1
        row = index * args.queries + query
        for at in range(0, queries, LANES):
            store(args.peaks + row + at, queries - at, load(peaks + at, LANES, LANES, 0))
            total = load(totals + at, LANES, LANES, 0)
            store(args.factors + row + at, queries - at, _reciprocal(total, args.void))
        factors = args.factors + row
        call_address(
            args.out_of_lanes, (mixed, queries, value_size, factors, out.first, out.row_stride)
        )


@inline
def _copy_rows(x: HeadMatrix, rows: int, size: int, scale: float, to: Floats) -> None:
    """Padded to whole vectors."""
    for row in range(rows):
        for at in range(0, size, LANES):
            part = load(x.first + row * x.row_stride + at, size - at, LANES, 0)
            store(to + row * padded_width(size) + at, LANES, part * splat(scale, LANES))


@inline
def _dot(a: Floats, b: Floats, size: int) -> float:
    total = splat(0, LANES)
    for at in range(0, size, LANES):
        total += load(a + at, size - at, LANES, 0) * load(b + at, size - at, LANES, 0)
    return sum_lanes(total)  # type: ignore[no-any-return]


@inline
def _spread(
    args: AttentionArgs,
    block: Floats,
    rows: Floats,
    queries: int,
    size: int,
    to: HeadMatrix,
    key: int,
    keys: int,
    resume: int,
) -> None:
    """For each key, the sum of the queries' `rows`, weighted by the block."""
    home, width = to.first + key * to.row_stride, padded_width(size)
    call_address(
        args.product,
        (block, PITCH, 1, rows, width, home, to.row_stride, keys, queries, size, resume),
    )


@kernel
def attention_back(args: AttentionArgs, chunk: int, scratch: Floats) -> None:
    """An item is one head, so that no two threads add to the same key's gradient."""
    key_size, value_size = args.key_size, args.value_size
    one, scales, peaks = scratch, scratch + BLOCK, scratch + 2 * BLOCK
    factors, averages, scores = scratch + 3 * BLOCK, scratch + 4 * BLOCK, scratch + 5 * BLOCK
    slopes = scores + BLOCK * PITCH
    q_lanes = slopes + BLOCK * PITCH
    q_grad_lanes = q_lanes + padded_width(key_size) * PITCH
    grad_lanes = q_grad_lanes + padded_width(key_size) * PITCH
    q_rows = grad_lanes + padded_width(value_size) * PITCH
    grad_rows = q_rows + BLOCK * padded_width(key_size)
    one[0] = 1
    _fill(scales, BLOCK, args.scale)
    first = chunk * args.items_per_chunk
    for item in range(first, least(first + args.items_per_chunk, args.items)):
        batch, head = item // args.heads, item % args.heads
        shared = head // args.group
        k, v = matrix_of(args.k, batch, shared, 0), matrix_of(args.v, batch, shared, 0)
        k_grad, v_grad = (
            matrix_of(args.k_grad, batch, head, 0),
            matrix_of(args.v_grad, batch, head, 0),
        )
        for query in range(0, args.queries, BLOCK):
            queries, row = least(BLOCK, args.queries - query), item * args.queries + query
            q, out = (
                matrix_of(args.q, batch, head, query),
                matrix_of(args.result, batch, head, query),
            )
            grad = matrix_of(args.grad, batch, head, query)
            bias, keep = (
                matrix_of(args.bias, batch, head, query),
                matrix_of(args.keep, batch, head, query),
            )
            _copy_rows(q, queries, key_size, args.scale, q_rows)
            _copy_rows(grad, queries, value_size, one[0], grad_rows)
            call_address(
                args.into_lanes, (q_rows, padded_width(key_size), queries, key_size, one, q_lanes)
            )
            call_address(
                args.into_lanes,
                (grad_rows, padded_width(value_size), queries, value_size, one, grad_lanes),
            )
            for i in range(queries):
                averages[i] = _dot(
                    grad_rows + i * padded_width(value_size),
                    out.first + i * out.row_stride,
                    value_size,
                )
            for at in range(0, queries, LANES):
                store(peaks + at, LANES, load(args.peaks + row + at, queries - at, LANES, 0))
                store(factors + at, LANES, load(args.factors + row + at, queries - at, LANES, 0))
            q_bound, others, resume = -1.0, 0.0, 0
            for key in range(0, args.keys, BLOCK):
                keys = least(BLOCK, args.keys - key)
                room = headroom(bias, key, keys, queries, peaks) if key else 0.0
                if room > 0:
                    if q_bound < 0:
                        q_bound = squares(q, 0, queries, key_size) * args.scale * args.scale
                        others = squares(grad, 0, queries, value_size) + _dot(
                            averages, factors, queries
                        )
                    bound = q_bound * squares(k, key, keys, key_size)
                    if is_weightless(room, bound, others + squares(v, key, keys, value_size)):
                        for i in range(key, key if query else key + keys):
                            _fill(k_grad.first + i * k_grad.row_stride, key_size, 0)
                            _fill(v_grad.first + i * v_grad.row_stride, value_size, 0)
                        continue
                _times_lanes(args, k, key, keys, key_size, q_lanes, scores, queries)
                _mask(args.apply_keep, keep, key, keys, queries, scores)
                _mask(args.add_bias, bias, key, keys, queries, scores)
                _times_lanes(args, v, key, keys, value_size, grad_lanes, slopes, queries)
                call_address(
                    args.softmax, (scores, slopes, keys, queries, peaks, factors, averages)
                )
                _mask(args.apply_keep, keep, key, keys, queries, slopes)
                _spread(args, scores, grad_rows, queries, value_size, v_grad, key, keys, query)
                _spread(args, slopes, q_rows, queries, key_size, k_grad, key, keys, query)
                _mix(args, k, key, keys, key_size, slopes, q_grad_lanes, queries, resume)
                resume = 1
            to = matrix_of(args.q_grad, batch, head, query)
            call_address(
                args.out_of_lanes,
                (q_grad_lanes, queries, key_size, scales, to.first, to.row_stride),
            )


def forward(x: AttentionOperands, result: View, statistics: RowStatistics) -> Instruction:
    per_head = ceil_div(x.q.shape[2], BLOCK)
    return _instruction(attention, x, [result, None, None, None, None], statistics, per_head)


def backward(
    x: AttentionOperands, result: View, statistics: RowStatistics, grad: View, grads: list[View]
) -> Instruction:
    """`grads` are those of q, k and v, with a head for each of q."""
    return _instruction(attention_back, x, [result, grad, *grads], statistics, 1)


def _instruction(
    function: NativeFunction,
    x: AttentionOperands,
    views: list[View | None],
    statistics: RowStatistics,
    items_per_head: int,
) -> Instruction:
    (batch, heads, queries, key_size), (_, shared, keys, value_size) = x.q.shape, x.v.shape
    back = function is attention_back
    items, sizes = batch * heads * items_per_head, key_size + value_size
    cycles = (queries + LANES) * (keys + LANES) * (sizes + 16) * (5 if back else 2) // (4 * LANES)
    per_chunk = chunk_size(items, cycles // items_per_head)
    q, k, v, bias, keep, result, grad, q_grad, k_grad, v_grad = map(heads_of, [*x[:5], *views])
    args = AttentionArgs(
        *(q, k, v, bias, keep, result, grad, q_grad, k_grad, v_grad),
        *statistics,
        scale=x.scale,
        void=x.void,
        heads=heads,
        group=heads // shared,
        queries=queries,
        keys=keys,
        key_size=key_size,
        value_size=value_size,
        items=items,
        items_per_chunk=per_chunk,
        product=blocks.BlockProduct().address,
        into_lanes=blocks.IntoLanes().address,
        out_of_lanes=blocks.OutOfLanes().address,
        add_bias=blocks.Masking(adds=True).address if x.bias else 0,
        apply_keep=blocks.Masking(adds=False).address if x.keep else 0,
        softmax=(blocks.SoftmaxBack() if back else blocks.RunningSoftmax()).address,
    )
    key_width, value_width = round_up(key_size, LANES), round_up(value_size, LANES)
    floats = 5 * BLOCK + (BLOCK + key_width + value_width) * PITCH
    floats += (BLOCK + key_width) * PITCH + BLOCK * (key_width + value_width) if back else 0
    chunks = ceil_div(items, per_chunk)
    return Instruction(function, args, chunks, scratch_bytes=floats * FLOAT32.itemsize)
