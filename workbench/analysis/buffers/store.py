"""Holds a trainer's named copies of its parameters."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import count
from types import MappingProxyType
from typing import TypeAlias
from weakref import WeakKeyDictionary

import numpy as np

from workbench.arrays import Array, frozen_copy, lasts
from workbench.checkpoints.ort_format import OrtCheckpoint
from workbench.checkpoints.snapshot import Snapshot
from workbench.checkpoints.sources import read_any
from workbench.errors import ArgumentError, unknown_name
from workbench.files import PathLike
from workbench.training.io.loading import Saved, fitting_weights, merged_adapters
from workbench.training.step.trainer import Trainer
from workbench.training.timeline.branches import Moment
from workbench.training.timeline.copies import same_bits

INITIAL = "initial"

Origin: TypeAlias = Moment | Snapshot | PathLike

# Buffers live as long as their session, so running a dashboard's cell again loses none.
_kept: WeakKeyDictionary[Trainer, dict[str, ParameterSet]] = WeakKeyDictionary()


class BufferStore:
    """Making it again gives the same buffers. It keeps the first as soon as there are values."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer, self.kept = trainer, _kept.setdefault(trainer, {})
        if INITIAL not in self.kept:  # or else there is no need to wait for a step
            with trainer.lock:
                if INITIAL not in self.kept and not trainer.state.awaits_parameters:
                    self.add(self.find(None), INITIAL)

    def find(self, name: str | None) -> ParameterSet:
        """For None, a copy of the current parameters."""
        if name is None:
            with self._trainer.lock:
                state = self._trainer.state
                return self._copied(state.values.borrow(), len(state.losses))
        return self.named(name)

    def named(self, name: str) -> ParameterSet:
        if (buffer := self.kept.get(name)) is None:
            raise unknown_name("buffer", name, self.kept)
        return buffer

    def holding(self, values: Mapping[str, Array]) -> Iterator[str]:
        """The buffers that equal these parameters."""
        return (name for name, buffer in list(self.kept.items()) if buffer.equals(values))

    def name_for(self, buffer: ParameterSet) -> str:
        """Keeps it, unless there is an equal one."""
        with self._trainer.lock:
            return next(self.holding(buffer.parameters), None) or self.add(buffer, "")

    def read(self, source: Origin, strict: bool) -> ParameterSet:
        content: Saved
        if isinstance(source, Moment | Snapshot):
            content = source.snapshot() if isinstance(source, Moment) else source
            described = "The snapshot"
        elif isinstance(source, str | os.PathLike):
            content, described = read_any(source), f"'{source}'"
        else:
            raise ArgumentError(
                f"source must be a Moment, a snapshot or a path, not a {type(source).__name__}."
            )
        graph = self._trainer.graph
        values, mismatch = fitting_weights(content, graph, described, strict)
        rest = self.find(None).parameters if mismatch.missing or mismatch.misshapen else {}
        values |= {n: np.zeros_like(rest[n]) for n in merged_adapters(graph, mismatch)}
        whole = {
            name: values[name] if name in values else rest[name]
            for name in self._trainer.state.parameters
        }
        return self._copied(whole, _step_of(content))

    def _copied(self, values: Mapping[str, Array], step: int | None) -> ParameterSet:
        """A tensor that a buffer or the model has too, such as a frozen one, is stored once."""
        known = [*(x.parameters for x in list(self.kept.values())), self._trainer.graph.parameters]

        def shared(name: str, value: Array) -> Array:
            others = (group[name] for group in known if name in group and lasts(group[name]))
            equal = next((other for other in others if same_bits([(value, other)])), None)
            return frozen_copy(value) if equal is None else equal

        return ParameterSet(MappingProxyType({n: shared(n, x) for n, x in values.items()}), step)

    def add(self, buffer: ParameterSet, stem: str) -> str:
        stem = stem or f"step {buffer.step:,}"
        names = (stem if n == 1 else f"{stem} ({n})" for n in count(1))
        name = next(name for name in names if name not in self.kept)
        self.kept[name] = buffer
        return name


def _step_of(content: Saved) -> int | None:
    if isinstance(content, OrtCheckpoint) and content.optimizer:
        return content.optimizer.step
    return len(content.losses) if isinstance(content, Snapshot) else None


@dataclass(frozen=True, eq=False)
class ParameterSet:
    parameters: Mapping[str, Array]
    """Read-only."""
    step: int | None
    """None for a file that does not tell."""

    def equals(self, values: Mapping[str, Array]) -> bool:
        return same_bits([(x, values[name]) for name, x in self.parameters.items()])
