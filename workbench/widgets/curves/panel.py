"""The live curves of a run and of its other branches."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import traitlets

from workbench.analysis.runs.lanes import Lane, lanes
from workbench.errors import unknown_name
from workbench.training.curves.envelopes import Window, checked_smoothing
from workbench.training.curves.series import (
    LEARNING_RATE,
    LOSS,
    Progress,
    Series,
    is_share,
    title_of,
    value_axis,
)
from workbench.training.history import Record
from workbench.training.step.trainer import trainer_of
from workbench.widgets.shared.bundles import script, style
from workbench.widgets.shared.panel import Commands, Content, Drafts, Panel
from workbench.widgets.timeline.panel import step_axis, timeline_version

_MAX_QUANTITIES, _LABEL_LENGTH = 12, 80


class CurvesPanel(Panel):
    """The loss, the metrics and the learning rate, with a mark for each intervention."""

    _esm, _css = script("curves/curves.js"), style("shared/charts/lines.css", "curves/curves.css")
    _share = 0.01

    backdrop: traitlets.Dict[str, Any] = traitlets.Dict().tag(sync=True)
    """The marks and the other branches, which seldom change and so seldom travel."""

    def _prepare(self) -> None:
        self._quantity, self._smoothing = LOSS, 0.0
        self._log: bool | None = None
        self._progress: dict[tuple[int, Window | None], Progress] = {}
        """By the identity of a record's losses, which a restore replaces, and by window."""
        self._backdrop_of: object = None
        self._behind: list[Series] = []

    # Commands

    def _commands(self) -> Commands:
        return {
            "show": self._show,
            "smooth": self._smooth,
            "set_log": self._set_log,
            "zoom": self._zoom,
            "move": self._move,
        }

    def _show(self, quantity: str) -> None:
        if quantity not in (known := self.content.get("quantities", {})):
            raise unknown_name("curve", quantity, known)
        self._quantity = quantity

    def _smooth(self, smoothing: float) -> None:
        self._smoothing = checked_smoothing(smoothing)

    def _set_log(self, log: bool) -> None:
        self._log = bool(log)

    def _zoom(self, first: float = 0, last: float | None = None) -> None:
        steps = step_axis(self._workspace)["steps"]
        last = steps if last is None else min(last, steps)
        self._workspace.window = Window.around((first + last) / 2, last - first, steps)

    def _move(self, scale: float = 1, shift: float = 0) -> None:
        """Both as shares of what is in view."""
        steps = step_axis(self._workspace)["steps"]
        first, last = self._workspace.window or (0, steps)
        centre, span = (first + last) / 2 + shift * (last - first), scale * (last - first)
        self._workspace.window = Window.around(centre, span, steps)

    def _view_code(self) -> str:
        window = self._workspace.window
        options = {
            "smoothing": self._smoothing or None,
            "log": self._log,
            "steps": window and (*window,),
        }
        given = "".join(f", {name}={x!r}" for name, x in options.items() if x is not None)
        return f"wb.plots.training_curves(bench.session, show={self._quantity!r}{given})"

    # What it shows

    def _version(self) -> object:
        return timeline_version(self._workspace)

    def _describe(self) -> Drafts:
        workspace = self._workspace
        if workspace.session is None:
            yield {"obstacle": workspace.obstacle}
            return
        moving, record = workspace.moving, trainer_of(workspace.session).state.record
        shown, window = lanes(workspace.recorder), workspace.window
        others = {lane: lane.branch.record for lane in shown if lane.departs}
        self._follow([record, *others.values()], window)
        quantities = self._quantities()
        if self._quantity not in quantities:
            self._quantity = LOSS
        self._describe_backdrop(record, others, window)
        own = self._series(record, window)
        content = {
            **step_axis(workspace),
            **_packed(own),
            **value_axis(self._quantity, own, self._behind, window, self._log)._asdict(),
            "step": len(record.losses),
            "quantities": {name: title_of(name) for name in quantities},
            "quantity": self._quantity,
            "share": is_share(self._quantity),
            "smoothing": self._smoothing,
            "now": None,
        }
        field = {LOSS: "loss", "val_accuracy": "accuracy"}.get(self._quantity)
        if moving or not field:
            yield content
        else:
            yield from self._validating(content, lambda score: {"now": getattr(score, field)})

    def _follow(self, records: list[Record], zoomed: Window | None) -> None:
        """Whole curves are kept beside zoomed ones, so that zooming out reads nothing twice."""
        known = self._progress
        self._progress = {
            (key := (id(record.losses), window)): known.get(key) or Progress(record, window)
            for record in records
            for window in (None, zoomed)
        }
        if known and self._progress.keys() - known.keys():
            self._worker.nudge()  # or this frame's cost would be taken for that of every frame

    def _series(self, record: Record, window: Window | None, since: int = 0) -> Series:
        progress = self._progress[id(record.losses), window]
        return progress.series(self._quantity, self._smoothing, since=since)

    def _quantities(self) -> list[str]:
        whole = (each for (_, window), each in self._progress.items() if window is None)
        named = dict.fromkeys(name for each in whole for name in each.quantities()[:-1])
        return [*list(named)[:_MAX_QUANTITIES], LEARNING_RATE]

    def _describe_backdrop(
        self, record: Record, others: Mapping[Lane, Record], window: Window | None
    ) -> None:
        ends = [(lane, len(each.losses)) for lane, each in others.items()]
        basis = ends, record.marks, window, self._quantity, self._smoothing
        if basis == self._backdrop_of:
            return
        self._behind = [self._series(each, window, lane.shared) for lane, each in others.items()]
        self.backdrop = {
            "marks": [(mark.step, mark.label[:_LABEL_LENGTH]) for mark in record.marks],
            "branches": [
                {"name": lane.branch.name, "number": lane.number} | _packed(series)
                for lane, series in zip(others, self._behind, strict=True)
            ],
        }
        self._backdrop_of = basis


def _packed(series: Series) -> Content:
    return {name: points.tobytes() for name, points in series._asdict().items()}
