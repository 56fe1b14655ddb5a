"""Brings datasets and DataFrames into line with a schema: columns, scaling and class numbers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from workbench.arrays import INT64, Array, is_float
from workbench.data.classes import as_classes, is_number
from workbench.data.dataset import Dataset, is_frame, is_labelled, with_fields
from workbench.data.in_model import input_of
from workbench.data.options import Options
from workbench.data.rows import chunks, derived
from workbench.data.scaling import Scaling
from workbench.data.schema import Schema, are_places, names_in, positions
from workbench.data.text.feeding import text_feeds
from workbench.data.text.texts import has_words
from workbench.errors import FeedError, quoted
from workbench.graph.graph import Graph
from workbench.graph.types import TensorType, shape_of

Data = TypeVar("Data", bound=Dataset)

_TELLING_ROWS = 8


def with_inputs_aligned(data: Data, schema: Schema, declared: TensorType | None) -> Data:
    """`x` as the model is to be fed it."""
    if data.text_format or isinstance(data.x, Mapping):
        return data
    if declared is not None:
        data = data.for_input(declared, schema.image)
    return _rescaled(with_columns_aligned(data, schema), schema)


def with_columns_aligned(data: Data, schema: Schema) -> Data:
    """By name, if both have names. Further columns are left out."""
    wanted, given = schema.features, names_in(data.feature_names)
    if not wanted or not given or wanted == given or len(given) != data.x.shape[-1]:
        return data
    order = positions(wanted, given)
    if -1 in order and (are_places(wanted) or are_places(given)):
        return data
    # A file need not have every value of a categorical column.
    categorical = _categorical(wanted) & _categorical(given)
    lacking = [name for name, place in zip(wanted, order, strict=True) if place < 0]
    if lacking := [name for name in lacking if not _categorical([name]) & categorical]:
        raise FeedError(
            f"Training had the features {quoted(lacking)}, which are not among these: "
            f"{quoted(given)}. Add or rename them, or load the table with model= and list its "
            "columns in the model's order with features=[...]."
        )
    others = [given[place] for place in sorted(set(range(len(given))) - set(order))]
    if unknown := [name for name in others if _categorical([name]) & categorical]:
        raise FeedError(
            f"This data has the categories {quoted(unknown)}, for which the model has no input. "
            "Correct those rows, or leave them out."
        )
    x = derived(data.x, change=partial(_columns, order=order))
    scaling = data.scaling and data.scaling.of_columns(order, len(given))
    return with_fields(data, x=x, feature_names=list(wanted), scaling=scaling)


def _categorical(features: Sequence[str]) -> set[str]:
    return {name.partition("=")[0].casefold() for name in features if "=" in name}


def _columns(batch: Array, order: list[int]) -> Array:
    """Zeros where `order` has -1."""
    taken = np.take(batch, order, axis=-1)
    taken[..., np.less(order, 0)] = 0
    return taken


def _rescaled(data: Data, schema: Schema) -> Data:
    wanted, x = schema.feed_scaling, data.x
    if not schema.knows_scaling or (data.scaling == wanted and not schema.scales_itself):
        return data
    if data.scaling is not None:
        x = derived(x, change=data.scaling.undone)
    elif schema.scaling and _looks_scaled(x, schema.scaling):
        raise FeedError(
            "These features look standardized already, and unlike the raw ones that the model was "
            "trained on. Make the Dataset from raw features, and the scaling follows by itself."
        )
    return with_fields(data, x=x if wanted is None else derived(x, change=wanted), scaling=wanted)


def _looks_scaled(x: Array, scaling: Scaling) -> bool:
    """`Dataset(train.x, y)` has forgotten its scaling, and would undergo it twice."""
    if len(x) < _TELLING_ROWS or not is_float(x.dtype) or not scaling.fits(x.shape):
        return False
    batch = next(chunks(x))[1]
    per_feature = np.broadcast_shapes(scaling.mean.shape, scaling.std.shape)
    lead = batch.ndim - len(per_feature)
    others = (*range(lead), *(lead + a for a, size in enumerate(per_feature) if size == 1))
    varies = batch.std(others, np.float64) > 0

    def distance(values: Array) -> float:
        """From mean 0 and deviation 1."""
        mean, std = (np.asarray(f(values, others, np.float64))[varies] for f in (np.mean, np.std))
        with np.errstate(all="ignore"):
            return float(np.mean(mean**2 + np.log(std) ** 2)) if varies.any() else 0.0

    as_it_is = distance(batch)
    return as_it_is < 0.3 and distance(scaling(batch)) > 3 * as_it_is + 0.05 + 8 / len(batch)


def with_classes_aligned(data: Data, schema: Schema) -> Data:
    """With the schema's class numbers. Classes that it lacks come after its own."""
    data = _with_targets_in_order(data, schema.labels or ())
    if not schema.classes or not is_labelled(data):
        return data
    data = _with_numbers_as_names(data, schema.classes)
    if not (given := names_in(data.class_names)):
        return data
    names = [*schema.classes, *schema.new_among(given)]
    numbers, y = np.array(positions(given, names)), data.y
    if y.ndim == 2 and y.shape[1] == len(given) > 1 and not has_words(data):  # one-hot
        y = derived(y, change=partial(_columns, order=positions(names, given)))
    elif (numbers != np.arange(len(given))).any():
        y = derived(y, change=partial(_renumbered, numbers=numbers))
    return with_fields(data, y=y, class_names=names)


def _with_targets_in_order(data: Data, wanted: Sequence[str]) -> Data:
    order = positions(wanted, data.provenance.label_names)
    if (
        has_words(data)
        or data.y.shape[1:] != (len(wanted),)
        or -1 in order
        or order == sorted(order)
    ):
        return data
    y = derived(data.y, change=partial(_columns, order=order))
    return with_fields(data, y=y, provenance=data.provenance._replace(label_names=list(wanted)))


def _renumbered(y: Array, numbers: Array) -> Array:
    """Labels that name no class, such as -100, are there to be ignored."""
    named = np.isin(y, np.arange(len(numbers)))
    result = y.astype(np.promote_types(y.dtype, np.int16))
    result[named] = numbers[y[named].astype(INT64)]
    return result


def _with_numbers_as_names(data: Data, classes: Sequence[str]) -> Data:
    """Labels such as 1 to 3 were made classes for training, so here they are names too."""
    if data.class_names or data.y.ndim != 1 or not any(map(is_number, classes)):
        return data
    y, found = as_classes(data.y, True)
    are_names = -1 not in positions(found, classes)
    if data.label_name is not None:  # a file has labels as people write them
        are_names = are_names or all(map(is_number, classes))
    elif are_names and np.isin(data.y, np.arange(len(classes))).all() and not are_places(classes):
        raise FeedError(
            f"The labels {quoted(found)} could be the classes of those names, or the numbers of "
            f"the classes {quoted(classes)} from 0. Give names as text, or pass class_names=."
        )
    return with_fields(data, y=y, class_names=found) if are_names else data


def with_numbers_as_scored(data: Data, graph: Graph, output: str) -> Data:
    """Texts labelled 0 and 2, for a model with three unnamed classes, mean just those two."""
    names, scores = data.class_names or (), (shape_of(graph.values[output]) or [None])[-1]
    if not data.text_format or not isinstance(scores, int) or not 0 < len(names) < scores:
        return data
    numbers = tuple(map(str, range(scores)))
    return (
        with_classes_aligned(data, Schema(classes=numbers)) if set(names) < set(numbers) else data
    )


def as_two_classes(data: Data) -> Data:
    """For one output that says yes or no, labels such as 1 and 2, or -1 and 1, name the answers."""
    if data.class_names or data.y.shape[1:] not in ((), (1,)):
        return data
    values = np.unique(data.y)
    if len(values) != 2 or (values != np.rint(values)).any() or values.tolist() == [0, 1]:
        return data
    y, names = as_classes(data.y, True)
    return with_fields(data, y=y, class_names=names)


def require_known_classes(data: Dataset, schema: Schema) -> None:
    """For aligned data on which the model is only scored."""
    if not schema.classes or not (new := schema.new_among(names_in(data.class_names))):
        return
    y, known = np.asarray(data.y), len(schema.classes)
    has_columns = not has_words(data) and y.ndim == 2 and y.shape[1] == known + len(new)
    if (y[:, known:] != 0).any() if has_columns else (y >= known).any():
        raise FeedError(
            f"This data has the classes {quoted(new)}, which the training data lacks: it has "
            f"{quoted(schema.classes)}. Correct them, or train on them first."
        )


def labels_for(classes: Sequence[int] | Sequence[str] | None, data: Dataset) -> Array:
    """The data's labels, as a model takes them whose graph names its `classes`."""
    if not classes or not data.class_names or classes == tuple(range(len(classes))):
        return data.y  # a model that counts from 0 only numbers them
    numbers = positions(list(map(str, data.class_names)), list(map(str, classes)))
    if -1 in numbers:
        raise FeedError(
            f"The data has the classes {quoted(data.class_names)}, but the model's are "
            f"{quoted(classes)}. For other classes, use model.replace_head."
        )
    taken = numbers if isinstance(classes[0], str) else [classes[number] for number in numbers]
    return np.asarray(np.array(taken, INT64)[np.asarray(data.y)])


def has_raw_samples(feeds: object) -> bool:
    """Arrays are fed as they are. Only these say what their columns are."""
    if type(feeds) is np.ndarray:
        return False
    if type(feeds) is dict:
        return any(type(x) is not np.ndarray and has_raw_samples(x) for x in feeds.values())
    return isinstance(feeds, Dataset) or is_frame(feeds)


def as_feeds(samples: Any, graph: Graph, schema: Schema) -> Any:
    if is_frame(samples) and schema.text:
        from workbench.data.tables.table import RawTable  # pandas takes long to import
        from workbench.data.tables.texts import texts_from_table

        samples = texts_from_table(RawTable.of_frame(samples), Options(label=[]), schema)
    if isinstance(samples, Dataset) and samples.text_format:
        samples = with_fields(samples, x=text_feeds(samples, graph, graph.outputs, schema)[0])
    if isinstance(samples, Dataset) and isinstance(samples.x, Mapping):
        return {name: x[:] for name, x in samples.x.items()}
    if (found := input_of(graph)) is None:
        return samples if isinstance(samples, Mapping) else _by_column(samples, graph)
    name, declared = found
    return with_input_aligned(samples, name, schema, declared)


def with_input_aligned(samples: Any, name: str, schema: Schema, declared: TensorType) -> Any:
    """Feeds in which that input is an array."""
    feeds = samples if isinstance(samples, Mapping) else {name: samples}
    x = feeds.get(name)
    if is_frame(x) and (schema.features or schema.feed_scaling):
        x = _frame_samples(x, schema, declared)
    if isinstance(x, Dataset):
        x = with_inputs_aligned(x, schema, declared).x[:]
    return {**feeds, name: x} if name in feeds else feeds


def frame_with_labels(frame: Any, y: Any, schema: Schema, declared: TensorType | None) -> Dataset:
    table = _frame_samples(frame, schema, declared)
    data = Dataset(table.x, y, feature_names=table.feature_names)
    data.provenance = data.provenance._replace(conventions=table.provenance.conventions)
    return data


def _by_column(frame: Any, graph: Graph) -> dict[str, Array]:
    """A scikit-learn pipeline has an input for each column."""
    if not is_frame(frame) or not set(graph.inputs) <= set(frame):
        raise FeedError(
            f"The model has the inputs {quoted(graph.inputs)}. Pass a dict of arrays with those "
            "names, or a DataFrame with those columns."
        )
    return {name: frame[[name]].to_numpy() for name in graph.inputs}


def _frame_samples(frame: Any, schema: Schema, declared: TensorType | None) -> Dataset:
    """Every row, without labels, and with the schema's features."""
    from workbench.data.tables.columns import features_of_frame  # pandas takes long to import

    return features_of_frame(frame, schema, declared)
