"""Decides which of a table's columns are features, and which are labels."""

from typing import NamedTuple

import numpy as np

from workbench.data.classes import in_order
from workbench.data.options import Options
from workbench.data.tables.extras import holds_notes
from workbench.data.tables.table import RawTable
from workbench.data.tables.values import gaps_in
from workbench.errors import ArgumentError, FeedError, quoted

USUAL_LABELS = ("label", "labels", "target", "class")
_MAX_CATEGORIES = 1000


class Feature(NamedTuple):
    column: int
    name: str
    value: str | None = None
    """If given, the feature is 1 where the column has this value, and otherwise 0."""


def roles_in(
    table: RawTable, options: Options, known: list[str] | None, counters: set[int] | None
) -> tuple[list[int], list[Feature], set[int], set[int]]:
    """The labels, the features, and what is neither: those of the `counters` of rows, and notes."""
    label = options.label
    labels = [] if label is None else label if isinstance(label, list) else [label]
    named = {table.find(c) for c in [*labels, *options.features, *options.categorical]}
    named |= {f.column for name in known or () if (f := _known_feature(table, name))}
    ignored = {table.find(column) for column in options.ignore}
    if counters is None:
        named, counters = set(range(len(table.names))), set()
    counters = counters - named - ignored
    chosen = _labels_among(table, options, known, ignored | counters)
    if not set(range(len(table.names))) - ignored - counters - set(chosen):
        counters, chosen = set(), _labels_among(table, options, known, ignored)
    others = set(range(len(table.names))) - ignored - named - set(chosen)
    notes = {column for column in others if holds_notes(table, column)}
    features = _features_among(table, options, chosen, known, ignored | counters | notes)
    return chosen, features, counters, notes


def _labels_among(
    table: RawTable, options: Options, known: list[str] | None, ignored: set[int]
) -> list[int]:
    label = options.label
    if label is not None:
        return [table.find(each) for each in (label if isinstance(label, list) else [label])]
    taken = ignored | {table.find(c) for c in [*options.features, *options.categorical]}
    taken |= {f.column for name in known or () if (f := _known_feature(table, name))}
    left = [column for column in range(len(table.names)) if column not in taken]
    usual = [column for column in left if table.names[column].casefold() in USUAL_LABELS]
    if len(usual) > 1:
        names = [table.names[column] for column in usual]
        raise FeedError(
            f"In {table.source}, each of {quoted(names)} could be the label. Choose one, as in "
            f"label={names[0]!r}."
        )
    for column in [] if usual else left[-1:]:
        _require_name(table, column)
    return usual or left[-1:]


def _features_among(
    table: RawTable, options: Options, labels: list[int], known: list[str] | None, ignored: set[int]
) -> list[Feature]:
    categorical = {table.find(column) for column in options.categorical}
    columns = [table.find(column) for column in options.features]
    if both := set(labels) & {*columns, *categorical}:
        raise ArgumentError(f"{table.names[min(both)]!r} cannot be both a label and a feature.")
    if known and not columns and (not all(table.nameless) or any("=" in x for x in known)):
        found = [_known_feature(table, name) for name in known]
        usable = [f for f in found if f and f.column not in ignored and f.column not in labels]
        if len(usable) == len(known):
            return usable
        if not all(table.nameless):
            lacking = [name for name in known if name not in {f.name for f in usable}]
            raise FeedError(
                f"Training had the features {quoted(lacking)}, which are not among those of "
                f"{table.source}: {quoted(table.names)}. Add or rename them, or list the columns "
                "in the model's order with features=[...]."
            )
    if not columns:
        columns = [
            column for column in range(len(table.names)) if column not in {*labels, *ignored}
        ]
        for column in columns:
            _require_name(table, column)
    features = [
        feature
        for column in columns
        if column not in ignored
        for feature in (
            _categories(table, column, options)
            if column in categorical
            else [Feature(column, table.names[column])]
        )
    ]
    if not features:
        raise FeedError(
            f"No features are left among the columns of {table.source}: {quoted(table.names)}. "
            "If they were not told apart, pass delimiter=';' or whatever lies between them."
        )
    return features


def _require_name(table: RawTable, column: int) -> None:
    """Values beside the named columns are row numbers, notes, or a row that slipped."""
    name = table.names[column]
    if name.startswith("Unnamed: ") or (table.nameless[column] and not all(table.nameless)):
        row = int(np.argmin(table.columns[column].blank()))
        raise FeedError(
            f"{table.place(row, column)} has {table.columns[column].text_at(row)!r}, but the "
            f"header has no name for that column. Correct the row, or pass ignore={name!r} if the "
            "column holds row numbers or notes."
        )


def _known_feature(table: RawTable, name: str) -> Feature | None:
    if table.has(name):
        return Feature(table.find(name), name)
    for cut in (index for index, letter in enumerate(name) if letter == "="):
        if table.has(name[:cut]):
            return Feature(table.find(name[:cut]), name, name[cut + 1 :])
    return None


def _categories(table: RawTable, column: int, options: Options) -> list[Feature]:
    filled = np.flatnonzero(~gaps_in(table, column, options, of_names=True))
    values, name = in_order(table.columns[column].take(filled).texts()[1]), table.names[column]
    if not 0 < len(values) <= _MAX_CATEGORIES:
        raise FeedError(
            f"Column {name!r} of {table.source} has {len(values):,} different values, but a "
            f"categorical one may have 1 to {_MAX_CATEGORIES:,}. Leave it out with ignore={name!r}."
        )
    return [Feature(column, f"{name}={value}", value) for value in values]
