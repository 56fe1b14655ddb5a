"""A lane for each branch and a dot for each moment, to go back in time."""

import time
from typing import cast

from workbench.analysis.runs.lanes import Lane, lanes
from workbench.limits import format_bytes
from workbench.training.settings import number
from workbench.training.timeline.branches import Moment, leading_to
from workbench.training.timeline.recorder import Recorder
from workbench.training.timeline.timeline import Timeline, recorder_behind
from workbench.widgets.shared.bundles import script, style
from workbench.widgets.shared.panel import Commands, Content, Panel
from workbench.widgets.shared.typed import typed_number
from workbench.widgets.shared.workspace import Workspace

_MIB = 1 << 20
_MAX_LISTED = 200
_BEAT = 1.0  # seconds; a browser without a GPU takes some 30 ms to paint a noisy curve


class TimelinePanel(Panel):
    """Starts the session's `Timeline`, and rewinds it. Training then goes on as a branch."""

    _esm, _css = script("timeline/timeline.js"), style("timeline/timeline.css")

    def _prepare(self) -> None:
        if self._workspace.session:
            Timeline(self._workspace.session)

    @property
    def _timeline(self) -> Timeline:
        return Timeline(self._session)

    @property
    def _recorder(self) -> Recorder:
        return recorder_behind(self._timeline)

    # Commands

    def _commands(self) -> Commands:
        return {
            "rewind": self._rewind,
            "move": self._move,
            "keep": self._keep,
            "delete": self._delete,
            "set_budget": self._set_budget,
        }

    def _rewind(self, branch: str, step: int | None = None) -> None:
        """Without a step, to the branch's end."""
        timeline = self._timeline
        chosen, pausing = self._recorder.tree.named(branch), self._workspace.pause()
        moment = timeline.rewind(chosen.last_step if step is None else step, branch=chosen)
        self._workspace.echo = f"{pausing}bench.timeline.rewind({moment.step}, branch={branch!r})"

    def _move(self, by: int) -> None:
        """By so many moments along the current branch, or as far as they go."""
        timeline, pausing = self._timeline, self._workspace.pause()
        with self._trainer.lock:
            here, branch = self._recorder.hold_present(), timeline.branch
            stops = _distinct(leading_to(branch, timeline.moments), here)
            now = self._session.step_count
            place = (
                stops.index(here) if here in stops else sum(m.step < now for m in stops) - (by > 0)
            )
            if stops and (moment := stops[min(max(place + by, 0), len(stops) - 1)]) is not here:
                timeline.rewind(moment)
                self._workspace.echo = pausing + rewinding_to(timeline, moment)

    def _delete(self, branch: str) -> str:
        """The session first goes to the end of the branch that this one grew from, or another."""
        timeline, pausing = self._timeline, self._workspace.pause()
        with self._trainer.lock:
            doomed = self._recorder.tree.named(branch)
            others = [other for other in timeline.branches if other is not doomed]
            if others and self._recorder.tree.standing_on() is doomed:
                self._rewind((doomed.parent or others[-1]).name)
                pausing += f"{self._workspace.echo}; "
            timeline.delete(doomed)
        self._workspace.echo = f"{pausing}bench.timeline.delete({branch!r})"
        return f"Deleted “{branch}”."

    def _keep(self) -> None:
        self._timeline.keep()
        self._workspace.echo = "bench.timeline.keep()"

    def _set_budget(self, text: str) -> None:
        size = number("The budget", typed_number("The budget", text, float, example="256"))
        self._timeline.budget = round(size * _MIB)
        written = f"{size:.0f} << 20" if size.is_integer() else round(size * _MIB)
        self._workspace.echo = f"bench.timeline.budget = {written}"

    # What it shows

    def _version(self) -> object:
        return timeline_version(self._workspace)

    def _describe(self) -> Content:
        session = self._workspace.session
        if session is None:
            return {"obstacle": self._workspace.obstacle}
        if (recorder := self._workspace.recorder) is None:
            return {"obstacle": "The timeline is closed. wb.Timeline(session) starts a new one."}
        timeline = cast(Timeline, recorder.timeline)
        shown, moments = lanes(recorder), recorder.moments
        standing, step = recorder.tree.standing_on(), session.step_count
        names = [branch.name for branch in timeline.branches]
        return {
            **step_axis(self._workspace),
            "lanes": [_describe_lane(lane, moments) for lane in shown],
            "branches": list(dict.fromkeys([*names[-_MAX_LISTED:], timeline.branch.name])),
            "branch": timeline.branch.name,
            "standing": standing and standing.name,
            "step": step,
            "forks": all(lane.departs for lane in shown if lane.branch is standing),
            "moments": len(moments),
            "used": format_bytes(timeline.nbytes),
            "budget": float(f"{timeline.budget / _MIB:.5g}"),
            "on_disk": format_bytes(on_disk) if (on_disk := timeline.disk_bytes) else "",
            "here": recorder.label_here,
        }


def rewinding_to(timeline: Timeline, moment: Moment) -> str:
    """By its step, unless that has several moments."""
    moments, branch = timeline.moments, timeline.branch
    if sum((other.branch, other.step) == (moment.branch, moment.step) for other in moments) > 1:
        return f"bench.timeline.rewind(bench.timeline.moments[{moments.index(moment)}])"
    is_last = [m for m in leading_to(branch, moments) if m.step <= moment.step][-1:] == [moment]
    name = (branch if is_last else moment.branch).name
    return f"bench.timeline.rewind({moment.step}, branch={name!r})"


def _distinct(moments: list[Moment], here: Moment | None) -> list[Moment]:
    """One for each step and each change at it."""
    stops: dict[object, Moment] = {}
    for moment in moments:
        key = moment.step, moment.label and id(moment.past.change)
        stops[key] = stops[key] if here and stops.get(key) is here else moment
    return list(stops.values())


def _describe_lane(lane: Lane, moments: list[Moment]) -> Content:
    branch, last = lane.branch, lane.branch.last_step
    return {
        "name": branch.name,
        "number": lane.number,
        "parent": branch.parent and branch.parent.name,
        "first": branch.first_step,
        "last": last,
        "shared": lane.shared if lane.departs else last,
        "followed": lane.followed,
        "moments": [moment.step for moment in moments if moment.branch is branch],
        "special": [m.step for m in moments if m.branch is branch and (m.kept or m.label)],
        "stops": list(dict.fromkeys(moment.step for moment in leading_to(branch, moments))),
    }


def step_axis(workspace: Workspace) -> Content:
    """What the curves and the timeline need to line up."""
    assert workspace.session
    ends = [lane.branch.last_step for lane in lanes(workspace.recorder)]
    steps = max([workspace.session.step_count, *ends])
    return {"steps": steps, "window": workspace.window, "idle": not (steps or workspace.runner)}


def timeline_version(workspace: Workspace) -> object:
    """During training, the curves and the timeline move on together, and only now and then."""
    if workspace.trainer is None:
        return None
    recorder = workspace.recorder
    settings = (
        workspace.window,
        recorder and (recorder.tree.current, recorder.archive.budget, len(recorder.tree.branches)),
    )
    if workspace.moving:
        return settings, workspace.trainer.state.marks, time.monotonic() // _BEAT
    # Nothing here may keep a snapshot alive that the timeline has let go.
    moments = recorder and [(m.branch, m.step, m.kept) for m in recorder.moments]
    rewound = recorder.tree.rewound_to if recorder else None
    return settings, workspace.version(), moments, rewound and id(rewound[0])
