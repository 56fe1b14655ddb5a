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
from workbench.backends.interface import FlatBuffer
from workbench.cluster.cores import sharing_cores
from workbench.cluster.parcels import Parcel
from workbench.data.augmentation import Augmenter
from workbench.training.io import contiguous
from workbench.training.session import TrainingSession
from workbench.training.step.accumulation import is_part
from workbench.training.step.state import State
from workbench.training.step.trainer import Trainer, trainer_of


def _shared_names(trainer: Trainer) -> list[tuple[FlatBuffer, list[str]]]:
    """All that a step moves: trainable parameters, statistics and moments."""
    state, statistics = trainer.state, trainer.graph.running_statistics
    moving = [name for name in state.values if name in state.gradients or name in statistics]
    specs = state.optimizer_state.specs
    moments = [name for name, x in specs.items() if x.dtype == FLOAT32 and not is_part(name)]
    return [(state.parameters, moving), (state.optimizer_state, moments)]


def get_shared(trainer: Trainer) -> Array:
    return contiguous.join(
        flat.download(n) for flat, names in _shared_names(trainer) for n in names
    )


def load_shared(trainer: Trainer, values: Array) -> None:
    for flat, names in _shared_names(trainer):
        shapes = {name: flat.specs[name].shape for name in names}
        own, values = np.split(values, [sum(map(math.prod, shapes.values()))])
        flat.write(contiguous.split(own, shapes, ""))


def update_counts(state: State) -> dict[str, int]:
    """The optimizer's own, one for each trainable parameter."""
    slots = state.optimizer_state
    return {name: slots.item(name) for name, spec in slots.specs.items() if spec.dtype == INT64}


class ShardStep(NamedTuple):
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
    update_counts: Mapping[str, int]
    steps: Sequence[Sequence[ShardStep]]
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
        augmenter: Parcel[Augmenter | None],
    ) -> None:
        self._index, self._parcel, self._shuffle = index, session, shuffle
        self._shard, self._augmenter = shard.open(), augmenter
        self._shuffled: tuple[int, Array] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_trainer"}

    def __sizeof__(self) -> int:
        """Tells Dask that moving it to another worker is dear."""
        return sum(column.nbytes for column in self._shard.values())

    @cached_property
    def _trainer(self) -> Trainer:
        """Kept between rounds for its executables."""
        trainer = trainer_of(self._parcel.open())
        state = trainer.state
        state.seed += self._index
        state.progress.upload("seed", np.add(state.progress.download("seed"), self._index))
        return trainer

    def take_part(self, round_: Round) -> Contribution:
        with sharing_cores():
            trainer, augment = self._trainer, self._augmenter.open()
            load_shared(trainer, round_.buffer)
            trainer.state.optimizer_state.write(round_.update_counts)
            order, losses = self._order(round_.epoch), []
            for step in round_.steps[self._index]:
                _turn_to(trainer.state, step, round_)
                for places in step.batches:
                    rows = order[places.start : places.stop]
                    batch = trainer.objective.batch_axes.take(self._shard, rows)
                    if augment:
                        batch = augment(batch, rows, trainer.state.seed, round_.epoch)
                    trainer.step(batch)
                trainer.update_if_pending()
                losses.append(trainer.state.losses[-1])
            return Contribution(get_shared(trainer), losses)

    def _order(self, epoch: int) -> Array:
        if self._shuffled is None or self._shuffled[0] != epoch:
            rows = np.arange(self._trainer.objective.batch_axes.count(self._shard))
            random = np.random.default_rng((self._trainer.state.seed, epoch))
            self._shuffled = epoch, random.permutation(rows) if self._shuffle else rows
        return self._shuffled[1]


def _turn_to(state: State, step: ShardStep, round_: Round) -> None:
    """Sets the clocks, which a participant with a small shard would let fall behind."""
    steps = round_.steps_before + step.offset
    for record in (state.losses, state.rates):
        del record[steps:]
        record.extend(array("f", [math.nan]) * (steps - len(record)))
    batches = round_.batches_before + step.offset * state.recipe.accumulate
    state.progress.write({"steps": steps, "pending": 0, "batches": batches})
    if state.recipe.schedule or state.recipe.optimizer.lr != step.rate:
        state.recipe = state.recipe.at_rate(step.rate)
