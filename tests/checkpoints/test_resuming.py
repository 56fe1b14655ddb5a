import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from tests.support import assert_close, small_batch, small_classifier, state_of

ROOT = Path(__file__).parents[2]
DATA = small_batch(50)


def new_session():
    """With every kind of state: statistics, dropout, moments, a schedule and pending batches."""
    layers = [wb.nn.Dense(8), wb.nn.BatchNorm(), wb.nn.Dropout(0.3), wb.nn.Dense(3)]
    options = {"schedule": wb.schedules.Cosine(9, warmup_steps=2), "accumulate": 2, "clip_norm": 1}
    return wb.TrainingSession(wb.nn.sequential((6,), layers), seed=4, **options)


def fit(path, callbacks=(), **options):
    session = new_session()
    options |= {"checkpoint": path, "resume": True, "callbacks": callbacks, "progress": False}
    session.fit(DATA, epochs=3, batch_size=10, validation=DATA, **options)
    return session


def in_new_process(code):
    program = f"from tests.checkpoints.test_resuming import *\n{code}"
    return subprocess.run([sys.executable, "-c", program], cwd=ROOT).returncode


class InterruptAt(wb.Callback):
    def __init__(self, batches):
        self.left = batches

    def on_step(self, session, loss):
        self.left -= 1
        if not self.left:
            raise KeyboardInterrupt


def test_stopping_mid_epoch_and_resuming_in_a_new_process_gives_the_same_bits(tmp_path):
    expected = state_of(fit(tmp_path / "calm"))
    with pytest.raises(KeyboardInterrupt):
        fit(tmp_path / "run", [InterruptAt(8)])
    assert in_new_process(f"fit({str(tmp_path / 'run')!r})") == 0
    assert state_of(fit(tmp_path / "run")) == expected


def test_a_process_killed_while_saving_leaves_the_previous_checkpoint(tmp_path):
    code = f"""
import os
class DieInTheNextSave(wb.Callback):
    def on_step(self, session, loss):
        if session.step_count == 4:
            os.fsync = lambda descriptor: os.kill(os.getpid(), 9)
fit({str(tmp_path / "run")!r}, [DieInTheNextSave()], checkpoint_every=1)"""
    assert in_new_process(code) == -9
    survivor = new_session()
    survivor.load_checkpoint(tmp_path / "run")
    assert survivor.step_count == 4
    assert state_of(fit(tmp_path / "run")) == state_of(fit(tmp_path / "calm"))


def test_a_path_that_cannot_be_written_shows_before_the_first_step(tmp_path):
    session = new_session()
    with pytest.raises(wb.WorkbenchError, match="there is no folder"):
        session.fit(DATA, checkpoint=tmp_path / "absent" / "run", progress=False)
    assert session.step_count == 0


def test_a_checkpoint_of_format_version_1_opens_whole_and_continues():
    """Every release must pass this with the same file and the same numbers."""
    session = wb.TrainingSession(small_classifier(), optimizer=wb.SGD())
    session.load_checkpoint(Path(__file__).with_name("version_1.safetensors"))
    assert (session.step_count, session.learning_rate) == (4, pytest.approx(0.048492316))
    assert [p.trainable for p in session.parameters.values()] == [True, False, True, True]
    assert session.history.metrics[0]["val_loss"] == pytest.approx(0.87055939)
    assert_close(session.history.loss, np.float32([1.199865, 0.997752, 1.086935, 0.916571]))
    assert_close(
        session.fit(DATA, epochs=2, batch_size=10, progress=False).loss,
        np.float32([0.77215, 0.690325, 0.527434, 0.667189, 0.800574]),
    )


def test_fit_never_saves_over_another_kind_of_file(tmp_path):
    small_classifier().save(tmp_path / "model.onnx")
    with pytest.raises(wb.WorkbenchError, match="another kind of file"):
        wb.TrainingSession(small_classifier()).fit(
            DATA, checkpoint=tmp_path / "model.onnx", resume=True
        )
    assert wb.load(tmp_path / "model.onnx").inputs


def test_a_run_that_stopped_early_stays_stopped(tmp_path):
    def run():
        session = wb.TrainingSession(small_classifier(), optimizer=wb.SGD(lr=1))
        opposite, stopping = {**DATA, "labels": (DATA["labels"] + 1) % 3}, wb.EarlyStopping()
        options = {"checkpoint": tmp_path / "run", "resume": True, "progress": False}
        session.fit(DATA, epochs=50, validation=opposite, callbacks=[stopping], **options)
        assert session.evaluate(opposite)["loss"] == min(
            m["val_loss"] for m in session.history.metrics
        )
        return state_of(session)

    assert run() == run()


def test_what_a_checkpoint_cannot_bring_along_must_match():
    def halved(step):
        return 0.5

    session = wb.TrainingSession(small_classifier(), schedule=halved, batch_norm="running")
    snapshot = session.snapshot()
    session.learning_rate = 1
    session.restore(snapshot)
    assert session.learning_rate == 5e-4
    for options, message in [
        ({"schedule": halved}, "batch_norm='running'"),
        ({"schedule": wb.schedules.Cosine(9), "batch_norm": "running"}, "schedule was a function"),
    ]:
        with pytest.raises(wb.WorkbenchError, match=message):
            wb.TrainingSession(small_classifier(), **options).restore(snapshot)


def test_a_lora_session_can_load_its_own_export(tmp_path):
    session = wb.TrainingSession(small_classifier().with_lora(2), optimizer=wb.AdamW(lr=0.1))
    session.fit(DATA, epochs=5, progress=False)
    expected = session.predict(DATA)
    session.export(tmp_path / "merged.onnx")
    session.load_checkpoint(tmp_path / "merged.onnx", strict=False)
    assert_close(session.predict(DATA), expected)


def stop_early(*callbacks, epochs=99, **options):
    session = wb.TrainingSession(small_classifier(), optimizer=wb.Adam(lr=0.03))
    noisy = {**DATA, "labels": np.where(np.arange(50) % 4, DATA["labels"], 0)}
    options |= {"validation": noisy, "callbacks": [*callbacks, wb.EarlyStopping(patience=3)]}
    session.fit(DATA, epochs=epochs, batch_size=25, progress=False, **options)
    return session


@pytest.mark.filterwarnings("error")
def test_early_stopping_ends_with_the_same_best_epoch_wherever_it_was_interrupted(tmp_path):
    whole = stop_early()
    epochs = len(whole.history.metrics)
    assert epochs > 4
    for batches in range(1, 2 * epochs + 1):
        options = {"checkpoint": tmp_path / str(batches), "resume": True}
        with pytest.raises(KeyboardInterrupt):
            stop_early(InterruptAt(batches), **options)
        assert state_of(stop_early(**options)) == state_of(whole)


@pytest.mark.filterwarnings("error")
def test_a_finished_run_that_is_extended_still_knows_its_best_epoch(tmp_path):
    class Spoiling(wb.Callback):
        def on_step(self, session, loss):
            session.parameters["dense2.bias"].value = [-9, 9, 0]

    options = {"checkpoint": tmp_path / "run", "resume": True}
    finished = stop_early(epochs=stop_early().step_count // 2 - 1, **options)
    extended = stop_early(Spoiling(), **options)
    assert extended.step_count > finished.step_count
    assert state_of(extended)["parameters"] == state_of(finished)["parameters"]


def test_a_checkpoint_without_the_best_parameters_says_so(tmp_path):
    whole, session = stop_early(), wb.TrainingSession(small_classifier())
    with pytest.raises(KeyboardInterrupt):
        stop_early(InterruptAt(whole.step_count - 1), checkpoint=tmp_path / "run")
    session.load_checkpoint(tmp_path / "run")
    session.restore(replace(session.snapshot(), best_parameters={}))
    session.save_checkpoint(tmp_path / "run")
    with pytest.warns(UserWarning, match="lacks the parameters of its best epoch"):
        stop_early(checkpoint=tmp_path / "run", resume=True)


def test_a_list_of_batches_resumes_at_its_place_and_another_list_at_its_start(tmp_path):
    def run(path, *callbacks):
        session, options = new_session(), {"checkpoint": tmp_path / path, "resume": True}
        session.fit(batches, epochs=2, callbacks=callbacks, progress=False, **options)
        return state_of(session)

    batches = [small_batch(size) for size in (3, 8, 2, 5, 4)]
    for done in range(1, 11):
        with pytest.raises(KeyboardInterrupt):
            run(str(done), InterruptAt(done))
        assert run(str(done)) == run("calm")

    session = wb.TrainingSession(small_classifier())
    with pytest.raises(KeyboardInterrupt):
        session.fit(batches, callbacks=[InterruptAt(2)], progress=False)
    assert len(session.fit(batches[:4], progress=False).loss) == 4
