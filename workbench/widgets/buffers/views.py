"""What lies between and around buffers, as the Buffers panel shows it."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from workbench.analysis.buffers import landscape
from workbench.analysis.buffers.differences import LayerDifference, layer_differences
from workbench.analysis.buffers.mixing import ParameterPlane
from workbench.analysis.buffers.named import INITIAL, BufferStore, ParameterSet, title
from workbench.analysis.cancellable import awaiting, set_aside
from workbench.data.owners import graph_of
from workbench.errors import ArgumentError
from workbench.training.step.trainer import trainer_of
from workbench.widgets.echo.panel import as_arguments
from workbench.widgets.shared.charts.meters import meters
from workbench.widgets.shared.panel import Content, Drafts
from workbench.widgets.shared.workspace import Workspace

Work = TypeVar("Work")

_REFINEMENTS = 3, 5, 9, landscape.POINTS
_SECONDS_BETWEEN_DRAFTS = 0.25
NO_DATA = "Give the dashboard data to see losses."


class Comparisons:
    """Each view keeps its work, so that a command or another tab only interrupts it.

    None stands for the current parameters. While they move, a view stays with a copy of them.
    """

    def __init__(self, workspace: Workspace, store: BufferStore) -> None:
        self._workspace, self._store = workspace, store
        self.choices: dict[str, str | None] = {
            "first": INITIAL,
            "second": None,
            "third": INITIAL,
            "centre": None,
        }
        self.share, self.through_three, self.seed = 0.5, False, 0
        self._now: tuple[object, ParameterSet] | None = None
        self._work: dict[str, tuple[tuple[object, ...], Any]] = {}

    def catch_up(self) -> None:
        """Lets go of a copy that the parameters have left behind, and of the work on it."""
        if self._now and self._now[0] != self._workspace.probe.results_version:
            stale, self._now = self._now[1], None
            self._work = {view: work for view, work in self._work.items() if stale not in work[0]}

    def drop_removed(self) -> None:
        if gone := [role for role, n in self.choices.items() if n and n not in self._store.kept]:
            self.choices.update(dict.fromkeys(gone))
            self._work.clear()

    def span(self, through_three: bool) -> None:
        """If the third buffer is one of the first two, the latest other takes its place."""
        self.through_three, ends = through_three, (self.choices["first"], self.choices["second"])
        others = [name for name in self._store.kept if name not in ends]
        if self.choices["third"] in ends and others:
            self.choices["third"] = others[-1]

    def buffer(self, role: str) -> ParameterSet:
        if (name := self.choices[role]) is not None:
            return self._store.find(name)
        self._now = self._now or self._copy()
        return self._now[1]

    @property
    def _corners(self) -> tuple[str, ...]:
        return ("first", "second", "third") if self.through_three else ("centre",)

    def code(self, view: str) -> str:
        """The line of Python that gives a view. It is empty if the view lacks data."""
        ends = as_arguments(self.choices["first"], self.choices["second"])
        if view == "difference":
            return f"wb.plots.buffer_difference(bench.session, {ends})"
        if self._workspace.scorer is None:
            return ""
        if view == "blend":
            return f"wb.plots.blend_losses(bench.session, {ends}, bench.data)"
        if view == "landscape":
            seed = {} if self.through_three else {"seed": self.seed}
            plane = as_arguments(through=[self.choices[role] for role in self._corners], **seed)
            return f"wb.plots.loss_landscape(bench.session, bench.data, {plane})"
        return "wb.analysis.buffer_losses(bench.session, bench.data)"

    def _copy(self) -> tuple[object, ParameterSet]:
        return self._workspace.probe.results_version, self._store.find(None)

    def _copying(self, *roles: str, meanwhile: Content) -> Drafts:
        """Which takes a while for a large model, so that a view first shows itself empty."""
        if not self._workspace.moving:
            self.catch_up()
        if self._now is None and any(self.choices[role] is None for role in roles):
            yield meanwhile
            self._now = yield from awaiting(set_aside(self._copy))

    def blend(self) -> Drafts:
        content: Content = {"share": self.share}
        if (scorer := self._workspace.scorer) is None:
            yield content | {"hint": NO_DATA}
            return
        yield from self._copying("first", "second", meanwhile=content | {"points": []})
        ends = self.buffer("first"), self.buffer("second")
        scan = self._resumed(
            "blend", ends, lambda: landscape.scan_between(scorer, *(x.parameters for x in ends))
        )
        line = landscape.line_of(landscape.POINTS)

        def draft() -> Content:
            known = [(*place, *scan.scores[place]) for place in line if place in scan.scores]
            here = scan.scores.get((self.share,))
            return content | self._lag("first", "second") | {"points": known, "here": here}

        coarse_first = [place for points in _REFINEMENTS for place in landscape.line_of(points)]
        yield from _paced(scan.visiting([(self.share,), *coarse_first]), draft)

    def difference(self) -> Drafts:
        yield from self._copying("first", "second", meanwhile=meters([]))
        ends = self.buffer("first"), self.buffer("second")
        graph, rows = graph_of(self._workspace.subject), list[LayerDifference]()
        rows, pending = self._resumed(
            "difference",
            ends,
            lambda: (rows, layer_differences(graph, *(end.parameters for end in ends))),
        )

        def steps() -> Iterator[bool]:
            for row in pending:
                rows.append(row)
                yield True

        def draft() -> Content:
            listed = [(x.layer, x.relative, x.distance, x.largest, x.cosine) for x in rows]
            return meters(listed) | self._lag("first", "second")

        yield from _paced(steps(), draft)

    def landscape(self) -> Drafts:
        session, scorer = self._workspace.session, self._workspace.scorer
        content: Content = {"through_three": self.through_three}
        if session is None or scorer is None:
            yield content | {"hint": NO_DATA}
            return
        roles = self._corners
        yield from self._copying(*roles, meanwhile=content | {"progress": 0})
        corners = [self.buffer(role) for role in roles]

        def begin(seed: int = self.seed) -> tuple[ParameterPlane, landscape.LossScan]:
            plane = landscape.plane_for(trainer_of(session), [x.parameters for x in corners], seed)
            return plane, landscape.LossScan(scorer, plane.at)

        key = *corners, self.seed, *trainer_of(session).state.gradients
        laying = self._resumed("landscape", key, lambda: set_aside(begin))
        if not laying.done():
            yield content | {"progress": 0}  # laying the plane reads all parameters
        try:
            plane, scan = yield from awaiting(laying)
        except ArgumentError as error:  # nothing is wrong while the user still chooses
            yield content | {"hint": str(error)}
            return
        grids = [landscape.grid_of(plane, points) for points in _REFINEMENTS]
        names = [title(self.choices[role]) for role in roles]
        content |= {"across": plane.across, "up": plane.up, **self._lag(*roles)}
        content["places"] = [(n, *place) for n, place in zip(names, plane.places, strict=True)]

        def draft() -> Content:
            done = [grid for grid in grids if all(place in scan.scores for place in grid)]
            losses = [scan.scores[place].loss for place in done[-1]] if done else None
            return content | {"losses": losses, "progress": len(scan.scores) / len(grids[-1])}

        yield from _paced(scan.visiting([place for grid in grids for place in grid]), draft)

    def _resumed(self, view: str, key: tuple[object, ...], begin: Callable[[], Work]) -> Work:
        if view not in self._work or self._work[view][0] != key:
            self._work.pop(view, None)  # before the next takes its memory
            self._work[view] = key, begin()
        work: Work = self._work[view][1]
        return work

    def _lag(self, *roles: str) -> Content:
        """The step of the copy that stands for the current parameters, if they have moved on."""
        if self._now and any(self.choices[role] is None for role in roles):
            moved = self._workspace.moving or self._now[0] != self._workspace.probe.results_version
            return {"copied_at": self._now[1].step if moved else None}
        return {}


def _paced(steps: Iterator[bool], draft: Callable[[], Content]) -> Drafts:
    """A draft before and after the steps, and now and then between them."""
    yield draft()
    shown = time.monotonic()
    for news in steps:
        if due := news and time.monotonic() - shown > _SECONDS_BETWEEN_DRAFTS:
            shown = time.monotonic()
        yield draft() if due else None
    yield draft()
