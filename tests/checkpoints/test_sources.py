"""`load_checkpoint` with files that are not our own checkpoints."""

import pickle
import zipfile
from contextlib import suppress

import ml_dtypes
import numpy as np
import onnx
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb
from tests.support import assert_close, small_batch, small_classifier, state_of

OTHER = small_classifier(seed=5)
WEIGHTS = {name: parameter.value for name, parameter in OTHER.parameters.items()}


def write_npz(path, arrays=WEIGHTS):
    with path.open("wb") as file:
        np.savez_compressed(file, **{k: np.asfortranarray(v) for k, v in arrays.items()})


WRITERS = {
    "safetensors": lambda path: safetensors.numpy.save_file(WEIGHTS, path),
    "npz": write_npz,
    "onnx": OTHER.save,
    "ort": lambda path: wb.TrainingSession(OTHER).save_checkpoint(path, format="ort"),
}


@pytest.fixture
def session():
    session = wb.TrainingSession(small_classifier())
    session.step(small_batch())
    return session


@pytest.mark.parametrize("kind", WRITERS)
def test_the_format_is_read_from_the_content(session, tmp_path, kind):
    WRITERS[kind](tmp_path / "weights.bin")
    assert not session.load_checkpoint(tmp_path / "weights.bin")
    assert_close(session.get_parameters(), WEIGHTS, 0)
    assert session.step_count == (kind != "ort")


def test_an_onnx_file_with_a_brace_where_safetensors_has_one_is_still_onnx(session, tmp_path):
    OTHER.save(path := tmp_path / "weights.onnx")
    proto = onnx.load(path)
    proto.producer_name = "tool{1}"
    onnx.save(proto, path)
    assert path.read_bytes()[8:9] == b"{"
    session.load_checkpoint(path)
    assert_close(session.get_parameters(), WEIGHTS, 0)


@pytest.mark.parametrize(
    "dtype",
    [np.float16, ml_dtypes.bfloat16, np.float64, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2],
)
def test_weights_of_other_precisions_load(session, tmp_path, dtype):
    stored = {name: value.astype(dtype) for name, value in WEIGHTS.items()}
    safetensors.numpy.save_file(stored, tmp_path / "weights")
    session.load_checkpoint(tmp_path / "weights")
    assert_close(session.get_parameters(), {k: v.astype(np.float32) for k, v in stored.items()}, 0)


def test_a_type_that_cannot_load_is_not_called_damage(session, tmp_path):
    header = b'{"w": {"dtype": "F4", "shape": [4], "data_offsets": [0, 2]}}'
    (tmp_path / "weights").write_bytes(len(header).to_bytes(8, "little") + header + bytes(2))
    with pytest.raises(wb.WorkbenchError, match="type 'F4', which cannot be loaded"):
        session.load_checkpoint(tmp_path / "weights")


def test_a_mismatch_is_listed_and_only_a_lenient_load_takes_what_fits(session, tmp_path):
    write_npz(
        tmp_path / "part",
        {"dense1.bias": np.ones(9), "dense2.bias": np.ones(4), "extra": np.ones(1)},
    )
    before, expected = (
        state_of(session),
        {**session.get_parameters(), "dense1.bias": np.ones(9, "f")},
    )
    with pytest.raises(
        wb.WorkbenchError, match=r"missing: .*unexpected: 'extra'.*misshapen.*strict=False"
    ):
        session.load_checkpoint(tmp_path / "part")
    assert state_of(session) == before

    report = session.load_checkpoint(tmp_path / "part", strict=False)
    assert (report.missing, report.unexpected) == (["dense1.weight", "dense2.weight"], ["extra"])
    assert report.misshapen == {"dense2.bias": ((4,), (3,))}
    assert_close(session.get_parameters(), expected, 0)


def test_pickles_are_never_opened(session, tmp_path, monkeypatch):
    (tmp_path / "old.pt").write_bytes(pickle.dumps(WEIGHTS))
    with zipfile.ZipFile(tmp_path / "new.pt", "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps(WEIGHTS))
    write_npz(tmp_path / "objects.npz", {"dense1.bias": np.array([None])})
    for name in ("load", "loads", "Unpickler"):
        monkeypatch.delattr(pickle, name)
    for file in ("old.pt", "new.pt", "objects.npz"):
        with pytest.raises(wb.WorkbenchError, match="none is opened"):
            session.load_checkpoint(tmp_path / file)


def test_adam_continues_through_onnx_runtimes_format_and_other_state_is_not_lost_in_silence(
    session, tmp_path
):
    session.save_checkpoint(tmp_path / "ort", format="ort")
    resumed = wb.TrainingSession(OTHER)
    resumed.load_checkpoint(tmp_path / "ort")
    for each in (session, resumed):
        each.step(small_batch(seed=1))
    assert_close(resumed.get_parameters(), session.get_parameters(), 0)
    with pytest.warns(UserWarning, match="only the parameters are saved"):
        wb.TrainingSession(OTHER, optimizer=wb.Adagrad()).save_checkpoint(
            tmp_path / "ort", format="ort"
        )


@pytest.mark.parametrize("kind", WRITERS)
@given(place=st.floats(0, 1, exclude_max=True), flip=st.integers(0, 255))
def test_a_damaged_file_loads_or_is_refused_with_nothing_changed(
    tmp_path_factory, kind, place, flip
):
    path = tmp_path_factory.getbasetemp() / "damaged"
    path.unlink(missing_ok=True)
    WRITERS[kind](path)
    content = bytearray(path.read_bytes())
    content[int(place * len(content))] ^= flip
    path.write_bytes(content if flip else content[: int(place * len(content))])
    session = wb.TrainingSession(OTHER)
    before = state_of(session)
    with suppress(wb.WorkbenchError):
        session.load_checkpoint(path)
        return
    assert state_of(session) == before
