"""A model's still picture for notebooks: its main facts beside an overview of its graph.

It is an image, which no theme reaches. So boxes bring their own background, and what lies between
them has a grey that reads on white and on black.
"""

from collections import Counter
from collections.abc import Iterator
from xml.etree.ElementTree import Element, SubElement, tostring

from workbench.display.colours import ALARM, ALARM_TINT, EDGE, GREY, INK, QUIET, TINT
from workbench.display.names import shorten
from workbench.graph.graph import Graph
from workbench.graphview.drawing import (
    CHARACTER,
    FONT_SIZE,
    PADDING,
    Drawing,
    Line,
    arrowheads,
    overview,
    placed_texts,
)
from workbench.graphview.geometry import Layout, Point, Rectangle

_BOXES, _MOST_LISTED = 14, 6
_BORDER, _GAP, _LINE, _WIDEST = 4, 36, 18, 1100


def model_svg(graph: Graph) -> str:
    drawing, layout = overview(graph, _BOXES)
    root = Element("svg", xmlns="http://www.w3.org/2000/svg")
    font = f"{FONT_SIZE}px Menlo, Consolas, 'DejaVu Sans Mono', monospace"
    facts = _add(root, "g", transform=f"translate({_BORDER} {_BORDER})", style=f"font: {font}")
    left, bottom = _draw_facts(facts, list(_facts(graph)))
    _draw_graph(_add(facts, "g", transform=f"translate({left + _GAP:g} 0)"), drawing, layout)
    width = round(left + _GAP + layout.size[0]) + 2 * _BORDER
    height = round(max(bottom, layout.size[1])) + 2 * _BORDER
    scale = min(_WIDEST / width, 1)
    root.attrib.update(width=f"{width * scale:.0f}", height=f"{height * scale:.0f}")
    root.set("viewBox", f"0 0 {width} {height}")
    return tostring(root, encoding="unicode")


def _facts(graph: Graph) -> Iterator[tuple[Line, list[Line]]]:
    """Headings, each with the lines below it."""
    for title, side in (("Inputs", graph.inputs), ("Outputs", graph.outputs)):
        yield (title, ""), _first([(name, str(declared)) for name, declared in side.items()])
    operators = Counter(node.op_type for node in graph.nodes).most_common()
    yield ("Nodes", f"{len(graph.nodes):,}"), _first([(op, f"{n:,}") for op, n in operators])
    sizes = Counter[str]()
    for array in graph.parameters.values():
        sizes[str(array.dtype)] += array.nbytes
    for name, weight in graph.quantized_weights.items():
        if name not in graph.parameters:
            sizes[weight.code_type] += weight.codes.nbytes
    count = graph.parameter_count
    stored = [
        (dtype, f"{n / 1e6:,.1f} MB" if n > 1e5 else f"{n:,} bytes") for dtype, n in sizes.items()
    ]
    yield ("Parameters", f"{count:,}"), _first(stored)


def _first(lines: list[Line]) -> list[Line]:
    if len(lines) > _MOST_LISTED:
        lines = [*lines[: _MOST_LISTED - 1], (f"and {len(lines) - _MOST_LISTED + 1:,} more", "")]
    return [(shorten(left), shorten(right, 60)) for left, right in lines]


def _draw_facts(parent: Element, facts: list[tuple[Line, list[Line]]]) -> Point:
    longest = max(len("".join(line)) for heading, lines in facts for line in [heading, *lines])
    width = round((longest + 3) * CHARACTER) + 2 * PADDING
    height = sum(_LINE * (len(lines) + 1) + PADDING for _, lines in facts) + PADDING
    _rectangle(parent, Rectangle(0, 0, width, height), 5, fill=TINT)
    y = PADDING + _LINE / 2
    for heading, lines in facts:
        for index, (left, right) in enumerate([heading, *lines]):
            _text(parent, left, (PADDING, y), "start", INK, bold=not index)
            _text(parent, right, (width - PADDING, y), "end", QUIET if index else INK)
            y += _LINE
        y += PADDING
    return width, height


def _draw_graph(parent: Element, drawing: Drawing, layout: Layout) -> None:
    for frame in layout.frames:
        _rectangle(parent, frame, 8, fill=GREY, fill_opacity=0.08)
    for (start, *rest), head in zip(
        (r.curve for r in layout.routes), arrowheads(layout), strict=True
    ):
        _add(parent, "path", d=f"M{_points([start])} C{_points(rest)}", fill="none", stroke=GREY)
        _add(parent, "polygon", points=_points(head), fill=GREY)
    for box, place in zip(drawing.boxes, layout.boxes, strict=True):
        fill, stroke = (ALARM_TINT, ALARM) if box.unsupported else (TINT, EDGE)
        dashes = 3 * (box.kind == "stub")
        _rectangle(parent, place, box.radius, stroke, fill=fill, stroke_dasharray=dashes)
    for text in placed_texts(drawing, layout):
        colour = GREY if not text.boxed else QUIET if text.anchor == "end" else INK
        _text(
            parent,
            text.text,
            text.at,
            text.anchor,
            ALARM if text.alarming else colour,
            bold=text.bold,
        )


def _add(parent: Element, tag: str, **attributes: object) -> Element:
    named = {name.replace("_", "-"): value for name, value in attributes.items()}
    texts = {name: f"{x:g}" if isinstance(x, float) else str(x) for name, x in named.items()}
    return SubElement(parent, tag, texts)


def _rectangle(
    parent: Element, place: Rectangle, radius: float, stroke: str = EDGE, **looks: object
) -> None:
    _add(parent, "rect", **place._asdict(), rx=radius, stroke=stroke, **looks)


def _text(
    parent: Element, text: str, at: Point, anchor: str, colour: str, bold: bool = False
) -> None:
    if text:
        looks = {"text_anchor": anchor, "fill": colour} | ({"font_weight": "bold"} if bold else {})
        _add(parent, "text", x=at[0], y=at[1] + FONT_SIZE * 0.35, **looks).text = text


def _points(points: list[Point]) -> str:
    return " ".join(f"{x:g},{y:g}" for x, y in points)
