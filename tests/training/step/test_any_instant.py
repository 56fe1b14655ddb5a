"""Ctrl-C at each place where Python can notice it: as a function begins, or a builtin returns."""

import signal
import sys
from itertools import count

import numpy as np
import pytest

import workbench as wb
from tests.support import small_batch, state_of
from workbench.backends.cpu.backend import CPU
from workbench.backends.interface import FlatBuffer
from workbench.backends.reference.backend import REFERENCE
from workbench.compiler.program import Program
from workbench.engine.function import Function
from workbench.interrupts import recovering_interrupts

DATA = small_batch(12)
LIST = [small_batch(4, seed) for seed in range(3)]


def new_session(**options):
    return wb.TrainingSession(wb.nn.sequential((6,), [wb.nn.Dense(3)]), **options)


def interrupted_everywhere(prepare, act, within=("training", "interrupts")):
    """Yields after each run of `act`, with the signal one place later, until it comes too late."""

    def watch(frame, event, argument):
        nonlocal left
        module = frame.f_globals["__name__"].removeprefix("workbench.")
        if event in ("call", "c_return") and module.startswith(within):
            left -= 1
            if not left:
                signal.raise_signal(signal.SIGINT)

    for place in count(1):
        prepare()
        left = place
        try:
            with recovering_interrupts():  # as in `fit`: some places are in a generator's finaliser
                sys.setprofile(watch)
                try:
                    act()
                finally:
                    sys.setprofile(None)
        except KeyboardInterrupt:
            yield
        else:
            assert left > 0, "The interrupt was lost."
            assert place > 10
            return


@pytest.mark.parametrize(
    ("data", "accumulate"), [(DATA, 1), (DATA, 2), (LIST, 1)], ids=["arrays", "pending", "list"]
)
def test_an_epoch_goes_on_to_the_bits_of_an_unbroken_one(data, accumulate):
    session = new_session(accumulate=accumulate)
    runner = wb.Runner(session, data, batch_size=4, validation=LIST[0])
    start = session.snapshot()
    runner.step(4)
    expected = state_of(session)
    for _ in interrupted_everywhere(lambda: session.restore(start), lambda: runner.step(3)):
        runner.step(4 - int(session.snapshot().progress["batches"]))
        assert state_of(session) == expected


@pytest.mark.parametrize("change", ["step", "restore", "load", "load ort", "buffer"])
def test_a_change_happens_whole_or_not_at_all(change, tmp_path):
    session, other = new_session(), new_session(optimizer=wb.Adam(lr=0.1))
    other.freeze("*.bias")
    other.fit(DATA, progress=False)
    other.save_checkpoint(tmp_path / "own")
    other.save_checkpoint(tmp_path / "ort", format="ort")
    snapshot, buffer = other.snapshot(), other.get_contiguous_parameters()
    act = {
        "step": lambda: session.step(DATA),
        "restore": lambda: session.restore(snapshot),
        "load": lambda: session.load_checkpoint(tmp_path / "own"),
        "load ort": lambda: session.load_checkpoint(tmp_path / "ort"),
        "buffer": lambda: session.load_parameters_buffer(buffer),
    }[change]
    start, before = session.snapshot(), state_of(session)
    act()
    after, within = (
        state_of(session),
        ("training", "interrupts", "backends.interface", "backends.host"),
    )
    for _ in interrupted_everywhere(lambda: session.restore(start), act, within):
        assert state_of(session) in (before, after)


@pytest.mark.parametrize("backend", [CPU, REFERENCE])
def test_updates_that_python_carries_out_are_not_parted(backend):
    def build(feeds, state):
        raised = state["a"] + 1  # in place, and before the NumPy step that reads it
        halved = wb.ops.in_numpy(lambda a, b: b / (a + 1), raised, state["b"], shape=[1], dtype="f")
        return Program({}, updates={state["a"]: raised, state["b"]: halved})

    start = {"a": np.float32([0]), "b": np.float32([8])}
    flat, function = FlatBuffer.of(backend, start), Function(build, backend)
    function({}, flat)
    within = ("engine", "backends", "interrupts", "primitives")
    for _ in interrupted_everywhere(lambda: flat.write(start), lambda: function({}, flat), within):
        assert (flat.item("a"), flat.item("b")) in [(0, 8), (1, 4)]
