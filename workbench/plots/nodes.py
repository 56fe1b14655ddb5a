"""A model's graph, and what flows through one of its nodes."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch, PathPatch, Polygon
from matplotlib.path import Path
from matplotlib.patheffects import withStroke

from workbench.analysis.nodes import inspector
from workbench.analysis.nodes.measures import MEASURES, Meter, Shading, shade
from workbench.analysis.probe import Probe, Subject
from workbench.analysis.tensors.distributions import mask_note
from workbench.analysis.tensors.heat_maps import FULL_LEVEL, GAP, NOT_FINITE
from workbench.display.colours import ALARM, EDGE, GREY, INK, QUIET, TINT
from workbench.display.figure import RAMP, NotebookFigure, panels
from workbench.display.names import shorten
from workbench.errors import ArgumentError, whole_number
from workbench.graphview.drawing import FONT_SIZE, arrowheads, overview, placed_texts
from workbench.graphview.geometry import Rectangle
from workbench.model.feeds import Feeds

_SHADES = LinearSegmentedColormap.from_list("shades", [TINT, "#ee9f59"]).with_extremes(
    bad="#f3a5a3"
)
_HALO = withStroke(linewidth=2.5, foreground="white")
_SIDES = {"start": "left", "middle": "center", "end": "right"}
_PIXELS_PER_INCH, _MOST_INCHES = 96, 80
_BORDER, _LEGEND, _NARROWEST = 16, 64, 340


def model_graph(
    subject: Subject, colour: str | None = None, feeds: Feeds | None = None, *, boxes: int = 30
) -> Figure:
    """The graph, folded to about that many boxes.

    `colour` and `feeds` are the measure and the feeds of `analysis.measure_nodes`.
    """
    probe = Probe(subject)
    measures = None if colour is None else Meter(probe).measure(colour, feeds)
    drawing, layout = overview(probe.declared, whole_number("boxes", boxes, minimum=1))
    shading = None if measures is None else shade(drawing.outline.boxes, measures)

    width = max(layout.size[0] + 2 * _BORDER, _NARROWEST)
    height = layout.size[1] + 2 * _BORDER + (_LEGEND if shading else 0)
    inch = max(_PIXELS_PER_INCH, max(width, height) / _MOST_INCHES)
    figure = NotebookFigure(figsize=(width / inch, height / inch))
    left = (layout.size[0] - width) / 2
    axes = figure.add_axes(
        (0, 0, 1, 1), xlim=(left, left + width), ylim=(height - _BORDER, -_BORDER)
    )
    axes.set_axis_off()

    def write(text: str, x: float, y: float, anchor: str, ink: str, bold: bool, halo: bool) -> None:
        size, weight = FONT_SIZE * 72 / inch, "bold" if bold else "normal"
        font = {"family": "monospace", "size": size, "weight": weight}
        axes.text(
            x,
            y,
            text,
            font,
            color=ink,
            ha=_SIDES[anchor],
            va="center",
            parse_math=False,
            path_effects=[_HALO] if halo else [],
        )

    for frame in layout.frames:
        _rectangle(axes, frame, 8, (GREY, 0.06))
    for (curve, _, _), head in zip(layout.routes, arrowheads(layout), strict=True):
        path = Path(curve, [Path.MOVETO, *[Path.CURVE4] * (len(curve) - 1)])
        axes.add_artist(PathPatch(path, fill=False, color=GREY, linewidth=0.8))
        axes.add_artist(Polygon(head, color=GREY, linewidth=0))
    for index, (box, place) in enumerate(zip(drawing.boxes, layout.boxes, strict=True)):
        fill = _SHADES(float(shading.levels[index])) if shading else TINT
        edge = ALARM if box.unsupported else EDGE
        _rectangle(axes, place, box.radius, fill, edge, dashed=box.kind == "stub")
        if shading:
            write(
                shading.texts[index],
                place.x + max(place.width - 4, place.width / 2 + 50),
                place.y - 2,
                "end",
                INK,
                bold=True,
                halo=True,
            )
    for text in placed_texts(drawing, layout):
        ink = INK if text.boxed and text.anchor == "start" else QUIET
        ink = ALARM if text.alarming else ink
        write(text.text, *text.at, text.anchor, ink, text.bold, halo=not text.boxed)
    if shading and measures is not None:
        bar = figure.add_axes((0.5 - 100 / width, 48 / height, 200 / width, 8 / height))
        _legend(figure, bar, shading, MEASURES[measures.measure].title)
    return figure


def node_activations(
    subject: Subject, node: str, feeds: Feeds, *, gradients: bool = False
) -> Figure:
    """A node's first output for the first sample of the feeds, or the loss's gradient for it.

    Feature maps lie side by side.
    """
    compute = inspector.node_gradients if gradients else inspector.node_activations
    output = inspector.find_node(Probe(subject).graph, node).outputs[0].name
    tensor = compute(subject, node, feeds).get(output or "")
    if not isinstance(tensor, np.ndarray) or not tensor.size or tensor.dtype.hasobject:
        raise ArgumentError(f"Node {node!r} has no such numbers to draw. Choose another node.")
    tensor = tensor[0] if tensor.ndim > 1 else tensor
    levels, limit, caption, square = inspector.activation_map(tensor)
    values = np.where(levels == NOT_FINITE, np.nan, levels / FULL_LEVEL * limit)

    figure, (axes,) = panels(1)
    image = axes.imshow(
        np.where(levels == GAP, 0, values),
        RAMP.with_extremes(bad="black"),
        Normalize(-limit or -1, limit or 1),
        aspect="equal" if square else "auto",
        alpha=(levels != GAP).astype(float),
        interpolation="nearest",
    )
    axes.set(xticks=[], yticks=[], frame_on=False, xlabel=caption + mask_note(tensor))
    axes.set_title(shorten(node, 48), parse_math=False, fontsize=11)
    figure.colorbar(image, label="Gradient" if gradients else "Activation", shrink=0.8)
    return figure


def _rectangle(
    axes: Axes,
    place: Rectangle,
    radius: float,
    fill: object,
    edge: str = EDGE,
    dashed: bool = False,
) -> None:
    box = FancyBboxPatch(place[:2], *place[2:], f"round,pad=0,rounding_size={radius}")
    box.set(facecolor=fill, edgecolor=edge, linewidth=0.8, linestyle="--" if dashed else "-")
    axes.add_artist(box)


def _legend(figure: Figure, axes: Axes, shading: Shading, title: str) -> None:
    bar = figure.colorbar(ScalarMappable(Normalize(0, 1), _SHADES), axes, orientation="horizontal")
    bar.set_ticks([0, 1], labels=[shading.low, shading.high], size=8)
    bar.set_label(title + (", logarithmic" if shading.logarithmic else ""), size=8)
