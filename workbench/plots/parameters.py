"""Figures of a model's parameters. Each takes what its namesake in `wb.analysis` takes."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

from workbench.analysis.cancellable import last_of
from workbench.analysis.parameters import overview, units, updates
from workbench.analysis.probe import Subject
from workbench.analysis.tensors import distributions, heat_maps
from workbench.analysis.tensors.distributions import totalling
from workbench.arrays import Array
from workbench.data.owners import graph_of
from workbench.display.colours import GREY
from workbench.display.figure import (
    RAMP,
    SERIES,
    TRAINING_COLOUR,
    VALIDATION_COLOUR,
    panels,
    percent,
)
from workbench.plots.bars import named_bars, shortened
from workbench.training.loop.batches import Data
from workbench.training.session import TrainingSession

_KIND_COLOURS = TRAINING_COLOUR, GREY, SERIES[2]


def parameter_map(subject: Subject) -> Figure:
    """Where each tensor lies in the flat buffer, coloured by its kind."""
    spans = overview.parameter_map(subject).rows
    figure, axes = named_bars([s.name for s in spans], [0] * len(spans), "Index in the flat buffer")
    for kind, colour in zip(overview.KINDS, _KIND_COLOURS, strict=True):
        if own := [(row, s.size, s.start) for row, s in enumerate(spans) if s.kind == kind]:
            rows, sizes, starts = np.transpose(own)
            # The edge keeps the smallest tensors in sight.
            axes.barh(rows, sizes, 0.6, starts, color=colour, edgecolor=colour, label=kind)
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.locator_params("x", nbins=5, integer=True)
    if spans:
        figure.legend(loc="outside upper right", ncols=3, frameon=False)
    return figure


def parameter_tensor(
    subject: Subject, name: str, *, quantity: str = "values", folded: bool = True
) -> Figure:
    """A parameter's heat map and histogram. `folded` draws filters, or units over an image, as
    images.
    """
    tensor = overview.parameter_tensor(subject, name, quantity=quantity)
    heat_map = overview.heat_map_of(
        graph_of(subject), overview.weight_name(subject, name), tensor, folded
    )
    figure, (left, right) = panels(2)
    caption = heat_map.caption + distributions.mask_note(tensor)
    _draw_heat_map(figure, left, heat_map._replace(caption=caption))
    left.set_title(shortened(name), parse_math=False, fontsize=11)

    low, high, counts = distributions.histogram(tensor, last_of(totalling(tensor)))
    edges = np.linspace(low, high, len(counts) + 1)
    right.stairs(counts / max(counts.sum(), 1), edges, fill=True, color=TRAINING_COLOUR)
    right.set(xlabel=quantity.replace("_", " ").capitalize(), ylabel="Share")
    right.yaxis.set_major_formatter(percent)
    right.locator_params("x", nbins=5)
    return figure


def update_ratios(session: TrainingSession) -> Figure:
    """The relative size of each tensor's next update. The axis is logarithmic, with a line at the
    usual 0.001.
    """
    rows = updates.update_ratios(session).rows
    ratios = [row.ratio for row in rows]
    figure, axes = named_bars([row.name for row in rows], ratios, "Update over weight, per step")
    drawn = [1e-5, 0.1, *(ratio for ratio in ratios if 0 < ratio < np.inf)]
    axes.set_xlim(min(drawn) / 10, max(drawn) * 10)
    axes.set_xscale("log")
    axes.axvline(1e-3, color=VALIDATION_COLOUR, linewidth=1)
    return figure


def dead_units(subject: Subject, data: Data | Array) -> Figure:
    """The share of each activation function's units that are dead."""
    rows = units.dead_units(subject, data).rows
    shares = [len(row.dead) / row.units for row in rows]
    figure, axes = named_bars([row.node for row in rows], shares, "Dead units")
    counts = [f"{len(row.dead):,} of {row.units:,}" for row in rows]
    axes.bar_label(axes.containers[0], counts, padding=4, fontsize=9)  # type: ignore[arg-type]
    axes.set_xlim(0, 1)
    axes.xaxis.set_major_formatter(percent)
    return figure


def _draw_heat_map(figure: Figure, axes: Axes, heat_map: heat_maps.HeatMap) -> None:
    levels, limit = heat_map.levels, heat_map.limit or 1
    shares, in_colour = 0.5 + levels / (2 * heat_maps.FULL_LEVEL), levels.ndim == 3
    pixels = shares if in_colour else RAMP(shares)[..., :3]
    pixels[levels == heat_maps.GAP], pixels[levels == heat_maps.NOT_FINITE] = 1, 0
    axes.imshow(pixels, aspect="equal" if heat_map.square else "auto", interpolation="nearest")
    axes.set(xticks=[], yticks=[], frame_on=False)
    axes.set_xlabel(heat_map.caption.replace("; ", "\n"), fontsize=9)
    scale = ScalarMappable(Normalize(-limit, limit), "gray" if in_colour else RAMP)
    figure.colorbar(scale, ax=axes, shrink=0.8)
