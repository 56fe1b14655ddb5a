"""All that changes while a model trains."""

import math
import zlib
from array import array
from bisect import bisect_left
from collections.abc import Collection, Mapping
from copy import copy
from dataclasses import replace

import numpy as np

from workbench.arrays import BOOL, FLOAT32, INT32, INT64, Array, Spec, lasts
from workbench.backends.interface import Backend, FlatBuffer
from workbench.checkpoints.matching import Mismatch
from workbench.checkpoints.snapshot import (
    BestParameters,
    ListPlace,
    Mark,
    Masks,
    Position,
    Snapshot,
)
from workbench.data.schema import Schema
from workbench.errors import CheckpointError, WorkbenchError
from workbench.graph.graph import Graph
from workbench.training.history import Record
from workbench.training.step.accumulation import is_part, part_specs, with_parts_of
from workbench.training.step.recipe import Recipe

_MAX_MARKS = 256


class State:
    """The flat buffers that executables work on, and the record of the run."""

    def __init__(
        self, parameters: FlatBuffer, trainable: Collection[str], recipe: Recipe, seed: int
    ) -> None:
        self.parameters = parameters
        self.allocate(trainable, recipe)
        self.hold({})
        # The executable counts and keeps the loss, so Ctrl-C cannot come between them and it.
        self.progress = FlatBuffer.of(
            parameters.backend,
            {
                "steps": np.array(0, INT64),
                "batches": np.array(0, INT64),
                "loss": np.array(math.nan, FLOAT32),  # over the pending batches
                "batch_loss": np.array(math.nan, FLOAT32),
                "pending": np.array(0, INT64),
                "pending_weight": np.array(0, FLOAT32),
                "seed": np.array(zlib.crc32(str(seed).encode())).astype(INT32),
            },
        )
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

    def allocate(self, trainable: Collection[str], recipe: Recipe) -> None:
        specs = {name: spec for name, spec in self.parameters.specs.items() if name in trainable}
        self.recipe, allocate = recipe, self.parameters.backend.allocate
        self.gradients, self._next_gradients = allocate(specs), allocate(specs)
        kept: dict[str, Spec] = {}
        for name, spec in specs.items():
            kept[f"step/{name}"] = Spec((), INT64)
            kept.update((f"{slot}/{name}", spec) for slot in recipe.optimizer.slots)
        self.optimizer_state = allocate(
            kept | part_specs(recipe.loss_parts * (recipe.accumulate > 1), specs)
        )
        self._coefficients = allocate(dict.fromkeys(recipe.coefficients(0), Spec((), FLOAT32)))
        self._rate = math.nan

    def hold(self, masks: Masks) -> None:
        """For a state that has not been adopted yet: executables know which tensors have one."""
        self.masks: Masks = {name: masks[name] for name in self.parameters if name in masks}
        self._masks = FlatBuffer.of(self.parameters.backend, self.masks)

    def write(self, values: Mapping[str, Array]) -> None:
        """Sets any of the parameters. What is pruned stays zero."""
        held = {n: np.where(self.masks[n], x, 0) for n, x in values.items() if n in self.masks}
        self.parameters.write({**values, **held})

    @property
    def values(self) -> FlatBuffer:
        """The parameters, for reading."""
        self.require_values()
        return self.parameters

    def require_values(self) -> None:
        if self.awaits_parameters:
            raise CheckpointError(
                "The checkpoint was a nominal one, with names but no values. Load a whole buffer "
                "first, with trainable_only=False."
            )

    @property
    def buffers(self) -> tuple[FlatBuffer, ...]:
        """In the order of `programs.Stored`, ready for the next update."""
        if (rate := self.recipe.rate_at(len(self.losses))) != self._rate:
            self._rate = math.nan  # until all coefficients agree
            with np.errstate(over="ignore"):
                self._coefficients.write(self.recipe.coefficients(rate))
            self._rate = rate
        return (
            self.values,
            self.gradients,
            self._next_gradients,
            self.optimizer_state,
            self._coefficients,
            self._masks,
            self.progress,
        )

    def settle(self, old_gradients: FlatBuffer | None) -> None:
        """Records the update that an executable has just committed, if it did. It can be repeated.

        `old_gradients` are those that the executable has left a successor for, in the spare buffer.
        """
        if self.progress.item("steps") > len(self.losses):
            if self.gradients is old_gradients:
                self.swap_gradients()
            del self.rates[len(self.losses) :]
            self.rates.append(self._rate)
            self.losses.append(self.progress.item("loss"))

    @property
    def batches(self) -> int:
        """How many have been trained on."""
        return int(self.progress.item("batches"))

    @property
    def batch_loss(self) -> float:
        return float(self.progress.item("batch_loss"))

    @property
    def pending(self) -> int:
        """The batches that have been accumulated since the last update."""
        return int(self.progress.item("pending"))

    @property
    def record(self) -> Record:
        return Record(self.losses, self.rates, self.metrics, self.marks)

    @property
    def version(self) -> tuple[int, int, int]:
        """Differs from an earlier one if the parameters may have changed since."""
        return self.parameters.version, len(self.losses), self.batches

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
        state.allocate(trainable, recipe)
        old, new = self.recipe.optimizer, recipe.optimizer
        # SGD that gains a momentum has none to keep, and must begin it as in a first step.
        goes_on = type(old) is type(new) and (old.slots or not new.slots)
        slots = (key for key in state.optimizer_state if key in self.optimizer_state)
        kept = (key for key in slots if goes_on or is_part(key))
        state.optimizer_state.write(self.optimizer_state.borrow(kept))
        state.gradients.write(
            self.gradients.borrow(n for n in state.gradients if n in self.gradients)
        )
        return state

    def snapshot(self, *, history: bool = True, copy: bool = True) -> Snapshot:
        """Without `copy`, its tensors are borrowed, and good until the next change."""
        steps = len(self.losses) if history else 0
        taken = FlatBuffer.copies if copy else FlatBuffer.borrow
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
            masks=self.masks,
        )

    def restored(self, snapshot: Snapshot, source: str) -> "State":
        """The state that `snapshot` describes. It takes over this one's parameters' buffer."""
        _require_fit(source, "parameters", snapshot.parameters, self.parameters)
        try:
            recipe = self.recipe.from_data(snapshot.recipe)
        except (KeyError, TypeError, WorkbenchError) as error:
            raise CheckpointError(
                f"{source} cannot be continued: {error}. Its settings are {snapshot.recipe}."
            ) from None
        state = State(self.parameters, snapshot.gradients, recipe, snapshot.seed)
        shapes = {name: spec.shape for name, spec in self.parameters.specs.items()}
        if any((x.shape, x.dtype) != (shapes.get(n), BOOL) for n, x in snapshot.masks.items()):
            raise CheckpointError(f"{source} is damaged: its pruning masks do not fit.")
        state.hold(snapshot.masks)
        slots = with_parts_of(state.optimizer_state.specs, snapshot.optimizer_state)
        snapshot = replace(snapshot, optimizer_state=slots)
        for best in snapshot.best_parameters.values():
            _require_fit(source, "parameters", best, self.parameters)
        for group in ("gradients", "optimizer_state", "progress"):
            _require_fit(source, group, getattr(snapshot, group), getattr(state, group))
            getattr(state, group).write(getattr(snapshot, group))
        state.progress.upload("steps", len(snapshot.losses))
        state.position, state.properties = snapshot.position, dict(snapshot.properties)
        state.place_in_list = snapshot.place_in_list
        state.losses.frombytes(snapshot.losses.tobytes())
        state.rates.frombytes(snapshot.rates.tobytes())
        state.marks, state.batch_size = snapshot.marks, snapshot.batch_size
        state.schema, state.best_parameters = snapshot.schema, snapshot.best_parameters
        state.metrics = list(map(dict, snapshot.metrics))
        state.parameters.write(snapshot.parameters)
        return state


def parameters_of(graph: Graph, backend: Backend) -> FlatBuffer:
    """They train in float32, whatever their type in the file. Frozen ones stay the model's own."""
    buffer = backend.allocate({n: Spec(x.shape, FLOAT32) for n, x in graph.parameters.items()})
    for name, value in graph.parameters.items():
        (buffer.share if lasts(value) else buffer.upload)(name, value)
    return buffer


def _require_fit(source: str, group: str, given: Mapping[str, Array], own: FlatBuffer) -> None:
    if mismatch := Mismatch.between(given, own.specs):
        raise CheckpointError(
            f"{source} does not fit this model's {group.replace('_', ' ')} ({mismatch}). Open it "
            "with the model that it was saved from."
        )
