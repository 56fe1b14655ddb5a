"""A worker's part of data-parallel training: some steps on its shard, from the shared state."""

from __future__ import annotations

import math
from array import array
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from workbench.arrays import FLOAT32, INT64, Array
from workbench.cluster.cores import sharing_cores
from workbench.cluster.parcels import Parcel
from workbench.training.io import contiguous
from workbench.training.session import TrainingSession
from workbench.training.step.accumulation import is_part
from workbench.training.step.state import State


def shared_arrays(session: TrainingSession) -> dict[str, Array]:
    """All that a step moves, where it lies: trainable parameters, statistics and moments."""
    state, statistics = session._trainer.state, session._graph.running_statistics
    moving = {n: x for n, x in state.values.items() if n in state.gradients or n in statistics}
    moments = {
        n: x for n, x in state.optimizer_state.items() if x.dtype == FLOAT32 and not is_part(n)
    }
    return {f"parameter/{name}": x for name, x in moving.items()} | moments


def load_shared(session: TrainingSession, buffer: Array) -> None:
    arrays = shared_arrays(session)
    for name, values in contiguous.split(
        buffer, {name: x.shape for name, x in arrays.items()}, ""
    ).items():
        arrays[name][...] = values
    session._trainer.state.parameters.writes += 1


def update_counts(state: State) -> list[Array]:
    """The optimizer's own, one for each trainable parameter, where they lie."""
    return [count for count in state.optimizer_state.values() if count.dtype == INT64]


class Step(NamedTuple):
    """One step of the whole run, as one participant takes it."""

    offset: int
    """Within the round."""
    rate: float
    batches: Sequence[range]
    """Places in the shard's order for this epoch."""


@dataclass(frozen=True)
class Round:
    """What all participants start from. With it, a round needs nothing from the one before."""

    buffer: Array
    epoch: int
    steps_before: int
    batches_before: int
    update_counts: Sequence[int]
    steps: Sequence[Sequence[Step]]
    """Of each participant."""


@dataclass(frozen=True)
class Contribution:
    buffer: Array
    losses: Sequence[float]


class Participant:
    """Lives on a worker as the result of a task, which Dask repeats if that worker dies."""

    def __init__(
        self,
        index: int,
        session: Parcel[TrainingSession],
        shard: Parcel[Mapping[str, Array]],
        shuffle: bool,
    ) -> None:
        self._index, self._parcel, self._shuffle = index, session, shuffle
        self._shard = shard.open()
        self._shuffled: tuple[int, Array] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_session"}

    def __sizeof__(self) -> int:
        """Tells Dask that moving it to another worker is dear."""
        return sum(column.nbytes for column in self._shard.values())

    @cached_property
    def _session(self) -> TrainingSession:
        """Kept between rounds for its compiled tapes."""
        session = self._parcel.open()
        state = session._trainer.state
        state.seed += self._index
        np.add(state.progress["seed"], self._index, out=state.progress["seed"])
        return session

    def take_part(self, round_: Round) -> Contribution:
        with sharing_cores():
            trainer = self._session._trainer
            load_shared(self._session, round_.buffer)
            for count, value in zip(
                update_counts(trainer.state), round_.update_counts, strict=True
            ):
                count[...] = value
            order, losses = self._order(round_.epoch), []
            for step in round_.steps[self._index]:
                _turn_to(trainer.state, step, round_)
                for places in step.batches:
                    rows = order[places.start : places.stop]
                    trainer.step(trainer.objective.batch_axes.take(self._shard, rows))
                trainer.update_if_pending()
                losses.append(trainer.state.losses[-1])
            return Contribution(contiguous.join(shared_arrays(self._session)), losses)

    def _order(self, epoch: int) -> Array:
        if self._shuffled is None or self._shuffled[0] != epoch:
            rows = np.arange(self._session._trainer.objective.batch_axes.count(self._shard))
            random = np.random.default_rng((self._session._trainer.state.seed, epoch))
            self._shuffled = epoch, random.permutation(rows) if self._shuffle else rows
        return self._shuffled[1]


def _turn_to(state: State, step: Step, round_: Round) -> None:
    """Sets the clocks, which a participant with a small shard would let fall behind."""
    steps = round_.steps_before + step.offset
    for record in (state.losses, state.rates):
        del record[steps:]
        record.extend(array("f", [math.nan]) * (steps - len(record)))
    state.progress["steps"][...], state.progress["pending"][...] = steps, 0
    state.progress["batches"][...] = round_.batches_before + step.offset * state.recipe.accumulate
    if state.recipe.schedule or state.recipe.optimizer.lr != step.rate:
        state.recipe = state.recipe.at_rate(step.rate)
