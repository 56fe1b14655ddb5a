"""Makes a dataset of a table's columns of text."""

from dataclasses import replace
from typing import Any

import numpy as np

from workbench.arrays import Array
from workbench.data.dataset import Provenance, with_fields
from workbench.data.options import Options
from workbench.data.schema import Schema
from workbench.data.tables.columns import rows_with_gaps, targets_in
from workbench.data.tables.roles import USUAL_LABELS
from workbench.data.tables.table import RawTable
from workbench.data.tables.values import classes_in, gap_error, gaps_in, holds_classes, unlabelled
from workbench.data.text.texts import Texts
from workbench.errors import ArgumentError, FeedError


def texts_from_table(table: RawTable, options: Options, schema: Schema) -> Texts:
    """What the options leave open is as in training."""
    known = schema.text
    names = [*options.text, *([] if options.answer is None else [options.answer])]
    has_answers = options.answer is not None
    if not options.text and known:
        names = [
            name
            for i, name in enumerate(known.columns)
            if not i or not known.has_answers or table.has(name)
        ]
        has_answers = known.has_answers and len(names) == 2
    tokenizer = options.tokenizer or (known and known.tokenizer)
    if not names or len(names) > 2 or not tokenizer:
        raise ArgumentError(
            "For texts, give their column or a pair of columns as text=, and the model's "
            'tokenizer, as in tokenizer="Xenova/all-MiniLM-L6-v2". An answer goes with one column.'
        )
    columns = list(map(table.find, names))
    labels = [] if has_answers else _label_columns(table, options, schema, columns)
    table, left_out = _without_gaps(table, options, columns, labels)
    parts = [_cells(table, column) for column in columns]
    y, class_names = _labels(table, labels, options)
    if y is None:  # a tagger's new samples may be lists of words too
        parts = [[x if isinstance(x, str) else " ".join(map(str, x)) for x in own] for own in parts]
    x = parts[0] if has_answers or len(parts) == 1 else list(zip(*parts, strict=True))
    answers = parts[1] if has_answers else None
    data = Texts(
        x,
        y,
        tokenizer=tokenizer,
        answers=answers,
        class_names=class_names,
        max_length=options.max_length,
    )
    data.label_name = table.names[labels[0]] if len(labels) == 1 else None
    rows = np.asarray(table.rows) if left_out else None
    data.provenance = Provenance(
        [table.names[column] for column in labels], {}, left_out, table.rows, rows
    )
    form = replace(data.text_format, columns=tuple(table.names[column] for column in columns))
    return with_fields(data, _format=form)


def _label_columns(
    table: RawTable, options: Options, schema: Schema, texts: list[int]
) -> list[int]:
    """Only a name makes a column the label, since texts alone are data for a language model."""
    label: Any = options.label
    if label is None:
        label = list(filter(table.has, schema.labels or USUAL_LABELS))
        if len(label) > 1 and not schema.labels:
            raise FeedError(
                f"In {table.source}, several columns could be the label. Pass label={label[0]!r}."
            )
    columns = list(map(table.find, label if isinstance(label, list) else [label]))
    if both := set(columns) & set(texts):
        raise ArgumentError(f"{table.names[min(both)]!r} cannot be both a label and a text.")
    return columns


def _without_gaps(
    table: RawTable, options: Options, texts: list[int], labels: list[int]
) -> tuple[RawTable, list[str]]:
    gaps = {column: gaps_in(table, column, options, of_names=True) for column in (*texts, *labels)}
    for column in labels:
        gaps[column] |= unlabelled(
            table, column, options.classes if isinstance(options.classes, list) else []
        )
    if not (empty := np.logical_or.reduce(list(gaps.values()))).any():
        return table, []
    if options.missing != "drop" or empty.all():
        row, column = min((int(own.argmax()), column) for column, own in gaps.items() if own.any())
        raise gap_error(table, row, column, fillable=False, of_classes=column in labels)
    return table.take(np.flatnonzero(~empty)), [rows_with_gaps(table.rows[empty])]


def _cells(table: RawTable, column: int) -> list[Any]:
    """As they are written, spaces and line breaks included."""
    cells = table.columns[column].spelled()
    return [
        cell if isinstance(cell, str | list | tuple | np.ndarray) else cells.text_at(row)
        for row, cell in enumerate(cells.objects())
    ]


def _labels(table: RawTable, columns: list[int], options: Options) -> tuple[Any, list[str] | None]:
    if not columns:
        return None, None
    listed = options.classes if isinstance(options.classes, list) else None
    cells = table.columns[columns[0]]
    if isinstance(cells.objects()[0], list | tuple | np.ndarray):
        return list(cells.objects()), listed
    options = replace(options, classes=listed or cells.order or options.classes)
    if len(columns) == 1 and holds_classes(table, columns[0], options):
        return classes_in(table, columns[0], options)
    no_gaps: dict[int, Array] = dict.fromkeys(columns, np.zeros(len(table.rows), bool))
    y = targets_in(table, columns, no_gaps, options)
    return y.astype(np.float32) if options.classes is False else y, None
