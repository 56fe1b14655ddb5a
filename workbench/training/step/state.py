"""All that changes while a model trains."""

import math
import zlib
from array import array
from bisect import bisect_left
from collections.abc import Collection, Mapping
from copy import copy
from dataclasses import replace

import numpy as np

from workbench.arrays import FLOAT32, INT32, INT64, Array, DType, Shape
from workbench.checkpoints.matching import Mismatch
from workbench.checkpoints.snapshot import BestParameters, ListPlace, Mark, Position, Snapshot
from workbench.compiler.program import Bank
from workbench.data.schema import Schema
from workbench.errors import CheckpointError, WorkbenchError
from workbench.training.history import Record
from workbench.training.step.accumulation import is_part, part_types, with_parts_of
from workbench.training.step.recipe import Recipe

_MAX_MARKS = 256


class State:
    """The banks that tapes work on, and the record of the run."""

    def __init__(
        self, parameters: Bank, trainable: Collection[str], recipe: Recipe, seed: int
    ) -> None:
        self.parameters = parameters
        self._allocate(trainable, recipe)
        # The tape itself counts and keeps the loss, so Ctrl-C cannot come between them and it.
        self.progress = Bank.of(
            {
                "steps": np.array(0, INT64),
                "batches": np.array(0, INT64),
                "loss": np.array(math.nan, FLOAT32),  # over the pending batches
                "batch_loss": np.array(math.nan, FLOAT32),
                "pending": np.array(0, INT64),  # batches accumulated since the last update
                "pending_weight": np.array(0, FLOAT32),
                "seed": np.array(zlib.crc32(str(seed).encode())).astype(INT32),
            }
        )
        self._steps, self._loss = self.progress["steps"], self.progress["loss"]
        self.seed = seed
        self.position, self.place_in_list = Position(), ListPlace()
        self.batch_size: int | None = None
        self.schema: Schema | None = None
        """What the parameters have come to expect of the data."""
        self.losses, self.rates = array("f"), array("f")
        self.marks: tuple[Mark, ...] = ()
        self.metrics: list[dict[str, float]] = []
        self.properties: dict[str, int | float | str] = {}
        self.best_parameters: BestParameters = {}
        self.awaits_parameters = False  # after a nominal checkpoint, which has no values

    def _allocate(self, trainable: Collection[str], recipe: Recipe) -> None:
        types = {n: (x.shape, FLOAT32) for n, x in self.parameters.items() if n in trainable}
        self.recipe = recipe
        self.gradients, self._next_gradients = Bank(types), Bank(types)
        kept: dict[str, tuple[Shape, DType]] = {}
        for name, type_ in types.items():
            kept[f"step/{name}"] = (), INT64
            kept.update((f"{slot}/{name}", type_) for slot in recipe.optimizer._slots)
        self.optimizer_state = Bank(
            kept | part_types(recipe.loss_parts * (recipe.accumulate > 1), types)
        )
        self._coefficients = Bank(dict.fromkeys(recipe.optimizer._coefficients(0), ((), FLOAT32)))
        self._rate = math.nan

    @property
    def values(self) -> Bank:
        """The parameters, for reading."""
        if self.awaits_parameters:
            raise CheckpointError(
                "The checkpoint was a nominal one, with names but no values. Load a whole buffer "
                "first, with trainable_only=False."
            )
        return self.parameters

    @property
    def banks(self) -> tuple[Bank, ...]:
        """In the order of `programs.Banks`, ready for the next update."""
        if (rate := self.recipe.rate_at(len(self.losses))) != self._rate:
            self._rate = math.nan  # until all coefficients agree
            with np.errstate(over="ignore"):
                for name, value in self.recipe.optimizer._coefficients(rate).items():
                    self._coefficients[name][...] = value
            self._rate = rate
        return (
            self.values,
            self.gradients,
            self._next_gradients,
            self.optimizer_state,
            self._coefficients,
            self.progress,
        )

    def settle(self, old_gradients: Bank | None) -> None:
        """Records the update that a tape has just committed, if it did. It can be repeated.

        `old_gradients` are those that the tape has left a successor for, in the spare bank.
        """
        if self._steps.item() > len(self.losses):
            if self.gradients is old_gradients:
                self.swap_gradients()
            del self.rates[len(self.losses) :]
            self.rates.append(self._rate)
            self.losses.append(self._loss.item())

    @property
    def record(self) -> Record:
        return Record(self.losses, self.rates, self.metrics, self.marks)

    @property
    def edition(self) -> tuple[int, int, int]:
        """Differs from an earlier one if the parameters may have changed since."""
        return self.parameters.writes, len(self.losses), int(self.progress["batches"])

    def mark(self, kind: str, label: str) -> None:
        """Notes an intervention at the current step, in place of one of the same kind."""
        step = len(self.losses)
        first_here = bisect_left(self.marks, (step,))
        others = [mark for mark in self.marks[first_here:] if mark.kind != kind]
        self.marks = (*self.marks[:first_here], *others, Mark(step, kind, label))[-_MAX_MARKS:]

    def swap_gradients(self) -> None:
        self.gradients, self._next_gradients = self._next_gradients, self.gradients

    def changed(self, trainable: Collection[str], recipe: Recipe) -> "State":
        """The same run with other choices. An optimizer of the same kind keeps its state."""
        state = copy(self)
        state._allocate(trainable, recipe)
        old, new = self.recipe.optimizer, recipe.optimizer
        # SGD that gains a momentum has none to keep, and must begin it as in a first step.
        goes_on = type(old) is type(new) and (old._slots or not new._slots)
        slots = {key: x for key, x in self.optimizer_state.items() if goes_on or is_part(key)}
        for source, bank in (self.gradients, state.gradients), (slots, state.optimizer_state):
            bank.write({name: array for name, array in source.items() if name in bank})
        return state

    def snapshot(self, *, history: bool = True, copy: bool = True) -> Snapshot:
        """Without `copy`, its tensors are views of the banks, good until the next change."""
        steps = len(self.losses) if history else 0
        taken = Bank.copies if copy else dict[str, Array]
        return Snapshot(
            parameters=taken(self.values),
            gradients=taken(self.gradients),
            optimizer_state=taken(self.optimizer_state),
            progress=self.progress.copies(),
            recipe=self.recipe.as_data(),
            seed=self.seed,
            position=self.position,
            place_in_list=self.place_in_list,
            losses=np.array(self.losses[:steps], FLOAT32),
            rates=np.array(self.rates[:steps], FLOAT32),
            metrics=tuple(map(dict, self.metrics)) if history else (),
            marks=self.marks,
            batch_size=self.batch_size,
            schema=self.schema,
            properties=dict(self.properties),
            best_parameters=self.best_parameters,
        )

    def restored(self, snapshot: Snapshot, source: str) -> "State":
        """The state that `snapshot` describes. It takes over this one's parameter bank."""
        _require_fit(source, "parameters", snapshot.parameters, self.parameters)
        try:
            recipe = self.recipe.from_data(snapshot.recipe)
        except (KeyError, TypeError, WorkbenchError) as error:
            raise CheckpointError(
                f"{source} cannot be continued: {error}. Its settings are {snapshot.recipe}."
            ) from None
        state = State(self.parameters, snapshot.gradients, recipe, snapshot.seed)
        slots = with_parts_of(state.optimizer_state, snapshot.optimizer_state)
        snapshot = replace(snapshot, optimizer_state=slots)
        for best in snapshot.best_parameters.values():
            _require_fit(source, "parameters", best, self.parameters)
        for group in ("gradients", "optimizer_state", "progress"):
            _require_fit(source, group, getattr(snapshot, group), getattr(state, group))
            getattr(state, group).write(getattr(snapshot, group))
        state._steps[...] = len(snapshot.losses)
        state.position, state.properties = snapshot.position, dict(snapshot.properties)
        state.place_in_list = snapshot.place_in_list
        state.losses.frombytes(snapshot.losses.tobytes())
        state.rates.frombytes(snapshot.rates.tobytes())
        state.marks, state.batch_size = snapshot.marks, snapshot.batch_size
        state.schema, state.best_parameters = snapshot.schema, snapshot.best_parameters
        state.metrics = list(map(dict, snapshot.metrics))
        state.parameters.write(snapshot.parameters)
        return state


def _require_fit(source: str, group: str, given: Mapping[str, Array], own: Bank) -> None:
    if mismatch := Mismatch.between(given, own):
        raise CheckpointError(
            f"{source} does not fit this model's {group.replace('_', ' ')} ({mismatch}). Open it "
            "with the model that it was saved from."
        )
