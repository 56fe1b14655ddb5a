"""Named copies of a session's parameters, to compare and to swap in."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import count
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from workbench.analysis.probe import between_steps
from workbench.analysis.scoring import Score, Scorer
from workbench.arrays import Array
from workbench.errors import ArgumentError, unknown_name
from workbench.training.session import TrainingSession

INITIAL = "initial"


class Buffer(NamedTuple):
    parameters: Mapping[str, Array]
    step: int
    score: Score


class Swap(NamedTuple):
    before: Score
    after: Score
    rescued_as: str | None
    """The name given to the parameters that were swapped out, if they had none."""


# Buffers live as long as their session, so running a dashboard's cell again loses none.
_kept: WeakKeyDictionary[TrainingSession, dict[str, Buffer]] = WeakKeyDictionary()


class Buffers:
    """Starts with the session's parameters as "initial". Only `remove` ever loses any."""

    def __init__(self, session: TrainingSession, scorer: Scorer) -> None:
        self._session, self._scorer = session, scorer
        self.kept = _kept.setdefault(session, {})
        if not self.kept:
            self.keep(INITIAL)

    def keep(self, name: str = "") -> str:
        """Keeps the current parameters, and returns their name. The default tells the step."""
        if name in self.kept:
            raise ArgumentError(f"There is a buffer named {name!r} already. Choose another name.")
        with between_steps(self._session):
            return self._add(self._current(), name)

    def swap_in(self, name: str) -> Swap:
        """Optimizer state and history stay as they are."""
        return self._swap(partial(self._session.load_parameters, self._find(name).parameters))

    def load_checkpoint(self, path: str) -> Swap:
        """Like the session's, but the outgoing parameters are kept as in a swap."""
        return self._swap(partial(self._session.load_checkpoint, path))

    def remove(self, name: str) -> None:
        self._find(name)
        if name == INITIAL:
            raise ArgumentError(f"{INITIAL!r} stays, since changes are measured from it.")
        del self.kept[name]

    def change(self, parameter: str) -> Array:
        """How far a parameter has moved from its initial value."""
        start = self.kept[INITIAL].parameters[parameter]
        with np.errstate(all="ignore"):
            return np.asarray(self._session.parameters[parameter].value - start)

    def _find(self, name: str) -> Buffer:
        if name not in self.kept:
            raise unknown_name("buffer", name, self.kept)
        return self.kept[name]

    def _current(self) -> Buffer:
        session = self._session
        return Buffer(session.get_parameters(), session.step_count, self._scorer.score())

    def _swap(self, load: Callable[[], object]) -> Swap:
        with between_steps(self._session):
            outgoing = self._current()
            load()
            digests = {buffer.score.digest for buffer in self.kept.values()}
            rescued_as = None if outgoing.score.digest in digests else self._add(outgoing)
            return Swap(outgoing.score, self._scorer.score(), rescued_as)

    def _add(self, buffer: Buffer, name: str = "") -> str:
        stem = f"step {buffer.step:,}"
        defaults = (stem if n == 1 else f"{stem} ({n})" for n in count(1))
        name = name or next(default for default in defaults if default not in self.kept)
        self.kept[name] = buffer
        return name
