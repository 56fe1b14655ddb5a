"""No save destroys anything but an earlier version of the same thing."""

import os
import stat
import tracemalloc
import zipfile
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import workbench as wb
from tests.support import (
    assert_close,
    floats,
    run_onnxruntime,
    small_artifacts,
    small_batch,
    small_classifier,
    state_of,
)
from workbench.checkpoints import ort_format
from workbench.cli.results import write_results
from workbench.graph.io import writing

DATA = small_batch(20)


def trained(steps, session=None):
    session = session or wb.TrainingSession(small_classifier())
    for _ in range(steps):
        session.step(DATA)
    return session


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def results(path):
    write_results({"y": floats(2, 3)}, None, path)


def zipped(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("model/data.pkl", "")


WRITERS = {
    "file.onnx": lambda path: small_classifier().save(path),
    "file.safetensors": lambda path: trained(0).save_checkpoint(path),
    "file.ckpt": lambda path: trained(0).save_checkpoint(path, format="ort"),
    **{f"file.{suffix}": results for suffix in ("csv", "json", "npy", "npz", "xlsx")},
}
OTHERS = {
    "weights": lambda path: save_file({"w": floats(2)}, path),
    "torch": zipped,
    "buffer": lambda path: floats(99).tofile(path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_writer_replaces_only_its_own_kind_or_an_empty_file(tmp_path, name):
    (path := tmp_path / name).touch()
    for _ in range(2):
        WRITERS[name](path)
    for other, write in (WRITERS | OTHERS).items():
        if other != name:
            write(tmp_path / other)
            (tmp_path / other).replace(path)
            before = contents(tmp_path)
            with pytest.raises(wb.WorkbenchError, match="another kind of file"):
                WRITERS[name](path)
            assert contents(tmp_path) == before


@pytest.mark.parametrize("name", WRITERS)
def test_a_read_only_file_and_a_pipe_stay(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    path.chmod(0o444)
    before = path.stat().st_ino
    with pytest.raises(wb.WorkbenchError, match="read-only"):
        WRITERS[name](path)
    assert path.stat().st_ino == before
    path.unlink()
    os.mkfifo(path)
    with pytest.raises(wb.WorkbenchError, match="a pipe"):
        WRITERS[name](path)
    assert stat.S_ISFIFO(path.stat().st_mode)


def fit(path, epochs, session=None, **options):
    session = session or wb.TrainingSession(small_classifier(), **options)
    session.fit(DATA, epochs=epochs, checkpoint=path, progress=False)
    return session


def test_a_new_run_keeps_the_checkpoint_of_another_aside_and_says_where(tmp_path):
    path, kept = tmp_path / "run.safetensors", {}
    for lr, name in [(0.1, "run.step-5"), (0.2, "run.step-5-2"), (0.1, "run.step-5")]:
        path.unlink(missing_ok=True)
        fit(path, 5, optimizer=wb.SGD(lr=lr))
        kept[f"{name}.safetensors"] = path.read_bytes()
        with pytest.warns(UserWarning, match=f"at step 5. It is kept as '.*{name}.safetensors'"):
            fit(path, 2)
    assert contents(tmp_path) == {**kept, path.name: path.read_bytes()}
    assert len(load_file(path)["losses"]) == 2


@pytest.mark.filterwarnings("error")
def test_a_run_that_goes_on_from_its_checkpoint_keeps_nothing_aside(tmp_path):
    fit(tmp_path / "run", 2, fit(tmp_path / "run", 2))
    assert list(contents(tmp_path)) == ["run"]


def test_a_run_that_is_further_keeps_another_runs_checkpoint_too(tmp_path):
    fit(tmp_path / "run", 2, optimizer=wb.SGD(lr=0.5))
    with pytest.warns(UserWarning, match="run.step-2"):
        fit(tmp_path / "run", 1, trained(9))


@pytest.mark.parametrize("format", ["safetensors", "ort"])
@pytest.mark.parametrize("optimizer", [wb.AdamW(), wb.SGD()])
def test_saving_needs_no_second_copy(tmp_path, format, optimizer):
    model = wb.nn.sequential((2048,), [wb.nn.Dense(2048)])  # 16 MiB
    session = wb.TrainingSession(model, optimizer=optimizer)
    tracemalloc.start()
    try:
        session.save_checkpoint(tmp_path / "run", format=format)
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()


# ONNX Runtime's artifacts


@pytest.fixture
def folder(tmp_path):
    return small_artifacts(tmp_path / "made")


@pytest.mark.parametrize("name", ["checkpoint", "checkpoint.ckpt", "run.safetensors"])
def test_artifacts_reopen_at_the_newest_step(folder, name):
    session = trained(2, wb.TrainingSession.from_artifacts(folder))
    session.save_checkpoint(folder / "earlier.ckpt")
    trained(3, session).save_checkpoint(folder / name)
    assert ort_format.is_ort_checkpoint((folder / name).read_bytes()) != ("safetensors" in name)
    trained(9).save_checkpoint(folder / "plain.safetensors")
    other = wb.TrainingSession(wb.nn.sequential((6,), [wb.nn.Dense(3)]))
    trained(9, other).save_checkpoint(folder / "other.ckpt", format="ort")
    reopened = wb.TrainingSession.from_artifacts(folder)
    assert reopened.step_count == 5
    assert_close(trained(1, reopened).get_parameters(), trained(1, session).get_parameters(), 0)


def test_the_checkpoint_of_artifacts_stays_in_their_format(folder):
    session, path = wb.TrainingSession.from_artifacts(folder), folder / "checkpoint"
    with pytest.raises(wb.WorkbenchError, match="another kind of file"):
        session.save_checkpoint(path, format="safetensors")
    with pytest.raises(wb.WorkbenchError, match="keeps no place in the data"):
        session.fit(DATA, checkpoint=path, resume=True)
    fit(path, 3, session)
    assert ort_format.read_ort_checkpoint(path).optimizer.step == 3


def test_generating_artifacts_again_keeps_their_trained_checkpoint_aside(folder, monkeypatch):
    monkeypatch.setattr(ort_format, "_EXTERNAL_FROM_BYTES", 0)
    session = trained(3, wb.TrainingSession.from_artifacts(folder))
    session.save_checkpoint(folder / "checkpoint")
    with pytest.warns(UserWarning, match="checkpoint.step-3"):
        small_artifacts(folder)
    fresh = wb.TrainingSession.from_artifacts(folder)
    assert fresh.step_count == 0
    fresh.load_checkpoint(folder / "checkpoint.step-3")
    assert_close(fresh.get_parameters(), session.get_parameters(), 0)


# Pairs of files


class Killed(BaseException):
    pass


@pytest.fixture
def killing(monkeypatch):
    """Runs a save as if the process died before its nth rename or deletion. True if it did."""
    monkeypatch.setattr(ort_format, "_EXTERNAL_FROM_BYTES", 0)
    monkeypatch.setattr(writing, "_MAX_INLINE_BYTES", 0)
    monkeypatch.setattr(writing, "_SMALL_TENSOR_BYTES", 0)

    def run(n, save):
        def mortal(method):
            def call(*arguments, **options):
                if next(calls) >= n:
                    raise Killed
                return method(*arguments, **options)

            return call

        calls = count()
        with monkeypatch.context() as patch:
            for name in ("replace", "unlink"):
                patch.setattr(Path, name, mortal(getattr(Path, name)))
            try:
                save()
            except Killed:
                return True
        return False

    return run


@pytest.mark.parametrize("format", ["onnx", "ort"])
def test_a_pair_is_whole_wherever_two_saves_in_a_row_are_killed(tmp_path, killing, format):
    def save(version):
        session = sessions[version]
        session.export(path) if format == "onnx" else session.save_checkpoint(path, format="ort")

    def version_there():
        reader.load_checkpoint(path)
        return versions.index(state_of(reader)["parameters"])

    sessions, reader = [trained(steps) for steps in range(3)], trained(0)
    versions, seen = [state_of(session)["parameters"] for session in sessions], set()
    expected = []
    for version in range(2 * (format == "ort")):
        path = tmp_path / "alone"
        save(version)
        expected.append((tmp_path / "alone.data").read_bytes())
    for first, second in np.ndindex(9, 9):
        (path := tmp_path / f"{first}-{second}" / "file").parent.mkdir()
        save(0)
        killing(first, lambda: save(1))
        between = version_there()
        if format == "ort" and (data := path.with_name("file.data")).exists():
            assert data.read_bytes() == expected[between]  # the only name that ONNX Runtime tries
        was_killed = killing(second, lambda: save(2))
        assert version_there() in ((between, 2) if was_killed else (2,))
        seen.add((between, version_there()))
    assert seen == {(0, 0), (0, 2), (1, 1), (1, 2)}
    assert not was_killed
    assert len(contents(path.parent)) == 2


def test_a_model_deletes_only_the_data_file_that_it_had(tmp_path, killing, monkeypatch):
    path, x = tmp_path / "model.onnx", {"input": DATA["input"]}
    small_classifier(0).save(path)
    path.rename(tmp_path / "best.onnx")  # which still refers to model.onnx.data
    best = contents(tmp_path)
    for seed in (1, 2):
        small_classifier(seed).save(path)
        assert len(contents(tmp_path)) == 4
        assert_close(run_onnxruntime(path, x), small_classifier(seed).run(x))
    monkeypatch.undo()
    small_classifier().save(path)
    assert contents(tmp_path) == {**best, "model.onnx": path.read_bytes()}


def test_a_checkpoint_takes_no_data_file_that_is_not_its_own(tmp_path, killing):
    (tmp_path / "iris.data").write_text("5.1,3.5")
    with pytest.raises(wb.WorkbenchError, match="belongs to no checkpoint"):
        trained(0).save_checkpoint(tmp_path / "iris", format="ort")
    assert contents(tmp_path) == {"iris.data": b"5.1,3.5"}
