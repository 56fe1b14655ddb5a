"""The model's graph. A click on a node selects its parameter."""

from __future__ import annotations

from typing import Any

import traitlets

from workbench.analysis.layout import lay_out
from workbench.analysis.outline import Box, outline
from workbench.graph.graph import Graph
from workbench.graph.types import format_shape
from workbench.widgets.panel import Commands, Content, Panel, script
from workbench.widgets.workspace import Workspace

# In pixels. The text is monospaced, so a box's size is known before a browser has seen it.
_CHARACTER, _PADDING, _HEADING, _ROW = 6.7, 10, 26, 20
_LONGEST_NAME = 24


class GraphPanel(Panel):
    _esm = script("graph.js")

    drawing: traitlets.Dict[str, Any] = traitlets.Dict().tag(sync=True)
    """Apart from `content`, because it is large and never changes."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        with self.showing_errors():
            self.drawing = _draw(workspace.graph)

    def commands(self) -> Commands:
        return {"select": self._workspace.select}

    def describe(self) -> Content:
        return {"selected": self._workspace.selected}


def _draw(graph: Graph) -> Content:
    boxes, arrows = outline(graph)
    lettered = [_letter(box, graph) for box in boxes]
    layout = lay_out(
        [box["size"] for box in lettered],
        [(a.source, a.target, round(len(a.shape) * _CHARACTER) + _PADDING) for a in arrows],
    )
    return {
        "size": layout.size,
        "spacing": {"padding": _PADDING, "heading": _HEADING, "row": _ROW},
        "boxes": [box | {"centre": at} for box, at in zip(lettered, layout.centres, strict=True)],
        "arrows": [
            route._asdict() | {"shape": arrow.shape}
            for arrow, route in zip(arrows, layout.routes, strict=True)
        ],
    }


def _letter(box: Box, graph: Graph) -> Content:
    """Each line of a box has a text on the left and a quieter one on the right."""
    name = _shorten(box.name)
    heading = (box.operator, name) if box.operator else (name, "")
    rows = [
        (_shorten(p.removeprefix(f"{box.name}.")), format_shape(graph.parameters[p].shape))
        for p in box.parameters
    ]
    characters = max(len("  ".join(line).strip()) for line in [heading, *rows])
    return {
        "kind": box.kind,
        "name": box.name,
        "heading": heading,
        "rows": rows,
        "parameters": box.parameters,
        "size": (round(characters * _CHARACTER) + 2 * _PADDING, _HEADING + len(rows) * _ROW),
    }


def _shorten(name: str) -> str:
    """Exporters' names differ at their ends."""
    return name if len(name) <= _LONGEST_NAME else "…" + name[1 - _LONGEST_NAME :]
