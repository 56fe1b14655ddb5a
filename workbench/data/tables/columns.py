"""Makes a dataset of a table's columns. No cell is dropped or changed unless an option says so."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.arrays import FLOAT32, INT64, Array, DType, is_integer
from workbench.data.classes import name_of, numbered
from workbench.data.dataset import Dataset, no_labels
from workbench.data.options import Options
from workbench.data.schema import Schema, are_places
from workbench.data.tables.cells import spelled_number
from workbench.data.tables.roles import Feature, features_among, labels_among
from workbench.data.tables.table import Table
from workbench.data.tables.values import gap_error, gaps_in, holds_names, narrowed, numbers_in
from workbench.errors import FeedError, quoted
from workbench.graph.types import TensorType
from workbench.limits import require_memory

_STRIP = 1024  # rows
_TOTALS = ("total", "totals", "grand total", "sum")
_HOLDS_A_ROW = re.compile(r"\n[-+\d.,]+[,;\t]")


def from_table(
    table: Table, options: Options, schema: Schema, declared: TensorType | None
) -> Dataset:
    """`schema` is that of the table which a model was trained on, if any."""
    known_features = features_known(table, schema)
    if options.label is None and schema.label and table.has(schema.label):
        options = replace(options, label=schema.label)
    if not len(table.rows):
        raise FeedError(f"There are no samples in {table.source}.")
    labels = labels_among(table, options, known_features)
    features = features_among(table, options, labels, known_features)
    classified = len(labels) == 1 and bool(
        options.classes or (options.classes is None and holds_names(table, labels[0], options))
    )
    named = {f.column for f in features if f.value is not None} | set(labels if classified else ())
    used = sorted({*(feature.column for feature in features), *labels})
    gaps = {column: gaps_in(table, column, options, of_names=column in named) for column in used}

    if options.missing == "drop":
        whole = ~np.logical_or.reduce(list(gaps.values()))
        if not whole.any():
            emptiest = table.names[max(gaps, key=lambda column: gaps[column].sum())]
            raise FeedError(f"Each row of {table.source} has a gap. Try ignore={emptiest!r}.")
        table = table.take(np.flatnonzero(whole))
        gaps = dict.fromkeys(gaps, np.zeros(len(table.rows), bool))
    fillable = set(used) - named - set(labels)
    open_gaps = [
        c for c in used if gaps[c].any() and (options.missing is None or c not in fillable)
    ]
    if open_gaps:
        row, column = min((int(gaps[column].argmax()), column) for column in open_gaps)
        raise gap_error(table, row, column, fillable=column in fillable)

    wide = declared is not None and (is_integer(declared.dtype) or declared.dtype == np.float64)
    x = _features(table, features, gaps, options, declared.dtype if declared and wide else FLOAT32)
    y, class_names = no_labels(len(x)), None
    if classified:
        y, class_names = _classes(table, labels[0], options)
    elif labels:
        y = _targets(table, labels, gaps, options)
    unnamed = all(table.nameless) and all(feature.value is None for feature in features)
    names = None if unnamed else [feature.name for feature in features]
    data = Dataset(x, y, feature_names=names, class_names=class_names)
    data.label_name = table.names[labels[0]] if len(labels) == 1 else None
    return data


def features_known(table: Table, schema: Schema) -> list[str] | None:
    """None where columns go by their order, because one side has only numbered them."""
    known = list(schema.features or ())
    by_order = are_places(known) or are_places(table.names)
    return None if not known or (by_order and not all(map(table.has, known))) else known


def features_of_frame(frame: Any, schema: Schema, declared: TensorType | None) -> Dataset:
    declared = declared or _common_type(frame)
    return from_table(Table.of_frame(frame), Options(label=[]), schema, declared)


def _common_type(frame: Any) -> TensorType | None:
    """Integers stay exact, since they may be tokens."""
    return TensorType(INT64, None) if all(t.kind in "iu" for t in frame.dtypes) else None


def _features(
    table: Table, features: list[Feature], gaps: dict[int, Array], options: Options, dtype: DType
) -> Array:
    x = _ByColumns(len(table.rows), len(features), dtype, f"The features of {table.source}")
    positions: dict[int, dict[str, int]] = {}
    for index, (column, _, value) in enumerate(features):
        if value is None:
            numbers = numbers_in(table, column, gaps[column], options, label=False)
            x.fill(index, narrowed(table, column, numbers, dtype))
        else:
            positions.setdefault(column, {})[value] = index
    for column, values in positions.items():
        codes, texts = table.columns[column].texts()
        exact = {**{value.casefold(): index for value, index in values.items()}, **values}
        found = np.array([exact.get(text, exact.get(text.casefold(), -1)) for text in texts])[codes]
        if found.min() < 0:
            row = int(found.argmin())
            raise FeedError(
                f"{table.place(row, column)} has {texts[codes[row]]!r}, but training knew only "
                f"{quoted(values)}. Correct it, or pass na_values={texts[codes[row]]!r} and "
                "missing='drop'."
            )
        for index in values.values():
            x.fill(index, found == index)
    return x.finished()


class _ByColumns:
    """A row-major matrix that is filled a column at a time, without a second one.

    Until it is finished, each strip of rows lies transposed, so that a column's values are in runs.
    """

    def __init__(self, rows: int, columns: int, dtype: DType, what: str) -> None:
        require_memory(rows * columns * dtype.itemsize, what)
        self._matrix, self._whole = np.empty((rows, columns), dtype), rows - rows % _STRIP
        self._strips = self._matrix[: self._whole].reshape(-1, columns, _STRIP)

    def fill(self, column: int, values: Array) -> None:
        self._strips[:, column] = values[: self._whole].reshape(-1, _STRIP)
        self._matrix[self._whole :, column] = values[self._whole :]

    def finished(self) -> Array:
        for strip in self._strips:
            strip.ravel()[:] = strip.T.flatten()
        return self._matrix


def _targets(table: Table, labels: list[int], gaps: dict[int, Array], options: Options) -> Array:
    """Whole numbers may be class numbers, so they are int64."""
    columns = [numbers_in(table, column, gaps[column], options, label=True) for column in labels]
    whole = all(((y == np.rint(y)) & (np.abs(y) < 2**53)).all() for y in columns)
    dtype = INT64 if whole else FLOAT32
    y = [narrowed(table, c, values, dtype) for c, values in zip(labels, columns, strict=True)]
    return np.stack(y, axis=1) if len(y) > 1 else y[0]


def _classes(table: Table, column: int, options: Options) -> tuple[Array, list[str]]:
    cells = table.columns[column]
    codes, texts = cells.texts()
    for code, cell in enumerate(() if cells.codes is None else cells.values):
        if isinstance(cell, str) and _HOLDS_A_ROW.search(cell):
            raise FeedError(
                f"{table.place(int(np.argmax(cells.codes == code)), column)} runs on over the rows "
                "below it. Look for a quote that is not closed there."
            )
    if options.classes is None:
        last = texts[codes[-1]]
        if last.casefold().rstrip(":") in _TOTALS and (codes == codes[-1]).sum() == 1:
            raise FeedError(
                f"{table.place(-1, column)} has {last!r}, so that row seems to be no sample. Pass "
                f"na_values={last!r} and missing='drop' to leave it out, or else classes=True."
            )
    names = [_class_name(text, table.decimal.mark) for text in texts]
    return numbered(codes, names, options.classes, lambda row: table.place(row, column))


def _class_name(text: str, mark: str) -> str:
    """The same whether pandas took it for a number, or a table was written with it kept as text."""
    if (number := spelled_number(text, mark)) is not None and abs(number) < 2**53:
        return name_of(number)
    return re.sub(r"^'(?=[-+=@])", "", text)
