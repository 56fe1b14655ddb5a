import shutil
from pathlib import Path

import pytest

import workbench as wb
from workbench.widgets.shared.browsing.transfer import CHUNK_BYTES, Download, Upload, safe_name

pytestmark = pytest.mark.usefixtures("here")


def announced(**sizes):
    upload = Upload()
    commands = upload.commands()
    commands["announce"]([{"name": name, "size": size} for name, size in sizes.items()])
    return upload, commands["receive"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("modèle (1).onnx.data", "modèle (1).onnx.data"),
        ("../../notes.txt", "notes.txt"),
        ("C:\\data\\a:b?.csv", "a_b_.csv"),
        ("..", "file"),
        ("line\nbreak\0\ud800", "line_break__"),
        ("nul.csv", "_nul.csv"),
        ("é" * 300 + ".onnx", "é" * 97 + ".onnx"),
    ],
    ids=range(7),
)
def test_a_name_becomes_one_part_of_a_path(name, expected):
    assert safe_name(name) == expected


def test_an_upload_replaces_nothing_and_shows_only_when_whole(here):
    for content, folder in [(b"ab", "a"), (b"cd", "a-2")]:
        upload, receive = announced(a=2)
        receive(0, 0, content[:1])
        assert not Path("uploads", folder).exists()
        receive(0, 1, content[1:])
        assert upload.finish(beside=Path("uploads/a") if folder != "a" else None) == [
            Path("uploads", folder, "a")
        ]
    kept = {path.parent.name: path.read_bytes() for path in here.rglob("a") if path.is_file()}
    assert kept == {"a": b"ab", "a-2": b"cd"}


@pytest.mark.parametrize("chunk", [(0, 1, b"x"), (0, 0, b"xyz"), (1, 0, b"x"), None])
def test_an_upload_that_goes_wrong_leaves_nothing(here, chunk):
    upload, receive = announced(a=2)
    with pytest.raises(wb.WorkbenchError, match="Start it again"):
        receive(*chunk) if chunk else upload.finish()
    assert not list(here.iterdir())


def test_an_upload_that_cannot_be_stored_is_refused_before_it_begins(here):
    with pytest.raises(wb.WorkbenchError, match="free"):
        announced(a=2 * shutil.disk_usage(here).total)
    with pytest.raises(wb.WorkbenchError, match="same name"):
        announced(**{"a?": 1, "A*": 1})
    assert not list(here.iterdir())
    Path("uploads").write_text("mine")
    with pytest.raises(wb.WorkbenchError, match="Cannot write"):
        announced(a=1)
    assert Path("uploads").read_text() == "mine"


def test_a_download_comes_in_chunks_and_is_then_removed():
    download, content, written = Download(), bytes(range(256)) * (CHUNK_BYTES // 200), []
    offer = download.offer("a.bin", lambda path: written.append(path) or path.write_bytes(content))
    assert offer.value == [{"name": "a.bin", "size": len(content)}]
    fetch = download.fetch
    assert fetch(0, 0).payload + fetch(0, CHUNK_BYTES).payload == content
    download.withdraw()
    assert not written[0].parent.exists()
    with pytest.raises(wb.WorkbenchError, match="no longer"):
        fetch(0, 0)
