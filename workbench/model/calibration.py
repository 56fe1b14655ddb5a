"""The batches on which a quantiser measures the range of each activation."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from workbench.arrays import Array, as_array, is_float
from workbench.data.alignment import as_feeds, has_raw_samples, with_inputs_aligned
from workbench.data.dataset import Dataset, is_frame, require_numbers
from workbench.data.in_model import input_of, schema_of, takes_nan
from workbench.data.text.feeding import as_texts, text_feeds
from workbench.errors import ArgumentError, FeedError
from workbench.graph.graph import Graph
from workbench.model.feeds import Signature
from workbench.primitives.tensor import Tensor

_SAMPLES, _BATCH = 512, 16


def calibration_batches(graph: Graph, data: Any, most: int = _SAMPLES) -> list[dict[str, Array]]:
    """`data` is as for `fit`, with or without labels. About `most` samples are taken."""
    signature, batches, count = Signature(graph.inputs, {}), [], 0
    for batch in _batches(graph, data, signature, most):
        feeds = signature.convert(batch)
        signature.check_shapes({name: Tensor(x.shape, x.dtype) for name, x in feeds.items()})
        for name, x in feeds.items():
            if is_float(x.dtype) and x.ndim and not takes_nan(graph):
                require_numbers(x, f"Input {name!r}", allow_infinity=len(feeds) > 1)
        batches.append({name: np.array(x) for name, x in feeds.items()})  # a loader may reuse it
        if (count := count + graph.batch_axes.count(feeds)) >= most:
            break
    if not count:
        raise FeedError("The data has no samples to calibrate on.")
    return batches


def _batches(
    graph: Graph, data: Any, signature: Signature, most: int
) -> Iterator[Mapping[str, Any]]:
    schema = schema_of(graph)
    data = as_texts(_without_labels(graph, data() if callable(data) else data), graph, schema)
    if isinstance(data, Dataset):  # of which only the rows that are taken are read
        found = input_of(graph)
        x = with_inputs_aligned(data, schema, found[1] if found else None).x
        columns = text_feeds(data, graph, graph.outputs, schema)[0] if data.text_format else x
        yield from _spread(graph, signature.named(columns), most)
    elif isinstance(data, Mapping) or is_frame(data) or hasattr(data, "__array__"):
        feeds = _inputs(graph, data, signature)
        yield from _spread(graph, {n: as_array(x, f"Input {n!r}") for n, x in feeds.items()}, most)
    elif isinstance(data, Iterable) and not isinstance(data, str | bytes):
        yield from (_inputs(graph, _without_labels(graph, batch), signature) for batch in data)
    else:
        raise ArgumentError(
            "data must be a Dataset, arrays or an iterable of feeds, not a "
            f"{type(data).__name__}. Open a file with workbench.data.load."
        )


def _without_labels(graph: Graph, data: Any) -> Any:
    is_pair = isinstance(data, tuple | list) and len(data) == 2 and not _is_batch(graph, data)
    return data[0] if is_pair else data


def _is_batch(graph: Graph, pair: Any) -> bool:
    """Whether the second of two things is another batch, and not the labels of the first."""
    if isinstance(pair[1], str | tuple):
        return True
    if isinstance(pair[1], Mapping):
        return not graph.inputs.keys().isdisjoint(pair[1])
    shapes = [getattr(part, "shape", ()) for part in pair]
    return isinstance(pair, list) and len(shapes[0]) > 1 and shapes[0][1:] == shapes[1][1:]


def _inputs(graph: Graph, feeds: Any, signature: Signature) -> dict[str, Any]:
    feeds = as_feeds(feeds, graph, schema_of(graph)) if has_raw_samples(feeds) else feeds
    if isinstance(feeds, Mapping):
        feeds = {name: x for name, x in feeds.items() if name in graph.inputs}  # and no loss's
    return signature.named(feeds)


def _spread(graph: Graph, columns: Mapping[str, Any], most: int) -> Iterator[Mapping[str, Any]]:
    """Rows from all over the data, which often comes sorted by class."""
    axes = graph.batch_axes
    if len(set((lengths := axes.lengths(columns)).values())) > 1:
        raise FeedError(f"All arrays must have one row per sample, but have {lengths} rows.")
    total, size = axes.count(columns), axes.size or _BATCH
    rows = np.linspace(0, total - 1, min(total, most)).round().astype(int)
    for start in range(0, len(rows), size):
        part = rows[start : start + size]
        yield axes.take(columns, np.resize(part, size) if axes.size else part)
