"""The live curves of a sweep's runs, or of the participants in one run."""

from __future__ import annotations

from workbench.analysis.runs.sweeps import Board, RunDigest, standing
from workbench.training.curves.series import LOSS, in_words, is_share, title_of
from workbench.widgets.shared.bundles import script, style
from workbench.widgets.shared.panel import BrowserView, Content

_MAX_ROWS, _MAX_CURVES, _TEXT_LENGTH = 100, 24, 300


class RunsView(BrowserView):
    """Its controls need no kernel, which is busy for as long as there is something to watch."""

    _esm, _css = script("runs/runs.js"), style("shared/charts/lines.css", "runs/runs.css")
    _share = 0.02

    def __init__(self, board: Board) -> None:
        self._board, self._finished = board, False
        super().__init__(moving=lambda: not self._finished)

    def __repr__(self) -> str:
        return f"{self._board.title}: run the notebook to see its curves."

    def finish(self) -> None:
        """The last picture stays, without a thread."""
        self._finished = True
        self._worker.nudge()
        self._settle()
        self._worker.stop()

    def _version(self) -> object:
        return self._board.results_version, self._finished

    def _describe(self) -> Content:
        board = self._board
        metric = board.goal.metric
        with board.lock:
            traces = sorted(board.traces, key=lambda x: standing(x.status, x.metrics, board.goal))
            return {
                "title": board.title,
                "summary": board.summary,
                "done": board.done,
                "final": self._finished,
                "steps": max(trace.steps for trace in traces),
                "metric": None if metric == LOSS else title_of(metric),
                "share": is_share(metric),
                "rows": [self._row(x, i < _MAX_CURVES) for i, x in enumerate(traces[:_MAX_ROWS])],
                "more": max(len(traces) - _MAX_ROWS, 0),
            }

    def _row(self, trace: RunDigest, drawn: bool) -> Content:
        metric, losses = self._board.goal.metric, trace.losses()
        last = trace.metrics[-1] if trace.metrics else {}
        row = {
            "name": trace.name[:_TEXT_LENGTH],
            "details": trace.details[:_TEXT_LENGTH],
            "status": trace.status,
            "note": (trace.message or in_words(last))[:_TEXT_LENGTH],
            "leads": trace.leads,
            "steps": trace.steps,
            "score": last.get(metric),
            "loss": last.get(LOSS, losses[-1, 2] if len(losses) else None),
        }
        if drawn:
            row |= {"losses": losses.tobytes(), "scores": trace.by_epoch(metric).tobytes()}
        return row
