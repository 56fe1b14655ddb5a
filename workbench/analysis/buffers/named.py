"""Named copies of a session's parameters, to compare and to swap in."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from workbench.analysis.buffers.mixing import weighted
from workbench.analysis.buffers.store import INITIAL, BufferStore, Origin
from workbench.arrays import Array
from workbench.errors import ArgumentError
from workbench.files import as_path
from workbench.training.parameters import Patterns, in_brief
from workbench.training.session import TrainingSession
from workbench.training.settings import fraction
from workbench.training.step.trainer import trainer_of


class Buffers(Mapping[str, Mapping[str, Array]]):
    """A session's named buffers, each with all parameters and running statistics, by name.

    Making it again gives the same buffers. The first, "initial", holds the parameters that the
    session had then. Only `remove` ever loses any: parameters that are in no buffer are kept
    under the name of their step before they are replaced.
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
        """Loads a buffer, or `only` some of it, by names or glob patterns. Returns as `rescuing`.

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
        """Loads (1 - share) * first + share * second, where None is the current parameters."""
        share = fraction("The share", share)
        with self._trainer.lock:
            start, end = (self._store.find(name).parameters for name in (first, second))
            values = {n: weighted([x, end[n]], [1 - share, share]) for n, x in start.items()}
            return self._load(values, f"blended {share:.0%} of {title(second)} into {title(first)}")

    def rescuing(self, load: Callable[[], Any]) -> str | None:
        """Calls `load`, which replaces the parameters. Returns the buffer that has the old ones.

        That is None only if there were none, after a nominal checkpoint.
        """
        with self._trainer.lock:
            state = self._trainer.state
            name = next(self._store.holding(state.parameters.borrow()), None)
            outgoing = None if name or state.awaits_parameters else self._store.find(None)
            load()
            return self._store.add(outgoing, "") if outgoing else name

    def remove(self, name: str) -> None:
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
