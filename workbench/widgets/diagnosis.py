"""Where NaN began, how this model differs from another, and where its time goes."""

from collections.abc import Iterator
from dataclasses import replace

from workbench.analysis.comparison import (
    TOLERANCE,
    Comparison,
    checked_tolerance,
    comparing,
    probe_of,
)
from workbench.analysis.node_profile import profile_of
from workbench.analysis.non_finite import NonFinite, searching
from workbench.analysis.probe import Probe
from workbench.errors import ArgumentError, unknown_name
from workbench.training.diagnosis import Refusal
from workbench.widgets import diagnosis_rows as rows
from workbench.widgets.bundles import script, style
from workbench.widgets.panel import Commands, Content, Drafts, Panel
from workbench.widgets.recovery import recover, way_back

_VIEWS = ("numbers", "compare", "profile")


class DiagnosisPanel(Panel):
    """It measures only when asked, or when a step is refused."""

    _esm, _css = script("diagnosis.js"), style("diagnosis.css")

    def _prepare(self) -> None:
        self._view, self._tolerance = "numbers", TOLERANCE
        self._job: Iterator[object] | None = None
        self._examined: Refusal | None = None
        self._comparison: tuple[Comparison, str] | None = None
        self._results: dict[str, Content] = {}

    def _commands(self) -> Commands:
        return {
            "view": self._show_view,
            "select": self._workspace.select_culprit,
            "stop": lambda: self._begin(None),
            "check": lambda: self._begin(self._checking()),
            "go_back": lambda: recover(self._workspace),
            "slow_down": self._slow_down,
            "compare": self._compare,
            "tolerance": self._set_tolerance,
            "profile": lambda training: self._begin(self._profiling(training)),
        }

    @property
    def _refusal(self) -> Refusal | None:
        session = self._workspace.session
        return session._trainer.refusal if session else None

    def _pulse(self) -> object:
        refusal, workspace = self._refusal, self._workspace
        return id(refusal), refusal and workspace.pulse(), workspace.selection.node

    def _show_view(self, view: str) -> None:
        if view not in _VIEWS:
            raise unknown_name("view", view, _VIEWS)
        self._view = view

    def _begin(self, job: Iterator[object] | None) -> None:
        """It runs while the panel is drawn, so that other commands get through meanwhile."""
        self._job = job

    def _scope(self, what: str) -> str:
        session = self._workspace.session
        return f"{what}, at step {session.step_count:,}" if session else what

    # NaN and infinity

    def _examining(self, refusal: Refusal) -> Iterator[None]:
        for found in searching(self._workspace.probe, refusal.feeds, training=False):
            if found is not None:
                told = {"verdict": None, "harmful": False}  # by the refusal itself
                self._results["numbers"] = rows.of_numbers(found, "The refused batch") | told
            yield None

    def _checking(self) -> Iterator[None]:
        workspace = self._workspace
        if (samples := workspace.samples) is None:
            raise ArgumentError("To look for NaN, give the dashboard data: Workbench(model, data).")
        start, checks = 0, list[NonFinite]()
        scope = self._scope(f"{len(samples):,} samples")
        while start < len(samples) and not any(checks):
            batch = samples.around(start, workspace.batch_size)
            for found in searching(workspace.probe, batch):
                checks += [] if found is None else [found]
                yield None
            first, start = start, start + samples.axes.count(batch)
        if found := checks[-1]:
            scope = self._scope(f"The batch from sample {samples.rows[first]:,} on")
            workspace.select_sample(first)
            workspace.select_culprit(found.node)
        self._results["numbers"] = rows.of_numbers(found or NonFinite.joined(checks), scope)
        workspace.echo = f"wb.analysis.find_non_finite({workspace.subject_code}, bench.batch)"

    def _slow_down(self, rate: float) -> str:
        self._session.learning_rate = rate
        self._workspace.echo = f"bench.session.learning_rate = {rate!r}"
        return f"The learning rate is now {rate:g}."

    def _ways_out(self, refusal: Refusal) -> Content:
        session = self._workspace.session
        if session is None or (refusal.fault and refusal.fault.in_data):
            return {}
        rate = min(refusal.learning_rate, session.learning_rate)
        back = way_back(self._workspace)
        return {"back": back and back["step"], "rate": float(f"{rate / 10:.2g}") or None}

    # Comparing and profiling

    def _compare(self, path: str | None = None) -> None:
        if path is not None and not (path := path.strip()):
            raise ArgumentError("Give the path of the .onnx file to compare with.")
        self._begin(self._comparing(path, None if path is None else probe_of(path)))

    def _comparing(self, path: str | None, other: Probe | None) -> Iterator[None]:
        workspace = self._workspace
        scope = self._scope("This model") + f", against {path or 'its starting parameters'}"
        for found in comparing(workspace.probe, other, workspace.batch, self._tolerance):
            if found:
                self._judge(found, scope)
            yield None
        tolerance = "" if self._tolerance == TOLERANCE else f", tolerance={self._tolerance!r}"
        arguments = f"{workspace.subject_code}, {path!r}, bench.batch{tolerance}"
        workspace.echo = f"wb.analysis.compare({arguments})"

    def _set_tolerance(self, text: str) -> None:
        try:
            number: object = float(text)
        except ValueError:
            number = text
        self._tolerance = checked_tolerance(number)
        if self._comparison:
            self._judge(*self._comparison)

    def _judge(self, comparison: Comparison, scope: str) -> None:
        comparison = replace(comparison, tolerance=self._tolerance)
        self._comparison = comparison, scope
        self._results["compare"] = rows.of_comparison(comparison, scope)
        if first := comparison.first_divergence:
            self._workspace.select_node(first.node)

    def _profiling(self, training: bool) -> Iterator[None]:
        workspace, batch = self._workspace, self._workspace.batch
        count = workspace.graph.batch_axes.count
        what = f"a batch of {count(batch):,}" if batch else "one made-up sample"
        scope = f"A training step on {what}" if training else f"A run on {what}"
        if workspace.moving and not training:
            scope += ", while training took a share of the processor"
        self._results["profile"] = rows.of_profile(
            profile_of(workspace.probe, batch, training), scope
        )
        option = ", training=True" if training else ""
        workspace.echo = f"wb.analysis.profile_nodes({workspace.subject_code}, bench.batch{option})"
        yield None

    # Drawing

    def _describe(self) -> Drafts:
        if (refusal := self._refusal) is not self._examined:
            if refusal:
                self._view, self._job = "numbers", self._examining(refusal)
            self._examined = refusal
            self._results.pop("numbers", None)
        yield self._content()
        if self._job is None:
            return
        self.working = True
        try:
            for _ in self._job:
                yield None
        except Exception:
            self._job = None
            yield self._content()
            raise
        self._job = None
        self._workspace.changed()
        yield self._content()

    def _content(self) -> Content:
        workspace = self._workspace
        content: Content = {
            "view": self._view,
            "busy": self._job is not None,
            "node": workspace.selection.node,
            "trains": workspace.session is not None,
            "has_data": workspace.samples is not None,
            "tolerance": f"{self._tolerance:g}",
            "result": self._results.get(self._view),
        }
        if self._view == "numbers" and (refusal := self._refusal):
            content["refusal"] = rows.of_refusal(refusal) | self._ways_out(refusal)
        return content
