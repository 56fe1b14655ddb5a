import errno
import os
import tracemalloc
from contextlib import suppress
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import floats, ints
from workbench.checkpoints import ort_format, ort_tables
from workbench.checkpoints.ort_format import (
    OrtCheckpoint,
    OrtOptimizerState,
    is_ort_checkpoint,
    read_ort_checkpoint,
    write_ort_checkpoint,
)
from workbench.errors import CheckpointError, FileError


def example(seed=0, **changes):
    trainable = {"weight": floats(3, 4, seed=seed).T, "bias ✓": floats(3, seed=seed)}
    frozen = {
        "half": floats(3).astype(ml_dtypes.bfloat16),
        "count": np.array(7),
        "none": floats(0, 2),
    }
    momentums = {name: {"momentum0": 2 * x, "momentum1": x * x} for name, x in trainable.items()}
    properties = {"epoch": 3, "zero": 0, "loss": 0.625, "nought": 0.0, "note": "é", "blank": ""}
    optimizer = OrtOptimizerState(5, 0.25, momentums)
    return replace(OrtCheckpoint(trainable, frozen, False, optimizer, properties), **changes)


def plain(value):
    if isinstance(value, OrtCheckpoint | OrtOptimizerState):
        return plain(vars(value))
    if isinstance(value, dict):
        return [(name, plain(item)) for name, item in value.items()]
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    return type(value), value


def built(add_tensors, version=2, **module):
    """The content of a checkpoint whose trainable tensors a function adds to the writer."""
    writer = ort_tables.TableWriter()
    trainable, frozen = writer.tables(add_tensors(writer)), writer.tables([])
    state = writer.table(
        ort_tables.MODULE_STATE, requires_grad_params=trainable, frozen_params=frozen, **module
    )
    root = writer.table(ort_tables.CHECKPOINT, version=version, module_state=state)
    return b"".join(writer.finish(root, b"ODTC"))


def tensor(writer, name, shape, **slots):
    dims = writer.vector(ints(*shape))
    return writer.table(ort_tables.TENSOR, name=name, dims=dims, data_type=1, **slots)


def one_float(writer, shape=(1,)):
    return [tensor(writer, "w", shape, raw_data=writer.vector(np.float32([1.5]).view(np.uint8)))]


@pytest.fixture(scope="module")
def content(tmp_path_factory):
    path = tmp_path_factory.mktemp("ort") / "checkpoint"
    write_ort_checkpoint(example(), path)
    return path.read_bytes()


@pytest.mark.parametrize(
    "checkpoint",
    [example(), example(external=True), example(optimizer=None), OrtCheckpoint({}, {})],
    ids=["whole", "external", "without optimizer", "empty"],
)
def test_what_is_written_reads_back_the_same(tmp_path, checkpoint):
    write_ort_checkpoint(checkpoint, tmp_path / "a.ckpt")
    assert plain(read_ort_checkpoint(tmp_path / "a.ckpt")) == plain(checkpoint)
    assert (tmp_path / "a.ckpt.data").exists() == checkpoint.external


def test_bytes_are_recognised_and_give_arrays_that_can_be_changed(content):
    assert is_ort_checkpoint(content)
    assert not is_ort_checkpoint(b"")
    assert read_ort_checkpoint(content).trainable["weight"].flags.writeable


def test_a_nominal_checkpoint_keeps_only_names_and_types(tmp_path):
    write_ort_checkpoint(example(nominal=True, optimizer=None), tmp_path / "c")
    checkpoint = read_ort_checkpoint(tmp_path / "c")
    assert checkpoint.nominal
    empty = {name: np.zeros(0, x.dtype) for name, x in example().frozen.items()}
    assert plain(checkpoint.frozen) == plain(empty)


def test_properties_round_to_float32_and_truth_becomes_one(tmp_path):
    properties = {"done": True, "count": np.int32(4), "rate": 0.1, "huge": 1e300}
    write_ort_checkpoint(example(properties=properties), tmp_path / "c")
    expected = {"done": 1, "count": 4, "rate": float(np.float32(0.1)), "huge": np.inf}
    assert plain(read_ort_checkpoint(tmp_path / "c").properties) == plain(expected)


@pytest.mark.parametrize(
    "changes",
    [
        {"properties": {"big": 2**63}},
        {"properties": {"list": [1]}},
        {"properties": {1: 1}},
        {"properties": {"text": "\ud800"}},
        {"frozen": {"text": np.array(["a"])}},
        {"frozen": {"weight": floats(1)}},
        {"optimizer": OrtOptimizerState(1, 0.1, {"weight": {"momentum0": floats(2)}})},
    ],
)
def test_what_could_not_be_read_back_is_not_written(tmp_path, changes):
    with pytest.raises(CheckpointError):
        write_ort_checkpoint(example(external=True, **changes), tmp_path / "c")
    assert not list(tmp_path.iterdir())


def test_version_one_is_read_and_a_later_one_is_refused():
    assert read_ort_checkpoint(built(one_float, version=1)).trainable["w"] == 1.5
    with pytest.raises(CheckpointError, match="version 3"):
        read_ort_checkpoint(built(one_float, version=3))


def test_a_large_checkpoint_moves_its_values_to_a_data_file(tmp_path, monkeypatch):
    monkeypatch.setattr(ort_format, "_EXTERNAL_FROM_BYTES", 150)
    write_ort_checkpoint(example(), tmp_path / "c")
    assert plain(read_ort_checkpoint(tmp_path / "c")) == plain(example(external=True))


def test_external_data_must_be_present_whole_and_from_the_same_save(tmp_path):
    path, data = tmp_path / "c", tmp_path / "c.data"
    write_ort_checkpoint(example(seed=1, external=True), path)
    other = data.read_bytes()
    write_ort_checkpoint(example(external=True), path)
    with pytest.raises(CheckpointError, match="Give its path"):
        read_ort_checkpoint(path.read_bytes())
    for wrong, message in [(data.read_bytes()[:-1], "does not fit"), (other, "saved with it")]:
        data.write_bytes(wrong)
        with pytest.raises(CheckpointError, match=message):
            read_ort_checkpoint(path)
    data.unlink()
    with pytest.raises(CheckpointError, match="Keep the two files together"):
        read_ort_checkpoint(path)


@pytest.mark.parametrize(("external", "good_writes"), [(False, 0), (True, 0), (True, 1)])
def test_a_full_disk_leaves_the_previous_files_whole(tmp_path, monkeypatch, external, good_writes):
    write_ort_checkpoint(example(external=external), tmp_path / "c")
    allowed = iter(range(good_writes))

    def fsync(_):
        if next(allowed, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(FileError, match="No space"):
        write_ort_checkpoint(example(seed=1, external=external), tmp_path / "c")
    assert plain(read_ort_checkpoint(tmp_path / "c")) == plain(example(external=external))


def test_other_formats_are_named(tmp_path):
    (tmp_path / "paramtrain_tensors.pbseq").touch()
    with pytest.raises(CheckpointError, match=r"folder of \.pbseq files"):
        read_ort_checkpoint(tmp_path)
    with pytest.raises(CheckpointError, match=r"graph in \.ort format"):
        read_ort_checkpoint(b"\x14\0\0\0ORTM" + bytes(20))


@given(st.data())
def test_a_truncated_file_is_refused_by_name(tmp_path_factory, content, data):
    path = tmp_path_factory.getbasetemp() / "truncated"
    path.write_bytes(content[: data.draw(st.integers(0, len(content) - 1))])
    with pytest.raises(CheckpointError, match=r"truncated' is .*\. Use "):
        read_ort_checkpoint(path)


@given(st.data())
def test_a_corrupted_file_is_read_or_refused_but_raises_nothing_else(content, data):
    damage = st.tuples(st.integers(0, len(content) - 1), st.binary(min_size=1, max_size=8))
    corrupted = bytearray(content)
    for place, patch in data.draw(st.lists(damage, min_size=1, max_size=4)):
        corrupted[place : place + len(patch)] = patch
    with suppress(CheckpointError):
        read_ort_checkpoint(bytes(corrupted))


def test_no_single_inverted_byte_raises_anything_else(content):
    for place, byte in enumerate(content):
        with suppress(CheckpointError):
            read_ort_checkpoint(content[:place] + bytes([byte ^ 255]) + content[place + 1 :])


@pytest.mark.parametrize("shape", [(-1,), (2,), (2**62, 2**62), (1,) * 65, (0, 2**62, 2**62)])
def test_a_shape_that_does_not_fit_the_values_is_refused(shape):
    with pytest.raises(CheckpointError, match="damaged: 'w'"):
        read_ort_checkpoint(built(lambda writer: one_float(writer, shape)))


@pytest.mark.parametrize("external", [False, True])
def test_tensors_that_share_their_values_cannot_multiply_the_memory_needed(tmp_path, external):
    megabyte = np.zeros(1 << 20, np.uint8)

    def sharing(writer):
        place = {"external_data_offset": 0} if external else {"raw_data": writer.vector(megabyte)}
        return [tensor(writer, f"w{index}", [1 << 18], **place) for index in range(100)]

    (tmp_path / "c").write_bytes(built(sharing, has_external_data=external))
    megabyte.tofile(tmp_path / "c.data")
    tracemalloc.start()
    try:
        with pytest.raises(CheckpointError, match="damaged"):
            read_ort_checkpoint(tmp_path / "c")
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.outside_data
@pytest.mark.parametrize("name", ["mlp", "cnn", "transformer", "regression"])
def test_files_that_onnx_runtime_wrote_hold_what_it_recorded(outside_data, name):
    folder = outside_data / "ort-artifacts" / name
    expected, first = np.load(folder / "expected.npz"), read_ort_checkpoint(folder / "checkpoint")
    parameters = first.trainable | first.frozen
    flat = np.concatenate([parameters[name].ravel() for name in expected["param_names"]])
    np.testing.assert_array_equal(flat, expected["params_initial_all"])
    assert first.optimizer is None

    later = read_ort_checkpoint(folder / "checkpoint_step3")
    assert later.properties == {"epoch": 3, "best_loss": 0.625, "note": "saved after step 3 ✓"}
    assert later.optimizer.step == 3
    assert later.optimizer.momentums.keys() == set(expected["trainable_names"])


@pytest.mark.outside_data
def test_onnx_runtimes_nominal_checkpoint_names_the_parameters_of_its_full_one(outside_data):
    nominal, whole = (
        read_ort_checkpoint(outside_data / "ort-testdata" / name)
        for name in ("nominal_checkpoint", "checkpoint.ckpt")
    )
    assert (nominal.nominal, whole.nominal) == (True, False)
    assert nominal.trainable.keys() == whole.trainable.keys()
