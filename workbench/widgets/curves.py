"""The live curves of a run and of its other branches."""

from __future__ import annotations

from typing import Any

import traitlets

from workbench.analysis.curves import Window, checked_smoothing
from workbench.analysis.lanes import Lane, lanes
from workbench.analysis.progress import LEARNING_RATE, LOSS, Progress, Series, is_share, title_of
from workbench.errors import unknown_name
from workbench.training.branches import Branch
from workbench.training.history import Record
from workbench.training.timeline import timeline_of
from workbench.widgets.panel import Commands, Content, Drafts, Panel, script, style
from workbench.widgets.timeline import step_axis, timeline_pulse

_MAX_QUANTITIES, _LABEL_LENGTH = 12, 80


class CurvesPanel(Panel):
    """The loss, the metrics and the learning rate, with a mark for each intervention."""

    _esm, _css = script("curves.js"), style("lines.css", "curves.css")
    _share = 0.01

    backdrop: traitlets.Dict[str, Any] = traitlets.Dict().tag(sync=True)
    """The marks and the other branches, which seldom change and so seldom travel."""

    def _prepare(self) -> None:
        self._quantity, self._smoothing, self._log = LOSS, 0.0, False
        self._progress: dict[Branch | None, Progress] = {}
        """None stands for the session's own history."""
        self._backdrop_of: object = None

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
        self._echo()

    def _smooth(self, smoothing: float) -> None:
        self._smoothing = checked_smoothing(smoothing)
        self._echo()

    def _set_log(self, log: bool) -> None:
        self._log = bool(log)
        self._echo()

    def _zoom(self, first: float = 0, last: float | None = None) -> None:
        steps = step_axis(self._workspace)["steps"]
        last = steps if last is None else min(last, steps)
        self._workspace.window = Window.around((first + last) / 2, last - first, steps)
        self._echo()

    def _move(self, scale: float = 1, shift: float = 0) -> None:
        """Both as shares of what is in view."""
        steps = step_axis(self._workspace)["steps"]
        first, last = self._workspace.window or (0, steps)
        centre, span = (first + last) / 2 + shift * (last - first), scale * (last - first)
        self._workspace.window = Window.around(centre, span, steps)
        self._echo()

    def _echo(self) -> None:
        window = self._workspace.window
        options = {"smoothing": self._smoothing, "log": self._log, "steps": window and (*window,)}
        given = "".join(f", {name}={value!r}" for name, value in options.items() if value)
        self._workspace.echo = (
            f"wb.plots.training_curves(bench.session, show={self._quantity!r}{given})"
        )

    # What it shows

    def _pulse(self) -> object:
        return timeline_pulse(self._workspace)

    def _describe(self) -> Drafts:
        workspace = self._workspace
        if workspace.session is None:
            yield {"obstacle": workspace.obstacle}
            return
        moving, record = workspace.moving, workspace.session._trainer.state.record
        others = [lane for lane in lanes(timeline_of(workspace.session)) if lane.departs]
        records = {None: record} | {lane.branch: lane.branch._record for lane in others}
        self._progress = {key: self._following(key, each) for key, each in records.items()}
        quantities = self._quantities()
        if self._quantity not in quantities:
            self._quantity = LOSS
        self._describe_backdrop(record, others)
        content = {
            **step_axis(workspace),
            **_as_bytes(self._progress[None].series(self._quantity, self._smoothing)),
            "step": len(record.losses),
            "quantities": {name: title_of(name) for name in quantities},
            "quantity": self._quantity,
            "share": is_share(self._quantity),
            "smoothing": self._smoothing,
            "log": self._log,
            "now": None,
        }
        field = {LOSS: "loss", "val_accuracy": "accuracy"}.get(self._quantity)
        if moving or not field or workspace.validation is None or workspace.scorer is None:
            yield content
            return
        if workspace.scorer.known is None:
            self.working = True
            yield content
        for score in workspace.scorer.scoring():
            yield score and content | {"now": getattr(score, field)}

    def _following(self, key: Branch | None, record: Record) -> Progress:
        known, window = self._progress.get(key), self._workspace.window
        return known if known and known.follows(record, window) else Progress(record, window)

    def _quantities(self) -> list[str]:
        named = (name for each in self._progress.values() for name in each.quantities()[:-1])
        return [*list(dict.fromkeys(named))[:_MAX_QUANTITIES], LEARNING_RATE]

    def _describe_backdrop(self, record: Record, others: list[Lane]) -> None:
        sources = [(lane, lane.branch.last_step, self._progress[lane.branch]) for lane in others]
        basis = sources, record.marks, self._quantity, self._smoothing
        if basis == self._backdrop_of:
            return
        self.backdrop = {
            "marks": [(mark.step, mark.label[:_LABEL_LENGTH]) for mark in record.marks],
            "branches": [
                {"name": lane.branch.name, "number": lane.number}
                | _as_bytes(progress.series(self._quantity, self._smoothing, since=lane.shared))
                for lane, _, progress in sources
            ],
        }
        self._backdrop_of = basis


def _as_bytes(series: Series) -> Content:
    return {name: points.tobytes() for name, points in series._asdict().items()}
