import gzip
import unicodedata

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb

CLEAN = "length,größe,kind\n1.5,-2,oak\n2.25,1300.5,épicéa\n3,0.5,oak\n4.5,7,birch\n"
X = [[1.5, -2], [2.25, 1300.5], [3, 0.5], [4.5, 7]]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
LINES = CLEAN.splitlines()
ROWS = [["length", "größe", "kind"], *([*x, line.split(",")[2]] for x, line in zip(X, LINES[1:]))]  # noqa: B905


@pytest.fixture
def load(tmp_path):
    def load(content, *label, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return wb.data.load(path, *label, **options)

    return load


@pytest.fixture(params=["plain", "packed"])
def load_either(request, load):
    """A plain file reaches pandas by another way."""

    def packed(content, *label, **options):
        content = content.encode() if isinstance(content, str) else content
        return load(gzip.compress(content), *label, **options)

    return load if request.param == "plain" else packed


def assert_clean(data):
    assert (data.x.dtype, data.y.dtype) == (np.float32, np.int64)
    assert (data.x.tolist(), data.y.tolist()) == (X, [1, 2, 1, 0])
    assert data.class_names == ["birch", "oak", "épicéa"]
    assert [name.lower() for name in data.feature_names] == ["length", "größe"]


def each_line(form):
    return "".join(form.format(line) for line in LINES)


SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", "   "),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": GERMAN,
    "decimal commas and tabs": GERMAN.replace(";", "\t"),
    "quoted decimal commas": each_line('"{}"\n')
    .replace(",", '";"')
    .replace(".", ",")
    .replace(";", ","),
    "thousands points": GERMAN.replace("1300", "1.300"),
    "thousands spaces": GERMAN.replace("1300", "1\xa0300"),
    "thousands commas": CLEAN.replace("1300.5", '"1,300.5"'),
    "typographic minus": CLEAN.replace("-", "−"),
    "exponents": CLEAN.replace("1300.5", "1.3005E+03"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "byte-order mark and quotes": CLEAN.replace("length", '"length"').encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 without a mark": CLEAN.encode("utf-16-be"),
    "separate accents": unicodedata.normalize("NFD", CLEAN),
    "Windows line ends": each_line("{}\r\n"),
    "old Mac line ends": each_line("{}\r"),
    "doubled returns": each_line("{}\r\r\n"),
    "no last line end": CLEAN.strip(),
    "title": "Trees, 2024\n\n" + CLEAN,
    "padded title": "Trees;;\nExported;2024;\n;;\n" + GERMAN,
    "title of two lines": '"Trees\n2024"\n' + CLEAN,
    "title with quotes": 'Trees, "north,"\n' + CLEAN,
    "title with an inch": 'Trees over 5"\n' + CLEAN,
    "separator line": "sep=;\n" + GERMAN,
    "comments": "# by hand, in May, twice\n" + CLEAN,
    "header as a comment": "# " + CLEAN,
    "empty rows": each_line("\n{}\n,,\n  \n"),
    "empty columns": each_line(",{},,\n"),
    "stray spaces": each_line(" {} \n").replace(",", " , "),
    "quotes": each_line('"{}"\n').replace(",", '", "'),
    "letter case": CLEAN.replace("length", "LENGTH").replace("kind", "Kind"),
}


@pytest.mark.parametrize("label", ["kind", None])
@pytest.mark.parametrize("variant", SAVED)
def test_a_table_as_people_save_it_gives_the_clean_arrays(load_either, variant, label):
    assert_clean(load_either(SAVED[variant], label))


FAR = "a,b,kind\n" + "1,2,x\n" * 300  # beyond the rows that tell how a file is written

REFUSED = {
    "empty cell": (CLEAN.replace("1300.5", ""), r"row 3, column 'größe' is empty.*missing='drop'"),
    "row counts titles": ("T\n\n" + CLEAN.replace(",7,", ",,"), "row 7, column 'größe'"),
    "empty label": (CLEAN.replace("birch", ""), "row 5, column 'kind' is empty"),
    "n/a": (CLEAN.replace("2.25", "n/a"), "row 3, column 'length' has 'n/a' for no value"),
    "text": (CLEAN.replace("2.25", "2 m"), "row 3, column 'length' has '2 m'.*na_values='2 m'"),
    "late text": (FAR + "1,two,x\n", "row 302, column 'b' has 'two'"),
    "infinity": (CLEAN.replace("2.25", "inf"), "row 3.*no finite number"),
    "too large": (CLEAN.replace("2.25", "1e39"), "row 3.*float32 cannot hold"),
    "sentences": ("review,y\nIt broke at once,0\nI love it,1\n", "pass text='review'"),
    "text column": ("id,a,y\np,1,0\nq,2,1\n", "row 2, column 'id'.*ignore='id'.*categorical="),
    "text among labels": ("a,y\n1,0\n2,1\n3,l\n", "row 4, column 'y' has 'l'.*classes=True"),
    "thousands or decimals": ("a;y\n1.234;0\n7;1\n", "row 2.*could be 1.234 or 1234.*decimal="),
    "quoted thousands": ('a,y\n"1,234",0\n7,1\n', "could be 1234 or 1.234"),
    "two marks": (GERMAN.replace("4,5", "4.5"), r"row 5.*'4.5'.*decimal='\.'"),
    "nameless column": (",a,y\n0,5,1\n0,6,0\n", "has no name.*ignore='column1'"),
    "slipped row": (CLEAN.replace("2.25", "2,25"), "row 3, column 'column4'"),
    "late slipped row": (FAR + "1,2,5,x\n", "row 302 has 4 cells"),
    "slipped row below titles": ("T\n\n" + FAR + "1,2,5,x\n", "row 304 has 4 cells"),
    "late NUL": (FAR + "1,2,x\n" * 20_000 + "1,\0,x\n", "NUL character in row 20302"),
    "open quote": (FAR + '1,2,"x\n1,2,x\n', "row 302 opens a quote"),
    "two open quotes": (CLEAN.replace(",oak", ',"oak'), "row 2.*runs on"),
    "units": (CLEAN.replace("kind\n", "kind\nm,cm,\n"), "row 2.*may hold units"),
    "names or sample": ("2020,2021,kind\n" + "1,2,x\n3,4,z\n" * 3, "header=1.*header=0"),
    "counting or sample": ("0,1,2,3,4\n5,6,7,8,9\n", "header=1.*header=0"),
    "two spellings": (CLEAN.replace("birch", "Oak"), r"'Oak'.*classes=\['oak', 'épicéa'\]"),
    "two labels": ("a,label,target\n1,2,3\n", "label='label'"),
    "only names": (LINES[0], "no samples"),
    "nothing": ("\n\n", "is empty"),
    "binary": (bytes(range(256)), "not text"),
    "old Excel": (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", r"old \.xls"),
}


@pytest.mark.parametrize("fault", REFUSED)
def test_a_fault_is_named_by_its_place(load_either, fault):
    content, message = REFUSED[fault]
    with pytest.raises(wb.WorkbenchError, match=message):
        load_either(content)


@pytest.mark.parametrize(
    ("fault", "options", "x", "y"),
    [
        ("empty cell", {"missing": "drop"}, [X[0], *X[2:]], [1, 1, 0]),
        ("empty cell", {"missing": -1}, [X[0], [2.25, -1], *X[2:]], [1, 2, 1, 0]),
        ("text", {"na_values": "2 m", "missing": "drop"}, [X[0], *X[2:]], [1, 1, 0]),
        ("units", {"missing": "drop"}, X, [1, 2, 1, 0]),
        ("text column", {"ignore": "ID"}, [[1], [2]], [0, 1]),
        ("text column", {"features": ["a"]}, [[1], [2]], [0, 1]),
        ("text column", {"categorical": "id"}, [[1, 0, 1], [0, 1, 2]], [0, 1]),
        ("text among labels", {"classes": True}, [[1], [2], [3]], [0, 1, 2]),
        ("thousands or decimals", {"decimal": ","}, [[1234], [7]], [0, 1]),
        ("quoted thousands", {"decimal": "."}, [[1234], [7]], [0, 1]),
        ("nameless column", {"ignore": "column1"}, [[5], [6]], [1, 0]),
        ("names or sample", {"header": 1}, [[1, 2], [3, 4]] * 3, [0, 1] * 3),
        ("names or sample", {"label": "kind"}, [[1, 2], [3, 4]] * 3, [0, 1] * 3),
        ("two spellings", {"classes": ["épicéa", "oak"]}, X, [1, 0, 1, 1]),
    ],
)
def test_the_advised_option_resolves_it(load, fault, options, x, y):
    data = load(REFUSED[fault][0], **options)
    assert (data.x.tolist(), data.y.tolist()) == (x, y)


def test_a_byte_order_mark_is_no_part_of_a_first_sample(load_either):
    assert load_either("1,2,0\n3,4,1\n".encode("utf-8-sig")).x.tolist() == [[1, 2], [3, 4]]


def test_stray_spaces_count_for_nothing_far_down_either(load_either):
    data = load_either(FAR + " 3 , 4, z \n  \n5,  , z\n6, n/a,z\n", missing="drop")
    assert (data.x[300:].tolist(), data.class_names) == ([[3, 4]], ["x", "z"])
    assert load_either(FAR + '3, 4, "y, z"\n').class_names == ["x", "y, z"]


def test_without_a_header_the_first_row_is_a_sample(load):
    data = load("\n".join(LINES[1:]))
    assert (data.x.tolist(), data.feature_names, data.label_name) == (X, None, "column3")


@pytest.mark.parametrize("top", ["0,1,2", "Year,2024,all\na,b,y"])
def test_numbers_above_the_samples_are_not_always_one(load, top):
    assert load(f"{top}\n0.5,2,1\n1.5,3,0\n").x.tolist() == [[0.5, 2], [1.5, 3]]


def test_the_label_is_found_by_its_usual_name_and_may_be_several_columns(load):
    table = "Label,a,b\n1,0.5,2\n0,1.5,3\n"
    assert load(table).y.tolist() == [1, 0]
    assert load(table, ["a", "b"]).y.tolist() == [[0.5, 2], [1.5, 3]]
    assert load(table, []).x.shape == (2, 3)


def test_labels_that_pandas_would_retype_stay_names(load):
    assert load("a,y\n1,None\n2,Na\n3,=x\n4,'=x\n").class_names == ["=x", "Na", "None"]
    data = load("a,y\nTRUE,true\nFALSE,false\n")
    assert (data.x.tolist(), data.class_names) == ([[1], [0]], ["false", "true"])
    assert load("a,y\n1,10\n2,2\n3,2.0\n", classes=True).class_names == ["2", "10"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": "knd"}, "Did you mean 'kind'"),
        ({"missing": "mean"}, "missing must be"),
        ({"encoding": "latin-99"}, "no encoding"),
        ({"sheet": "a"}, "does not apply"),
        ({"classes": ["oak", "birch"]}, "row 3.*'épicéa', which is none of"),
    ],
)
def test_a_wrong_option_is_refused(load, options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        load(CLEAN, **options)


@given(
    st.lists(
        st.tuples(st.integers(0, len(CLEAN)), st.sampled_from(',;\t\n\r" .-e#\0é')), max_size=4
    )
)
def test_a_mangled_table_gives_finite_numbers_or_a_message(tmp_path_factory, edits):
    text, path = list(CLEAN), tmp_path_factory.getbasetemp() / "mangled.csv"
    for position, character in edits:
        text[position : position + 1] = character
    path.write_bytes("".join(text).encode())
    try:
        data = wb.data.load(path)
    except wb.WorkbenchError:
        return
    assert np.isfinite(data.x).all()


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize(
    "sheets",
    [
        {"plain": ROWS},
        {"titled": [["Trees"], [], *([None, *row] for row in ROWS)]},
        {"text": [line.split(";") for line in GERMAN.splitlines()]},
        {"notes": [["Measured in May"], ["by", "us"]], "data": ROWS},
    ],
)
def test_a_workbook_gives_the_clean_arrays(tmp_path, sheets):
    assert_clean(wb.data.load(workbook(tmp_path / "trees.xlsx", **sheets)))


def test_a_workbooks_faults_are_named(tmp_path):
    path = workbook(tmp_path / "trees.xlsx", old=[[], *ROWS, [1, "#DIV/0!", "oak"]], new=ROWS)
    with pytest.raises(wb.WorkbenchError, match="sheets 'old', 'new'"):
        wb.data.load(path)
    with pytest.raises(wb.WorkbenchError, match="row 7, column 'größe' has '#DIV/0!'"):
        wb.data.load(path, sheet="old")
    assert_clean(wb.data.load(path, sheet="NEW"))
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(wb.WorkbenchError, match="damaged"):
        wb.data.load(path)


@pytest.mark.parametrize("dtypes", [{}, {"kind": "category", "length": "Float64"}])
def test_a_dataframe_works_directly(dtypes):
    frame = pd.DataFrame(ROWS[1:], list("pqrs"), ROWS[0]).astype(dtypes)
    assert_clean(wb.data.load(frame, "kind"))
    assert_clean(wb.data.Dataset(frame[ROWS[0][:2]], frame["kind"]))
    frame.loc["q", "length"] = None
    with pytest.raises(wb.WorkbenchError, match="row q, column 'length' is empty"):
        wb.data.load(frame)
    frame.loc["r", "kind"] = None
    with pytest.raises(wb.WorkbenchError, match="label at index 2 is missing"):
        wb.data.Dataset(X, frame["kind"])


def test_test_data_is_read_like_the_training_data(load):
    train = load("a,side,y\n1,l,oak\n3,r,birch\n2,r,pine\n", categorical="side").standardized()
    test = load("Y,note,SIDE,A\nPine,n,r,2\noak,n,l,1\n", like=train)
    assert (test.x.tolist(), test.y.tolist()) == (train.x[[2, 0]].tolist(), [2, 1])
    assert (test.class_names, test.feature_names) == (train.class_names, ["a", "side=l", "side=r"])
    for table, message in [
        ("a,side,y\n1,l,elm\n", "'elm', which the training data lacks"),
        ("a,side,y\n1,up,oak\n", "row 2, column 'side' has 'up'"),
        ("b,side,y\n1,l,oak\n", "features 'a'"),
    ]:
        with pytest.raises(wb.WorkbenchError, match=message):
            load(table, like=train)
    from_one = load("a,y\n1,1\n2,2\n3,3\n", classes=True)
    assert load("a,y\n1,3\n", like=from_one).y.tolist() == [2]


def test_a_table_large_enough_for_threads_keeps_its_rows_and_their_numbers(tmp_path):
    rows = [f'{i}.5;-{i};"a label of some length, {i % 2}"' for i in range(200_000)]
    rows.insert(120_000, "")
    path = tmp_path / "large.csv"
    path.write_text("\r\n".join(["A title", "a;b;label", *rows]))
    data, numbers = wb.data.load(path), np.arange(200_000)
    np.testing.assert_array_equal(data.x, np.column_stack([numbers + 0.5, -numbers]))
    np.testing.assert_array_equal(data.y, numbers % 2)

    rows[150_000] = "1.5;many;x"
    path.write_text("\n".join(["a;b;label", *rows]))
    with pytest.raises(wb.WorkbenchError, match="row 150002, column 'b' has 'many'"):
        wb.data.load(path)
