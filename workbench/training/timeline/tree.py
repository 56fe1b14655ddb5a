"""A timeline's branches: which one the session is on, and when a new one begins."""

from collections.abc import Sequence
from itertools import count

from workbench.checkpoints.matching import same_bits, same_masks
from workbench.errors import ArgumentError, unknown_name
from workbench.training.history import Record
from workbench.training.step.trainer import Trainer
from workbench.training.timeline.archive import Archive
from workbench.training.timeline.branches import Branch, Moment, at_end, begins_with


class BranchTree:
    def __init__(self, trainer: Trainer, archive: Archive) -> None:
        self._trainer, self._archive, self._numbers = trainer, archive, count(1)
        self.current = Branch("main", None, 0, trainer.state.record)
        self.branches = [self.current]
        self.rewound_to: tuple[Moment, Sequence[float], int] | None = None
        """With the losses of the state that was restored from it, and its count of writes."""

    def standing_on(self) -> Branch | None:
        """The branch of which the session's history is a beginning. Any thread may ask."""
        losses, rewound = self._trainer.state.losses, self.rewound_to
        if losses is self.current.record.losses:
            return self.current
        if rewound and rewound[1] is losses:
            return rewound[0].branch
        # Restored from elsewhere, but perhaps taken from this run.
        sources = [branch for branch in self.branches if begins_with(branch, losses)]
        ended = [branch for branch in sources if branch.last_step == len(losses)]
        return next(iter(ended[-1:] or sources), None)

    def follow_restore(self) -> None:
        """What first happens after a restore decides whether a branch goes on, or one begins."""
        state, source = self._trainer.state, self.standing_on()
        step, origin = len(state.losses), self.rewound_to and self.rewound_to[0]
        end = next(iter(at_end(source, self._archive.moments)[-1:]), None) if source else None
        if source and source.last_step == step and origin in (None, end):
            self.current, source.record = source, state.record
            if end and origin is None:
                end.borders_change = True
        else:
            self._fork(source, step if source else 0, state.record)
        self.rewound_to = None

    def _fork(self, parent: Branch | None, step: int, record: Record) -> None:
        self.current = Branch(f"branch {next(self._numbers)}", parent, step, record)
        self.branches = [*self.branches, self.current]

    def leave(self, losses: Sequence[float]) -> None:
        """Changes that no step followed become a branch, so that they replace no branch's end."""
        branch, self.rewound_to = self.current, None
        if losses is not branch.record.losses or not (
            last := at_end(branch, self._archive.moments)
        ):
            return
        trained = last[:1] if branch.last_step > branch.first_step else []
        if ends := [moment for moment in last if moment.was_end] or trained:
            end, later = ends[-1], last[last.index(ends[-1]) + 1 :]
            if later and later[-1].label and not _same_parameters(end, later[-1]):
                changed = later[next(i for i, moment in enumerate(later) if moment.label) :]
                self._fork(branch, branch.last_step, branch.record)
                for moment in changed:
                    moment.branch = self.current
                end = last[-len(changed) - 1]
                branch.record = branch.record._replace(marks=end.bare.marks)
                end.was_end = True
        last[-1].was_end = True

    def named(self, branch: Branch | str) -> Branch:
        for known in self.branches:
            if branch in (known, known.name):
                return known
        raise unknown_name("branch", branch, [known.name for known in self.branches])

    def require_own(self, moment: Moment) -> Moment:
        if moment.branch not in self.branches:
            raise ArgumentError(f"{moment} is not on this timeline. Restore its snapshot().")
        return moment

    def delete_moment(self, moment: Moment) -> None:
        if at_end(moment.branch, self._archive.moments)[-1:] == [moment]:
            raise ArgumentError(f"{moment} is the end of its branch. Delete the branch instead.")
        if self.rewound_to and self.rewound_to[0] is moment:
            raise ArgumentError(f"The session stands at {moment}. Go to another moment first.")
        self._archive.remove([moment])

    def delete_branch(self, branch: Branch) -> None:
        if (standing := self.standing_on()) is branch or len(self.branches) == 1:
            raise ArgumentError(
                f"The session stands on {branch.name!r}. Go to another branch first, with rewind."
            )
        for child in self.branches:
            if child.parent is branch:
                child.parent, child.first_step = branch.parent, branch.first_step
        self.branches = [other for other in self.branches if other is not branch]
        self._archive.remove(
            [moment for moment in self._archive.moments if moment.branch is branch]
        )
        if self.current is branch:
            self.current = standing or self.branches[-1]


def _same_parameters(first: Moment, second: Moment) -> bool:
    ours, theirs = first.copies["parameters"], second.copies["parameters"]
    pairs = ((x.array, theirs[n].array) for n, x in ours.items() if x is not theirs[n])
    return same_masks(first.bare.masks, second.bare.masks) and same_bits(pairs)
