"""Has Graphviz place boxes and arrows.

It works in a process of its own, since it holds the GIL, can take minutes and can crash.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import closing
from pathlib import Path
from typing import Any

from workbench.errors import ModelError
from workbench.graphview.column import in_a_column, is_chain
from workbench.graphview.geometry import FRAME_MARGIN, Layout, Point, Rectangle, Route, Sketch
from workbench.graphview.sections import Section, joined, sections_of

_POINTS_PER_INCH = 72
_WORKER = Path(__file__).with_name("layout_worker.py")
_SECONDS = 15.0
_MANY_BOXES = 300


class Graphviz:
    """A layout on its way."""

    def __init__(self, sketch: Sketch, *, seconds: float = _SECONDS) -> None:
        self._sketch, self._seconds, self._started = sketch, seconds, time.monotonic()
        self._sections = sections_of(sketch)
        try:
            with tempfile.TemporaryFile() as dot:  # a pipe would make us wait for the reader
                dot.write(json.dumps([_dot(sketch, each) for each in self._sections]).encode())
                dot.seek(0)
                self._process = subprocess.Popen(
                    # Without the site module, which takes longer than most layouts do.
                    [sys.executable, "-I", "-S", _WORKER, *map(str, sys.path)],
                    stdin=dot,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                )
        except OSError as error:
            raise ModelError(f"Graphviz could not be started ({error}).") from None

    @property
    def age(self) -> float:
        return time.monotonic() - self._started

    def wait(self, seconds: float) -> Layout | None:
        """None if it is not ready by then."""
        try:
            output, errors = self._process.communicate(timeout=seconds)
        except subprocess.TimeoutExpired:
            if self.age < self._seconds:
                return None
            raise ModelError(f"Graphviz took over {self._seconds:g} s.") from None
        if status := self._process.returncode:
            reason = errors.decode(errors="replace").strip().rpartition("\n")[2]
            raise ModelError(f"Graphviz failed ({reason or f'exit status {status}'}).")
        try:
            placed = zip(json.loads(output), self._sections, strict=True)
            return joined(self._sections, [_layout(at, self._sketch, each) for at, each in placed])
        except (ValueError, LookupError, AttributeError):
            raise ModelError("Graphviz left a part of the graph without a place.") from None

    def close(self) -> None:
        with self._process:
            self._process.kill()


def lay_out(sketch: Sketch, *, seconds: float = _SECONDS) -> Layout:
    """By Graphviz, or else in a column."""
    try:
        if not is_chain(sketch):
            with closing(Graphviz(sketch, seconds=seconds)) as graphviz:
                return graphviz.wait(seconds) or in_a_column(sketch)
    except ModelError:
        pass
    return in_a_column(sketch)


def _dot(sketch: Sketch, section: Section) -> str:
    members: defaultdict[int | None, list[str]] = defaultdict(list)
    for index in section.boxes:
        (width, height), frame = sketch.boxes[index]
        size = f"width={width / _POINTS_PER_INCH:f}, height={height / _POINTS_PER_INCH:f}"
        members[frame].append(f"{index} [{size}]")
    for index in reversed(section.frames):
        size, frame = _blank(*sketch.frames[index].size), sketch.frames[index].frame
        inside = "\n".join(members[index])
        members[frame].append(f"subgraph cluster{index} {{ label={size}\n{inside} }}")
    lines = [
        f"graph [ranksep=0.2, nodesep=0.25, labeljust=l, margin={FRAME_MARGIN}]",
        "graph [nslimit=1, mclimit=0.3]" if len(section.boxes) > _MANY_BOXES else "",
        'node [shape=box, fixedsize=true, label=""]',
        "edge [arrowsize=0.6]",
        *members[None],
    ]
    for index in section.links:
        source, target, width = sketch.links[index]
        lines.append(f"{source} -> {target} [id={index}, label={_blank(width, 14)}]")
    for rank, waist in (("source", section.top), ("sink", section.bottom)):
        lines.append("" if waist is None else f"{{ rank={rank}; {waist} }}")
    return "digraph {\n" + "\n".join(lines) + "\n}"


def _blank(width: float, height: float) -> str:
    """A label of that size. It has no text, so no font is loaded."""
    return (
        f'<<table border="0" width="{width:.0f}" height="{height:.0f}"><tr><td></td></tr></table>>'
    )


def _layout(placed: dict[str, Any], sketch: Sketch, section: Section) -> Layout:
    *_, width, height = map(float, placed["bounds"].split(","))

    def point(text: str) -> Point:
        x, y = text.removeprefix("e,").split(",")
        return round(float(x), 1), round(height - float(y), 1)

    def box(centre: str, size: Point) -> Rectangle:
        x, y = point(centre)
        return Rectangle(x - size[0] / 2, y - size[1] / 2, *size)

    def route(path: str, label: str) -> Route:
        tip, *curve = map(point, path.split())
        return Route(curve, tip, point(label))

    def frame(bounds: str) -> Rectangle:
        left, bottom, right, top = map(float, bounds.split(","))
        return Rectangle(left, height - top, right - left, top - bottom)

    return Layout(
        (width, height),
        [box(placed["boxes"][str(index)], sketch.boxes[index].size) for index in section.boxes],
        [route(*placed["links"][str(index)]) for index in section.links],
        [frame(placed["frames"][f"cluster{index}"]) for index in section.frames],
    )
