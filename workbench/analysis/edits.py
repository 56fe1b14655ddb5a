"""Changes to a session's parameters that can be taken back."""

import math
from collections.abc import Callable, Mapping
from numbers import Real
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from workbench.analysis.buffers import require_session
from workbench.analysis.probe import between_steps
from workbench.analysis.weight_uses import fresh_values
from workbench.arrays import FLOAT32, Array
from workbench.errors import ArgumentError, whole_number
from workbench.limits import require_memory
from workbench.training.parameters import Patterns, in_brief
from workbench.training.session import TrainingSession
from workbench.training.settings import fraction, number

UNDO_BUDGET = 256 << 20
_MAX_UNDOS = 100
_WORKING_COPIES = 4  # the old values, the new ones, and two on the way


class _Edit(NamedTuple):
    label: str
    before: Mapping[str, Array]

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.before.values())


_done: WeakKeyDictionary[TrainingSession, list[_Edit]] = WeakKeyDictionary()


class Edits:
    """Changes the tensors that names or glob patterns select, also while the session trains.

    Each method returns the label of the mark that it leaves on the run. Gradients and optimizer
    state stay. A session has one list of edits to undo: the last, and before it as many as fit
    in 256 MiB, up to 100.
    """

    def __init__(self, session: TrainingSession) -> None:
        self._session = require_session(session)
        self._done = _done.setdefault(session, [])

    def fill(self, names: Patterns, value: float) -> str:
        value = _finite("The value", value)
        return self._edit(names, f"filled {{}} with {value:g}", lambda _, x: np.full_like(x, value))

    def scale(self, names: Patterns, factor: float) -> str:
        factor = _finite("The factor", factor)
        return self._edit(names, f"scaled {{}} by {factor:g}", lambda _, x: x * factor)

    def add_noise(self, names: Patterns, deviation: float, *, seed: int = 0) -> str:
        """Normal noise, with that standard deviation."""
        deviation, random = number("The deviation", deviation), _generator(seed)
        return self._edit(
            names,
            f"added noise of {deviation:g} to {{}}",
            lambda _, x: x + deviation * random.standard_normal(x.shape, FLOAT32),
        )

    def prune(self, names: Patterns, share: float) -> str:
        """Sets the smallest `share` of each tensor to zero. Training may move them again."""
        share = fraction("The share to prune", share)
        return self._edit(names, f"pruned {100 * share:g}% of {{}}", lambda _, x: _pruned(x, share))

    def reinitialize(self, names: Patterns, *, seed: int = 0) -> str:
        """Fresh values, of the kind that suits the operator which reads each tensor."""
        graph, random = self._session._graph, _generator(seed)
        return self._edit(names, "reinitialised {}", lambda n, _: fresh_values(graph, n, random))

    def undo(self) -> str:
        """Gives the last edit's tensors the values that they had just before it."""
        with between_steps(self._session):
            if not self._done:
                raise ArgumentError("There is no edit to undo.")
            label = self._write(self._done[-1].before, f"undone: {self._done[-1].label}")
            self._done.pop()
            return label

    @property
    def labels(self) -> list[str]:
        """Of the edits that can be undone, oldest first."""
        return [edit.label for edit in list(self._done)]

    def __repr__(self) -> str:
        return f"Edits({', '.join(map(repr, self.labels))})"

    def _edit(self, names: Patterns, label: str, change: Callable[[str, Array], Array]) -> str:
        chosen = self._session._graph.match_parameters(names)
        if not chosen:
            raise ArgumentError("The list of names is empty. Name a parameter to edit.")
        with between_steps(self._session) as state:
            size = sum(state.values[name].nbytes for name in chosen)
            require_memory(_WORKING_COPIES * size, "This edit")
            before = {name: state.values[name].copy() for name in chosen}
            try:
                with np.errstate(all="ignore", over="raise"):
                    after = {name: change(name, tensor) for name, tensor in before.items()}
            except FloatingPointError:
                raise ArgumentError(
                    "The result would be too large for float32. Choose a smaller number."
                ) from None
            edit = _Edit(self._write(after, label.format(in_brief(chosen))), before)
            self._done.append(edit)
            del self._done[:-_MAX_UNDOS]
            while self._done[1:] and sum(each.nbytes for each in self._done) > UNDO_BUDGET:
                del self._done[0]
            return edit.label

    def _write(self, values: Mapping[str, Array], label: str) -> str:
        self._session.load_parameters(values)
        self._session._trainer.state.mark("parameters", label)
        return label


def _pruned(tensor: Array, share: float) -> Array:
    values = tensor.flatten()
    if count := round(share * values.size):
        values[np.argpartition(np.abs(values), count - 1)[:count]] = 0
    return values.reshape(tensor.shape)


def _finite(name: str, value: object) -> float:
    real = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if not abs(real) <= float(np.finfo(FLOAT32).max):
        raise ArgumentError(f"{name} must be a finite number that float32 holds, not {value!r}.")
    return real


def _generator(seed: int) -> np.random.Generator:
    return np.random.default_rng(whole_number("seed", seed, minimum=0))
