"""DataFrames and datasets as a model's feeds."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from workbench.arrays import Array
from workbench.data.alignment import with_inputs_aligned
from workbench.data.dataset import Dataset, is_frame
from workbench.data.in_model import input_of
from workbench.data.schema import Schema
from workbench.errors import FeedError, quoted
from workbench.graph.graph import Graph
from workbench.graph.types import TensorType


def has_raw_samples(feeds: object) -> bool:
    """Arrays are fed as they are. Only these say what their columns are."""
    if type(feeds) is np.ndarray:
        return False
    if type(feeds) is dict:
        return any(type(x) is not np.ndarray and has_raw_samples(x) for x in feeds.values())
    return isinstance(feeds, Dataset) or is_frame(feeds)


def as_feeds(samples: Any, graph: Graph, schema: Schema) -> Any:
    if (found := input_of(graph)) is None:
        return samples if isinstance(samples, Mapping) else _by_column(samples, graph)
    name, declared = found
    return with_input_aligned(samples, name, schema, declared)


def with_input_aligned(samples: Any, name: str, schema: Schema, declared: TensorType) -> Any:
    """Feeds in which that input is an array."""
    feeds = samples if isinstance(samples, Mapping) else {name: samples}
    x = feeds.get(name)
    if is_frame(x) and (schema.features or schema.feed_scaling):
        x = frame_samples(x, schema, declared)
    if isinstance(x, Dataset):
        x = with_inputs_aligned(x, schema, declared).x[:]
    return {**feeds, name: x} if name in feeds else feeds


def frame_with_labels(frame: Any, y: Any, schema: Schema, declared: TensorType | None) -> Dataset:
    table = frame_samples(frame, schema, declared)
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


def frame_samples(frame: Any, schema: Schema, declared: TensorType | None) -> Dataset:
    """Every row, without labels, and with the schema's features."""
    from workbench.data.tables.columns import features_of_frame  # pandas takes long to import

    return features_of_frame(frame, schema, declared)
