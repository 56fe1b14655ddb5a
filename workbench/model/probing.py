"""Runs a graph on made-up inputs, to see what its declarations do not tell."""

from collections.abc import Iterator, Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from workbench.arrays import Array, is_float
from workbench.engine.walk import walk
from workbench.errors import ModelError, WorkbenchError
from workbench.graph.batch_axis import batch_axes
from workbench.graph.graph import Graph
from workbench.graph.types import TensorType
from workbench.limits import require_memory
from workbench.primitives.tensor import Tensor, constant

# Tried in turn for free dimensions. Networks that halve an image need the larger ones.
FREE_SIZES = (7, 32, 64, 224)
_BYTES_PER_DRAW = 16  # drawn with 64 bits, and then converted


def made_up_feeds(
    graph: Graph, axes: Mapping[str, int], batch: int, free: int, seed: int = 0
) -> dict[str, Array]:
    """`batch` is the size of a free batch axis, and `free` that of all other free axes."""
    random, feeds = np.random.default_rng(seed), {}
    for name, declared in graph.inputs.items():
        if not isinstance(declared, TensorType) or declared.shape is None:
            raise ModelError(
                f"Input {name!r} is a {declared}, so no example of it can be made up. Export the "
                "model with inputs that are tensors of a known rank."
            )
        shape = [
            size if isinstance(size, int) else batch if axis == axes.get(name) else free
            for axis, size in enumerate(declared.shape)
        ]
        require_memory(_BYTES_PER_DRAW * prod(shape), f"An example of input {name!r}")
        if is_float(declared.dtype):
            feeds[name] = np.asarray(random.uniform(0.1, 1, shape), declared.dtype)
            continue
        numbers = np.asarray(random.integers(0, limit := _index_limit(graph, name), shape))
        if limit == 2:  # a mask leaves something in, and a length is not zero
            numbers[(..., slice(1)) if numbers.ndim > 1 else ...] = 1
        texts = declared.dtype.kind == "O"
        feeds[name] = (numbers.astype(str) if texts else numbers).astype(declared.dtype)
    return feeds


def _index_limit(graph: Graph, name: str) -> int:
    """The size of the smallest table that the input indexes. Otherwise 0 and 1 are safest."""
    uses = graph.flows.uses(graph.values[name])
    tables = [(node, node.inputs[0]) for node, i in uses if node.op_type == "Gather" and i == 1]
    sizes = [
        size
        for node, table in tables
        if table and table.const_value is not None
        for size in table.const_value.shape.numpy()[node.attributes.get_int("axis", 0) :][:1]
        if size
    ]
    return min([*sizes, 100]) if sizes else 2


def evaluate(graph: Graph, feeds: Mapping[str, Array], names: Sequence[str]) -> dict[str, Any]:
    """Eagerly, so that no tape is planned for a single run."""
    results = walk(graph, {name: constant(feed) for name, feed in feeds.items()}, names)
    return {name: y.value if isinstance(y, Tensor) else y for name, y in results.items()}


def free_sizes(graph: Graph, axes: Mapping[str, int]) -> Iterator[int]:
    free = any(
        not isinstance(size, int) and axis != axes.get(name)
        for name, declared in graph.inputs.items()
        for axis, size in enumerate(getattr(declared, "shape", None) or ())
    )
    return iter(FREE_SIZES if free else FREE_SIZES[:1])


def example_run(graph: Graph, names: Sequence[str]) -> dict[str, Any]:
    """Made-up feeds, and these values for them."""
    graph.check_files()
    axes, errors = batch_axes(graph.ir, graph.inputs), []
    for free in free_sizes(graph, axes):
        feeds = made_up_feeds(graph, axes, 1, free)
        try:
            return {**feeds, **evaluate(graph, feeds, names)}
        except WorkbenchError as error:
            errors.append(error)
    raise ModelError(f"The edit needs a trial run, which failed on made-up inputs. {errors[0]}")
