"""Cuts a tall sketch at its waists, and joins the sections' layouts again.

Graphviz's time grows faster than the square of the rows, so twenty sections take a fraction of
what the whole would.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from workbench.graphview.geometry import Layout, Point, Rectangle, Route, Sketch

_FEWEST_ROWS = 24


class Section(NamedTuple):
    """Indices into the sketch. A waist is the `bottom` of one section and the `top` of the next."""

    boxes: list[int]
    links: list[int]
    frames: list[int]
    top: int | None
    bottom: int | None


def sections_of(sketch: Sketch) -> list[Section]:
    rows = _rows(sketch)
    spans: dict[int, tuple[int, int]] = {}
    for row, (_, frame) in zip(rows, sketch.boxes, strict=True):
        while frame is not None:
            first, last = spans.get(frame, (row, row))
            spans[frame], frame = (min(first, row), max(last, row)), sketch.frames[frame].frame
    crossed = [(rows[link.source] + 1, rows[link.target] - 1) for link in sketch.links]
    waists = _waists(rows, [*crossed, *spans.values()])

    cuts = [rows[waist] for waist in waists]
    ends: list[int | None] = [None, *waists, None]
    sections = [Section([], [], [], *ends[index : index + 2]) for index in range(len(waists) + 1)]
    for index, row in enumerate(rows):
        sections[bisect_left(cuts, row)].boxes.append(index)
    for section, waist in zip(sections[1:], waists, strict=True):
        section.boxes.insert(0, waist)
    for index, link in enumerate(sketch.links):
        sections[bisect_left(cuts, rows[link.target])].links.append(index)
    for index, (first, _) in sorted(spans.items()):
        sections[bisect_left(cuts, first)].frames.append(index)
    return sections


def joined(sections: Sequence[Section], layouts: Sequence[Layout]) -> Layout:
    """Each is moved so that its top box lies on the bottom box of the one before."""
    shifts = [(0.0, 0.0)]
    for before, above, below in zip(sections, layouts, layouts[1:], strict=False):
        assert before.bottom is not None
        waist, (x, y) = above.boxes[before.boxes.index(before.bottom)], shifts[-1]
        shifts.append((x + waist.x - below.boxes[0].x, y + waist.y - below.boxes[0].y))
    left = min(x for x, _ in shifts)

    boxes: dict[int, Rectangle] = {}
    routes: dict[int, Route] = {}
    frames: dict[int, Rectangle] = {}
    width = height = 0.0
    for section, layout, (x, y) in zip(sections, layouts, shifts, strict=True):
        moved = _moved(layout, x - left, y)
        boxes.update(zip(section.boxes, moved.boxes, strict=True))
        routes.update(zip(section.links, moved.routes, strict=True))
        frames.update(zip(section.frames, moved.frames, strict=True))
        width, height = max(width, moved.size[0]), moved.size[1]
    return Layout(
        (width, height),
        [boxes[index] for index in sorted(boxes)],
        [routes[index] for index in sorted(routes)],
        [frames[index] for index in sorted(frames)],
    )


def _rows(sketch: Sketch) -> list[int]:
    """Each box as low as its readers allow."""
    rows = [0] * len(sketch.boxes)
    for source, target, _ in sorted(sketch.links):
        rows[target] = max(rows[target], rows[source] + 1)
    lowered: dict[int, int] = {}
    for source, target, _ in sorted(sketch.links, reverse=True):
        row = lowered.get(target, rows[target]) - 1
        lowered[source] = min(lowered.get(source, row), row)
    return [lowered.get(index, row) for index, row in enumerate(rows)]


def _waists(rows: list[int], taken: list[tuple[int, int]]) -> list[int]:
    """Boxes that have a row to themselves, outside the `taken` stretches, and not too close."""
    changes, crowds = Counter[int](), Counter(rows)
    for first, last in taken:
        changes[first] += 1
        changes[last + 1] -= 1
    passing = list(accumulate(changes[row] for row in range(max(rows, default=0) + 1)))
    waists, latest = [], 0
    for row, index in sorted((row, index) for index, row in enumerate(rows)):
        if (
            crowds[row] == 1
            and not passing[row]
            and latest + _FEWEST_ROWS <= row < len(passing) - 1
        ):
            waists.append(index)
            latest = row
    return waists


def _moved(layout: Layout, across: float, down: float) -> Layout:
    def point(at: Point) -> Point:
        return round(at[0] + across, 1), round(at[1] + down, 1)

    def rectangles(all_: list[Rectangle]) -> list[Rectangle]:
        return [Rectangle(*point((x, y)), width, height) for x, y, width, height in all_]

    routes = [Route([*map(point, r.curve)], point(r.tip), point(r.label)) for r in layout.routes]
    return Layout(point(layout.size), rectangles(layout.boxes), routes, rectangles(layout.frames))
