"""Where boxes and arrows go. Graphviz decides, from their sizes: it never sees a name."""

import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from workbench.errors import ModelError

Point = tuple[float, float]

_POINTS_PER_INCH = 72
_WORKER = Path(__file__).with_name("layout_worker.py")


class Route(NamedTuple):
    curve: list[Point]
    """A start, then three points for each cubic Bézier piece."""
    tip: Point
    label: Point | None


class Layout(NamedTuple):
    """In pixels from the top left. Boxes and labels are given by their centres."""

    size: Point
    centres: list[Point]
    routes: list[Route]


def lay_out(
    sizes: Sequence[Point], arrows: Sequence[tuple[int, int, int]], *, seconds: float = 15
) -> Layout:
    """An arrow is the index of its source, that of its target, and its label's width."""
    placed = json.loads(_run_graphviz(_dot(sizes, arrows), seconds))
    *_, width, height = map(float, placed["bounds"].split(","))

    def point(text: str) -> Point:
        x, y = text.removeprefix("e,").split(",")
        return float(x), round(height - float(y), 2)

    def route(path: str, label: str | None) -> Route:
        tip, *curve = map(point, path.split())
        return Route(curve, tip, point(label) if label else None)

    return Layout(
        (width, height),
        [point(placed["boxes"][str(index)]) for index in range(len(sizes))],
        [route(*placed["arrows"][str(index)]) for index in range(len(arrows))],
    )


def _dot(sizes: Sequence[Point], arrows: Sequence[tuple[int, int, int]]) -> str:
    lines = [
        "graph [ranksep=0.2, nodesep=0.25]",
        'node [shape=box, fixedsize=true, label=""]',
        "edge [arrowsize=0.6]",
    ]
    for index, (width, height) in enumerate(sizes):
        lines.append(
            f"{index} [width={width / _POINTS_PER_INCH:f}, height={height / _POINTS_PER_INCH:f}]"
        )
    for index, (source, target, width) in enumerate(arrows):
        blank = f'<<table border="0" width="{width}" height="14"><tr><td></td></tr></table>>'
        lines.append(f"{source} -> {target} [id={index}, label={blank}]")
    return "digraph {\n" + "\n".join(lines) + "\n}"


def _run_graphviz(dot: str, seconds: float) -> str:
    """In a process of its own, since Graphviz holds the GIL, can take minutes and can crash."""
    advice = "model.summary() lists the nodes."
    try:
        done = subprocess.run(
            [sys.executable, "-P", _WORKER],
            input=dot,
            capture_output=True,
            text=True,
            timeout=seconds,
        )
    except subprocess.TimeoutExpired:
        raise ModelError(f"The graph took over {seconds:g} s to lay out. {advice}") from None
    if done.returncode:
        reason = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
        raise ModelError(f"Graphviz could not lay out the graph ({reason}). {advice}")
    return done.stdout
