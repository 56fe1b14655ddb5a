"""The model's graph: it folds, is searched and coloured, and a click selects a node."""

from __future__ import annotations

import json
from functools import cached_property

import traitlets

from workbench.analysis.nodes.measures import MEASURES, Meter, NodeMeasures, shade
from workbench.display.names import shorten
from workbench.errors import ArgumentError
from workbench.graphview.drawing import FOLD_MARK, HEADING, PADDING, ROW, arrowheads
from workbench.graphview.parts import Part
from workbench.graphview.scopes import ScopeTree
from workbench.widgets.graph.folding import Folding, Picture
from workbench.widgets.shared.bundles import script, style
from workbench.widgets.shared.panel import Commands, Content, Drafts, Panel

_LONGEST_TITLE = 200


class GraphPanel(Panel):
    """The graph, with shapes on its edges. Takes what `Workbench` takes, or a `Workbench`."""

    _esm, _css = script("graph/graph.js"), style("graph/graph.css")

    drawing = traitlets.Unicode().tag(sync=True)
    """Apart from `content`, because it is large and changes only with the folding. It is JSON
    already, since ipywidgets would walk through a dict of this size several times."""

    def _prepare(self) -> None:
        self._meter = Meter(self._workspace.probe)
        self._colour, self._query = "", ""
        self._measures: NodeMeasures | None = None
        self._measured: object = None
        self._matches: list[Part] = []
        self._visited = False  # any match; the first step goes to the selected node, if it is one
        self._seen = self._workspace.selection
        self._reveals, self._drawn = 0, -1

    @cached_property
    def _folding(self) -> Folding:
        folding = Folding(ScopeTree(self._workspace.probe.declared))
        self._closing.callback(folding.close)
        return folding

    # Commands

    def _commands(self) -> Commands:
        return {
            "select": self._select,
            "toggle": lambda key: self._folding.toggle(self._folding.tree.parts[key]),
            "unfold_all": self._folding.unfold_all,
            "fold_all": self._folding.fold_all,
            "search": self._search,
            "next": self._next,
            "colour": self._set_colour,
        }

    def _select(self, key: int, parameter: str | None = None) -> None:
        workspace, part = self._workspace, self._folding.tree.parts[key]
        if part.kind == "body":
            part = part.children[-1]
        weights = part.parameters.keys() & workspace.graph.weight_shapes.keys()
        if parameter is not None and parameter in weights:
            workspace.select_parameter(parameter)
        self._choose(part)
        if parameter is not None and not part.inner:
            workspace.select_value(parameter, part.owner)
        if not (workspace.page == "Parameters" and weights and parameter in (None, *weights)):
            workspace.show("Node")
        self._seen = workspace.selection  # the user is looking at it already

    def _choose(self, part: Part) -> None:
        if part.children:
            raise ArgumentError(f"{part.name!r} is no node.")
        if part.owner is None:
            self._workspace.select_value(part.name)
        else:
            self._workspace.select_node(part.owner, part if part.inner and part.node else None)

    def _search(self, text: str) -> None:
        self._query, self._matches = text, self._folding.tree.search(text)
        self._visited = False

    def _next(self, step: int) -> None:
        if not (matches := self._matches):
            return
        current = self._selected()
        place = (
            matches.index(current) + step * self._visited if current in matches else min(step, 0)
        )
        self._visited = True
        self._choose(matches[place % len(matches)])

    def _set_colour(self, measure: str) -> None:
        workspace = self._workspace
        if measure and measure not in self._offered():
            raise ArgumentError(f"The nodes cannot be coloured by {measure!r} here.")
        self._colour = measure
        arguments = [workspace.subject_code, *([repr(measure)] if measure else [])]
        if measure not in ("", "parameters") and workspace.samples:
            arguments.append("bench.sample")
        workspace.echo = f"wb.plots.model_graph({', '.join(arguments)})"

    # What to show

    def _follow_selection(self) -> None:
        """Choosing the same node again reveals it again. Choosing a sample moves nothing."""
        seen, self._seen = self._seen, (now := self._workspace.selection)
        only_the_sample = now.sample != seen.sample and now.node == seen.node
        if now is not seen and not only_the_sample and (part := self._selected()):
            self._folding.reveal(part)
            self._reveals += 1

    def _selected(self) -> Part | None:
        selection, tree = self._workspace.selection, self._folding.tree
        if selection.node is None:
            return tree.by_value.get(selection.value or "")
        return selection.inner or tree.by_node.get(selection.node)

    def _offered(self) -> list[str]:
        workspace = self._workspace
        runs = workspace.blocked.isdisjoint(workspace.graph.ir.graph.outputs)
        needs = {
            "time": runs,
            "flops": runs,
            "activations": workspace.samples,
            "gradients": workspace.samples and workspace.session,
        }
        return [measure for measure in MEASURES if needs.get(measure, True)]

    def _basis(self) -> object:
        """What the colours depend on. Times are taken anew once training no longer slows them."""
        workspace = self._workspace
        if self._colour in ("", "parameters"):
            return self._colour
        news = {"flops": None, "time": workspace.moving}.get(
            self._colour, workspace.probe.results_version
        )
        return self._colour, workspace.selection.sample, news

    def _version(self) -> object:
        selection = self._workspace.selection
        return selection, id(selection), self._basis()

    def _describe(self) -> Drafts:
        self._follow_selection()
        shown = None
        for picture in self._folding.pictures():
            self.working = picture is None
            yield None if picture is None else self._show(shown := picture)
        if shown and self._measured != (basis := self._basis()):
            self.working = self._measures is None or self._measures.measure != self._colour
            measuring = self._measuring(shown, basis)
            runs = self._colour not in ("", "parameters", "flops")
            yield from self._workspace.probe.steadily(measuring) if runs else measuring

    def _measuring(self, picture: Picture, basis: object) -> Drafts:
        colour, workspace = self._colour, self._workspace
        self._measures = self._meter.measure(colour, workspace.sample()) if colour else None
        self._measured = basis
        yield self._show(picture)

    def _show(self, picture: Picture) -> Content:
        if self._drawn != picture.number:
            self.drawing, self._drawn = json.dumps(_geometry(picture)), picture.number
        folding, selected, measures = self._folding, self._selected(), self._measures
        legend = None
        if measures is not None and measures.measure == self._colour:
            legend = shade(picture.drawing.outline.boxes, measures)._asdict()
            legend |= {
                "levels": [round(x, 2) for x in legend["levels"]],
                "caption": measures.caption,
            }
        return {
            "number": picture.number,
            "remark": picture.remark,
            "selected": selected and folding.shown_as(selected).key,
            "parameter": self._workspace.selection.value or self._workspace.selection.parameter,
            "reveals": self._reveals,
            "query": self._query,
            "found": len(self._matches),
            "match": self._matches.index(selected) + 1 if selected in self._matches else 0,
            "matches": sorted({folding.shown_as(part).key for part in self._matches}),
            "folds": any(part.children for part in folding.tree.root.children),
            "colour": self._colour,
            "colours": [("", "No colour"), *((m, MEASURES[m].title) for m in self._offered())],
            "legend": legend,
        }


def _geometry(picture: Picture) -> Content:
    number, drawing, layout, _ = picture
    boxes, arrows, frames = drawing.outline

    def facts(part: Part) -> Content:
        parent = part.parent if part.parent and part.parent.parent else None
        return {
            "key": part.key,
            "name": shorten(part.name, _LONGEST_TITLE),
            "parent": parent and parent.key,
        }

    return {
        "number": number,
        "size": layout.size,
        "spacing": {"padding": PADDING, "heading": HEADING, "row": ROW, "mark": FOLD_MARK},
        "boxes": [
            facts(box.part)
            | {"kind": text.kind, "lines": text.lines, "parameters": text.parameters}
            | {"place": place, "radius": text.radius, "unsupported": text.unsupported}
            for box, text, place in zip(boxes, drawing.boxes, layout.boxes, strict=True)
        ],
        "frames": [
            facts(group) | {"heading": heading, "place": place}
            for group, heading, place in zip(frames, drawing.frames, layout.frames, strict=True)
        ],
        "arrows": [
            {"ends": arrow[:2], "curve": route.curve, "head": head, "text": text, "at": route.label}
            for arrow, text, route, head in zip(
                arrows, drawing.labels, layout.routes, arrowheads(layout), strict=True
            )
        ],
    }
