"""Sessions on the GPU, beside the same ones on the reference engine."""

import pickle

import numpy as np
import pytest

import workbench as wb
from tests.backends.gpu.support import on_gpu
from tests.support import assert_close, floats, small_batch, small_classifier, state_of
from workbench import nn
from workbench.backends.reference.backend import REFERENCE
from workbench.data.owners import graph_of
from workbench.errors import FeedError, NonFiniteError

pytestmark = pytest.mark.gpu


def mlp():
    return small_classifier(), small_batch()["input"], wb.AdamW(lr=0.01)


def cnn():
    layers = [nn.Conv2d(6, 3, padding=1), nn.BatchNorm(), nn.ReLU(), nn.MaxPool2d(2)]
    layers += [nn.Conv2d(8, 3), nn.GlobalAvgPool(), nn.Dropout(0.2), nn.Dense(3)]
    return nn.sequential((4, 8, 8), layers), floats(8, 4, 8, 8), wb.SGD(lr=0.1, momentum=0.9)


def transformer():
    attention = nn.Residual([nn.LayerNorm(), nn.MultiheadAttention(2, is_causal=True)])
    mixing = nn.Residual([nn.LayerNorm(), nn.Dense(16), nn.GELU(), nn.Dense(8)])
    layers = [nn.Embedding(11, 8), nn.PositionalEncoding(), attention, mixing]
    model = nn.sequential((6,), [*layers, nn.Flatten(), nn.Dense(3)])
    return model, np.random.default_rng(0).integers(0, 11, (4, 6)), wb.SGD(lr=0.05, momentum=0.9)


@pytest.mark.parametrize("make", [mlp, cnn, transformer])
def test_five_steps_agree_and_none_falls_to_numpy(make, gpu, monkeypatch):
    model, x, optimizer = make()
    feeds = {"input": x, "labels": np.arange(len(x)) % 3}
    session, twin = (
        wb.TrainingSession(wb.Model(graph_of(model), backend), optimizer=optimizer)
        for backend in (gpu, REFERENCE)
    )
    losses = [[each.step(feeds) for _ in range(5)] for each in (session, twin)]
    np.testing.assert_allclose(*losses, rtol=1e-4)
    assert losses[0][-1] < losses[0][0]
    assert_close(session.get_parameters(), twin.get_parameters(), 1e-4)
    monkeypatch.setattr("workbench.engine.function._PROFILE_RUNS", 1)
    profile = session.profile(feeds)
    assert profile.numpy_steps == []
    assert ("attend" in {row.step for row in profile}) == (make is transformer)
    assert gpu.adapter.name in str(profile)
    assert ("software" in str(profile)) == gpu.adapter.is_software


def new_session(model=None):
    session = wb.TrainingSession(model or on_gpu(small_classifier()), optimizer=wb.AdamW(lr=0.01))
    session.step(small_batch())
    return session


def test_a_step_is_one_submission_and_one_small_read(gpu, monkeypatch):
    (model, x, optimizer), submissions, reads = cnn(), [], []
    session = wb.TrainingSession(on_gpu(model), optimizer=optimizer)
    session.step(feeds := {"input": x, "labels": np.arange(len(x)) % 3})
    queue, fetch = gpu.device._device.queue, gpu.device._fetch
    submit = queue.submit
    monkeypatch.setattr(queue, "submit", lambda work: submissions.append(submit(work)))
    monkeypatch.setattr(gpu.device, "_fetch", lambda x: reads.append(x.size) or fetch(x))
    session.step(feeds)
    assert len(submissions) == len(reads) == 1
    assert reads[0] < 512


@pytest.mark.parametrize(
    ("name", "value", "error", "message"),
    [("labels", 3, FeedError, "Label 3 at position"), ("input", np.nan, NonFiniteError, "NaN")],
)
def test_a_refused_step_changes_nothing(name, value, error, message):
    session, twin, bad = new_session(), new_session(), small_batch()
    bad[name][5] = value
    with pytest.raises(error, match=message):
        session.step(bad)
    assert state_of(session) == state_of(twin)
    assert session.step(small_batch()) == twin.step(small_batch())
    assert state_of(session) == state_of(twin)


def test_a_checkpoint_moves_to_the_cpu_and_back(tmp_path):
    session, on_cpu, back = new_session(), new_session(small_classifier()), new_session()
    session.step(small_batch(seed=1))
    for source, target in (session, on_cpu), (on_cpu, back):
        source.save_checkpoint(tmp_path / "run.safetensors")
        target.load_checkpoint(tmp_path / "run.safetensors")
        assert state_of(target) == state_of(session)
    assert back.step(small_batch()) == session.step(small_batch())
    assert on_cpu.step(small_batch()) == pytest.approx(session.history.loss[-1], 1e-5)


def test_rewinding_and_pickling_repeat_a_run():
    timeline = wb.Timeline(session := new_session())
    moment, twin = timeline.keep(), pickle.loads(pickle.dumps(session))
    losses = [session.step(small_batch(seed=seed)) for seed in range(3)]
    timeline.rewind(moment)
    for each in session, twin:
        assert [each.step(small_batch(seed=seed)) for seed in range(3)] == losses
