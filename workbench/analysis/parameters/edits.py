"""Changes to a session's parameters that can be taken back."""

import math
from collections.abc import Callable
from numbers import Real

import numpy as np

from workbench.analysis.parameters.uses import fresh_values
from workbench.arrays import FLOAT32, Array
from workbench.errors import ArgumentError, whole_number
from workbench.limits import require_memory
from workbench.training.parameters import Patterns, in_brief
from workbench.training.session import TrainingSession
from workbench.training.settings import fraction, number
from workbench.training.step.trainer import Trainer, trainer_of
from workbench.training.timeline.branches import Intervention, Moment
from workbench.training.timeline.recorder import recorder_of
from workbench.training.timeline.timeline import Timeline, recorder_behind

_WORKING_COPIES = 3  # the new values, and two on the way


class Edits:
    """Changes the tensors that names or glob patterns select, also while the session trains.

    Each method returns the label of the mark that it leaves on the run. Gradients and optimizer
    state stay. The states before and after an edit are moments on the session's `Timeline`.

    >>> edits = wb.analysis.Edits(session)
    >>> edits.prune("*.weight", 0.5)
    >>> edits.undo()
    """

    def __init__(self, session: TrainingSession) -> None:
        self._session, self._trainer = session, trainer_of(session)

    def fill(self, names: Patterns, value: float) -> str:
        """Sets every element to `value`."""
        value = _finite("The value", value)
        return self._edit(names, f"filled {{}} with {value:g}", lambda _, x: np.full_like(x, value))

    def scale(self, names: Patterns, factor: float) -> str:
        """Multiplies by `factor`."""
        factor = _finite("The factor", factor)
        return self._edit(names, f"scaled {{}} by {factor:g}", lambda _, x: x * factor)

    def add_noise(self, names: Patterns, deviation: float, *, seed: int = 0) -> str:
        """Adds normal noise with that standard deviation."""
        deviation, random = number("The deviation", deviation), _generator(seed)
        return self._edit(
            names,
            f"added noise of {deviation:g} to {{}}",
            lambda _, x: x + deviation * random.standard_normal(x.shape, FLOAT32),
        )

    def prune(self, names: Patterns, share: float) -> str:
        """Holds the smallest `share` of each tensor at zero, until `unprune`.

        What is pruned already counts towards the share, and stays pruned.
        """
        share = fraction("The share to prune", share)
        label = f"pruned {100 * share:g}% of {{}}"
        return self._edit(names, label, lambda _, x: x, lambda x, old: _mask(x, old, share))

    def unprune(self, names: Patterns = "*") -> str:
        """Lifts the pruning. The zeros stay until training moves them."""
        with self._trainer.lock:
            masks = self._trainer.state.masks
            if not (held := [x for x in self._trainer.graph.match_parameters(names) if x in masks]):
                raise ArgumentError(f"Nothing in {names!r} is pruned, so there is nothing to lift.")
            return self._edit(held, "lifted the pruning of {}", lambda _, x: x, lambda *_: None)

    @property
    def pruned(self) -> dict[str, float]:
        """The share of each pruned tensor that is held at zero."""
        masks = self._trainer.state.masks
        return {name: (x.size - int(np.count_nonzero(x))) / x.size for name, x in masks.items()}

    def reinitialize(self, names: Patterns, *, seed: int = 0) -> str:
        """Draws fresh values that suit the operator which reads each tensor."""
        graph, random = self._trainer.graph, _generator(seed)
        return self._edit(names, "reinitialised {}", lambda n, _: fresh_values(graph, n, random))

    def undo(self) -> str:
        """Takes back the last edit, if nothing has changed since."""
        with self._trainer.lock:
            state = self._trainer.state
            if (last := last_edit(self._trainer)) is None:
                raise ArgumentError("There is no edit to undo.")
            (change, before), timeline = last, Timeline(self._session)
            if steps := len(state.losses) - change.step:
                index = timeline.moments.index(before)
                raise ArgumentError(
                    f"Undoing “{change.label}” would also take back the training since, from step "
                    f"{change.step:,} to {change.step + steps:,}. To go back and keep that as a "
                    f"branch, call timeline.rewind(timeline.moments[{index}])."
                )
            recorder_behind(timeline).undo(change, before)
            return f"undone: {change.label}"

    @property
    def labels(self) -> list[str]:
        """The edits that can be undone, oldest first."""
        recorder, step = recorder_of(self._trainer), self._session.step_count
        edits = recorder.edits() if recorder else []
        return [change.label for change, _ in reversed(edits) if change.step == step]

    def __repr__(self) -> str:
        return f"Edits({', '.join(map(repr, self.labels))})"

    def _edit(
        self,
        names: Patterns,
        label: str,
        change: Callable[[str, Array], Array],
        masking: Callable[[Array, Array | None], Array | None] | None = None,
    ) -> str:
        """`masking` gives a tensor's new mask, from its values and its old one."""
        chosen = self._trainer.graph.match_parameters(names)
        if not chosen:
            raise ArgumentError("The list of names is empty. Name a parameter to edit.")
        with self._trainer.lock:
            state = self._trainer.state
            now = state.values.borrow(chosen)
            require_memory(_WORKING_COPIES * sum(x.nbytes for x in now.values()), "This edit")
            try:
                with np.errstate(all="ignore", over="raise"):
                    after = {name: change(name, x) for name, x in now.items()}
            except FloatingPointError:
                raise ArgumentError(
                    "The result would be too large for float32. Choose a smaller number."
                ) from None
            masks = None
            if masking:
                new = {name: masking(x, state.masks.get(name)) for name, x in now.items()}
                masks = {name: x for name, x in {**state.masks, **new}.items() if x is not None}
            label = label.format(in_brief(chosen))
            recorder_behind(Timeline(self._session)).edit(after, label, masks)
            return label


def last_edit(trainer: Trainer) -> tuple[Intervention, Moment] | None:
    """With the moment before it, also if the session has trained on."""
    recorder = recorder_of(trainer)
    return next(iter(recorder.edits()), None) if recorder else None


def _mask(tensor: Array, old: Array | None, share: float) -> Array | None:
    """None if it would prune nothing."""
    if not (count := round(share * tensor.size)):
        return old
    mask = np.ones(tensor.shape, bool) if old is None else old.copy()
    sizes = np.where(mask, np.abs(tensor), -1).ravel()
    mask.flat[np.argpartition(sizes, count - 1)[:count]] = False
    mask.flags.writeable = False
    return mask


def _finite(name: str, value: object) -> float:
    real = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if not abs(real) <= float(np.finfo(FLOAT32).max):
        raise ArgumentError(f"{name} must be a finite number that float32 holds, not {value!r}.")
    return real


def _generator(seed: int) -> np.random.Generator:
    return np.random.default_rng(whole_number("seed", seed, minimum=0))
