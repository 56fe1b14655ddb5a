"""A timeline's branches, as seen from where its session stands. Nothing here waits for a step."""

from typing import NamedTuple

from workbench.training.branches import Branch, ancestry
from workbench.training.timeline import Timeline

MAX_LANES = 8


class Lane(NamedTuple):
    branch: Branch
    number: int
    """Its place among all branches, by which it keeps its colour."""
    shared: int
    """Up to this step, the branch is the session's own history."""
    followed: bool
    """Whether the session's history runs through it at all."""

    @property
    def departs(self) -> bool:
        """Whether it has steps that are not the session's."""
        return self.shared < self.branch.last_step


def lanes(timeline: Timeline | None, most: int | None = MAX_LANES) -> list[Lane]:
    """The branch that is followed, those that lead to the session, and then the newest."""
    if timeline is None:
        return []
    left_at = ancestry(timeline._standing_on(), len(timeline._trainer.state.losses))
    followed, branches = timeline.branch, timeline.branches
    chosen = list(dict.fromkeys([followed, *left_at, *reversed(branches)]))[:most]
    return [
        Lane(branch, number, max(left_at.get(branch, 0), branch.first_step), branch in left_at)
        for number, branch in enumerate(branches)
        if branch in chosen
    ]
