"""The layout that is always at hand: one box below the other, with longer arrows as arcs."""

from itertools import pairwise

from workbench.graphview.geometry import (
    FRAME_HEADING,
    FRAME_MARGIN,
    Layout,
    Link,
    Rectangle,
    Route,
    Sketch,
)

_GAP, _TIP = 30, 6
_WIDEST_ARC = 120


def is_chain(sketch: Sketch) -> bool:
    """Whether a column is as good as any layout."""
    return [link[:2] for link in sketch.links] == list(pairwise(range(len(sketch.boxes))))


def in_a_column(sketch: Sketch) -> Layout:
    tops, spans, height = _heights(sketch)
    reaches = [box.size[0] / 2 for box in sketch.boxes]  # to either side of the middle
    for link in sketch.links:
        for end in link[:2]:
            reaches[end] = max(reaches[end], link.label_width)
    around = [frame.size[0] / 2 + FRAME_MARGIN for frame in sketch.frames]
    boxes_in = zip(sketch.boxes, reaches, strict=True)
    for box, reach in boxes_in:
        if box.frame is not None:
            around[box.frame] = max(around[box.frame], reach + FRAME_MARGIN)
    for index, (_, outer) in reversed(list(enumerate(sketch.frames))):
        if outer is not None:
            around[outer] = max(around[outer], around[index] + FRAME_MARGIN)
    arcs = any(link.target > link.source + 1 for link in sketch.links)
    reach = max([*reaches, *around], default=0)
    middle = reach + (_WIDEST_ARC if arcs else 0)

    boxes = [
        Rectangle(middle - box.size[0] / 2, top, *box.size)
        for box, top in zip(sketch.boxes, tops, strict=True)
    ]
    frames = [
        Rectangle(middle - half, spans[index][0], 2 * half, spans[index][1] - spans[index][0])
        for index, half in enumerate(around)
    ]
    routes = [_route(link, boxes, middle, reach) for link in sketch.links]
    return Layout((middle + reach, height), boxes, routes, frames)


def _heights(sketch: Sketch) -> tuple[list[float], dict[int, list[float]], float]:
    """The top of each box, the top and bottom of each frame, and the bottom of all."""
    tops: list[float] = []
    spans: dict[int, list[float]] = {}
    y = 0.0
    opened: list[int] = []
    for box in [*sketch.boxes, None]:
        frame, wanted = box and box.frame, list[int]()
        while isinstance(frame, int):
            wanted.insert(0, frame)
            frame = sketch.frames[frame].frame
        while opened != wanted[: len(opened)]:
            spans[opened.pop()].append(y := y + FRAME_MARGIN)
        if box is not None:
            y += _GAP if tops else 0
            for frame in wanted[len(opened) :]:
                spans[frame] = [y]
                y += FRAME_HEADING + FRAME_MARGIN
            tops.append(y)
            opened, y = wanted, y + box.size[1]
    return tops, spans, y


def _route(link: Link, boxes: list[Rectangle], middle: float, reach: float) -> Route:
    source, target = boxes[link.source], boxes[link.target]
    if link.target == link.source + 1:
        start, end = (middle, source.y + source.height), (middle, target.y - _TIP)
        label = (
            middle + link.label_width / 2,
            start[1] + _GAP / 2 + _TIP / 2 * (end[1] - start[1] > _GAP),
        )
        return Route([start, start, end, end], (middle, target.y), label)
    start, end = (source.x, source.y + source.height / 2), (target.x - _TIP, target.y + 12)
    bulge = middle - reach - min(12 * (link.target - link.source), _WIDEST_ARC)
    label = middle + link.label_width / 2, source.y + source.height + _GAP / 2
    return Route([start, (bulge, start[1]), (bulge, end[1]), end], (target.x, end[1]), label)
