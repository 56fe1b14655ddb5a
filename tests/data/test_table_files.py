"""The files that a table comes in."""

import bz2
import gzip
import json
import lzma

import pandas as pd
import pytest

import workbench as wb

FRAME = pd.DataFrame({"a": [1.5, 2], "b": [3, 4], "kind": ["ash", "épi"]})
CSV = FRAME.to_csv(index=False).encode()
RECORDS = FRAME.to_dict("records")
LINES = "\n\n".join(map(json.dumps, RECORDS)).encode()
PARQUET = FRAME.set_axis([7, 3]).to_parquet()


@pytest.fixture
def load(tmp_path):
    def load(name, content, **options):
        (tmp_path / name).write_bytes(content)
        return wb.data.load(tmp_path / name, **options)

    return load


FILES = {
    "t.csv.gz": gzip.compress(CSV),
    "t.csv.bz2": bz2.compress(CSV),
    "t.csv.xz": lzma.compress(CSV),
    "utf32.csv": CSV.decode().encode("utf-32"),
    "t.json": json.dumps(RECORDS, indent=2).encode(),
    "utf16.json": json.dumps(RECORDS).encode("utf-16"),
    "t.jsonl": LINES,
    "t.jsonl.gz": gzip.compress(LINES),
    "t.parquet": PARQUET,
    "named index.parquet": FRAME.set_index("a").to_parquet(),
}


@pytest.mark.parametrize("name", FILES)
def test_each_kind_of_file_gives_the_same_data(load, name):
    data = load(name, FILES[name])
    assert (data.x.tolist(), data.y.tolist()) == ([[1.5, 3], [2, 4]], [0, 1])
    assert (data.feature_names, data.class_names) == (["a", "b"], ["ash", "épi"])


BROKEN = {
    "t.csv.bz2": (bz2.compress(CSV)[:-9], "cut short"),
    "t.csv.xz": (lzma.compress(CSV)[:30] + bytes(40), "damaged"),
    "t.csv.zst": (b"\x28\xb5\x2f\xfd\0", "Zstandard"),
    "t.parquet": (PARQUET[:-20], "cut short"),
    "columns.json": (FRAME.to_json().encode(), "neither a JSON list of records"),
    "cut.jsonl": (LINES[:-3], "line 3"),
    "gap.jsonl": (LINES.replace(b"4", b"null"), "row 3, column 'b' is empty"),
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_file_is_refused_for_the_true_reason(load, name):
    with pytest.raises(wb.WorkbenchError, match=BROKEN[name][1]):
        load(name, BROKEN[name][0])


@pytest.mark.parametrize("compress", [bz2.compress, lzma.compress])
def test_no_packer_gets_past_the_limit_on_expansion(load, monkeypatch, compress):
    monkeypatch.setattr("workbench.data.archives.ALWAYS_ALLOWED", 1000)
    with pytest.raises(wb.WorkbenchError, match="expands"):
        load("t.csv", compress(b"1,2\n" * 200_000))


def test_a_cell_may_be_long(load):
    content = b'text,a,label\n"' + b"x" * 140_000 + b'",1,0\nshort,2,1\n'
    assert load("t.csv", content, ignore="text").x.tolist() == [[1], [2]]


@pytest.mark.parametrize(
    ("encoding", "name", "byte"),
    [("cp1252", "café", "E9"), ("cp1251", "кошка", "EA"), ("shift_jis", "犬", "8C")],
)
def test_text_that_is_no_unicode_needs_its_encoding(load, encoding, name, byte):
    content = f"a,label\r\n1,a\r\n2,{name}\r\n".encode(encoding)
    with pytest.raises(wb.WorkbenchError, match=f"line 3 has the byte 0x{byte}.*encoding="):
        load("t.csv", content)
    assert load("t.csv", content, encoding=encoding).class_names == ["a", name]
