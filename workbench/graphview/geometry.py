"""What a layout is asked, and what it answers. All is in pixels from the top left."""

from collections.abc import Sequence
from typing import NamedTuple

Point = tuple[float, float]

FRAME_MARGIN, FRAME_HEADING = 8, 20


class Item(NamedTuple):
    """A box, or the heading of a frame."""

    size: Point
    frame: int | None = None
    """The frame that it lies in."""


class Link(NamedTuple):
    source: int
    target: int
    label_width: int


class Sketch(NamedTuple):
    """Ordered as an `Outline` is. It holds sizes, and never a name."""

    boxes: Sequence[Item]
    links: Sequence[Link]
    frames: Sequence[Item] = ()


class Rectangle(NamedTuple):
    x: float
    y: float
    width: float
    height: float


class Route(NamedTuple):
    curve: list[Point]
    """A start, then three points for each cubic Bézier piece."""
    tip: Point
    label: Point
    """Its centre."""


class Layout(NamedTuple):
    size: Point
    boxes: list[Rectangle]
    routes: list[Route]
    frames: list[Rectangle]
