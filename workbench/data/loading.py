"""The one way in for users' data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, Protocol

from workbench.data.classes import Classes, as_classes, is_number
from workbench.data.dataset import Dataset, is_frame
from workbench.data.from_arrays import from_array, from_npz
from workbench.data.meaning import Meaning
from workbench.data.options import Columns, Options
from workbench.data.pictures import load_images
from workbench.data.shapes import arranged
from workbench.data.sources import Source, open_source
from workbench.errors import ArgumentError, FeedError, quoted
from workbench.files import PathLike
from workbench.graph.graph import Graph
from workbench.graph.types import TensorType

if TYPE_CHECKING:
    from pandas import DataFrame


class HasGraph(Protocol):
    """A `Model` or a `TrainingSession`."""

    _graph: Graph


def load(
    path: PathLike | DataFrame,
    label: Columns | PathLike | None = None,
    *,
    model: HasGraph | None = None,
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
) -> Dataset:
    """Reads a CSV, TSV or xlsx table, a DataFrame, a .npy, .npz or IDX file, or a folder with a
    sub-folder of images for each class. Text labels become classes.

    `label` is a table's column, or a list of them; by default the one named label, target or
    class, or else the last. For .npz it is an array, and for .npy and IDX the file of labels.
    `model` shapes the samples for a model or session. `like` gives test data the columns,
    classes, shape and scaling of the training data. `classes` lists the class names in order, or
    is True to make classes of labels that are numbers, such as 1 to 3.

    For tables: `features` are the columns to use, `ignore` those to leave out, and `categorical`
    those that become one feature per value. `missing` is "drop" for rows with an empty cell, or a
    number to fill in; `na_values` are texts that count as empty. `header` is the row of names,
    from 1, or 0 for none. It is found unless given, like `decimal`, `dayfirst`, `delimiter` and
    `sheet`. `encoding` is for text that is no Unicode. For images: `size` is a side, or (height, width).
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
    )
    if model is not None and not isinstance(getattr(model, "_graph", None), Graph):
        raise ArgumentError(f"model must be a Model or a session, not a {type(model).__name__}.")
    if like is not None and not isinstance(like, Dataset):
        raise ArgumentError(f"like must be the training Dataset, not a {type(like).__name__}.")
    return read(path if is_frame(path) else open_source(path), options, model, like)  # type: ignore[arg-type]


def read(
    source: Source | DataFrame, options: Options, model: HasGraph | None, like: Dataset | None
) -> Dataset:
    if isinstance(source, Source):
        options.require_applicable(source.kind, f"'{source.path}'")
    else:
        options.require_applicable("DataFrame", "a DataFrame")
    declared, known = None, Meaning()
    if model is not None:
        first = next(iter(model._graph.inputs.values()), None)
        declared = first if isinstance(first, TensorType) else None
        known = Meaning.stored_in(model._graph)
    if like is not None:
        declared, known = TensorType(like.x.dtype, (None, *like.x.shape[1:])), Meaning.of(like)

    data = _dataset(source, options, declared, known, like)
    if declared is not None:
        data = data._with(x=arranged(data.x, declared))
    if options.classes in (None, True):
        data = known.applied(_as_numbered_before(data, known))
    if like is None:
        return data
    if data.x.shape[1:] != like.x.shape[1:]:
        raise FeedError(
            f"The samples have shape {data.x.shape[1:]}, but those of the training data have "
            f"{like.x.shape[1:]}. Check that the two belong together."
        )
    if new := [name for name in data.class_names or () if name not in (like.class_names or [name])]:
        raise FeedError(
            f"This data has the classes {quoted(new)}, which the training data lacks: it has "
            f"{quoted(like.class_names or ())}. Correct them, or list all with classes=[...]."
        )
    return data.standardized(like=like) if like.scaling else data


def _dataset(
    source: Source | Any,
    options: Options,
    declared: TensorType | None,
    known: Meaning,
    like: Dataset | None,
) -> Dataset:
    match source:
        case Source(kind="images"):
            labelled = options.label != []
            return load_images(source.path, declared, options.size, options.classes, labelled)
        case Source(kind="npy" | "idx"):
            return from_array(source, options, declared)
        case Source(kind="npz"):
            return from_npz(source.arrays(), options)
    from workbench.data.tables.columns import from_table  # pandas takes long to import
    from workbench.data.tables.reading import read_table

    table = read_table(source, options)
    if options.label is None and like and like.label_name and table.has(like.label_name):
        options = replace(options, label=like.label_name)
    return from_table(table, options, declared, known.feature_names)


def _as_numbered_before(data: Dataset, known: Meaning) -> Dataset:
    """Labels such as 1 to 3 were made classes for training, so here they are names too."""
    names = known.class_names or []
    if data.class_names or data.y.ndim != 1 or not any(map(is_number, names)):
        return data
    y, found = as_classes(data.y, True)
    # Otherwise they are class numbers already, as where the names came with a .npz file.
    are_names = all(map(is_number, names)) or set(found) <= set(names)
    return data._with(y=y, class_names=found) if are_names else data
