"""An outline with its lettering and its places: all that a canvas of any kind needs to draw it."""

from collections.abc import Iterator
from math import prod
from typing import Literal, NamedTuple
from unicodedata import east_asian_width

from workbench.display.names import shorten
from workbench.graph.graph import Graph
from workbench.graph.types import dtype_of, format_shape
from workbench.graphview.geometry import FRAME_HEADING, Item, Layout, Link, Point, Sketch
from workbench.graphview.layout import lay_out
from workbench.graphview.outline import Box, Outline, outline
from workbench.graphview.parts import Part
from workbench.graphview.scopes import ScopeTree

# In pixels. The text is monospaced, so a box's size is known before a browser has seen it.
FONT_SIZE, CHARACTER, PADDING, HEADING, ROW = 11, 6.7, 10, 26, 20
FOLD_MARK = 16

_LONGEST_LABEL, _MOST_ROWS = 80, 6
_PREFIXES = ("", "k", "M", "G", "T", "P")

Line = tuple[str, str]
"""A text on the left, and a quieter one on the right."""


class Lettering(NamedTuple):
    kind: str
    """That of the part, or "stub"."""
    lines: list[Line]
    parameters: list[str]
    """Those that the lines after the first are about."""
    size: Point
    unsupported: bool = False
    """Whether it is or holds a node that cannot run. Its last line then says so."""

    @property
    def radius(self) -> float:
        return HEADING / 2 if self.kind in ("input", "output", "stub") else 5


class Text(NamedTuple):
    text: str
    at: Point
    anchor: Literal["start", "middle", "end"]
    boxed: bool = False
    bold: bool = False
    alarming: bool = False


class Drawing:
    def __init__(self, outline: Outline) -> None:
        self.outline = outline
        self.boxes = [_letter(box) for box in outline.boxes]
        self.frames = [_heading(group) for group in outline.frames]
        self.labels = [shorten(arrow.label, _LONGEST_LABEL) for arrow in outline.arrows]

    def sketch(self) -> Sketch:
        boxes, arrows, frames = self.outline
        places: dict[Part | None, int] = {group: index for index, group in enumerate(frames)}
        return Sketch(
            [
                Item(to.size, places.get(box.frame))
                for box, to in zip(boxes, self.boxes, strict=True)
            ],
            [
                Link(*arrow[:2], _width([(label, "")]) - PADDING)
                for arrow, label in zip(arrows, self.labels, strict=True)
            ],
            [
                Item(
                    (_width([heading]) - PADDING + FOLD_MARK, FRAME_HEADING),
                    places.get(group.parent),
                )
                for group, heading in zip(frames, self.frames, strict=True)
            ],
        )


def overview(graph: Graph, boxes: int) -> tuple[Drawing, Layout]:
    """Folded to about that many boxes, for a picture that cannot unfold."""
    tree = ScopeTree(graph, widest=boxes)
    drawing = Drawing(outline(tree, tree.overview(boxes)))
    return drawing, lay_out(drawing.sketch())


def placed_texts(drawing: Drawing, layout: Layout) -> Iterator[Text]:
    for (title, aside), (x, y, _, _) in zip(drawing.frames, layout.frames, strict=True):
        yield Text(f"{title} {aside}".strip(), (x + PADDING, y + HEADING / 2), "start")
    for label, route in zip(drawing.labels, layout.routes, strict=True):
        yield Text(label, route.label, "middle")
    for box, (x, y, width, _) in zip(drawing.boxes, layout.boxes, strict=True):
        for row, (left, right) in enumerate(box.lines):
            middle = y + HEADING / 2 + row * ROW
            bold = not row and box.radius < HEADING / 2
            alarming = box.unsupported and row == len(box.lines) - 1
            yield Text(left, (x + PADDING, middle), "start", True, bold, alarming)
            yield Text(right, (x + width - PADDING, middle), "end", boxed=True)


def arrowheads(layout: Layout) -> list[list[Point]]:
    """A triangle for each route."""
    heads = []
    for (*_, (x, y)), tip, _ in layout.routes:
        across, down = (tip[1] - y) / 2, (x - tip[0]) / 2
        heads.append([tip, (x + across, y + down), (x - across, y - down)])
    return heads


def abbreviated(count: float) -> str:
    """As in 397k and 1.25M."""
    rounded = float(f"{count:.3g}")
    power = min((len(f"{rounded:.0f}") - 1) // 3, len(_PREFIXES) - 1)
    return f"{rounded / 1000**power:g}{_PREFIXES[power]}"


def _letter(box: Box) -> Lettering:
    part, parameters, mark = box.part, [], 0
    if box.stub is not None:
        lines = [(shorten(box.stub), "")]
    elif part.children:
        size = sum(map(prod, part.all_parameters().values()))
        count = len(part.nodes()) - (part.kind == "body")
        values = sum(not each.children for each in part.walk())
        nodes = f"{count:,} node{'s' * (count != 1)}" if count else f"{values:,} values"
        lines = [_heading(part), (nodes, f"{abbreviated(size)} parameters" if size else "")]
        mark = FOLD_MARK
    elif part.value is not None:
        lines = [(shorten(part.name), dtype_of(part.value))]
    else:
        parameters = list(part.parameters)[:_MOST_ROWS]
        rows = [(_own_name(name, part), _weight_type(name, part)) for name in parameters]
        lines = [_heading(part), *rows]
    culprits = part.all_unsupported() if box.stub is None else {}
    if part.node in culprits and not part.children:
        lines.append(("unsupported", ""))
    elif culprits:
        lines.append((f"{len(culprits):,} unsupported inside", ""))
    width = max(_width(lines[:1]) + mark, _width(lines))
    kind = part.kind if box.stub is None else "stub"
    height = HEADING + (len(lines) - 1) * ROW
    return Lettering(kind, lines, parameters, (width, height), bool(culprits))


def _heading(part: Part) -> Line:
    if part.node is None:
        return " … ".join(shorten(_within(end, part)) for end in part.name.split(" … ", 1)), ""
    operator = part.node.op_type
    name = _within(part.name, part).removesuffix(f"/{operator}").strip("/")
    return shorten(operator), "" if name == operator else shorten(name)


def _within(name: str, part: Part) -> str:
    """Without what the frame around it says already."""
    scope = part.parent.name if part.parent else ""
    dotted = name.lstrip("/").replace("/", ".")
    if not scope or not dotted.startswith(f"{scope}.") or dotted[len(scope) + 1 :].isdigit():
        return name
    return name.lstrip("/")[len(scope) + 1 :]


def _own_name(parameter: str, part: Part) -> str:
    """The node says which layer it is, and the last step which of that layer's tensors."""
    steps = [part.aliases.get(name, name).rpartition(".")[2] for name in part.parameters]
    last = part.aliases.get(parameter, parameter).rpartition(".")[2]
    return shorten(last if steps.count(last) == 1 and last[:1].isalpha() else parameter)


def _weight_type(name: str, part: Part) -> str:
    """The usual float32 goes without saying."""
    if name in part.quantized:
        return str(part.quantized[name])
    dtype = next(
        dtype_of(x) for x in (part.node.inputs if part.node else ()) if x and x.name == name
    )
    return f"{dtype} {format_shape(part.parameters[name])}".removeprefix("float32 ")


def _width(lines: list[Line]) -> int:
    text = max(("  ".join(line).strip() for line in lines), key=_columns)
    return round(_columns(text) * CHARACTER) + 2 * PADDING


def _columns(text: str) -> int:
    return len(text) + sum(
        east_asian_width(letter) in "WF" for letter in text if not text.isascii()
    )
