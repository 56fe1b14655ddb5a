"""Carries the work of a dashboard whose cell is run again over to the one that replaces it."""

import weakref
from collections import deque
from typing import NamedTuple

from workbench.analysis.buffers.named import INITIAL, BufferStore, ParameterSet
from workbench.training.session import TrainingSession
from workbench.training.step.trainer import trainer_of
from workbench.training.timeline.recorder import recorder_of

_MAX_BRANCH_ENDS = 8


class _FormerRun(NamedTuple):
    session: weakref.ref[TrainingSession]
    buffers: list[tuple[str, ParameterSet]]


_waiting: deque[_FormerRun] = deque(maxlen=4)  # the cell may fail, or open another model first


def set_aside(session: TrainingSession) -> None:
    """Its parameters, its buffers, its kept moments, and its newest ends of branches."""
    if (trainer := trainer_of(session)).state.awaits_parameters:
        return
    own, recorder = BufferStore(trainer), recorder_of(trainer)
    buffers = [(name, buffer) for name, buffer in list(own.kept.items()) if name != INITIAL]
    states = [own.find(None)]
    if recorder:
        ends = [moment for moment in recorder.moments if moment.was_end][-_MAX_BRANCH_ENDS:]
        lasting = [moment for moment in recorder.moments if moment.kept or moment in ends]
        states += [own.read(moment, strict=True) for moment in lasting]
    for state in states:
        known = [own.named(INITIAL), *(buffer for _, buffer in buffers)]
        if not any(buffer.equals(state.parameters) for buffer in known):
            buffers.append((f"previous run, step {state.step:,}", state))
    if buffers:
        _waiting.append(_FormerRun(weakref.ref(session), buffers))


def take_over(session: TrainingSession) -> list[str]:
    """Returns the names of the buffers that the session gets."""
    shapes = {name: parameter.shape for name, parameter in session.parameters.items()}
    names: list[str] = []
    for run in list(_waiting):
        if {name: x.shape for name, x in run.buffers[0][1].parameters.items()} == shapes:
            _waiting.remove(run)
            if run.session() is not session:
                store = BufferStore(trainer_of(session))
                names += [store.add(buffer, name) for name, buffer in run.buffers]
    return names
