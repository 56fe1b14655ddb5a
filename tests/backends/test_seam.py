"""All above the back ends works on buffers that are not in the host's memory."""

import pickle
from dataclasses import dataclass

import numpy as np
import pytest

import workbench as wb
from workbench.backends.interface import FlatBuffer
from workbench.backends.reference.backend import REFERENCE, Interpreter
from workbench.data.owners import graph_of

POINTS = wb.data.moons()


class RemoteBuffer(FlatBuffer):
    """It hands out copies, and spoils them at its next change, so that holding on to one shows."""

    def __init__(self, backend, specs):
        super().__init__(backend, specs)
        self.remote = {name: np.zeros(*spec).tobytes() for name, spec in specs.items()}
        self.lent = []

    def download(self, name):
        shape, dtype = self.specs[name]
        self.lent.append(own := bytearray(self.remote[name]))
        return np.frombuffer(memoryview(own).toreadonly(), dtype).reshape(shape)

    def upload(self, name, value):
        array = np.empty(*self.specs[name])
        array[...] = value
        self.remote[name] = array.tobytes()
        while self.lent:
            own = self.lent.pop()
            own[:] = b"\xff" * len(own)


@dataclass(frozen=True)
class Remote:
    def allocate(self, specs):
        return RemoteBuffer(self, specs)

    def compile(self, trace, buffers):
        return Interpreter(trace)


def new_session(backend):
    layers = [wb.nn.Dense(8), wb.nn.BatchNorm(), wb.nn.ReLU(), wb.nn.Dense(2)]
    return wb.TrainingSession(wb.Model(graph_of(wb.nn.sequential((2,), layers)), backend))


def fit(session, **options):
    session.fit(POINTS, batch_size=256, validation=POINTS, progress=False, **options)


def checkpoints(session, folder):
    for format in ("safetensors", "ort"):
        session.save_checkpoint(folder / format, format=format)
        fit(session)
        session.load_checkpoint(folder / format)


def snapshots(session, folder):
    snapshot = session.snapshot()
    fit(session)
    session.restore(snapshot)


def time_travel(session, folder):
    moment = (timeline := wb.Timeline(session)).keep()
    fit(session)
    timeline.rewind(moment)


def edits(session, folder):
    wb.analysis.Edits(session).scale("*", 2)
    wb.analysis.Edits(session).prune("*", 0.5)
    wb.analysis.Edits(session).undo()


def buffers(session, folder):
    kept = wb.analysis.Buffers(session)
    fit(session)
    kept.blend("initial", None, 0.5)
    return wb.analysis.blend_losses(session, "initial", None, POINTS, points=2).loss


def steering(session, folder):
    session.freeze(next(iter(session.parameters)))
    session.optimizer = wb.AdamW(lr=0.1)
    flat = session.get_contiguous_parameters()
    fit(session, epochs=3, callbacks=[wb.EarlyStopping(monitor="val_loss", mode="max")])
    session.load_parameters_buffer(flat + session.get_contiguous_parameters())
    return [row.update for row in wb.analysis.update_ratios(session)]


def exports(session, folder):
    model, value = session.to_model(), next(iter(session.parameters.values())).value
    twin = pickle.loads(pickle.dumps(session))
    fit(session)
    return model.run(POINTS.x), value, twin.get_parameters()


@pytest.mark.parametrize(
    "job", [checkpoints, snapshots, time_travel, edits, buffers, steering, exports]
)
def test_a_job_gives_the_same_bits_on_a_device(job, tmp_path, monkeypatch):
    monkeypatch.setattr(Remote, "__reduce__", lambda self: (type(REFERENCE), ()), raising=False)
    outcomes = []
    for backend in (REFERENCE, Remote()):
        fit(session := new_session(backend))
        found = job(session, tmp_path)
        fit(session)
        outcomes.append((found, session.get_parameters(), session.history.loss))
    assert all(np.isfinite(x).all() for x in outcomes[0][1].values())
    np.testing.assert_equal(*outcomes)


def test_the_reference_has_a_profile_in_which_every_step_is_numpy():
    profile = new_session(REFERENCE).profile({"input": POINTS.x[:4], "labels": POINTS.y[:4]})
    assert "matmul" in {row.step for row in profile}
    assert profile.numpy_steps == profile.rows
