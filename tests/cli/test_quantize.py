import json
from pathlib import Path

import pytest

import workbench as wb
from tests.support import oracle


@pytest.fixture(autouse=True)
def _needs_the_tools():
    oracle()


def test_without_data_it_compares_what_needs_none(workbench):
    lines = workbench("quantize model.onnx").stdout.splitlines()
    assert [line.split()[0] for line in lines[1:4]] == ["original", "float16", "int8-dynamic"]
    assert "int4-static: It needs data to calibrate on." in lines
    assert lines[-1].startswith("Most error in int4-blocks comes from: dense")


@pytest.mark.parametrize(
    ("options", "name"),
    [("--kind int8", "int8-dynamic"), ("--kind int4 --data trees.csv", "int4-static")],
)
def test_a_kind_can_be_named_as_in_python(workbench, table, options, name):
    rows = json.loads(workbench(f"quantize model.onnx {options} --json").stdout)["candidates"]
    assert [row["name"] for row in rows] == ["original", name]


def test_it_trains_the_chosen_kind_and_saves_what_it_scored(workbench, table):
    workbench("train model.onnx --data trees.csv --scale --out float.onnx")
    line = "quantize float.onnx --data trees.csv --kind int4-static --epochs 9 --lr 0.05 -o q.onnx"
    original, before, after = json.loads(workbench(line, "--json").stdout)["candidates"]
    assert after["loss"] < 0.7 * before["loss"]
    assert (original["output_error"], after["bytes"]) == (0, Path("q.onnx").stat().st_size)
    saved = wb.load("q.onnx")
    chosen = [saved.class_names[index] for index in saved.run(table)["output"].argmax(1)]
    assert (table.kind == chosen).mean() == pytest.approx(after["accuracy"])


@pytest.mark.parametrize(
    ("options", "code", "message"),
    [
        ("--out small.onnx", 2, "--kind"),
        ("--kind float16 --out model.onnx", 2, "would overwrite"),
        ("--kind float16 --epochs 1", 2, "need --data"),
        ("--kind int8-static --out small.onnx", 1, "needs data"),
        ("--keep-float nothing", 1, "dense1"),
    ],
)
def test_a_refusal_writes_nothing(workbench, options, code, message):
    assert message in workbench(f"quantize model.onnx {options}", code=code).stderr
    assert not Path("small.onnx").exists()
