"""A lane for each branch and a dot for each moment, to go back in time."""

import time

from workbench.analysis.lanes import Lane, lanes
from workbench.limits import format_bytes
from workbench.training.branches import Moment, leading_to
from workbench.training.settings import number
from workbench.training.timeline import Timeline, timeline_of
from workbench.widgets.bundles import script, style
from workbench.widgets.panel import Commands, Content, Panel
from workbench.widgets.typed import typed_number
from workbench.widgets.workspace import Workspace

_MIB = 1 << 20
_MAX_LISTED = 200
_BEAT = 1.0  # seconds; a browser without a GPU takes some 30 ms to paint a noisy curve


class TimelinePanel(Panel):
    """Starts the session's `Timeline`, and rewinds it. Training then goes on as a branch."""

    _esm, _css = script("timeline.js"), style("timeline.css")

    def _prepare(self) -> None:
        if self._workspace.session:
            Timeline(self._workspace.session)

    @property
    def _timeline(self) -> Timeline:
        return Timeline(self._session)

    # Commands

    def _commands(self) -> Commands:
        return {
            "rewind": self._rewind,
            "move": self._move,
            "keep": self._keep,
            "set_budget": self._set_budget,
        }

    def _rewind(self, branch: str, step: int | None = None) -> None:
        """Without a step, to the branch's end."""
        timeline = self._timeline
        chosen, pausing = timeline._named(branch), self._workspace.pause()
        moment = timeline.rewind(chosen.last_step if step is None else step, branch=chosen)
        self._workspace.echo = f"{pausing}bench.timeline.rewind({moment.step}, branch={branch!r})"

    def _move(self, by: int) -> None:
        """By so many moments along the current branch, or as far as they go."""
        timeline, pausing = self._timeline, self._workspace.pause()
        now = len(timeline._trainer.state.losses)
        stops = _stops(leading_to(timeline.branch, timeline.moments))
        ahead = [s for s in stops if s > now] if by > 0 else [s for s in stops[::-1] if s < now]
        if ahead:
            self._rewind(timeline.branch.name, ahead[: abs(by)][-1])
            self._workspace.echo = pausing + self._workspace.echo

    def _keep(self) -> None:
        self._timeline.keep()
        self._workspace.echo = "bench.timeline.keep()"

    def _set_budget(self, text: str) -> None:
        size = number("The budget", typed_number("The budget", text, float, example="256"))
        self._timeline.budget = round(size * _MIB)
        written = f"{size:.0f} << 20" if size.is_integer() else round(size * _MIB)
        self._workspace.echo = f"bench.timeline.budget = {written}"

    # What it shows

    def _pulse(self) -> object:
        return timeline_pulse(self._workspace)

    def _describe(self) -> Content:
        session = self._workspace.session
        if session is None:
            return {"obstacle": self._workspace.obstacle}
        if (timeline := timeline_of(session)) is None:
            return {"obstacle": "The timeline is closed. wb.Timeline(session) starts a new one."}
        shown, moments = lanes(timeline), timeline.moments
        standing, step = timeline._standing_on(), session.step_count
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
            "shortfall": _shortfall(timeline),
        }


def _stops(moments: list[Moment]) -> list[int]:
    return list(dict.fromkeys(moment.step for moment in moments))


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
        "stops": _stops(leading_to(branch, moments)),
    }


def _shortfall(timeline: Timeline) -> str:
    if (size := timeline._snapshot_size) <= timeline.budget:
        return ""
    return (
        f"One snapshot takes {format_bytes(size)}, more than the budget, so none is being taken. "
        "Raise the budget to be able to go back."
    )


def step_axis(workspace: Workspace) -> Content:
    """What the curves and the timeline need to line up."""
    assert workspace.session
    ends = [lane.branch.last_step for lane in lanes(timeline_of(workspace.session))]
    steps = max([workspace.session.step_count, *ends])
    return {"steps": steps, "window": workspace.window, "idle": not (steps or workspace.runner)}


def timeline_pulse(workspace: Workspace) -> object:
    """During training, the curves and the timeline move on together, and only now and then."""
    if workspace.session is None:
        return None
    timeline = timeline_of(workspace.session)
    settings = workspace.window, timeline and (timeline.branch, timeline.budget)
    if workspace.moving:
        return settings, workspace.session._trainer.state.marks, time.monotonic() // _BEAT
    # Nothing here may keep a snapshot alive that the timeline has let go.
    moments = timeline and [(moment.branch, moment.step) for moment in timeline.moments]
    rewound = timeline._rewound_to if timeline else None
    return settings, workspace.pulse(), moments, rewound and rewound[0]
