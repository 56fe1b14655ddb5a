"""What a model with one or two input features does all over their range."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from contourpy import contour_generator

from workbench.analysis.cancellable import Cancellable, finished
from workbench.analysis.diagnosis.dequantized import weights_of
from workbench.analysis.predictions.predictor import Predictor, predictor_for
from workbench.analysis.probe import Subject
from workbench.analysis.stepping import Stepper
from workbench.arrays import FLOAT32, Array, is_float
from workbench.errors import ArgumentError, unknown_name, whole_number
from workbench.training.loop.batches import Data

_MARGIN = 0.08
_MAX_OUTLINED = 32
_BATCH = 1024


class Boundary(NamedTuple):
    """The grids have a row for each `y` and a column for each `x`."""

    x: Array
    y: Array
    predicted: Array
    """Class numbers, or the values of a regression."""
    certainty: Array | None
    """By how much the likeliest class's probability exceeds the next one's."""
    lines: list[Array]
    """Where the class changes, each as points (x, y)."""


def decision_boundary(subject: Subject, data: Data | Array, *, resolution: int = 200) -> Boundary:
    """The prediction on a grid around data with two features.

    The grid is in the units that the model is fed, also if those are standardized.
    """
    plane = FeaturePlane(predictor_for(subject, data)[0], as_fed=True)
    return finished(plane.boundary(whole_number("resolution", resolution, minimum=2)))


def features_of(predictor: Predictor) -> int:
    """1 or 2 if the subject makes one prediction from so few numbers, and otherwise 0."""
    if len(predictor.inputs) != 1 or predictor.positions != 1 or predictor.task.kind == "verdicts":
        return 0
    x = predictor.samples.batches[0][name := predictor.inputs[0]]
    declared = getattr(predictor.probe.graph.inputs[name], "dtype", x.dtype)
    return int(x[0].size) if is_float(declared) and x[0].size <= 2 else 0


class FeaturePlane:
    """Its coordinates are the features before any standardizing, or else `as_fed`."""

    def __init__(self, predictor: Predictor, features: int = 2, *, as_fed: bool = False) -> None:
        if features_of(predictor) != features:
            raise ArgumentError(
                f"This needs a model that makes one prediction from {features} input feature(s), "
                "as for workbench.data.spirals() or wave()."
            )
        self._predictor, (self._input,) = predictor, predictor.inputs
        batches = [batch[self._input] for batch in predictor.samples.batches]
        self._shape = batches[0].shape[1:]

        def shown(points: Array) -> Array:
            batch = points.reshape(-1, *self._shape)
            return points if as_fed else predictor.samples.unscaled(batch).reshape(points.shape)

        fed = np.concatenate(batches).reshape(-1, features).astype(np.float64)
        self._fed_ranges = [_range(column) for column in fed.T]
        self.points = shown(fed)
        self.ranges = shown(np.transpose(self._fed_ranges)).T.tolist()
        names = predictor.samples.feature_names
        self.names = list(names or ()) if len(names or ()) == features else ["x1", "x2"][:features]

    def boundary(self, resolution: int) -> Cancellable[Boundary]:
        predictor = self._predictor
        values = yield from self._over_grid(resolution, None)
        x, y = _ticks(self.ranges, resolution)
        if not predictor.classes:
            return Boundary(x, y, values.reshape(resolution, resolution), None, [])
        logs = predictor.logs(values).reshape(resolution, resolution, -1)
        predicted = logs.argmax(-1)
        second, best = np.moveaxis(np.partition(logs, -2)[..., -2:], -1, 0)
        present = np.unique(predicted)[: 1 if predictor.classes == 2 else _MAX_OUTLINED]
        leads = (logs[..., i] - np.where(predicted == i, second, best) for i in present)
        lines = [line for lead in leads for line in contour_generator(x, y, lead).lines(0)]
        return Boundary(
            x, y, predicted, np.exp(best) - np.exp(second), list(map(np.asarray, lines))
        )

    def curve(self, resolution: int) -> Cancellable[tuple[Array, Array]]:
        """Of a regression on one feature."""
        values = yield from self._over_grid(resolution, None)
        return _ticks(self.ranges, resolution)[0], values.ravel()

    @cached_property
    def layers(self) -> dict[str, str]:
        """The inner values that a matrix is applied to, by the node that gives each."""
        probe, found = self._predictor.probe, {}
        stepper = Stepper(probe)
        weighing = {weight.node for weight in weights_of(stepper).values()}
        one = {self._input: self._predictor.samples.one(0)[self._input]}
        for node, results in stepper.steps(one):
            for name, x in results.items():
                readers = weighing.intersection(probe.graph.values[name].consumers())
                hidden = any(reader.op_type in ("Gemm", "MatMul") for reader in readers)
                if hidden and x.ndim == 2 and len(x) == len(one[self._input]):
                    found[probe.graph.node_ids[node]] = name
        return found

    def units(self, layer: str, resolution: int) -> Cancellable[Array]:
        """Each unit's output, as (units, y, x)."""
        if layer not in self.layers:
            raise unknown_name("hidden layer", layer, self.layers)
        values = yield from self._over_grid(resolution, self.layers[layer])
        return values.T.reshape(-1, resolution, resolution).astype(FLOAT32)

    def affordable(self, resolution: int) -> int:
        """This resolution, or a lower one for a costly model."""
        axes = len(self.ranges)
        return round(float(self._predictor.samples.per_pass(resolution**axes) ** (1 / axes)))

    def _over_grid(self, resolution: int, name: str | None) -> Cancellable[Array]:
        """A value of the graph or else the scores, with a row for each point of the grid."""
        predictor = self._predictor
        grid = np.stack(np.meshgrid(*_ticks(self._fed_ranges, resolution)), -1).astype(FLOAT32)
        grid = grid.reshape(-1, *self._shape)
        parts, size = [], predictor.samples.per_batch(_BATCH)
        for start in range(0, len(grid), size):
            batch = {self._input: grid[start : start + size]}
            parts.append(predictor.scores(batch) if name is None else predictor.values(batch, name))
            yield
        return np.concatenate(parts)


def _ticks(ranges: Sequence[Sequence[float]], resolution: int) -> list[Array]:
    return [np.linspace(low, high, resolution) for low, high in ranges]


def _range(column: Array) -> tuple[float, float]:
    finite = column[np.isfinite(column)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    margin = _MARGIN * (high - low) or abs(low) or 1.0
    return low - margin, high + margin
