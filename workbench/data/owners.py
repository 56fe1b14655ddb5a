"""What a `Model` and a `TrainingSession` have in common: a graph, and the data that it expects."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from workbench.data.alignment import as_feeds, has_raw_samples
from workbench.data.dataset import Dataset
from workbench.data.schema import Schema
from workbench.data.text.feeding import as_texts, joined, text_feeds
from workbench.graph.graph import Graph

_TEXTS_AT_ONCE = 32


class GraphOwner(ABC):
    """Users get no attribute for either, so that both can change."""

    @property
    @abstractmethod
    def _graph(self) -> Graph: ...

    @property
    @abstractmethod
    def _schema(self) -> Schema: ...

    @property
    def feature_names(self) -> list[str] | None:
        """The names of the input's columns, or None.

        They come from the file, the training data or a checkpoint.
        """
        return list(self._schema.features or ()) or None

    @property
    def class_names(self) -> list[str] | None:
        """The names of the output's classes, or None.

        They are in the output's order, which a later dataset does not change.
        """
        return list(self._schema.classes or ()) or None

    def _fed(self, feeds: Any) -> Any:
        """With raw samples in line with the schema. Arrays stay as they are."""
        feeds = as_texts(feeds, self._graph, self._schema)
        return as_feeds(feeds, self._graph, self._schema) if has_raw_samples(feeds) else feeds

    def _predicted(self, run: Callable[[Any], dict[str, Any]], feeds: Any) -> dict[str, Any]:
        """Many texts go a few at a time, since all would be padded to the longest."""
        feeds = as_texts(feeds, self._graph, self._schema)
        if not (isinstance(feeds, Dataset) and feeds.text_format):
            return run(self._fed(feeds))
        columns, _ = text_feeds(feeds, self._graph, self._graph.outputs, self._schema)
        axes = self._graph.batch_axes
        size = axes.size or _TEXTS_AT_ONCE
        batches = [run(axes.take(columns, slice(i, i + size))) for i in range(0, len(feeds), size)]
        return {name: joined([batch[name] for batch in batches]) for name in batches[0]}


def graph_of(owner: GraphOwner) -> Graph:
    return owner._graph  # noqa: SLF001 - the one place that reads it


def expected_schema(owner: GraphOwner) -> Schema:
    return owner._schema  # noqa: SLF001 - the one place that reads it
