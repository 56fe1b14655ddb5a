"""What in a table is a sample, a feature or a class."""

import numpy as np
import pandas as pd
import pytest

import workbench as wb
from workbench.data.classes import loosely
from workbench.data.options import Options
from workbench.data.schema import Schema
from workbench.data.sources import open_source
from workbench.data.tables.columns import from_table
from workbench.data.tables.reading import read_table


@pytest.fixture
def read(tmp_path):
    def read(lines, known=None, conventions=None, **given):
        (path := tmp_path / "table.csv").write_text("\n".join(lines), encoding="utf-8")
        options = Options.of(**given)
        schema = Schema(known, conventions or {})
        return from_table(read_table(open_source(path), options), options, schema, None)

    return read


def counted(name, numbers=range(1, 13)):
    return [f"{name},a,kind", *(f"{n},{n % 3}.5,{'xy'[n % 2]}" for n in numbers)]


def labelled(*labels):
    return ["a,y", *(f"{row},{label}" for row, label in enumerate(labels))]


@pytest.mark.parametrize("name", ["Id", "PassengerId", "customer_id", "#", "No.", "Unnamed: 0", ""])
def test_a_column_that_identifies_the_rows_is_no_feature(read, name):
    data = read(counted(name, [17, 4, 9]))
    assert (data.feature_names, data.provenance.rows) == (["a"], None)
    assert f"without column {name or 'column1'!r}, which numbers the rows" in repr(data)


def test_a_counting_column_is_left_out_only_if_it_counts_records(read):
    assert read(counted("Sample")).feature_names == ["a"]
    for name in ("size", "step", "x", "acid"):
        assert read(counted(name)).feature_names == [name, "a"]
    assert read(counted("Sample", range(2, 14))).feature_names == ["Sample", "a"]
    assert read(counted("NO", [17, 4, 9])).feature_names == ["NO", "a"]
    assert read(counted("store_id", [1, 2, 2])).feature_names == ["store_id", "a"]


def test_a_long_table_without_names_loses_its_counter_and_so_does_a_later_one(read):
    rows = [f"{n},{n % 3},{n % 5},{n % 2}" for n in range(103)]
    first = read(rows[:100])
    assert first.x[:2].tolist() == [[0, 0], [1, 1]]
    assert read(rows[100:], None, first.provenance.conventions).x.tolist() == [
        [1, 0],
        [2, 1],
        [0, 2],
    ]
    assert read(rows[:99]).x.shape == (99, 3)


def test_row_numbers_stay_where_they_are_asked_for_or_alone(read):
    assert read(counted("id"), features=["id", "a"]).feature_names == ["id", "a"]
    assert read(counted("id"), ["id", "a"]).feature_names == ["id", "a"]
    assert read(counted("id"), categorical="id").x.shape == (12, 13)
    assert read(counted("id"), ignore="a").feature_names == ["id"]
    assert read(counted("id"), label="id", ignore="kind").y.tolist() == [*range(1, 13)]


def test_row_numbers_are_not_the_label(read):
    data = read(["a,kind,id", "0.5,x,1", "1.5,y,2"])
    assert (data.label_name, data.feature_names) == ("kind", ["a"])


def test_a_column_of_notes_is_no_feature_but_may_be_the_label(read):
    lines = ["a,kind,Remarks", "1,x,checked", "2,y,late"]
    data = read(lines, label="kind")
    assert (data.feature_names, data.provenance.left_out) == (
        ["a"],
        ["column 'Remarks', which holds notes"],
    )
    assert read(lines, ignore="kind").class_names == ["checked", "late"]
    assert read(["comments,y", "3,0", "5,1"]).x.tolist() == [[3], [5]]
    with pytest.raises(wb.WorkbenchError, match="'checked', which is no number"):
        wb.data.Dataset(pd.DataFrame({"a": [1], "Remarks": ["checked"]}), [0])


SALES = ["name,a,price", *(f"r{n},{n},{1.5 * n}" for n in range(10))]


@pytest.mark.parametrize("last", ["Total,45,67.5", "SUM:,,1", ",45,67.5", "all,,67.5"])
def test_a_last_row_of_totals_is_named_and_left_out(read, last):
    data = read([*SALES, last], ignore="name")
    assert (data.y.tolist(), data.provenance.rows.tolist()) == (
        [1.5 * n for n in range(10)],
        [*range(2, 12)],
    )
    assert data.provenance.left_out == ["row 12, which has totals"]


def test_totals_do_not_hide_the_row_numbers_above_them(read):
    data = read([*counted("id"), "Total,18,"])
    assert (data.x.shape, len(data.provenance.left_out)) == ((12, 1), 2)


def test_a_sample_is_not_taken_for_totals(read):
    assert len(read(labelled("x", "y", "Total"))) == 2
    listed = read(labelled("x", "y", "Total"), classes=["x", "y", "Total"])
    assert listed.y.tolist() == [0, 1, 2]
    assert len(read(labelled("x", "y", "Total"), None, listed.provenance.conventions)) == 3
    assert len(read(labelled("total", "x", "total"))) == 3
    assert len(read(["a,y", "1,x", "2,y", "3,x", "6,y"])) == 4
    assert len(read(["a,y", "1,x", *(f"{2**n},x" for n in range(12))])) == 13


def test_a_frame_beside_its_labels_loses_nothing():
    frame = pd.DataFrame({"id": range(11), "a": [*np.arange(10) + 0.5, 50]})
    assert wb.data.Dataset(frame, np.zeros(11)).x.shape == (11, 2)


@pytest.mark.parametrize(
    ("gaps", "phrase"),
    [
        (1, "row 3, which has a gap"),
        (3, "rows 3, 4 and 5, which have gaps"),
        (42, "rows 3, 4 and 40 more, which have gaps"),
    ],
)
def test_dropped_rows_are_named(read, gaps, phrase):
    data = read(labelled("x", *[""] * gaps, "y"), missing="drop")
    assert (data.provenance.left_out, data.provenance.rows.tolist()) == ([phrase], [2, gaps + 3])


@pytest.mark.parametrize("mark", ["NA", "n/a", "nan", "?", "null"])
def test_a_mark_for_no_label_is_no_class_unless_it_is_listed(read, mark):
    lines = labelled("cat", mark, "None", "-")
    with pytest.raises(wb.WorkbenchError, match=r"row 3, column 'y'.*no value.*classes=\["):
        read(lines)
    assert read(lines, missing="drop").class_names == ["-", "None", "cat"]
    listed = read(lines, classes=["cat", mark, "None", "-"])
    assert listed.y.tolist() == [0, 1, 2, 3]
    assert read(labelled(mark), None, listed.provenance.conventions).class_names == [mark]


def test_labels_that_are_one_number_but_two_texts_are_two_classes(read):
    versions = ["3.1", "3.10", "3.9"]
    assert loosely("3.1") != loosely("3.10")
    assert read(labelled(*versions, "beta", "dev", "old", "rc")).class_names[:3] == versions
    assert wb.data.load(pd.DataFrame({"a": 0, "y": versions})).class_names == versions
    assert wb.data.Dataset(np.zeros((3, 1)), versions).class_names == versions
    with pytest.raises(wb.WorkbenchError, match=r"row 3.*'3\.10'.*classes=True"):
        read(labelled(*versions))
    data = read(labelled(*versions), classes=True)
    assert (data.class_names, data.y.tolist()) == (versions, [0, 1, 2])
    assert read(labelled("3.10"), None, data.provenance.conventions).class_names == ["3.10"]
    assert wb.data.Dataset(np.zeros((3, 1)), ["1", "1.0", "2"]).y.tolist() == [0, 0, 1]


@pytest.mark.parametrize("order", [["low", "mid", "high"], [30, 20, 10]])
def test_an_ordered_categorical_keeps_its_order_and_its_unused_classes(order):
    labels = pd.Categorical([order[2], order[0]], order, ordered=True)
    frame = pd.DataFrame({"a": [1.0, 2.0], "y": labels})
    for data in (wb.data.load(frame), wb.data.Dataset(frame[["a"]], frame["y"])):
        assert (data.class_names, data.y.tolist()) == ([str(x) for x in order], [2, 0])
