"""Figures of what a model predicts. `data` is as for `wb.analysis.predict`."""

from collections.abc import Iterable

import numpy as np
from matplotlib.figure import Figure

from workbench.analysis.predictions import saliency
from workbench.analysis.predictions.predictor import predict, predictor_for
from workbench.analysis.probe import Subject
from workbench.analysis.samples import pick_rows
from workbench.arrays import Array
from workbench.display.colours import ALARM, QUIET
from workbench.display.figure import RAMP, TRAINING_COLOUR, panels, tiles
from workbench.errors import ArgumentError
from workbench.plots.bars import shortened
from workbench.training.loop.batches import Data

_SHOWN, _LARGEST_SIDE = 24, 128


def sample_grid(
    subject: Subject, data: Data | Array, samples: Iterable[int] | None = None
) -> Figure:
    """Pictures with their predictions: those at these indices, or else the worst."""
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
    """Of more classes than `limit`, the most confused. Mistakes are orange."""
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
    """Of a regression, beside its labels. `output` chooses among several numbers per sample."""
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
    """A picture beside its saliency. It takes what its namesake in `wb.analysis` takes."""
    found = saliency.saliency_map(subject, data, sample, target=target, method=method)
    figure, (left, right) = tiles(2, height=3)
    figure.set_figwidth(6.6)
    left.imshow(found.image, interpolation="nearest")
    left.set_title(f"Sample {sample}", fontsize=11)
    limit = float(np.abs(np.nan_to_num(found.values)).max()) or 1.0
    image = right.imshow(found.values, RAMP, vmin=-limit, vmax=limit, interpolation="nearest")
    right.set_title(f"Saliency for {shortened(found.name)}", fontsize=11, parse_math=False)
    figure.colorbar(image, label=found.method.capitalize(), shrink=0.8)
    return figure
