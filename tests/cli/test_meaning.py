"""The commands follow what a model or a checkpoint says of its data."""

import io

import numpy as np
import pandas as pd
import pytest

import workbench as wb

TRAIN = "train model.onnx --data trees.csv --out out.onnx --scale"


def results(workbench, line):
    return pd.read_csv(io.StringIO(workbench(line).stdout))


@pytest.mark.parametrize(
    "line",
    [
        "train model.onnx --resume out.checkpoint.safetensors --epochs 2 --scale",
        "train model.onnx --resume out.checkpoint.safetensors --epochs 2",
        "train out.onnx",
    ],
)
def test_going_on_with_other_columns_and_fewer_classes_keeps_the_meaning(workbench, table, line):
    workbench(TRAIN)
    table[table.kind != "=1+1"].iloc[:, ::-1].to_csv("more.csv", index=False)
    workbench(f"{line} --data more.csv --lr 1e-9 --out again.onnx")
    first, again = (results(workbench, f"run {x}.onnx -i trees.csv") for x in ("out", "again"))
    pd.testing.assert_frame_equal(first, again, atol=1e-5)


def test_a_new_head_for_one_more_class_keeps_the_order_of_the_others(workbench, table):
    workbench(TRAIN)
    table.assign(kind=table.kind.mask(table.a > 120, "alder")).to_csv("more.csv", index=False)
    line = "train out.onnx --data more.csv --out again.onnx"
    assert "--new-head" in workbench(line, code=1).stderr
    workbench(f"{line} --new-head --validation 0.2")
    assert wb.load("again.onnx").class_names == ["=1+1", "ash", "birch", "alder"]


def test_run_refuses_a_table_with_other_names_unless_they_are_listed(workbench, table):
    workbench(TRAIN)
    table.rename(columns=lambda name: name * 2).to_csv("other.csv", index=False)
    line = "run out.onnx -i other.csv"
    assert "--features" in workbench(line, code=1).stderr
    listed = results(workbench, line + "".join(f" --features {x * 2}" for x in "abcdef"))
    pd.testing.assert_frame_equal(listed, results(workbench, "run out.onnx -i trees.csv"))


def test_run_reads_json_records_as_a_table(workbench, table):
    workbench(TRAIN)
    table.to_json("trees.json", orient="records")
    csv, records = (results(workbench, f"run out.onnx -i trees.{x}") for x in ("csv", "json"))
    pd.testing.assert_frame_equal(csv, records, atol=1e-5)


def test_run_says_which_rows_it_left_out(workbench, table):
    workbench(TRAIN)
    table.assign(b=table.b.mask(table.index == 1))[:4].to_csv("gaps.csv", index=False)
    line = "run out.onnx -i gaps.csv --missing drop"
    assert "row 3" in workbench(line).stderr
    assert results(workbench, line).row.tolist() == [2, 4, 5]


def test_run_fills_gaps_as_training_did(workbench, table):
    for name, value in [("trees.csv", np.nan), ("filled.csv", 7)]:
        table.assign(b=table.b.mask(table.index == 1, value)).to_csv(name, index=False)
    workbench(f"{TRAIN} --missing 7")
    gaps, filled = (results(workbench, f"run out.onnx -i {x}.csv") for x in ("trees", "filled"))
    pd.testing.assert_frame_equal(gaps, filled)


def test_labels_1_and_2_are_the_classes_of_one_sigmoid(workbench, table):
    table.assign(kind=(expected := 1 + (table.a > 100))).to_csv("trees.csv", index=False)
    wb.nn.sequential((6,), [wb.nn.Dense(1), wb.nn.Sigmoid()]).save("model.onnx")
    workbench(f"{TRAIN} --epochs 40 --lr 0.1")
    assert (results(workbench, "run out.onnx -i trees.csv").prediction == expected).mean() > 0.9
