"""The one way in for users' data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from workbench.arrays import Array
from workbench.data.alignment import (
    require_known_classes,
    with_classes_aligned,
    with_columns_aligned,
    with_inputs_aligned,
)
from workbench.data.classes import Classes
from workbench.data.dataset import Dataset, is_frame, with_fields
from workbench.data.from_arrays import from_array, from_npz
from workbench.data.in_model import schema_of
from workbench.data.options import Column, Columns, Options
from workbench.data.owners import GraphOwner, expected_schema, graph_of
from workbench.data.pictures import load_images
from workbench.data.schema import Schema, positions
from workbench.data.shapes import arranged
from workbench.data.sources import Source, open_source
from workbench.data.text.opening import TokenizerSource
from workbench.errors import ArgumentError, FeedError
from workbench.files import PathLike
from workbench.graph.graph import Graph
from workbench.graph.types import TensorType

if TYPE_CHECKING:
    from pandas import DataFrame


def load(
    path: PathLike | DataFrame,
    label: Columns | PathLike | None = None,
    *,
    model: GraphOwner | None = None,
    like: Dataset | None = None,
    classes: Classes = None,
    features: Columns | None = None,
    ignore: Columns | None = None,
    categorical: Columns | None = None,
    missing: Literal["drop"] | float | None = None,
    na_values: str | Sequence[str] | None = None,
    header: int | None = None,
    decimal: Literal[".", ","] | None = None,
    dayfirst: bool | None = None,
    delimiter: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    size: int | tuple[int, int] | None = None,
    crop: float | None = None,
    preset: Literal["imagenet"] | None = None,
    text: Columns | None = None,
    answer: Column | None = None,
    tokenizer: TokenizerSource | None = None,
    max_length: int | None = None,
) -> Dataset:
    """Reads a `Dataset` from a table, from arrays or from a folder of images.

    A table is CSV, TSV, xlsx, Parquet, JSON records or a DataFrame. Arrays are a .npy, .npz or IDX
    file. A folder has a sub-folder of images for each class. Text labels become classes.

    `label` is a table's column, or a list of them; by default the one named label, target or
    class, or else the last. For .npz it is an array, and for .npy and IDX the file of labels.
    `model` shapes the samples for a model or session. `like` gives test data the columns,
    classes, shape and scaling of the training data. `classes` lists the class names in order, or
    is True to make classes of labels that are numbers, such as 1 to 3.

    For tables: `features` are the columns to use, `ignore` those to leave out, and `categorical`
    those that become one feature per value. `missing` is "drop" for rows with an empty cell, or a
    number to fill in; `na_values` are texts that count as empty. `header` is the row of names,
    from 1, or 0 for none. It is found unless given, like `decimal`, `dayfirst`, `delimiter` and
    `sheet`. `encoding` is for text that is no Unicode.

    For images: `size` is a side, or (height, width). They are stretched to it, unless `crop` is
    the share of the shorter side to keep around the centre. `preset="imagenet"` crops and
    standardizes them as networks expect that were pretrained on ImageNet.

    For texts in a table: `text` is their column or a pair of columns, and `answer` that of a
    language model's answers. `tokenizer` and `max_length` are as in `Texts`. Labels that are whole
    numbers are classes, unless `classes` is False.

    >>> wb.data.load("table.csv", label="kind")
    """
    options = Options.of(
        label=label,
        classes=classes,
        features=features,
        ignore=ignore,
        categorical=categorical,
        missing=missing,
        na_values=na_values,
        header=header,
        decimal=decimal,
        dayfirst=dayfirst,
        delimiter=delimiter,
        encoding=encoding,
        sheet=sheet,
        size=size,
        crop=crop,
        preset=preset,
        text=text,
        answer=answer,
        tokenizer=tokenizer,
        max_length=max_length,
    )
    if model is not None and not isinstance(getattr(model, "_graph", None), Graph):
        raise ArgumentError(f"model must be a Model or a session, not a {type(model).__name__}.")
    if like is not None and not isinstance(like, Dataset):
        raise ArgumentError(f"like must be the training Dataset, not a {type(like).__name__}.")
    source: Any = path if is_frame(path) else open_source(path)  # type: ignore[arg-type]
    if like is not None:
        return read_like(source, options, like)
    if model is None:
        return read(source, options, Schema(), None)
    return read(source, options, expected_schema(model), first_input(graph_of(model)))


def first_input(graph: Graph) -> TensorType | None:
    first = next(iter(graph.inputs.values()), None)
    return first if isinstance(first, TensorType) else None


def read(
    source: Source | DataFrame, options: Options, schema: Schema, declared: TensorType | None
) -> Dataset:
    """With the schema's columns and class numbers. Only a preset scales the samples."""
    if isinstance(source, Source):
        options.require_applicable(source.kind, f"'{source.path}'")
    else:
        options.require_applicable("DataFrame", "a DataFrame")
    data = _dataset(source, options, schema, declared)
    if declared is not None and not data.text_format:
        data = with_fields(data, x=arranged(data.x, declared))
    known, found = schema.features or (), data.feature_names or ()
    if options.features and len(known) == len(found) and -1 in positions(known, found):
        data = with_fields(
            data, feature_names=list(known)
        )  # they stand in for those, in this order
    data = with_columns_aligned(data, schema)
    return with_classes_aligned(data, schema) if options.classes in (None, True) else data


def read_by_input(source: Source, options: Options, graph: Graph) -> dict[str, Array]:
    """A table's columns for a model with several inputs, and its "labels" if it has any."""
    from workbench.data.tables.by_input import feeds_in  # pandas takes long to import
    from workbench.data.tables.reading import read_table

    schema = Schema(conventions=schema_of(graph).conventions)
    feeds, labels = feeds_in(read_table(source, options), graph.inputs, options, schema)
    return feeds if labels is None else {**feeds, "labels": labels}


def read_like(source: Source | DataFrame, options: Options, like: Dataset) -> Dataset:
    if like.text_format:
        require_known_classes(data := read(source, options, Schema.of(like), None), Schema.of(like))
        return data
    schema, declared = Schema.of(like), TensorType(like.x.dtype, (None, *like.x.shape[1:]))
    if like.scaling:
        declared = TensorType(like.scaling.mean.dtype, declared.shape)
    data = read(source, options, schema, declared)
    if data.x.shape[1:] != like.x.shape[1:]:
        raise FeedError(
            f"The samples have shape {data.x.shape[1:]}, but those of the training data have "
            f"{like.x.shape[1:]}. Check that the two belong together."
        )
    require_known_classes(data, schema)
    return with_inputs_aligned(data, schema, None)


def _dataset(
    source: Source | Any, options: Options, schema: Schema, declared: TensorType | None
) -> Dataset:
    match source:
        case Source(kind="images"):
            return load_images(source.path, options, declared, schema.image)
        case Source(kind="npy" | "idx"):
            return from_array(source, options, declared)
        case Source(kind="npz"):
            return from_npz(source.arrays(), options)
    from workbench.data.tables.columns import from_table  # pandas takes long to import
    from workbench.data.tables.reading import read_table
    from workbench.data.tables.texts import texts_from_table

    table = read_table(source, options)
    if options.names_texts or schema.text:
        return texts_from_table(table, options, schema)
    return from_table(table, options, schema, declared)


class ColumnNames(NamedTuple):
    names: list[str]
    """A table's columns, or the arrays of an .npz file."""
    of_table: bool = False


def column_names(path: PathLike, encoding: str | None = None) -> ColumnNames:
    source = open_source(path)
    if not source.is_table:
        return ColumnNames(list(source.arrays()) if source.kind == "npz" else [])
    from workbench.data.tables.reading import read_table  # pandas takes long to import

    return ColumnNames(read_table(source, Options(encoding=encoding)).names, of_table=True)
