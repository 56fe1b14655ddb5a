"""Dates, times, percentages and money."""

import json
from datetime import UTC, date, datetime, time, timedelta

import numpy as np
import openpyxl
import pandas as pd
import pytest

import workbench as wb
from workbench.data.options import Options
from workbench.data.schema import Schema
from workbench.data.sources import open_source
from workbench.data.tables.columns import from_table
from workbench.data.tables.reading import read_table

MOMENTS = [datetime(2024, 2, 3, 8, 5, 7), datetime(1999, 12, 25, 17, 30, 1)]
SECONDS = [moment.replace(tzinfo=UTC).timestamp() for moment in MOMENTS]
DAYS = [seconds // 86400 * 86400 for seconds in SECONDS]


@pytest.fixture
def read(tmp_path):
    def read(text, conventions=None, **given):
        (path := tmp_path / "table.csv").write_text(text, encoding="utf-8")
        options = Options.of(**given)
        table = read_table(open_source(path), options)
        stored = json.loads(json.dumps({"conventions": conventions or {}}))
        return from_table(table, options, Schema.from_data(stored), None)

    return read


def table(cells):
    return "v,kind\n" + "".join(f'"{cell}",{"xy"[row % 2]}\n' for row, cell in enumerate(cells))


def assert_column(data, expected):
    """Exactly, in whichever type of float it has."""
    assert data.x[:, 0].tolist() == np.array(expected, data.x.dtype).tolist()


@pytest.mark.parametrize(
    "form",
    ["%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m/%d/%y",
     "%d.%m.%y", "%d %b %Y", "%d-%b-%y", "%B %d, %Y", "%a, %d %b %Y"],
)  # fmt: skip
@pytest.mark.parametrize("clock", ["", " %H:%M:%S", "T%H:%M:%S.%fZ", " %I:%M:%S %p"])
def test_a_moment_is_one_number_in_every_spelling(read, form, clock):
    data = read(table(moment.strftime(form + clock) for moment in MOMENTS), {"float64": True})
    assert data.x[:, 0].tolist() == (SECONDS if clock else DAYS)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1970-01-02 01:00+01:00", "1970-01-01T19:00:01-0500"], [86400, 86401]),
        (["2nd January 1970", "3rd January 1970"], [86400, 172800]),
        (["1970-01", "1970-02"], [0, 31 * 86400]),
        (["03.01.1970", "02.01.1970"], [172800, 86400]),
        (["1/1/1970", "2/2/1970"], [0, 32 * 86400]),
        (["8:30", "17:05"], [30600, 61500]),
        (["12:30 AM", "1:00:05 pm"], [1800, 46805]),
        (["36:00:01.5", "-0:10:00"], [129601.5, -600]),
        (["1 days 02:00:00", "-1 day, 23:50:00", "PT1H30M"], [93600, -600, 5400]),
        (["12%", "5.5 %", "-3%", "0"], [0.12, 0.055, -0.03, 0]),
        (["12,5 %", "7 %"], [0.125, 0.07]),
        (["$1,200", "-$3", "($4)", "$ (5)", "6"], [1200, -3, -4, -5, 6]),
        (["1.234,50 €", "7,00- €"], [1234.5, -7]),
        (["CHF 1'200.50", "3 CHF"], [1200.5, 3]),
        (["(3.25)", "4-", "\uff11\uff0e\uff15"], [-3.25, -4, 1.5]),
    ],
)
def test_a_cell_becomes_its_number(read, cells, expected):
    assert_column(read(table(cells)), expected)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1/1/2024", "03/04/2024"], "row 3, column 'v' has '03/04/2024'.*dayfirst=True"),
        (["13/1/2024", "14/1/2024", "1/13/2024"], "row 4.*with the day first"),
        (["2024-02-28", "2024-02-30"], "row 3.*'2024-02-30', which is no date"),
        (["2024-02-28", "today"], "row 3.*'today', which is no date"),
        (["2024-02-28", "45000"], "row 3.*'45000', which is no date"),
        (["2024-02-28 8:00", "2024-02-28 25:00"], "row 3.*no date"),
        (["1:02:10", "59:30"], "row 3.*'59:30'"),
        (["$5", "€6"], r"row 3, column 'v' has '€6', but row 2 has '\$5'"),
        (["12%", "15"], "row 3.*one unit"),
        (["€1.200", "€7"], "could be 1.2 or 1200"),
        (["1$2", "3"], "row 2.*no number"),
    ],
)
def test_a_cell_in_doubt_is_refused(read, cells, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        read(table(cells))


def test_the_order_of_dates_comes_from_the_option_the_table_or_the_training_table(read):
    day, month, open_ = 86400, 31 * 86400, table(["02/01/1970"] * 2)
    assert_column(read(open_, dayfirst=True), [day] * 2)
    assert_column(read(open_, dayfirst=False), [month] * 2)
    settled = read("a,b,kind\n02/01/1970,13/01/1970,x\n")
    assert_column(settled, [day])
    assert_column(read(open_, settled.provenance.conventions), [day] * 2)
    assert_column(read(open_, settled.provenance.conventions, dayfirst=False), [month] * 2)
    assert_column(read(table(["01/13/1970"]), settled.provenance.conventions), [12 * day])


def test_a_later_table_follows_the_training_tables_gaps_but_not_its_decimal_mark(read):
    first = read("a;b;y\n1.5;-99;0\n2;3;1\n", missing=7, na_values="-99").provenance.conventions
    assert read("a;b;y\n1,125;-99;0\n", first).x.tolist() == [[1.125, 7]]
    assert read("a;b;y\n1,5;2;0\n", first).x.tolist() == [[1.5, 2]]
    assert read("a,y\n1,0\n,1\n", missing="drop").provenance.conventions == {}


def test_a_later_table_must_have_the_training_tables_units(read):
    first = read("a,b,y\n12%,$5,0\n").provenance.conventions
    assert read("a,b,y\n0.5,7 USD,0\n", first).x.tolist() == [[0.5, 7]]
    for row, unit in [("12,$5,0", "%"), ("12%,5 €,0", r"\$")]:
        with pytest.raises(wb.WorkbenchError, match=f"in training that column was in {unit}"):
            read(f"a,b,y\n{row}\n", first)


def test_a_spreadsheets_day_numbers_are_dates_only_where_training_had_dates(read):
    dated = read(table(["1970-01-05"])).provenance.conventions
    assert_column(read(table([25570, 25571.5]), dated), [86400, 216000])
    assert_column(read(table([25570, 1_000_000]), dated), [25570, 1_000_000])
    assert_column(read(table([25570])), [25570])


def test_typed_times_give_the_numbers_of_their_text(tmp_path):
    frame = pd.DataFrame(
        {
            "moment": MOMENTS,
            "day": [date(2024, 2, 3), date(1999, 12, 25)],
            "clock": [time(8, 30), time(0, 0, 5)],
            "span": [timedelta(days=2, seconds=1), timedelta(minutes=1)],
            "close": [datetime(2024, 2, 3, 0, 0, 1), datetime(2024, 2, 3, 0, 0, 2)],
            "kind": ["x", "y"],
        }
    )
    expected = [SECONDS, DAYS, [30600, 5], [172801, 60], [DAYS[0] + 1, DAYS[0] + 2]]
    book = openpyxl.Workbook()
    for row in [list(frame), *frame.to_numpy().tolist()]:
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    frame.to_csv(tmp_path / "t.csv", index=False)
    zoned = frame.assign(moment=frame.moment.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"))
    zoned.to_parquet(tmp_path / "t.parquet")
    for source in [frame, zoned, *tmp_path.iterdir()]:
        assert wb.data.load(source).x.T.tolist() == expected
    frame.loc[1, "moment"] = None
    with pytest.raises(wb.WorkbenchError, match="row 1, column 'moment' is empty"):
        wb.data.load(frame)


def test_features_are_float64_only_where_float32_would_blur_one(read):
    times = [1_700_000_000 + 10 * step for step in range(12)]
    data = read(table(times))
    assert data.x[:, 0].tolist() == times
    assert read(table([times[1]]), data.provenance.conventions).x.tolist() == [[times[1]]]
    frame = pd.DataFrame({"small": 0.1, "time": times})
    assert wb.data.Dataset(frame, times).x.tolist() == frame.to_numpy().tolist()
    for cells in ([0.1, 1e9], [0.1] * 3, [1000.1, 1000.2]):
        assert read(table(cells)).x.dtype == np.float32


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("width\n1,5\n2,25\n3\n", [1.5, 2.25, 3]),
        ("when\n2 Jan 1970\n3 Jan 1970\n", [86400, 172800]),
        ("1970-01-02\n1970-01-03\n", [86400, 172800]),
        ("12%\n50%\n", [0.12, 0.5]),
    ],
)
def test_one_column_is_not_cut_in_two_and_keeps_its_first_sample(read, text, expected):
    data = read(text, label=[])
    assert data.x.shape[1] == 1
    assert_column(data, expected)
