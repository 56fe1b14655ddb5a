"""A cache of keys or values, in which each sequence of a batch has a length of its own."""

from typing import NamedTuple

import onnx_ir as ir

from workbench.arrays import INT64
from workbench.graph.types import shape_of
from workbench.operators.mode import once_per_walk
from workbench.operators.operands import integers, require_shape
from workbench.primitives import elementwise as ew
from workbench.primitives.checks import CheckRange
from workbench.primitives.folding import positions
from workbench.primitives.indexing import Gather
from workbench.primitives.movement import concatenate, reshape, swap_axes
from workbench.primitives.tensor import ShapeError, Tensor
from workbench.sizes.arithmetic import span

_LENGTH_ADVICE = "It must be one less than the number of tokens, cached and new."
_FIXED_ADVICE = "It counts the new tokens too, and they must fit into the cache."
_GROWTH_ADVICE = (
    "It must be the cache's length plus that of the query. For a cache of fixed size, declare the "
    "past and the present cache with the same length."
)


class _Part(NamedTuple):
    """Of the present cache. Its masks say which rows are cached tokens, and which are new ones."""

    is_cached: Tensor
    is_new: Tensor
    sources: Tensor
    """For each row, a token of the batch."""

    def new_rows(self, new: Tensor) -> Tensor:
        batch, heads, length, size = new.shape
        if length != 1:
            tokens = reshape(swap_axes(new, 1, 2), (batch * length, heads, size))
            new = swap_axes(Gather(0)(tokens, self.sources), 1, 2)
        return ew.where(self.is_new, new, 0)


class CacheLayout(NamedTuple):
    """Where a step's tokens go. All layers share it."""

    total: int
    """The rows that the longest sequence may use."""
    last: Tensor
    """The position of each sequence's last token, as (batch, 1, 1, 1)."""
    positions: Tensor
    """Those of the new tokens, as (batch, length)."""
    old: _Part
    added: _Part

    def extended(self, past: Tensor | None, new: Tensor) -> Tensor:
        """With zeros after each sequence's end. One pass copies the past and writes into it."""
        if past is None or not past.shape[2]:
            return new
        require_shape("the cache", past, (*new.shape[:2], self.old.sources.shape[1], new.shape[3]))
        parts = [ew.where(self.old.is_cached, past, self.old.new_rows(new))]
        if self.added.sources.shape[1]:
            parts.append(self.added.new_rows(new))
        return concatenate(parts, 2)


def is_declared_fixed(past: ir.Value | None, present: ir.Value | None) -> bool:
    """Whether the file gives both caches one length, as a number or by name."""
    before, after = (((x and shape_of(x)) or ())[2:3] for x in (past, present))
    return before == after and before not in ((), (None,))


def _total(total_sequence_length: Tensor, past: int, length: int, is_fixed: bool) -> int:
    """It sets the present cache's shape. If it is fed, the declared shapes stand in for it."""
    require_shape("total_sequence_length", reshape(total_sequence_length, [-1]), (1,))
    if not total_sequence_length.is_folded:
        return past if is_fixed and past >= length else past + length
    (total,) = integers(total_sequence_length)
    if total == past + length:
        return past + length  # as a polynomial, which cancels
    if not length <= total <= past + length:
        raise ShapeError(f"{past} cached and {length} new tokens cannot make a total of {total}")
    return total


@once_per_walk
def cache_layout(
    seqlens_k: Tensor,
    total_sequence_length: Tensor,
    batch: int,
    past: int,
    length: int,
    is_fixed: bool,
) -> CacheLayout:
    total = _total(total_sequence_length, past, length, is_fixed)
    last = reshape(ew.cast(seqlens_k, INT64), (batch, 1, 1, 1))
    last = CheckRange(span(total), "seqlens_k", _LENGTH_ADVICE)(last)
    if not total_sequence_length.is_folded:
        least, advice = (total, _GROWTH_ADVICE) if total > past else (length, _FIXED_ADVICE)
        check = CheckRange(span(least, total + 1), "total_sequence_length", advice)
        # For lengths that fit, the minimum only keeps the check in the trace.
        last = ew.minimum(last, check(ew.cast(reshape(total_sequence_length, [1]), INT64)) - 1)
    first = ew.maximum(last + 1 - length, 0)  # a padded prompt is longer than its sequence

    def part(start: int, rows: int) -> _Part:
        token = positions(rows, 2, 4) + start - first
        source = ew.clip(token, 0, length - 1) + positions(batch, 0, 4) * length
        is_new = ew.logical_and(token >= 0, token < length)
        return _Part(token < 0, is_new, reshape(source, (batch, rows)))

    tokens = reshape(first, (batch, 1)) + positions(length, 1, 2)
    added = total - past if total > past else 0
    return CacheLayout(total, last, tokens, part(0, past), part(past, added))
