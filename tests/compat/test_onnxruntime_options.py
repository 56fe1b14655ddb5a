import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import workbench as wb
import workbench.compat.onnxruntime as ours
from tests.support import assert_close, floats, make_proto, node, oracle
from workbench.compat.onnxruntime import process

X, W, OTHER = floats(5, 32), floats(32, 32, seed=1), floats(32, 32, seed=2)


def model():
    """Its two weights are equal, so a replacement must come before they are tied."""
    nodes = [node("MatMul", ["x", "w"], ["h"]), node("MatMul", ["h", "v"], ["y"])]
    proto = make_proto(nodes, {"x": X}, ["y"], {"w": W, "v": W}, free=1)
    batch = proto.graph.input[0].type.tensor_type.shape.dim[0]
    batch.dim_param, batch.denotation = "N", "DATA_BATCH"
    return proto


@pytest.fixture
def split(tmp_path):
    """A model with external data."""
    path = tmp_path / "model.onnx"
    onnx.save(model(), path, save_as_external_data=True, location="weights")
    return path


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


@pytest.mark.parametrize("name", ["SessionOptions", "RunOptions"])
def test_options_have_every_member_and_default_of_onnxruntime(name):
    mine, theirs = getattr(ours, name)(), getattr(oracle(), name)()
    assert public(mine) == public(theirs)
    for member in public(theirs):
        if not callable(default := getattr(theirs, member)):
            assert getattr(mine, member) == getattr(default, "value", default), member


def test_enumerations_have_the_numbers_of_onnxruntime():
    names = [name for name in ours.__all__ if hasattr(getattr(ours, name), "__members__")]
    mine, theirs = (
        {name: {k: int(v) for k, v in getattr(ort, name).__members__.items()} for name in names}
        for ort in (ours, oracle())
    )
    assert "ExecutionOrder" in mine
    assert mine == theirs


@pytest.mark.parametrize(("kind", "key"), [("name", "N"), ("denotation", "data_batch")])
def test_a_free_dimension_is_fixed(kind, key):
    for ort in oracle(), ours:
        options = ort.SessionOptions()
        getattr(options, f"add_free_dimension_override_by_{kind}")(key, 5)
        session = ort.InferenceSession(model().SerializeToString(), options)
        assert session.get_inputs()[0].shape == [5, 32]
        assert session.run(None, {"x": X})[0].shape == (5, 32)
        with pytest.raises(Exception, match=r"invalid dimensions|the model takes \(5, 32\)"):
            session.run(None, {"x": X[:2]})


def replaced(ort, options, path, kept):
    kept.append(ort.OrtValue.ortvalue_from_numpy(OTHER))
    options.add_initializer("v", kept[0])
    options.add_initializer("of another model", kept[0])
    return str(path)


def supplied(ort, options, path, kept):
    kept += map(ort.OrtValue.ortvalue_from_numpy, [W, OTHER])
    options.add_external_initializers(["w", "v"], kept)
    return path.read_bytes()


def in_memory(ort, options, path, kept):
    kept.append(path.with_name("weights").read_bytes()[: W.nbytes] + OTHER.tobytes())
    options.add_external_initializers_from_files_in_memory(["weights"], kept, [len(kept[0])])
    return path.read_bytes()


def in_a_folder(ort, options, path, kept):
    path.with_name("weights").write_bytes(W.tobytes() + OTHER.tobytes())
    key = "session.model_external_initializers_file_folder_path"
    options.add_session_config_entry(key, str(path.parent))
    return path.read_bytes()


@pytest.mark.parametrize("prepare", [replaced, supplied, in_memory, in_a_folder])
def test_initializers_come_from_the_options(split, prepare):
    for ort in oracle(), ours:
        options, kept = ort.SessionOptions(), []  # ONNX Runtime does not keep the memory alive
        session = ort.InferenceSession(prepare(ort, options, split, kept), options)
        assert_close({"y": session.run(None, {"x": X})[0]}, {"y": X @ W @ OTHER})


def value(array):
    return ours.OrtValue.ortvalue_from_numpy(array)


def with_two_sizes(options):
    options.add_free_dimension_override_by_name("N", 2)
    options.add_free_dimension_override_by_denotation("DATA_BATCH", 3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda o: o.add_initializer("w", value(X)), r"'w' is float32 of shape \(32, 32\)"),
        (lambda o: o.add_initializer("w", W), "ortvalue_from_numpy"),
        (lambda o: o.add_external_initializers(["q"], [value(W)]), "external data named 'q'"),
        (lambda o: o.add_external_initializers(["w"], []), "1 names for 0"),
        (
            lambda o: o.add_external_initializers_from_files_in_memory(["weights"], [b"1"], [1]),
            "'w'",
        ),
        (lambda o: o.add_free_dimension_override_by_name("N", -1), "at least 0"),
        (with_two_sizes, "both 3 and 2"),
        (lambda o: o.register_custom_ops_library("ops.so"), "register_operator"),
        (lambda o: o.add_session_config_entry("session.save_model_format", "ORT"), r"\.ort"),
        (lambda o: setattr(o, "optimized_model_filepath", "model.ort"), r"\.ort"),
        (lambda o: o.set_load_cancellation_flag(True), "cancelled"),
        (lambda o: ours.RunOptions().add_active_adapter(None), "Feed its tensors"),
    ],
)
def test_what_would_not_be_done_is_refused(split, change, message):
    def script(options):
        change(options)
        ours.InferenceSession(split, options)

    with pytest.raises(wb.WorkbenchError, match=message):
        script(ours.SessionOptions())


def test_a_run_that_is_terminated_meanwhile_gives_no_result():
    options = ours.RunOptions()

    class Terminating:
        def __array__(self, dtype=None, copy=None):
            options.terminate = True
            return X

    with pytest.raises(wb.WorkbenchError, match="terminate"):
        ours.InferenceSession(model()).run(None, {"x": Terminating()}, options)


def test_a_seed_repeats_the_random_numbers(monkeypatch):
    monkeypatch.setattr(process, "_seed", None)
    proto = make_proto([node("RandomUniformLike", ["x"], ["y"])], {"x": X}, ["y"])

    def drawn(seed):
        ours.set_seed(seed)
        return ours.InferenceSession(proto).run(None, {"x": X})[0]

    assert np.array_equal(drawn(1), drawn(1))
    assert not np.array_equal(drawn(1), drawn(2))


def test_a_profile_reads_as_that_of_onnxruntime(tmp_path):
    def events(ort):
        options = ort.SessionOptions()
        options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
        session = ort.InferenceSession(model().SerializeToString(), options)
        for _ in range(2):
            session.run(None, {"x": X})
        path = Path(session.end_profiling())
        assert (path.parent, path.name[:8], path.suffix) == (tmp_path, "profile_", ".json")
        found = json.loads(path.read_text())
        nodes = [event for event in found if event["cat"] == "Node"]
        runs = [set(event) for event in found if event["name"] == "model_run"]
        return runs, set(nodes[0]), "MatMul" in {event["args"]["op_name"] for event in nodes}

    assert events(ours) == events(oracle())
    assert ours.InferenceSession(model()).end_profiling() == ""
