import gc
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.support import interrupt_in_a_finaliser, small_batch, small_classifier
from workbench.interrupts import deferring_interrupts, raise_lost_interrupt, recovering_interrupts
from workbench.operators.registry import OPERATORS


def test_a_deferred_interrupt_comes_after_the_block():
    def change_both():
        with deferring_interrupts():
            signal.raise_signal(signal.SIGINT)
            done.append("second")

    done = []
    with pytest.raises(KeyboardInterrupt):
        change_both()
    assert done == ["second"]


def test_an_interrupt_in_a_callback_of_the_collector_comes_at_the_end_at_the_latest():
    def watch(phase, info):
        gc.callbacks.remove(watch)
        signal.raise_signal(signal.SIGINT)

    @recovering_interrupts()
    def collect():
        gc.callbacks.append(watch)
        gc.collect(0)

    before = sys.unraisablehook
    with pytest.raises(KeyboardInterrupt):
        collect()
    assert sys.unraisablehook is before


def test_a_lost_interrupt_is_raised_once_and_only_in_the_main_thread():
    with recovering_interrupts(), ThreadPoolExecutor(1) as other:
        with recovering_interrupts():
            interrupt_in_a_finaliser()
        assert other.submit(raise_lost_interrupt).exception() is None
        with pytest.raises(KeyboardInterrupt):
            raise_lost_interrupt()


def test_other_discarded_errors_are_still_reported(monkeypatch):
    class Faulty:
        def __del__(self):
            raise OSError

    reported = []
    monkeypatch.setattr(
        sys, "unraisablehook", lambda discarded: reported.append(discarded.exc_type)
    )
    with recovering_interrupts():
        Faulty()
    assert reported == [OSError]


def test_a_hook_that_is_installed_meanwhile_stays_and_hides_no_interrupt(monkeypatch):
    reported = []
    monkeypatch.setattr(sys, "unraisablehook", lambda lost: reported.append(lost.exc_type))
    with recovering_interrupts():
        sys.unraisablehook = theirs = partial(sys.unraisablehook)
        interrupt_in_a_finaliser()
        with pytest.raises(KeyboardInterrupt):
            raise_lost_interrupt()
    interrupt_in_a_finaliser()
    assert sys.unraisablehook is theirs
    assert reported == [KeyboardInterrupt]


def test_fit_stops_and_saves_after_a_lost_interrupt(tmp_path):
    class Accident(wb.Callback):
        def on_step(self, session, loss):
            if session.step_count == 2:
                interrupt_in_a_finaliser()

    session, resumed = (wb.TrainingSession(small_classifier()) for _ in range(2))
    path = tmp_path / "run.safetensors"
    with pytest.raises(KeyboardInterrupt):
        session.fit(small_batch(50), batch_size=8, callbacks=[Accident()], checkpoint=path)
    resumed.load_checkpoint(path)
    assert session.step_count == resumed.step_count == 2


def test_a_models_loop_stops_after_a_lost_interrupt(monkeypatch):
    def accident(x):
        rounds.append(x.numpy())  # so that it runs in every round
        if len(rounds) == 3:
            interrupt_in_a_finaliser()
        return x

    rounds = []
    monkeypatch.setitem(OPERATORS, ("", "Accident"), {})
    wb.register_operator("Accident")(accident)
    proto = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
        g (float x, int64 n) => (float y) { y = Loop(n, "", x) <body =
            b (int64 i, bool c, float u) => (bool c, float v) { v = Accident(u) }> }""")
    with pytest.raises(KeyboardInterrupt):
        wb.load(proto).run({"x": np.float32(1), "n": np.int64(100)})
    assert len(rounds) == 3
