import gzip
import os
import pickle

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.support import assert_close, floats, make_proto, node

X, W = floats(2, 3), floats(3, 400)


def product():
    return make_proto([node("MatMul", ["x", "w"], ["y"])], {"x": X}, ["y"], {"w": W})


@pytest.fixture
def external(tmp_path):
    """A model in `tmp_path/model` whose weights are in a file beside it."""
    path = tmp_path / "model" / "model.onnx"
    path.parent.mkdir()
    onnx.save(product(), path, save_as_external_data=True, location="weights.bin")
    return path


def edit_reference(path, **entries):
    proto = onnx.load(path, load_external_data=False)
    for entry in proto.graph.initializer[0].external_data:
        entry.value = str(entries.get(entry.key, entry.value))
    path.write_bytes(proto.SerializeToString())


def test_a_path_bytes_and_a_proto_give_the_same_model(tmp_path):
    path = tmp_path / "módel with spaces.onnx"
    onnx.save(product(), path)
    for source in (path, str(path), path.read_bytes(), product()):
        assert_close(wb.load(source).run(X)["y"], X @ W)


def test_changing_the_source_later_changes_no_model(external):
    model = wb.load(external)
    external.with_name("weights.bin").write_bytes(b"")
    assert_close(model.run(X)["y"], X @ W)


def test_unsorted_and_nameless_nodes_run_and_get_distinct_ids():
    nodes = [
        node("Neg", ["b:0"], ["y"], name="twin"),
        node("Exp", ['a/"<'], ["b:0"], name="twin"),
        node("Abs", ["x"], ['a/"<']),
    ]
    model = wb.load(make_proto(nodes, {"x": X}, ["y"]))
    assert_close(model.run(X)["y"], -np.exp(abs(X)))
    assert [row.node for row in model.summary()] == ["Abs_0", "twin", "twin_2"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
        (b"\xef\xbb\xbf\n<!DOCTYPE html><html>", "web page"),
        (b"PK\x03\x04" + bytes(40), "PyTorch"),
        (pickle.dumps({"weight": 1}, 2), "pickle"),
        (b"\x14\0\0\0ORTM" + bytes(40), r"\.ort format"),
        (b"\x1c\0\0\0TFL3" + bytes(40), "TensorFlow Lite"),
        (gzip.compress(b"model"), "gzip"),
        (product().SerializeToString()[:900], "cut short"),
        (b"a,b\n1,2\n", "not an ONNX model"),
    ],
    ids=range(10),
)
def test_a_file_that_is_something_else_is_named_for_what_it_is(tmp_path, content, message):
    (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(wb.WorkbenchError, match=f"model.onnx.*{message}"):
        wb.load(tmp_path / "model.onnx")


def test_a_missing_file_a_folder_and_a_wrong_type_are_explained(tmp_path):
    for source, message in [(tmp_path / "no", "no file"), (tmp_path, "folder"), (3, "a path")]:
        with pytest.raises(wb.WorkbenchError, match=message):
            wb.load(source)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([node("Add", ["x", "ghost"], ["y"])], "'ghost', which nothing"),
        ([node("Add", ["x", "z"], ["y"]), node("Neg", ["y"], ["z"])], "cycle"),
    ],
)
def test_a_malformed_graph_is_refused_when_it_loads(nodes, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.load(make_proto(nodes, {"x": X}, ["y"]))


def test_a_tensor_with_too_few_bytes_is_named():
    proto = product()
    proto.graph.initializer[0].raw_data = bytes(20)
    with pytest.raises(wb.WorkbenchError, match="'w' is damaged"):
        wb.load(proto)


def test_external_data_is_found_through_data_dir(external):
    with pytest.raises(wb.WorkbenchError, match=r"weights\.bin.*data_dir"):
        wb.load(external.read_bytes())
    assert_close(wb.load(external.read_bytes(), data_dir=external.parent).run(X)["y"], X @ W)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "gone.bin"}, "'gone.bin', which is missing"),
        ({"location": "../weights.bin"}, "outside the model's folder"),
        ({"location": "/weights.bin"}, "outside the model's folder"),
        ({"offset": 8}, "offset 8 .* only 4800 bytes"),
        ({"length": 4000}, "length of 4000 bytes.* need 4800"),
    ],
)
def test_a_wrong_external_reference_is_refused_by_name(external, entries, message):
    edit_reference(external, **entries)
    with pytest.raises(wb.WorkbenchError, match=f"Tensor 'w'.*{message}"):
        wb.load(external)


def test_a_link_out_of_the_folder_is_refused(external, tmp_path):
    data = external.with_name("weights.bin")
    data.symlink_to(data.rename(tmp_path / "elsewhere.bin"))
    with pytest.raises(wb.WorkbenchError, match="link that leaves"):
        wb.load(external)


def test_the_links_of_the_hugging_face_cache_are_followed(external, tmp_path):
    blobs, revision = tmp_path / "blobs", tmp_path / "snapshots" / "abc" / "onnx"
    blobs.mkdir()
    revision.mkdir(parents=True)
    for index, file in enumerate(list(external.parent.iterdir())):
        (revision / file.name).symlink_to(file.rename(blobs / str(index)))
    assert_close(wb.load(revision / "model.onnx").run(X)["y"], X @ W)


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent))


@pytest.fixture(params=["abc", "abc/onnx"])
def snapshot(request, external, tmp_path):
    """Its files link into the repository's blobs, and those into the blobs of the whole cache."""
    shared, repository = tmp_path / "hub/blobs", tmp_path / "hub/models--a--b"
    (shared / "ab").mkdir(parents=True)
    (shared / ".huggingface-shared-blobs").write_text("1\n")
    folder = repository / "snapshots" / request.param
    for file in (external, external.with_name("weights.bin")):
        link(repository / "blobs" / file.stem, file.rename(shared / "ab" / file.stem))
        link(folder / file.name, repository / "blobs" / file.stem)
    return folder


def test_links_on_into_the_caches_shared_blobs_are_followed(snapshot, monkeypatch):
    path = snapshot / "model.onnx"
    monkeypatch.chdir(snapshot)
    for model in [
        wb.load(path),
        wb.load("model.onnx"),
        wb.load(path.read_bytes(), data_dir=snapshot),
        wb.load(path.resolve(), data_dir="."),
    ]:
        assert_close(model.run(X)["y"], X @ W)


@pytest.mark.parametrize("way", ["unmarked", "past its own blobs", "out of the cache", "onward"])
def test_other_links_out_of_a_snapshot_are_refused(snapshot, tmp_path, way):
    shared = tmp_path / "hub/blobs"
    payload = shared / "ab/weights"
    if way == "unmarked":
        (shared / ".huggingface-shared-blobs").unlink()
    elif way == "past its own blobs":
        link(snapshot / "weights.bin", payload)
    else:
        start = payload if way == "onward" else tmp_path / "hub/models--a--b/blobs/weights"
        link(start, payload.rename(tmp_path / "hub/elsewhere"))
    with pytest.raises(wb.WorkbenchError, match="link that leaves"):
        wb.load(snapshot / "model.onnx")
