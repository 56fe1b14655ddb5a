"""What shows of a graph at one state of folding: boxes, frames around them, and arrows."""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from workbench.graph.types import format_shape, shape_of
from workbench.graphview.parts import Part
from workbench.graphview.scopes import ScopeTree

# Longer arrows are hard to follow, and make the layout slower by orders of magnitude.
_LONGEST_ARROW = 16
_LONGEST_SIZE = 24


class Box(NamedTuple):
    part: Part
    frame: Part | None
    stub: str | None = None
    """The name of a value that `part` makes far above, if the box stands for a long arrow."""


class Arrow(NamedTuple):
    source: int
    target: int
    label: str


class Outline(NamedTuple):
    """Arrows run from earlier boxes to later ones, and the boxes of a frame are consecutive."""

    boxes: list[Box]
    arrows: list[Arrow]
    frames: list[Part]
    """The groups that are unfolded, outer ones first."""


def outline(tree: ScopeTree, unfolded: Collection[Part]) -> Outline:
    shown = list(tree.visible(unfolded))
    homes = {leaf: part for part in shown for leaf in part.walk()}
    reads: dict[Part, dict[Part, dict[str, str]]] = {part: {} for part in shown}
    for leaf, part in homes.items():
        for source, value in leaf.sources:
            if homes[source] is not part:
                shapes = reads[part].setdefault(homes[source], {})
                shapes[value.name or ""] = shape_label(shape_of(value))

    depths = _depths(reads)
    boxes: list[Box] = []
    arrows: list[Arrow] = []
    places: dict[Part, int] = {}
    for part in shown:
        frame = None if part.parent is tree.root else part.parent
        starts = []
        for source, shapes in reads[part].items():
            (name, shape), *others = shapes.items()
            far = depths[part] - depths[source] > _LONGEST_ARROW
            label = f"{len(shapes)} values" if others else shape
            starts.append((len(boxes) if far else places[source], label))
            if far:
                boxes.append(Box(source, frame, source.name if others else name))
        places[part] = len(boxes)
        arrows += [Arrow(start, len(boxes), label) for start, label in starts]
        boxes.append(Box(part, frame))
    around = {group for part in shown for group in part.ancestors()} - {tree.root}
    return Outline(boxes, arrows, sorted(around, key=lambda group: group.key))


def shape_label(shape: tuple[int | str | None, ...] | None) -> str:
    """Shape inference makes up names for sizes, and exporters write whole formulas."""
    if shape is None:
        return ""
    vague = (
        isinstance(n, str) and (n.startswith("unk__") or len(n) > _LONGEST_SIZE) for n in shape
    )
    return format_shape(
        tuple(None if unsure else n for n, unsure in zip(shape, vague, strict=True))
    )


def _depths(reads: dict[Part, dict[Part, dict[str, str]]]) -> dict[Part, int]:
    """Roughly the rows that Graphviz will choose: what feeds one node lies just above it."""
    depths: dict[Part, int] = {}
    for part, sources in reads.items():
        depths[part] = 1 + max((depths[source] for source in sources), default=0)
    readers = Counter(source for sources in reads.values() for source in sources)
    lowest: dict[Part, int] = {}
    for part, sources in reversed(reads.items()):
        if part in lowest and len(sources) <= readers[part]:
            depths[part] = lowest[part]
        for source in sources:
            lowest[source] = min(lowest.get(source, depths[part]), depths[part] - 1)
    return depths
