"""Figures of what a model predicts. `data` is as for `wb.analysis.predict`."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure

from workbench.analysis.cancellable import finished, last_of
from workbench.analysis.predictions import saliency
from workbench.analysis.predictions.plane import FeaturePlane
from workbench.analysis.predictions.predictor import Predictor, predict, predictor_for
from workbench.analysis.predictions.results import class_name
from workbench.analysis.probe import Subject
from workbench.analysis.samples import pick_rows
from workbench.arrays import Array
from workbench.display.colours import ALARM, QUIET
from workbench.display.figure import RAMP, SERIES, TRAINING_COLOUR, VALIDATION_COLOUR, panels, tiles
from workbench.errors import ArgumentError
from workbench.plots.bars import shortened
from workbench.training.loop.batches import Data

_SHOWN, _LARGEST_SIDE, _TOKENS = 24, 128, 40
_RESOLUTION, _UNIT_RESOLUTION, _UNITS = 200, 48, 32
_OUTLINED: dict[str, Any] = {"edgecolors": "white", "linewidths": 0.5}


def sample_grid(
    subject: Subject, data: Data | Array, samples: Iterable[int] | None = None
) -> Figure:
    """Pictures with their predictions, by default the worst. `samples` holds indices."""
    predictor, data = predictor_for(subject, data)
    if (pictures := saliency.pictures_of(predictor)) is None:
        raise ArgumentError("These samples are no pictures. wb.analysis.predict lists them.")
    found, (name, images) = predict(subject, data), pictures
    if samples is None:
        samples = (np.arange(len(found)) if found.losses is None else found.worst())[:_SHOWN]
    batches = pick_rows(predictor.probe, data, samples := list(samples))
    figure, grid = tiles(len(samples), height=1.5)
    for axes, index, batch in zip(grid, samples, batches, strict=True):
        axes.imshow(images.coloured(batch[name], _LARGEST_SIDE)[0], interpolation="nearest")
        said, label, wrong = found.caption(index)
        text = (
            f"{said[:16]}\n{'label ' * bool(label)}{label[:11]}"
            if wrong or not found.classes
            else said[:16]
        )
        axes.set_xlabel(text, color=ALARM if wrong else QUIET, fontsize=8, parse_math=False)
        axes.set_title(str(index), fontsize=7, color=QUIET, pad=2)
    return figure


def confusion_matrix(subject: Subject, data: Data, *, limit: int = 20) -> Figure:
    """Which classes are mistaken for which.

    Of more classes than `limit`, it shows the most confused. Mistakes are orange.

    >>> wb.plots.confusion_matrix(session, data)
    """
    classes, names, counts = predict(subject, data).confusion(limit=limit)
    real = np.array(classes) >= 0
    right = np.diag(real)
    mistakes = np.where(np.outer(real, real) & ~right, counts, 0)
    recalls = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    figure, (axes,) = panels(1)
    figure.set_size_inches(2.4 + 0.4 * len(names), 2.2 + 0.36 * len(names))
    axes.imshow(
        np.where(right, -recalls, mistakes / max(mistakes.max(), 1)), RAMP, vmin=-1.6, vmax=1.6
    )
    for row, column in np.argwhere(counts):
        axes.text(column, row, f"{counts[row, column]:,}", ha="center", va="center", fontsize=8)
    ticks = range(len(names)), [shortened(name) for name in names]
    axes.set_xticks(*ticks, rotation=45, ha="right", rotation_mode="anchor", parse_math=False)
    axes.set_yticks(*ticks, parse_math=False)
    axes.set(xlabel="Predicted", ylabel="Label", frame_on=False)
    axes.tick_params(length=0, labelsize=9)
    axes.grid(False)
    return figure


def residuals(subject: Subject, data: Data, *, output: int = 0) -> Figure:
    """A regression's errors. They stand beside its labels, and `output` chooses among several
    numbers per sample.
    """
    found = predict(subject, data).residuals(output=output)
    figure, (left, right) = panels(2)
    for axes, slope, title in ((left, 0, "Label − predicted"), (right, 1, "Label")):
        values = found.values + slope * found.predicted
        axes.scatter(found.predicted, values, 8, TRAINING_COLOUR, alpha=0.5, linewidths=0)
        axes.plot(ends := axes.get_xlim(), slope * np.array(ends), color=QUIET, linewidth=1)
        axes.set(xlabel="Predicted", ylabel=title, xlim=ends)
    left.set_title(f"Root mean square {found.root_mean_square:.3g}", fontsize=10)
    right.set_title("" if found.r_squared is None else f"R² {found.r_squared:.3f}", fontsize=10)
    return figure


def saliency_map(
    subject: Subject,
    data: Data | Array,
    sample: int = 0,
    *,
    target: int | str | None = None,
    method: saliency.Method | None = None,
) -> Figure:
    """A picture beside its saliency, or a bar for each token. Arguments as in `wb.analysis`."""
    found = saliency.saliency_map(subject, data, sample, target=target, method=method)
    if found.image is None:
        return _token_bars(found)
    figure, (left, right) = tiles(2, height=3)
    figure.set_figwidth(6.6)
    left.imshow(found.image, interpolation="nearest")
    left.set_title(f"Sample {sample}", fontsize=11)
    limit = float(np.abs(np.nan_to_num(found.values)).max()) or 1.0
    image = right.imshow(found.values, RAMP, vmin=-limit, vmax=limit, interpolation="nearest")
    right.set_title(f"Saliency for {shortened(found.name)}", fontsize=11, parse_math=False)
    figure.colorbar(image, label=found.method.capitalize(), shrink=0.8)
    return figure


def _token_bars(found: saliency.Saliency) -> Figure:
    """Of a long text, the tokens that matter most, in their order."""
    places = np.sort(np.argsort(-np.abs(found.values))[:_TOKENS])
    values, tokens = found.values[places], found.tokens or []
    figure, (axes,) = panels(1)
    figure.set_size_inches(max(4, 1.2 + 0.24 * len(places)), 3)
    axes.bar(
        range(len(places)), values, color=np.where(values > 0, VALIDATION_COLOUR, TRAINING_COLOUR)
    )
    titles = [shortened(tokens[place].strip()) for place in places]
    axes.set_xticks(
        range(len(places)),
        titles,
        rotation=60,
        ha="right",
        rotation_mode="anchor",
        parse_math=False,
    )
    axes.set_title(f"Saliency for {shortened(found.name)}", fontsize=11, parse_math=False)
    axes.set_ylabel(found.method.capitalize())
    axes.grid(False, axis="x")
    return figure


def decision_boundary(subject: Subject, data: Data | Array) -> Figure:
    """The prediction all over the plane of two features, with the samples. It draws up to 2,048."""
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
    """What a hidden layer's first units give all over the plane. The default is the last layer."""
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
    """A regression on one feature, drawn over its samples. It shows up to 2,048."""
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
