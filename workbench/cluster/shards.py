"""The participants' parts of the data, and when each takes which of its batches."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np

from workbench.arrays import Array
from workbench.data.schema import Schema
from workbench.data.text.feeding import Ragged
from workbench.errors import ArgumentError, FeedError, WorkbenchError
from workbench.training.loop.batches import Columns, Data, batches_of
from workbench.training.step.objective import Objective

Shards: TypeAlias = Sequence[Data] | Mapping[str, Data]


class Shard(NamedTuple):
    name: str
    columns: Columns
    rows: Array

    def read(self) -> dict[str, Array]:
        """Texts stay unpadded until they are in a batch."""
        arrays: Mapping[str, Any] = self.columns.arrays
        texts = {
            name: cast(Array, x.part(self.rows))
            for name, x in arrays.items()
            if isinstance(x, Ragged)
        }
        return self.columns.rows(self.rows) | texts


def named(shards: Shards) -> dict[str, Data]:
    if not isinstance(shards, Mapping | list | tuple) or not shards:
        raise ArgumentError(
            "Without data, shards must be a list of datasets, or a dict of them by name."
        )
    pairs = shards.items() if isinstance(shards, Mapping) else enumerate(shards)
    result = {str(name): data for name, data in pairs}
    if len(result) < len(shards):
        raise ArgumentError("Two shards have the same name. Rename one.")
    return result


def require_columns(batches: Any) -> Columns:
    if not isinstance(batches, Columns):
        raise ArgumentError(
            "Data that comes as batches cannot be shared out. Pass a Dataset, a pair (x, y) or a "
            "dict of arrays."
        )
    return batches


def dealt(columns: Columns, count: int) -> list[Shard]:
    """At random, since data is often sorted by class."""
    if count > columns.samples:
        raise FeedError(f"{columns.samples} samples cannot fill {count} shards. Use fewer shards.")
    parts = np.array_split(np.random.default_rng(0).permutation(columns.samples), count)
    return [Shard(str(index), columns, np.sort(rows)) for index, rows in enumerate(parts)]


def supplied(
    shards: Mapping[str, Data], objective: Objective, schema: Schema, batch_size: int
) -> list[Shard]:
    """All get the schema's columns, scaling and class numbers."""
    result = []
    for name, data in shards.items():
        try:
            columns = require_columns(batches_of(data, objective, schema, batch_size))
        except WorkbenchError as error:
            raise FeedError(f"Shard {name!r} cannot be used. {error}") from None
        result.append(Shard(name, columns, np.arange(columns.samples)))
    return result


class Timetable:
    """An epoch has as many steps as the largest shard needs. A smaller one sits out some of them,
    evenly spread, so every sample counts once and no part of the epoch belongs to the large alone.
    """

    def __init__(self, sizes: Sequence[int], batch_size: int, accumulate: int) -> None:
        self._sizes, self._batch_size, self._per_step = sizes, batch_size, batch_size * accumulate
        self._own_steps = [-(-size // self._per_step) for size in sizes]
        self.steps = max(self._own_steps)

    def _done(self, shard: int, step: int) -> int:
        own_steps = -(-step * self._own_steps[shard] // self.steps)
        return min(own_steps * self._per_step, self._sizes[shard])

    def batches(self, shard: int, step: int) -> list[range]:
        start, stop = self._done(shard, step), self._done(shard, step + 1)
        firsts = range(start, stop, self._batch_size)
        return [range(first, min(first + self._batch_size, stop)) for first in firsts]

    def samples_before(self, step: int) -> int:
        return sum(self._done(shard, step) for shard in range(len(self._sizes)))

    def step_after(self, samples: int) -> int | None:
        """None if no step ends there."""
        step = bisect_left(range(self.steps), samples, key=self.samples_before)
        return step if self.samples_before(step) == samples else None
