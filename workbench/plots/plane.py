"""Figures of a model with one or two input features."""

from typing import Any

import numpy as np
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure

from workbench.analysis.cancellable import finished, last_of
from workbench.analysis.predictions.plane import FeaturePlane
from workbench.analysis.predictions.predictor import Predictor, predictor_for
from workbench.analysis.predictions.results import class_name
from workbench.analysis.probe import Subject
from workbench.arrays import Array
from workbench.display.colours import QUIET
from workbench.display.figure import RAMP, SERIES, TRAINING_COLOUR, VALIDATION_COLOUR, panels, tiles
from workbench.errors import ArgumentError
from workbench.plots.bars import shortened
from workbench.training.loop.batches import Data

_RESOLUTION, _UNIT_RESOLUTION, _UNITS = 200, 48, 32
_OUTLINED: dict[str, Any] = {"edgecolors": "white", "linewidths": 0.5}


def decision_boundary(subject: Subject, data: Data | Array) -> Figure:
    """The class, or a regression's value, all over the plane, under up to 2,048 samples."""
    predictor = predictor_for(subject, data)[0]
    plane, labels = FeaturePlane(predictor), _labels(predictor)
    boundary, extent = finished(plane.boundary(_RESOLUTION)), (*plane.ranges[0], *plane.ranges[1])
    x, y = plane.points.T
    figure, (axes,) = panels(1)
    figure.set_size_inches(6, 4.6)
    if boundary.certainty is None:
        image = axes.imshow(boundary.predicted, RAMP, origin="lower", extent=extent, aspect="auto")
        axes.scatter(x, y, 18, image.to_rgba(labels), **_OUTLINED)
        figure.colorbar(image, label="Prediction")
    else:
        colours = to_rgba_array(SERIES)[boundary.predicted % len(SERIES)]
        colours[..., 3] = 0.04 + 0.34 * np.nan_to_num(boundary.certainty)
        axes.imshow(colours, origin="lower", extent=extent, aspect="auto")
        for line in boundary.lines:
            axes.plot(*line.T, color=QUIET, linewidth=0.7)
        present = np.unique(labels[labels >= 0])
        dots = [
            axes.scatter(x[labels == i], y[labels == i], 18, SERIES[i % len(SERIES)], **_OUTLINED)
            for i in present
        ]
        titles = [shortened(class_name(i, predictor.class_names)) for i in present[: len(SERIES)]]
        legend = figure.legend(
            dots[: len(titles)], titles, loc="outside right upper", frameon=False
        )
        for text in legend.get_texts():
            text.set_parse_math(False)
    axes.set_xlabel(plane.names[0], parse_math=False)
    axes.set_ylabel(plane.names[1], parse_math=False)
    axes.locator_params(nbins=5)
    axes.grid(False)
    return figure


def hidden_units(subject: Subject, data: Data | Array, *, layer: str | None = None) -> Figure:
    """What the first units of a hidden layer, by default the last, give all over the plane."""
    plane = FeaturePlane(predictor_for(subject, data)[0])
    if not plane.layers:
        raise ArgumentError("This model has no hidden layer. Look at its decision_boundary.")
    units = finished(plane.units(layer := layer or list(plane.layers)[-1], _UNIT_RESOLUTION))
    figure, grid = tiles(min(len(units), _UNITS), height=1.15)
    for axes, unit in zip(grid, units, strict=False):
        limit = float(np.abs(np.nan_to_num(unit)).max()) or 1.0
        axes.imshow(unit, RAMP, vmin=-limit, vmax=limit, origin="lower")
    title = f"{len(grid)} of {len(units):,} units of {shortened(layer)}"
    figure.suptitle(title, fontsize=10, parse_math=False)
    return figure


def fitted_curve(subject: Subject, data: Data | Array) -> Figure:
    """Of a regression on one feature, over up to 2,048 samples."""
    predictor = predictor_for(subject, data)[0]
    if predictor.classes:
        raise ArgumentError("This model predicts classes. Look at its confusion_matrix.")
    plane = FeaturePlane(predictor, features=1)
    figure, (axes,) = panels(1)
    axes.scatter(plane.points, _labels(predictor), 8, TRAINING_COLOUR, alpha=0.5, label="samples")
    axes.plot(*finished(plane.curve(_RESOLUTION)), color=VALIDATION_COLOUR, label="model")
    axes.set_xlabel(plane.names[0], parse_math=False)
    axes.set_ylabel("Output")
    axes.legend(frameon=False)
    return figure


def _labels(predictor: Predictor) -> Array:
    """Or the predictions, for samples without any."""
    found = last_of(predictor.predicting(predictor.samples.batches))
    return found.predicted if found.labels is None else found.labels
