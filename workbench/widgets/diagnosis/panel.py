"""Where NaN began, how this model differs from another, and where its time goes."""

import time
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from workbench.analysis.diagnosis.comparison import (
    TOLERANCE,
    Comparison,
    checked_tolerance,
    comparing,
    probe_of,
)
from workbench.analysis.diagnosis.node_profile import profile_of
from workbench.analysis.diagnosis.non_finite import (
    CheckedSamples,
    NonFinite,
    checking_rows,
    searching,
)
from workbench.analysis.probe import Probe
from workbench.errors import ArgumentError, unknown_name
from workbench.training.step.diagnosis import Refusal
from workbench.training.step.trainer import trainer_of
from workbench.widgets.diagnosis import rows
from workbench.widgets.shared.bundles import script, style
from workbench.widgets.shared.panel import Commands, Content, Drafts, Panel
from workbench.widgets.shared.recovery import recover, way_back

_VIEWS = ("numbers", "compare", "profile")
_REPORT_SECONDS = 0.5


class _Result(NamedTuple):
    content: Content
    version: object
    """Of the parameters that it saw."""
    pages: dict[str, int]


class DiagnosisPanel(Panel):
    """Looks for what is wrong with a run, when asked or when a step is refused."""

    _esm, _css = script("diagnosis/diagnosis.js"), style("diagnosis/diagnosis.css")

    def _prepare(self) -> None:
        self._view, self._tolerance = "numbers", TOLERANCE
        self._job: Iterator[object] | None = None
        self._examined: Refusal | None = None
        self._comparison: tuple[Comparison, str, object] | None = None
        self._results: dict[str, _Result] = {}

    def _commands(self) -> Commands:
        return {
            "view": self._show_view,
            "select": self._workspace.select_culprit,
            "page": self._turn_to,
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
        return trainer_of(session).refusal if session else None

    def _version(self) -> object:
        refusal, workspace = self._refusal, self._workspace
        outdated = [self._is_outdated(result) for result in self._results.values()]
        return id(refusal), refusal and workspace.version(), workspace.selection.node, outdated

    def _is_outdated(self, result: _Result) -> bool:
        session = self._workspace.session  # the probe would give a running job's version
        return session is not None and trainer_of(session).state.version != result.version

    def _keep(self, view: str, content: Content) -> None:
        self._results[view] = _Result(content, self._workspace.probe.version, {})

    def _turn_to(self, part: str, page: int) -> None:
        if result := self._results.get(self._view):
            result.pages[part] = page

    def _show_view(self, view: str) -> None:
        if view not in _VIEWS:
            raise unknown_name("view", view, _VIEWS)
        self._view = view

    def _begin(self, job: Iterator[object] | None) -> None:
        """It runs while the panel is drawn, so that other commands get through meanwhile."""
        self._job = job and self._workspace.probe.steadily(job)

    def _scope(self, what: str) -> str:
        session = self._workspace.session
        return f"{what}, at step {session.step_count:,}" if session else what

    # NaN and infinity

    def _examining(self, refusal: Refusal) -> Iterator[None]:
        for found in searching(self._workspace.probe, refusal.feeds, training=False):
            if found is not None:
                told = {"verdict": None, "harmful": False}  # by the refusal itself
                self._keep("numbers", rows.of_numbers(found, "The refused batch") | told)
            yield None

    def _checking(self) -> Iterator[None]:
        workspace = self._workspace
        if workspace.samples is None:
            raise ArgumentError("To look for NaN, give the dashboard data: Workbench(model, data).")
        sources = {"": workspace.seen}
        if workspace.validation is not None:
            sources = {"validation ": workspace.validation, "training ": workspace.data}
        clean, cleared, at_step = NonFinite([], None), list[str](), self._scope("")
        for kind, data in sources.items():
            if data is None or isinstance(data, Iterator):  # a generator would be used up
                continue
            found, seen = clean, range(0)
            for checked in checking_rows(workspace.probe, data, workspace.batch_size):
                if checked and checked.found:
                    self._blame(checked, kind, at_step, selectable=data is workspace.seen)
                    return
                if checked:
                    found, seen = NonFinite.joined([clean, checked.found]), checked.rows
                    self._clear(
                        found, [*cleared, f"only the first {len(seen):,} {kind}samples"], at_step
                    )
                yield None
            clean = found
            cleared.append(f"all {len(seen):,} {kind}samples")
            self._clear(clean, cleared, at_step)
        self._echo_check("batch")

    def _clear(self, found: NonFinite, covered: list[str], at_step: str) -> None:
        scope = " and ".join(covered)
        content = rows.of_numbers(found, f"{scope.capitalize()}{at_step}")
        if covered[-1].startswith("only"):
            content["verdict"] = f"Not finished. So far: {content['verdict']}"
        self._keep("numbers", content)

    def _blame(self, checked: CheckedSamples, kind: str, at_step: str, *, selectable: bool) -> None:
        workspace, (found, failing) = self._workspace, checked
        scope = f"{kind}sample {failing[0]:,}, the first that fails"
        if len(failing) > 1:
            scope = f"{kind}samples {failing[0]:,} to {failing[-1]:,}, which fail only together"
        self._keep("numbers", rows.of_numbers(found, f"{scope.capitalize()}{at_step}"))
        workspace.select_culprit(found.node)
        samples = workspace.samples if selectable else None
        if samples and (index := samples.include(failing[0])) is not None:
            workspace.select_sample(index)
            self._echo_check("sample" if len(failing) == 1 else "batch")

    def _echo_check(self, feeds: str) -> None:
        workspace = self._workspace
        workspace.echo = f"wb.analysis.find_non_finite({workspace.subject_code}, bench.{feeds})"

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
        pair = self._scope("This model") + f", against {path or 'its starting parameters'}"
        for found in comparing(workspace.probe, other, workspace.batch, self._tolerance):
            if found:
                scope = f"{pair}, on {found.samples:,} sample{'s' * (found.samples != 1)}"
                self._judge(found, scope, workspace.probe.version)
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

    def _judge(self, comparison: Comparison, scope: str, version: object) -> None:
        comparison = replace(comparison, tolerance=self._tolerance)
        self._comparison = comparison, scope, version
        self._results["compare"] = _Result(rows.of_comparison(comparison, scope), version, {})
        if first := comparison.first_divergence:
            self._workspace.select_node(first.node)

    def _profiling(self, training: bool) -> Iterator[None]:
        workspace, batch = self._workspace, self._workspace.batch
        count = workspace.graph.batch_axes.count
        what = f"a batch of {count(batch):,}" if batch else "one made-up sample"
        scope = f"A training step on {what}" if training else f"A run on {what}"
        if workspace.moving and not training:
            scope += ", while training took a share of the processor"
        self._keep("profile", rows.of_profile(profile_of(workspace.probe, batch, training), scope))
        option = ", training=True" if training else ""
        workspace.echo = f"wb.analysis.profile_nodes({workspace.subject_code}, bench.batch{option})"
        yield None

    # Drawing

    def _describe(self) -> Drafts:
        if (refusal := self._refusal) is not self._examined:
            if refusal:
                self._view = "numbers"
                self._begin(self._examining(refusal))
            self._examined = refusal
            self._results.pop("numbers", None)
        yield self._content()
        if self._job is None:
            return
        self.working = True
        try:
            told = time.monotonic()
            for _ in self._job:
                due = time.monotonic() - told > _REPORT_SECONDS
                yield self._content() if due else None
                told = time.monotonic() if due else told
        except Exception:
            self._job = None
            yield self._content()
            raise
        self._job = None
        self._workspace.changed()
        yield self._content()

    def _result(self) -> Content | None:
        if (result := self._results.get(self._view)) is None:
            return None
        content = rows.paged(result.content, result.pages) | {"outdated": self._is_outdated(result)}
        if content["outdated"] and self._view == "numbers":  # one changed value can overturn it
            content |= {"verdict": None, "harmful": False}
        return content

    def _content(self) -> Content:
        workspace = self._workspace
        content: Content = {
            "view": self._view,
            "busy": self._job is not None,
            "node": workspace.selection.node,
            "trains": workspace.session is not None,
            "has_data": workspace.samples is not None,
            "tolerance": f"{self._tolerance:g}",
            "result": self._result(),
        }
        if self._view == "numbers" and (refusal := self._refusal):
            content["refusal"] = rows.of_refusal(refusal) | self._ways_out(refusal)
        return content
