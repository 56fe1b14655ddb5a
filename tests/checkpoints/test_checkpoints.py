import errno
import os
from contextlib import suppress

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb
from tests.support import small_batch, small_classifier, state_of

DATA = small_batch(50)


def part_way():
    """A session stopped in the middle of its second epoch."""
    optimizer = wb.SGD(lr=0.1, momentum=0.9)
    session = wb.TrainingSession(
        small_classifier(), optimizer=optimizer, trainable="*.weight", seed=3
    )
    wb.Runner(session, DATA, batch_size=10, validation=DATA).step(7)
    return session


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("checkpoints") / "run.safetensors"
    part_way().save_checkpoint(path)
    return path


def test_a_fresh_session_continues_from_a_checkpoint_bit_for_bit(saved):
    original, resumed = part_way(), wb.TrainingSession(small_classifier(seed=9))
    resumed.step(DATA)
    resumed.load_checkpoint(saved)
    assert state_of(resumed) == state_of(original)
    for session in (original, resumed):
        session.fit(DATA, epochs=2, batch_size=10, progress=False)
    assert state_of(resumed) == state_of(original)


def test_a_snapshot_can_be_restored_again_and_again():
    session, ends = part_way(), []
    snapshot = session.snapshot()
    for _ in range(3):
        session.fit(DATA, batch_size=10, progress=False)
        ends.append(state_of(session))
        session.learning_rate = 5
        session.restore(snapshot)
    assert ends[0] == ends[1] == ends[2] != state_of(session)


def test_the_file_is_plain_safetensors(saved):
    stored = safetensors.numpy.load_file(saved)["parameters/dense1.weight"]
    np.testing.assert_array_equal(stored, part_way().parameters["dense1.weight"].value)


def test_a_checkpoint_of_another_model_lists_what_differs(saved):
    layers = [wb.nn.Dense(9, bias=False), wb.nn.Dense(4), wb.nn.Dense(3, bias=False)]
    session = wb.TrainingSession(wb.nn.sequential((6,), layers))
    before = state_of(session)
    listed = "missing: 'dense3.weight'; unexpected: 'dense1.bias'; misshapen: .*'dense2.weight'"
    with pytest.raises(wb.WorkbenchError, match=listed):
        session.load_checkpoint(saved)
    assert state_of(session) == before


@given(st.floats(0, 1, exclude_max=True), st.integers(0, 255))
def test_a_cut_or_altered_file_is_refused_or_loads_unharmed(saved, place, flip):
    content = bytearray(saved.read_bytes())
    position = int(place * len(content))
    content[position] ^= flip
    damaged = saved.with_name("damaged")
    damaged.write_bytes(content if flip else content[:position])
    session = wb.TrainingSession(small_classifier())
    expected = state_of(session)
    with suppress(wb.WorkbenchError):
        session.load_checkpoint(damaged)
        expected = state_of(part_way())
    assert state_of(session) == expected


def test_a_newer_format_is_explained(tmp_path):
    newer = {"format": "onnx-workbench-checkpoint", "version": "99"}
    safetensors.numpy.save_file({"w": np.ones(1)}, tmp_path / "file", newer)
    with pytest.raises(wb.WorkbenchError, match=r"format 99.*Upgrade"):
        part_way().load_checkpoint(tmp_path / "file")


@pytest.mark.parametrize("method", ["save_checkpoint", "export"])
def test_a_full_disk_leaves_the_previous_file_whole(tmp_path, monkeypatch, method):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    write, path = getattr(part_way(), method), tmp_path / "file"
    getattr(wb.TrainingSession(small_classifier(1)), method)(path)
    previous = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(wb.WorkbenchError, match="No space left"):
        write(path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [previous]
    with pytest.raises(wb.WorkbenchError, match="there is no folder"):
        write(tmp_path / "absent" / "file")
