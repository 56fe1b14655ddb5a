import sys
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer

import huggingface_hub
import numpy as np
import onnx
import pytest

import workbench as wb
from tests.support import download, floats, parse, serve_as_hub

WEIGHT = floats(3)


@pytest.fixture
def published(tmp_path):
    (folder := tmp_path / "hub" / "onnx").mkdir(parents=True)
    proto = parse(
        "(float[3] x) => (float[3] y) { a = Add(x, w) y = Add(a, v) }", w=WEIGHT, v=WEIGHT
    )
    options = {"save_as_external_data": True, "location": "model.onnx_data", "size_threshold": 0}
    onnx.save(proto, folder / "model.onnx", **options)
    return folder


@pytest.mark.parametrize(
    ("address", "revision"),
    [
        ("hf://us/ours/onnx/model.onnx", None),
        ("hf://us/ours@v2/onnx/model.onnx", "v2"),
        ("hf://us/ours/onnx/model.onnx@v2", "v2"),
        ("hf://us/ours@refs/pr/3/onnx/model.onnx", "refs/pr/3"),
    ],
)
def test_external_data_comes_from_the_same_commit(
    published, monkeypatch, tmp_path, address, revision
):
    asked = serve_as_hub(published.parent, monkeypatch)
    cached = tmp_path / "models--us--ours/snapshots/c0ffee/onnx/model.onnx"
    for source in (address, cached):
        np.testing.assert_array_equal(wb.load(source).run(np.zeros(3))["y"], 2 * WEIGHT)
    assert asked == [
        ("us/ours", "onnx/model.onnx", revision),
        ("us/ours", "onnx/model.onnx_data", "c0ffee"),
    ]


def test_a_location_outside_the_models_folder_is_not_fetched(published, monkeypatch):
    proto = onnx.load(published / "model.onnx", load_external_data=False)
    for tensor in proto.graph.initializer:
        tensor.external_data[0].value = "../other.bin"
    (published / "model.onnx").write_bytes(proto.SerializeToString())
    asked = serve_as_hub(published.parent, monkeypatch)
    with pytest.raises(wb.WorkbenchError, match="outside the model's folder"):
        wb.load("hf://us/ours/onnx/model.onnx")
    assert len(asked) == 1


@pytest.mark.parametrize(
    "address", ["hf://", "hf://us/ours", "hf://us/ours/../a.onnx", "hf://datasets/us/ours/a.onnx"]
)
def test_an_address_without_a_file_is_refused(address, tmp_path, monkeypatch):
    serve_as_hub(tmp_path, monkeypatch)
    with pytest.raises(wb.WorkbenchError, match="Write hf://owner/repo/path"):
        wb.load(address)


@pytest.fixture
def refusing_hub(tmp_path, monkeypatch):
    """The real client meets a server that refuses with the error that the file is named after."""

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            status, code = self.path.rpartition("/")[2].split("-")
            self.send_response(int(status))
            self.send_header("X-Error-Code", code)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        options = {"endpoint": f"http://127.0.0.1:{server.server_port}", "cache_dir": tmp_path}
        client = partial(huggingface_hub.hf_hub_download, token=False, **options)
        monkeypatch.setattr(huggingface_hub, "hf_hub_download", client)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        yield
        server.shutdown()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("404-RepoNotFound", "no such model"),
        ("404-RevisionNotFound", "no revision 'v2'"),
        ("404-EntryNotFound", "no such file"),
        ("403-GatedRepo", "Accept its terms"),
        ("403-Other", "the error 403"),
    ],
)
def test_a_refusal_names_its_cause(refusing_hub, name, message):
    with pytest.raises(wb.WorkbenchError, match=f"Cannot fetch '{name}' from us/ours.*{message}"):
        wb.load(f"hf://us/ours@v2/{name}")


def test_being_offline_or_without_the_package_is_said(refusing_hub, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(wb.WorkbenchError, match="not in the cache, and HF_HUB_OFFLINE is set"):
        wb.load("hf://us/ours/model.onnx")
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(wb.WorkbenchError, match=r"pip install .*huggingface_hub"):
        wb.load("hf://us/ours/model.onnx")


@pytest.mark.download
def test_a_published_model_opens_by_its_address():
    download("onnx/model.onnx")
    assert "input_ids" in wb.load("hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx").inputs
