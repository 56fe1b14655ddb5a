"""Attention and its gradients, a block of queries against a block of keys at a time.

The forward pass keeps a running softmax. It leaves each query's peak and normalising factor, from
which the backward pass computes the weights again. So memory is linear in the length.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import Any, NamedTuple

from workbench.arrays import FLOAT32, round_up
from workbench.backends.cpu.attention import blocks, matrices
from workbench.backends.cpu.attention.blocks import BLOCK, LOWEST, PITCH
from workbench.backends.cpu.attention.emitting import (
    at_most,
    divided,
    emitted_kernel,
    items_of,
    when,
)
from workbench.backends.cpu.attention.matrices import Upcoming, block_product, fill, packed, padded
from workbench.backends.cpu.attention.operands import (
    AttentionOperands,
    StridedMatrix,
    address_and_strides,
)
from workbench.backends.cpu.attention.skipping import is_weightless, squared_norm
from workbench.backends.cpu.codegen.pointers import Pointer
from workbench.backends.cpu.codegen.target import LANES
from workbench.backends.cpu.codegen.values import FLOAT, Value, loop, select
from workbench.backends.cpu.kernel import (
    Floats,
    Instruction,
    Integers,
    NativeFunction,
    ceil_div,
    chunk_size,
)
from workbench.compiler.views import View
from workbench.sizes.arithmetic import largest


class RowStatistics(NamedTuple):
    """Dense, as (batch, heads, queries). A weight is exp(logit - peak) * factor."""

    peaks: View
    factors: View


class AttentionArgs(NamedTuple):
    q: Integers  # each of these is from `address_and_strides`
    k: Integers
    v: Integers
    bias: Integers
    keep: Integers
    result: Integers
    grad: Integers  # only the backward pass has these four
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
    blocks: int  # of queries, in a head
    keys: int
    key_size: int
    value_size: int
    width: int  # the greater size, in whole vectors
    items: int
    items_per_chunk: int


def _scratch_parts(width: Any, *, backward: bool) -> list[Any]:
    """How many floats each part takes: vectors of queries, blocks, packed and transposed heads."""
    forward = [BLOCK, BLOCK, BLOCK * PITCH, BLOCK * width, PITCH * width, PITCH * width]
    more = [BLOCK, BLOCK * PITCH, BLOCK * width, BLOCK * width, PITCH * width]
    return forward + more if backward else forward


def _in_scratch(scratch: Pointer, sizes: Sequence[Any]) -> list[Pointer]:
    return [scratch + start for start in accumulate(sizes[:-1], initial=0)]


def _block(first: Pointer) -> StridedMatrix:
    return StridedMatrix.of_rows(first, PITCH)


class _Queries:
    """One block of one head's queries, with the keys and values that they attend to."""

    def __init__(self, args: Any, number: Value) -> None:
        """`number` counts the blocks of all heads and samples."""
        index, block = divided(number, args.blocks)
        self.args, self.first = args, block * BLOCK
        self.batch, self.head = divided(index, args.heads)
        self.count = at_most(args.queries - self.first, BLOCK)
        row = index * args.queries + self.first
        self.peaks, self.factors = args.peaks + row, args.factors + row

    def own(self, argument: Pointer) -> StridedMatrix:
        return self.of_head(argument).starting_at(self.first)

    def of_head(self, argument: Pointer) -> StridedMatrix:
        return StridedMatrix.of_head(argument, self.batch, self.head)

    def shared(self, argument: Pointer, key: Value) -> StridedMatrix:
        head = self.head / self.args.group
        return StridedMatrix.of_head(argument, self.batch, head).starting_at(key)

    def mask(self, argument: Pointer, key: Value) -> StridedMatrix:
        return self.own(argument).starting_at(0, key)

    def next_keys(
        self, key: Value, following: "_Queries", argument: Pointer, size: Value
    ) -> Upcoming:
        """The next block of keys or values, which may be the first that is `following`."""
        goes_on = key + BLOCK < self.args.keys
        start = select(goes_on, key + BLOCK, 0)
        own, other = self.shared(argument, start), following.shared(argument, start)
        first = Pointer.at(select(goes_on, own.first.address, other.first.address), FLOAT)
        return Upcoming(own._replace(first=first), at_most(self.args.keys - start, BLOCK), size)

    def upcoming(self, key: Value, argument: Pointer, size: Value) -> Upcoming:
        """These queries' rows, but nothing before the last block of keys."""
        rows = select(key + BLOCK < self.args.keys, 0, self.count)
        return Upcoming(self.own(argument), rows, size)

    @contextmanager
    def keys(self) -> Iterator[tuple[Value, Value]]:
        """A loop over the blocks' first keys and sizes."""
        with loop(0, self.args.keys, BLOCK) as key:
            yield key, at_most(self.args.keys - key, BLOCK)

    def can_skip(
        self, key: Value, keys: Value, peaks: Pointer, others: Sequence[StridedMatrix] = ()
    ) -> Value:
        """Never the first block, whose sums the rest add to. `others` have to be finite."""
        args = self.args

        def bound() -> Value:
            q = squared_norm(self.own(args.q), self.count, args.key_size)
            k = squared_norm(self.shared(args.k, key), keys, args.key_size)
            rest = squared_norm(self.shared(args.v, key), keys, args.value_size)
            for x in others:
                rest += squared_norm(x, self.count, args.value_size)
            scale: Value = args.scale
            return q * scale * scale * k + 0 * rest

        bias = self.mask(args.bias, key)
        return select(key > 0, is_weightless(bias, self.count, keys, peaks, bound), False)

    def logits(
        self, key: Value, keys: Value, k: StridedMatrix, q: Pointer, to: Pointer, *ahead: Upcoming
    ) -> None:
        """Of packed keys, and scaled queries that lie along the lanes."""
        args = self.args
        block_product(k, _block(q), _block(to), keys, args.key_size, padded(self.count), 0, *ahead)
        blocks.apply_keep(self.mask(args.keep, key), self.count, keys, to)
        blocks.apply_bias(self.mask(args.bias, key), self.count, keys, to)


@emitted_kernel(AttentionArgs)
def attention(args: Any, chunk: Value, scratch: Pointer) -> None:
    """An item is one block of queries."""
    parts = _in_scratch(scratch, _scratch_parts(args.width, backward=False))
    peaks, totals, weights, rows, q_lanes, mixed = parts
    key_size, value_size = args.key_size, args.value_size
    with items_of(args, chunk) as item:
        queries, following = _Queries(args, item), _Queries(args, item + 1)
        count, width = queries.count, padded(queries.count)
        q = packed(queries.own(args.q), count, key_size, rows, args.scale)
        matrices.transpose_in(q, count, key_size, _block(q_lanes))
        fill(peaks, BLOCK, LOWEST)
        fill(totals, BLOCK, 0)
        with queries.keys() as (key, keys), when(~queries.can_skip(key, keys, peaks)):
            k = packed(queries.shared(args.k, key), keys, key_size, rows)
            values = Upcoming(queries.shared(args.v, key), keys, value_size)
            home = queries.upcoming(key, args.result, value_size)
            queries.logits(key, keys, k, q_lanes, weights, values, home)
            v = packed(*values, rows)
            begun = select(key > 0, value_size, 0)
            blocks.running_softmax(weights, count, keys, peaks, totals, mixed, begun)
            ahead = (
                queries.next_keys(key, following, args.k, key_size),
                following.upcoming(key, args.q, key_size),
            )
            block_product(v.T, _block(weights), _block(mixed), value_size, keys, width, key, *ahead)

        def finish(at: Value, mask: Value | None) -> None:
            (queries.peaks + at).store((peaks + at).load(LANES), mask)
            factors = blocks.normalizer((totals + at).load(LANES), args.void)
            (queries.factors + at).store(factors, mask)

        matrices.for_vectors(count, finish)
        result = queries.own(args.result)
        matrices.transpose_out(_block(mixed), count, value_size, queries.factors, result)


@emitted_kernel(AttentionArgs)
def attention_back(args: Any, chunk: Value, scratch: Pointer) -> None:
    """An item is one head, so that no two threads add to the same key's gradient."""
    parts = _in_scratch(scratch, _scratch_parts(args.width, backward=True))
    peaks, factors, weights, rows, q_lanes, q_grad = parts[:6]
    averages, slopes, q_rows, grad_rows, grad_lanes = parts[6:]
    key_size, value_size = args.key_size, args.value_size
    with items_of(args, chunk) as item, loop(item * args.blocks, (item + 1) * args.blocks) as block:
        queries, following = _Queries(args, block), _Queries(args, block + 1)
        count, width, result = queries.count, padded(queries.count), queries.own(args.result)
        q = packed(queries.own(args.q), count, key_size, q_rows, args.scale)
        matrices.transpose_in(q, count, key_size, _block(q_lanes))
        grad = packed(queries.own(args.grad), count, value_size, grad_rows)
        matrices.transpose_in(grad, count, value_size, _block(grad_lanes))
        with loop(0, count) as i:  # the mean of the weights' gradients, under the weights
            (averages + i).store(matrices.dot(grad.row(i), result.row(i), value_size))

        def recall(at: Value, mask: Value | None) -> None:
            (peaks + at).store((queries.peaks + at).load(LANES, mask))
            (factors + at).store((queries.factors + at).load(LANES, mask))

        matrices.for_vectors(count, recall)

        def pass_back(key: Value, keys: Value, dk: StridedMatrix, dv: StridedMatrix) -> None:
            p, ds, dq = _block(weights), _block(slopes), _block(q_grad)
            v = packed(queries.shared(args.v, key), keys, value_size, rows)
            ahead = Upcoming(queries.shared(args.k, key), keys, key_size)
            block_product(v, _block(grad_lanes), ds, keys, value_size, width, 0, ahead)
            k = packed(*ahead, rows)
            ahead = following.upcoming(key, args.q, key_size)
            queries.logits(key, keys, k, q_lanes, weights, ahead)
            blocks.softmax_back(weights, slopes, count, keys, peaks, factors, averages)
            blocks.apply_keep(queries.mask(args.keep, key), count, keys, slopes)
            ahead = following.upcoming(key, args.grad, value_size)
            block_product(k.T, ds, dq, key_size, keys, width, key, ahead)
            ahead = following.upcoming(key, args.result, value_size)
            block_product(ds, q, dk, keys, count, key_size, queries.first, ahead)
            ahead = queries.next_keys(key, following, args.v, value_size)
            block_product(p, grad, dv, keys, count, value_size, queries.first, ahead)

        with queries.keys() as (key, keys):
            dk, dv = (queries.of_head(x).starting_at(key) for x in (args.k_grad, args.v_grad))
            can_skip = queries.can_skip(key, keys, peaks, [grad, result])
            with when(can_skip & queries.first.equals(0)), loop(0, keys) as i:
                fill(dk.row(i), key_size, 0)
                fill(dv.row(i), value_size, 0)
            with when(~can_skip):
                pass_back(key, keys, dk, dv)
        fill(factors, BLOCK, args.scale)
        matrices.transpose_out(_block(q_grad), count, key_size, factors, queries.own(args.q_grad))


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
    width = round_up(largest(key_size, value_size), LANES)
    items = batch * heads * items_per_head
    cycles = (queries + LANES) * (keys + LANES) * (width + 8) * (5 if back else 2) // (2 * LANES)
    per_chunk = chunk_size(items, cycles // items_per_head)
    q, k, v, bias, keep, result, grad, dq, dk, dv = map(address_and_strides, [*x[:5], *views])
    args = AttentionArgs(
        *(q, k, v, bias, keep, result, grad, dq, dk, dv),
        *statistics,
        scale=x.scale,
        void=x.void,
        heads=heads,
        group=heads // shared,
        queries=queries,
        blocks=ceil_div(queries, BLOCK),
        keys=keys,
        key_size=key_size,
        value_size=value_size,
        width=width,
        items=items,
        items_per_chunk=per_chunk,
    )
    scratch = sum(_scratch_parts(width, backward=back)) * FLOAT32.itemsize
    return Instruction(function, args, ceil_div(items, per_chunk), scratch_bytes=scratch)
