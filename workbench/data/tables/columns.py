"""Makes a dataset of a table's columns. It names whatever it leaves out."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.arrays import FLOAT32, INT64, Array, DType, is_integer
from workbench.data.classes import loosely
from workbench.data.dataset import Dataset, Provenance, no_labels
from workbench.data.options import Options
from workbench.data.scaling import needs_float64
from workbench.data.schema import KEEP_GAPS, Schema, are_places
from workbench.data.tables.extras import ends_in_totals, numbers_the_rows
from workbench.data.tables.roles import USUAL_LABELS, Feature, roles_in
from workbench.data.tables.table import RawTable
from workbench.data.tables.values import (
    classes_in,
    day_order,
    gap_error,
    gaps_in,
    holds_classes,
    holds_dates,
    holds_names,
    is_mistakable,
    narrowed,
    numbers_in,
    require_unit,
    unit_of,
    unlabelled,
)
from workbench.errors import FeedError, quoted
from workbench.graph.types import TensorType
from workbench.limits import require_memory

_STRIP = 1024  # rows
_FLOAT64 = np.dtype(np.float64)


def from_table(
    table: RawTable, options: Options, schema: Schema, declared: TensorType | None
) -> Dataset:
    """`schema` is that of the table which a model was trained on, if any."""
    known_features = _features_known(table, schema)
    usual, options = schema.conventions, _as_in_training(options, schema)
    taken = {*options.ignore, *options.features, *options.categorical}
    if options.label is None and schema.labels and taken.isdisjoint(schema.labels):
        options = replace(
            options, label=_trained_label(table, options, schema.labels, known_features)
        )
    values = [
        *_listed_classes(options, usual),
        *(x.partition("=")[2] for x in known_features or ()),
    ]
    totals = [table.rows[-1]] if ends_in_totals(table, values) else []
    table = table.take(np.arange(len(table.rows) - 1)) if totals else table

    counters = {c for c in range(len(table.names)) if numbers_the_rows(table, c)}
    if all(table.nameless) and declared and declared.shape:
        # Counting alone is weak evidence, against a model that has room for the column.
        others = len(table.names) - len(options.ignore) - (options.label != [])
        counters = set() if declared.shape[-1] == others else counters
    counters |= {
        table.find(name)
        for name in usual.get("row_numbers", ())
        if all(table.nameless) and table.has(name)
    }
    data = _dataset(table, options, declared, known_features, usual, counters)
    if totals:
        left_out = [*data.provenance.left_out, *(f"row {row}, which has totals" for row in totals)]
        rows = np.asarray(table.rows) if data.provenance.rows is None else data.provenance.rows
        data.provenance = data.provenance._replace(left_out=left_out, rows=rows)
    return data


def _as_in_training(options: Options, schema: Schema) -> Options:
    usual = schema.conventions
    missing = usual.get("missing") if options.missing is None else options.missing
    return replace(
        options,
        missing=math.nan if missing == KEEP_GAPS else missing,
        na_values=options.na_values or usual.get("na_values", []),
    )


def _trained_label(
    table: RawTable, options: Options, names: Sequence[str], features: list[str] | None
) -> Any:
    """Another column stands in only if its name says so, or if its classes can be checked."""
    if all(map(table.has, names)):
        return names[0] if len(names) == 1 else list(names)
    if all(table.nameless) or names[0].startswith("column"):
        return None
    for column in roles_in(table, options, features, set())[0]:
        name = table.names[column]
        if name.casefold() not in USUAL_LABELS and not holds_names(table, column, options):
            raise FeedError(
                f"Training had the label {quoted(names)}, which {table.source} lacks. Pass "
                f"label={name!r} if that is it, or label=[] for none."
            )
    return None


def _listed_classes(options: Options, usual: Mapping[str, Any]) -> list[str]:
    listed = options.classes if isinstance(options.classes, list) else []
    return [*listed, *usual.get("classes", ())]


def _dataset(
    table: RawTable,
    options: Options,
    declared: TensorType | None,
    known_features: list[str] | None,
    usual: Mapping[str, Any],
    counters: set[int] | None,
) -> Dataset:
    """Without `counters`, every column is taken as it is."""
    if not len(table.rows):
        raise FeedError(f"There are no samples in {table.source}.")
    labels, features, counters, notes = roles_in(table, options, known_features, counters)
    if len(labels) == 1 and options.classes in (None, True):
        classes = table.columns[labels[0]].order or options.classes or ("classes" in usual or None)
        options = replace(options, classes=classes)
    classified = len(labels) == 1 and holds_classes(table, labels[0], options)
    named = {f.column for f in features if f.value is not None} | set(labels if classified else ())
    used = sorted({*(feature.column for feature in features), *labels})
    gaps = {column: gaps_in(table, column, options, of_names=column in named) for column in used}
    if classified:
        gaps[labels[0]] |= unlabelled(table, labels[0], _listed_classes(options, usual))

    dropped = table.rows[:0]
    if options.missing == "drop":
        whole = ~np.logical_or.reduce(list(gaps.values()))
        if not whole.any():
            emptiest = table.names[max(gaps, key=lambda column: gaps[column].sum())]
            raise FeedError(f"Each row of {table.source} has a gap. Try ignore={emptiest!r}.")
        dropped, table = table.rows[~whole], table.take(np.flatnonzero(whole))
        gaps = dict.fromkeys(gaps, np.zeros(len(table.rows), bool))
    fillable = set(used) - named - set(labels)
    open_gaps = [
        c for c in used if gaps[c].any() and (options.missing is None or c not in fillable)
    ]
    if open_gaps:
        row, column = min((int(gaps[column].argmax()), column) for column in open_gaps)
        of_classes = classified and column in labels
        raise gap_error(table, row, column, fillable=column in fillable, of_classes=of_classes)

    if options.dayfirst is None:
        orders = day_order(table, set(used) - named, gaps) or {usual.get("dayfirst")}
        options = replace(options, dayfirst=orders.pop() if len(orders) == 1 else None)
    dated = {table.find(name) for name in usual.get("dates", ()) if table.has(name)}
    dates = [
        table.names[c] for c in sorted(fillable) if c in dated or holds_dates(table, c, gaps[c])
    ]
    units = {table.names[c]: unit for c in sorted(fillable) if (unit := unit_of(table, c, gaps[c]))}
    for name, unit in usual.get("units", {}).items():
        if table.has(name) and (column := table.find(name)) in fillable:
            require_unit(table, column, gaps[column], unit)
    wide = declared is not None and (is_integer(declared.dtype) or declared.dtype == np.float64)
    dtype = declared.dtype if declared and wide else _FLOAT64 if usual.get("float64") else FLOAT32
    x = _features(table, features, gaps, options, dtype, dated)
    y, class_names = no_labels(len(x)), None
    if classified:
        y, class_names = classes_in(table, labels[0], options)
    elif labels:
        y = targets_in(table, labels, gaps, options)
    unnamed = all(table.nameless) and all(feature.value is None for feature in features)
    names = None if unnamed else [feature.name for feature in features]
    data = Dataset(x, y, feature_names=names, class_names=class_names)
    data.label_name = table.names[labels[0]] if len(labels) == 1 else None
    numbering = [] if options.features else [table.names[column] for column in sorted(counters)]
    left_out = [f"column {name!r}, which numbers the rows" for name in numbering]
    noted = [] if options.features else [table.names[column] for column in sorted(notes)]
    left_out += [f"column {name!r}, which holds notes" for name in noted]
    if len(dropped):
        left_out.append(rows_with_gaps(dropped))
    fill = None if options.missing in (None, "drop") else float(options.missing or 0)
    conventions = {
        "missing": None if fill is None or math.isnan(fill) else fill,
        "na_values": list(options.na_values) or None,
        "dayfirst": None if options.dayfirst is None else bool(options.dayfirst),
        "units": units or None,
        "classes": list(filter(is_mistakable, class_names or ())) or None,
        "dates": dates or None,
        "row_numbers": numbering or None,
        "float64": x.dtype == _FLOAT64 or None,
    }
    data.provenance = Provenance(
        label_names=[table.names[column] for column in labels],
        conventions={key: value for key, value in conventions.items() if value is not None},
        left_out=left_out,
        table_rows=table.rows,
        rows=np.asarray(table.rows) if len(dropped) else None,
    )
    return data


def rows_with_gaps(rows: Any) -> str:
    if len(rows) == 1:
        return f"row {rows[0]}, which has a gap"
    *first, last = (
        [*map(str, rows[:2]), f"{len(rows) - 2:,} more"] if len(rows) > 3 else map(str, rows)
    )
    return f"rows {', '.join(first)} and {last}, which have gaps"


def _features_known(table: RawTable, schema: Schema) -> list[str] | None:
    """None where columns go by their order, because one side has only numbered them."""
    known = list(schema.features or ())
    by_order = are_places(known) or are_places(table.names)
    return None if not known or (by_order and not all(map(table.has, known))) else known


def features_of_frame(frame: Any, schema: Schema, declared: TensorType | None) -> Dataset:
    """All rows, and all columns unless the schema names some, since the caller has chosen them."""
    table, usual = RawTable.of_frame(frame), schema.conventions
    options = _as_in_training(Options(label=[]), schema)
    known = _features_known(table, schema)
    return _dataset(table, options, declared or _common_type(frame), known, usual, None)


def _common_type(frame: Any) -> TensorType | None:
    """Integers stay exact, since they may be tokens."""
    return TensorType(INT64, None) if all(t.kind in "iu" for t in frame.dtypes) else None


def _features(
    table: RawTable,
    features: list[Feature],
    gaps: dict[int, Array],
    options: Options,
    dtype: DType,
    dated: set[int],
) -> Array:
    x = _ByColumns(len(table.rows), len(features), dtype, f"The features of {table.source}")
    positions: dict[int, dict[str, int]] = {}
    for index, (column, _, value) in enumerate(features):
        if value is None:
            numbers = numbers_in(
                table, column, gaps[column], options, label=False, dated=column in dated
            )
            rounded = narrowed(table, column, numbers, dtype)
            if dtype == FLOAT32 and _is_blurred(numbers, rounded):
                del x
                return _features(table, features, gaps, options, _FLOAT64, dated)
            x.fill(index, rounded)
        else:
            positions.setdefault(column, {})[value] = index
    for column, values in positions.items():
        codes, texts = table.columns[column].texts()
        exact = {**{loosely(value): index for value, index in values.items()}, **values}
        found = np.array([exact.get(text, exact.get(loosely(text), -1)) for text in texts])[codes]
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


def _is_blurred(numbers: Array, rounded: Array) -> bool:
    """The range bounds the deviation and the rounding, which settles it for nearly all columns."""
    low, high = float(rounded.min()), float(rounded.max())
    largest, least_std = max(-low, high), (high - low) / (2 * len(numbers)) ** 0.5
    if low < high and not needs_float64(largest, largest * 2.0**-24, least_std):
        return False
    exact = numbers.astype(_FLOAT64)
    # The deviation of equal numbers is only then exactly 0.
    return needs_float64(largest, np.abs(exact - rounded).max(), (exact - exact[0]).std())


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


def targets_in(
    table: RawTable, labels: list[int], gaps: dict[int, Array], options: Options
) -> Array:
    """Whole numbers may be class numbers, so they are int64."""
    columns = [numbers_in(table, column, gaps[column], options, label=True) for column in labels]
    whole = all(((y == np.rint(y)) & (np.abs(y) < 2**53)).all() for y in columns)
    dtype = INT64 if whole else FLOAT32
    y = [narrowed(table, c, values, dtype) for c, values in zip(labels, columns, strict=True)]
    return np.stack(y, axis=1) if len(y) > 1 else y[0]
