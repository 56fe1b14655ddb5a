"""Whatever is done to a session, its branches' ends and kept moments come back bit for bit."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule

import workbench as wb
from tests.support import small_batch, small_classifier, state_of
from workbench.analysis import Buffers, Edits

MODEL, DATA = small_classifier(), small_batch(40)
any_index = st.integers(0, 1000)


def learnt(session):
    """Settings that no step has used yet are no work."""
    state = state_of(session)
    return [state[part] for part in ("parameters", "optimizer_state", "losses", "progress")]


class TimeTravel(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.session = wb.TrainingSession(MODEL, optimizer=wb.Adam(lr=0.01))
        self.runner = wb.Runner(self.session, DATA, batch_size=8)
        self.timeline, self.buffers = wb.Timeline(self.session), Buffers(self.session)
        self.edits, self.folder = Edits(self.session), tempfile.TemporaryDirectory()
        self.kept, self.files = {}, []
        self.owed = []
        """The states that were trained or loaded, and then left without a step."""
        self.is_new, self.undone_to = False, []

    def leave(self):
        if self.is_new:
            self.owed.append(learnt(self.session))
        self.is_new, self.undone_to = False, []

    def change(self, call):
        self.leave()
        call()
        self.is_new = True

    @rule(steps=st.integers(1, 25))
    def train(self, steps):
        # An end that is trained on is no end any more.
        self.owed = [state for state in self.owed if state != learnt(self.session)]
        self.runner.step(steps)
        self.is_new, self.undone_to = True, []

    @rule(rate=st.sampled_from([0.001, 0.02]))
    def set_rate(self, rate):
        self.session.learning_rate = rate

    @rule()
    def keep(self):
        self.kept[self.timeline.keep()] = state_of(self.session)

    @rule(index=any_index)
    def rewind_to_moment(self, index):
        self.leave()
        self.timeline.rewind((moments := self.timeline.moments)[index % len(moments)])

    @rule(index=any_index)
    def go_to_end(self, index):
        self.leave()
        branch = (branches := self.timeline.branches)[index % len(branches)]
        self.timeline.rewind(branch.last_step, branch=branch)
        assert self.session.step_count == branch.last_step

    @rule(index=any_index)
    def swap(self, index):
        name = list(self.buffers)[index % len(self.buffers)]
        self.change(lambda: self.buffers.swap_in(name))

    @rule(seed=any_index)
    def edit(self, seed):
        earlier = [*self.undone_to, self.session.get_contiguous_parameters()]
        self.change(lambda: self.edits.add_noise("dense1.*", 0.1, seed=seed))
        self.undone_to = earlier

    @precondition(lambda self: self.undone_to)
    @rule()
    def undo(self):
        *earlier, expected = self.undone_to
        self.change(self.edits.undo)
        np.testing.assert_array_equal(self.session.get_contiguous_parameters(), expected)
        self.undone_to = earlier

    @rule(value=st.floats(-1, 1, width=32))
    def load_buffer(self, value):
        buffer = np.full(self.session.parameters_size(), value)
        self.change(lambda: self.session.load_parameters_buffer(buffer))

    @rule()
    def save(self):
        self.files.append(Path(self.folder.name, str(len(self.files))))
        self.session.save_checkpoint(self.files[-1])

    @precondition(lambda self: self.files)
    @rule(index=any_index)
    def load_checkpoint(self, index):
        self.change(lambda: self.session.load_checkpoint(self.files[index % len(self.files)]))

    @rule(budget=st.sampled_from([0, 3000, 1 << 20]))
    def set_budget(self, budget):
        self.timeline.budget = budget
        assert self.timeline.nbytes <= budget

    @rule(index=any_index)
    def delete_branch(self, index):
        branch = (branches := self.timeline.branches)[index % len(branches)]
        if len(branches) == 1 or self.timeline._recorder.tree.standing_on() is branch:
            with pytest.raises(wb.WorkbenchError, match="stands on"):
                self.timeline.delete(branch)
            return
        gone = [self.learnt_at(m) for m in self.timeline.moments if m.branch is branch]
        self.owed = [state for state in self.owed if state not in gone]
        self.kept = {m: state for m, state in self.kept.items() if m.branch is not branch}
        self.timeline.delete(branch)
        self.undone_to = []

    def learnt_at(self, moment):
        (other := wb.TrainingSession(MODEL)).restore(moment.snapshot())
        return learnt(other)

    def teardown(self):
        self.leave()
        self.timeline.rewind(self.timeline.moments[0])
        held = [self.learnt_at(moment) for moment in self.timeline.moments]
        assert all(state in held for state in self.owed)
        for moment, state in self.kept.items():
            assert moment in self.timeline.moments
            self.timeline.rewind(moment)
            assert state_of(self.session) == state
        for branch in self.timeline.branches:
            self.timeline.rewind(branch.last_step, branch=branch)
            assert self.session.history.loss.tolist() == branch.history.loss.tolist()
        self.folder.cleanup()


TestTimeTravel = TimeTravel.TestCase
TestTimeTravel.settings = settings(max_examples=60, stateful_step_count=30, deadline=None)
