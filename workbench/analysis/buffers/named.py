"""Named copies of a session's parameters, to compare and to swap in."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import count
from types import MappingProxyType
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np

from workbench.analysis.buffers.mixing import weighted
from workbench.arrays import Array, frozen_copy, lasts
from workbench.checkpoints.matching import same_bits
from workbench.checkpoints.ort_format import OrtCheckpoint
from workbench.checkpoints.snapshot import Snapshot
from workbench.checkpoints.sources import read_any
from workbench.errors import ArgumentError, unknown_name
from workbench.files import PathLike, as_path
from workbench.training.io.loading import Saved, fitting_weights, merged_adapters
from workbench.training.parameters import Patterns, in_brief
from workbench.training.session import TrainingSession
from workbench.training.settings import fraction
from workbench.training.step.trainer import Trainer, trainer_of
from workbench.training.timeline.branches import Moment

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


class Buffers(Mapping[str, Mapping[str, Array]]):
    """A mapping of a session's buffers, by name. Each has all parameters and running statistics.

    Making it again gives the same buffers. The first, "initial", holds the parameters that the
    session had then. Only `remove` ever loses any: parameters that are in no buffer are kept
    under the name of their step before they are replaced.

    >>> buffers = wb.analysis.Buffers(session)
    >>> session.fit(data)
    >>> buffers.swap_in("initial")
    """

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(self, session: TrainingSession) -> None:
        self._trainer = trainer_of(session)
        self._store = BufferStore(self._trainer)

    def keep(self, name: str = "", /, *, source: Origin | None = None, strict: bool = True) -> str:
        """Keeps the current parameters, or those of a `Moment`, a snapshot or a file.

        Returns the name, which by default tells the step or the file. With `strict=False`, what
        a file lacks is taken from the current parameters.
        """
        if not isinstance(name, str):
            raise ArgumentError(f"A name must be text, not {name!r}. Pass the rest as source=.")
        buffer = self._store.find(None) if source is None else self._store.read(source, strict)
        stem = as_path(source).name if isinstance(source, str | os.PathLike) else ""
        with self._trainer.lock:
            if name in self._store.kept:
                raise ArgumentError(f"There is a buffer named {name!r} already. Choose another.")
            return self._store.add(buffer, name or stem)

    def swap_in(self, name: str, *, only: Patterns | None = None) -> str | None:
        """Loads a buffer, or `only` some of its tensors.

        `only` holds names or glob patterns. Returns as `rescuing`.

        Gradients, optimizer state and history stay as they are.
        """
        values, label = self[name], f"swapped in {name}"
        if only is not None:
            chosen = self._trainer.graph.match_parameters(only)
            if not chosen:
                raise ArgumentError("Nothing is chosen to swap in. Choose at least one layer.")
            values, label = {n: values[n] for n in chosen}, f"{label}: {in_brief(chosen)}"
        return self._load(values, label)

    def blend(self, first: str | None, second: str | None, share: float) -> str | None:
        """Loads a weighted mean of two buffers.

        That is (1 - share) * first + share * second, where None is the current parameters.
        """
        share = fraction("The share", share)
        with self._trainer.lock:
            start, end = (self._store.find(name).parameters for name in (first, second))
            values = {n: weighted([x, end[n]], [1 - share, share]) for n, x in start.items()}
            return self._load(values, f"blended {share:.0%} of {title(second)} into {title(first)}")

    def rescuing(self, load: Callable[[], Any]) -> str | None:
        """Calls `load`, which replaces the parameters, and keeps the old ones in a buffer.

        Returns that buffer's name.

        That is None only if there were none, after a nominal checkpoint.
        """
        with self._trainer.lock:
            state = self._trainer.state
            name = next(self._store.holding(state.parameters.borrow()), None)
            outgoing = None if name or state.awaits_parameters else self._store.find(None)
            load()
            return self._store.add(outgoing, "") if outgoing else name

    def remove(self, name: str) -> None:
        """Deletes a buffer."""
        with self._trainer.lock:
            self._store.named(name)
            if name == INITIAL:
                raise ArgumentError(f"{INITIAL!r} stays, since changes are measured from it.")
            del self._store.kept[name]

    def __getitem__(self, name: str) -> Mapping[str, Array]:
        return self._store.named(name).parameters

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._store.kept))

    def __len__(self) -> int:
        return len(self._store.kept)

    def __repr__(self) -> str:
        return f"Buffers({', '.join(map(repr, self))})"

    def _load(self, values: Mapping[str, Array], label: str) -> str | None:
        return self.rescuing(lambda: self._trainer.write(values, label))


def title(name: str | None) -> str:
    return "current" if name is None else name
