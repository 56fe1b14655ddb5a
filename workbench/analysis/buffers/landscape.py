"""The loss of buffers, and of the parameters between and around them.

Candidates are scored in a flat buffer of their own, so the session is neither touched nor held up.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from workbench.analysis.buffers.mixing import (
    ParameterPlane,
    Values,
    plane_through,
    random_plane,
    weighted,
)
from workbench.analysis.buffers.named import Buffers, BufferStore, title
from workbench.analysis.probe import Probe
from workbench.analysis.samples import Samples
from workbench.analysis.scoring import Score, Scorer
from workbench.arrays import Array
from workbench.display.tables import Table
from workbench.errors import ArgumentError, whole_number
from workbench.training.loop.batches import Data
from workbench.training.session import TrainingSession
from workbench.training.step.trainer import Trainer, trainer_of

POINTS = 17  # so that halving the spacing again and again ends on all of them

Place = tuple[float, ...]


class LossScan:
    """Scores the parameters at any places. It can be given up, and go on where it was."""

    def __init__(self, scorer: Scorer, tensor_at: Callable[..., Array]) -> None:
        """`tensor_at` takes the coordinates of a place, and a parameter's name."""
        self._scorer, self._tensor_at = scorer, tensor_at
        self.scores: dict[Place, Score] = {}

    def visiting(self, places: Sequence[Place]) -> Iterator[bool]:
        """Yields after each tensor and batch: whether a score was added."""
        missing = [place for place in dict.fromkeys(places) if place not in self.scores]
        trainer = self._scorer.trainer
        buffer = trainer.backend.allocate(trainer.state.parameters.specs if missing else {})
        for place in missing:
            for name in buffer:
                buffer.write({name: self._tensor_at(*place, name)})
                yield False
            for score in self._scorer.tallying(buffer):
                if score:
                    self.scores[place] = score
                yield score is not None

    def visit(self, places: Sequence[Place]) -> list[Score]:
        for _ in self.visiting(places):
            pass
        return [self.scores[place] for place in places]


def scan_of(scorer: Scorer, values: Values) -> LossScan:
    """Its one place is ()."""
    return LossScan(scorer, values.__getitem__)


def scan_between(scorer: Scorer, first: Values, second: Values) -> LossScan:
    return LossScan(scorer, lambda x, name: weighted([first[name], second[name]], [1 - x, x]))


def line_of(points: int) -> list[Place]:
    return [(index / (points - 1),) for index in range(points)]


def grid_of(plane: ParameterPlane, points: int) -> list[Place]:
    """Row by row, from the bottom. Halving the spacing keeps the places exactly."""
    ys, xs = ([a + (b - a) * x for (x,) in line_of(points)] for a, b in (plane.up, plane.across))
    return [(x, y) for y, x in product(ys, xs)]


def plane_for(trainer: Trainer, corners: Sequence[Values], seed: int) -> ParameterPlane:
    graph = trainer.graph
    if len(corners) > 1:
        return plane_through(graph, corners)
    weights = graph.parameters.keys() - graph.running_statistics
    return random_plane(graph, corners[0], set(trainer.state.gradients) or weights, seed)


class BufferLoss(NamedTuple):
    name: str
    loss: float
    accuracy: float | None


class BufferLosses(Table[BufferLoss]):
    headings = "Buffer", "Loss", "Accuracy"
    numeric_columns = 2

    def _cells(self, row: BufferLoss) -> tuple[str, ...]:
        return row.name, f"{row.loss:.4g}", "" if row.accuracy is None else f"{row.accuracy:.1%}"

    def footer(self) -> str:
        return f"{len(self):,} buffers."


@dataclass(frozen=True, eq=False, repr=False)
class BlendLosses:
    names: tuple[str, str]
    shares: Array
    """Of the second buffer, from 0 to 1."""
    loss: Array
    accuracy: Array | None

    def __repr__(self) -> str:
        best = np.argmin(np.nan_to_num(self.loss, nan=np.inf))
        return (
            f"BlendLosses({self.names[0]!r} {self.loss[0]:.4g} to {self.names[1]!r} "
            f"{self.loss[-1]:.4g}, lowest {self.loss[best]:.4g} at {self.shares[best]:.3g})"
        )


@dataclass(frozen=True, eq=False, repr=False)
class Landscape:
    x: Array
    y: Array
    loss: Array
    """`loss[i, j]` is at `(x[j], y[i])`."""
    places: Mapping[str, tuple[float, float]]
    """Of the buffers that the plane goes through."""

    def __repr__(self) -> str:
        low, high = np.fmin.reduce(self.loss, None), np.fmax.reduce(self.loss, None)
        return f"Landscape({len(self.y)} × {len(self.x)}, loss from {low:.4g} to {high:.4g})"


def buffer_losses(session: TrainingSession, data: Data) -> BufferLosses:
    """The loss and accuracy of each buffer. They are taken on up to 2,048 samples."""
    buffers = Buffers(session)
    scan = partial(scan_of, _scorer(session, data))
    return BufferLosses([BufferLoss(n, *scan(x).visit([()])[0]) for n, x in buffers.items()])


def blend_losses(
    session: TrainingSession,
    first: str | None,
    second: str | None,
    data: Data,
    *,
    points: int = POINTS,
) -> BlendLosses:
    """The loss on the straight line between two buffers. None is the current parameters.

    >>> wb.analysis.Buffers(session).keep("start")
    >>> session.fit(data)
    >>> wb.analysis.blend_losses(session, "start", None, data)
    """
    places = line_of(whole_number("points", points, minimum=2))
    store = BufferStore(trainer_of(session))
    ends = [store.find(name).parameters for name in (first, second)]
    losses, accuracies = zip(
        *scan_between(_scorer(session, data), *ends).visit(places), strict=True
    )
    accuracy = None if None in accuracies else np.array(accuracies)
    return BlendLosses((title(first), title(second)), np.ravel(places), np.array(losses), accuracy)


def loss_landscape(
    session: TrainingSession,
    data: Data,
    *,
    through: Sequence[str | None] = (None,),
    points: int = POINTS,
    seed: int = 0,
) -> Landscape:
    """The loss in a plane `through` one buffer or three. None is the current parameters.

    Through one, the plane follows two random, filter-normalised directions, which `seed` decides.
    """
    points, seed = whole_number("points", points, minimum=2), whole_number("seed", seed, minimum=0)
    names = [through] if isinstance(through, str) else through
    if not isinstance(names, Sequence) or len(names) not in (1, 3):
        raise ArgumentError(
            f"through must list one buffer or three, not {through!r}. For two, see blend_losses."
        )
    store = BufferStore(trainer := trainer_of(session))
    plane = plane_for(trainer, [store.find(name).parameters for name in names], seed)
    grid = grid_of(plane, points)
    losses = [score.loss for score in LossScan(_scorer(session, data), plane.at).visit(grid)]
    x, y = np.transpose(grid)
    places = dict(zip(map(title, names), plane.places, strict=True))
    return Landscape(x[:points], y[::points], np.reshape(losses, (points, points)), places)


def _scorer(session: TrainingSession, data: Data) -> Scorer:
    probe = Probe(session)
    return Scorer(probe, Samples(probe, data))
