"""A timeline's branches, as seen from where its session stands. Nothing here waits for a step."""

from typing import NamedTuple

from workbench.training.timeline.branches import Branch, ancestry
from workbench.training.timeline.recorder import Recorder

MAX_LANES = 8


class Lane(NamedTuple):
    branch: Branch
    number: int
    """Of its colour, which no other lane has. It follows the branch's place among all, if free."""
    shared: int
    """Up to this step, the branch is the session's own history."""
    followed: bool
    """Whether the session's history runs through it at all."""
    departs: bool
    """Whether it has steps that are not the session's."""


def lanes(recorder: Recorder | None, most: int = MAX_LANES) -> list[Lane]:
    """The current branch, those that lead to the session, and then the newest."""
    if recorder is None:
        return []
    losses, branches = recorder.trainer.state.losses, list(recorder.tree.branches)
    left_at = ancestry(recorder.tree.standing_on(), len(losses))
    chosen = list(dict.fromkeys([recorder.tree.current, *left_at, *reversed(branches)]))[:most]

    def lane(number: int, branch: Branch) -> Lane:
        shared = max(left_at.get(branch, 0), branch.first_step)
        growing = branch.record.losses is losses  # and so perhaps longer than a moment ago
        departs = not growing and shared < branch.last_step
        return Lane(branch, number, shared, branch in left_at, departs)

    places = {branch: place for place, branch in enumerate(branches) if branch in chosen}
    numbers = _distinct([place % most for place in places.values()], most)
    return list(map(lane, numbers, places))


def _distinct(wishes: list[int], most: int) -> list[int]:
    """The first to wish for a number gets it, and the others get one that nobody wishes for."""
    spare = (number for number in range(most) if number not in wishes)
    return [next(spare) if wish in wishes[:i] else wish for i, wish in enumerate(wishes)]
