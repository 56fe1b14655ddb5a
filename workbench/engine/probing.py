"""Traces or runs a graph on made-up inputs, to see what its declarations do not tell."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from workbench.arrays import Array, is_float
from workbench.engine.pytree import map_leaves
from workbench.engine.support import nodes_to_run
from workbench.engine.walk import Scope
from workbench.errors import ModelError, WorkbenchError
from workbench.graph.batching import BatchAxes
from workbench.graph.graph import Graph
from workbench.graph.types import TensorType
from workbench.limits import require_memory
from workbench.operators.mode import Mode, current_mode
from workbench.primitives.differentiation import watch
from workbench.primitives.reading.scores import Scores, read_scores
from workbench.primitives.tensor import Tensor, ValueNeeded, constant, setting, tracing

# Tried in turn for free dimensions. Networks that halve an image need the larger ones.
FREE_SIZES = (7, 32, 64, 224)
_BYTES_PER_DRAW = 16  # drawn with 64 bits, and then converted


def placeholders(
    graph: Graph, axes: BatchAxes, free: int, batch: int | None = None
) -> dict[str, Tensor]:
    """For the inputs. `batch` replaces the size of the batch axis, and `free` other free sizes."""
    feeds = {}
    for name, declared in graph.inputs.items():
        if not isinstance(declared, TensorType) or declared.shape is None:
            raise ModelError(
                f"Input {name!r} is a {declared}, so no example of it can be made up. Export the "
                "model with inputs that are tensors of a known rank."
            )
        shape = [size if isinstance(size, int) else _size_of(size, free) for size in declared.shape]
        if (axis := axes.by_input.get(name)) is not None:
            shape[axis] = batch or axes.size or 1
        feeds[name] = Tensor(tuple(shape), declared.dtype)
    return feeds


def _size_of(name: str | None, free: int) -> int:
    """A decoder's mask is declared as long as "past_length + length", and has to be."""
    terms = [term.strip() for term in (name or "").split("+")]
    return sum(int(term) if len(terms) > 1 and term.isdecimal() else free for term in terms)


def unknown_parameters(graph: Graph) -> dict[str, Tensor]:
    """Placeholders, so that a trace holds whatever the training makes of them."""
    return {name: Tensor(x.shape, x.dtype) for name, x in graph.parameters.items()}


def made_up_feeds(graph: Graph, free: int) -> dict[str, Array]:
    """The smallest batch, with `free` as the size of all other free axes."""
    random, feeds = np.random.default_rng(0), {}
    for name, x in placeholders(graph, graph.batch_axes, free).items():
        require_memory(_BYTES_PER_DRAW * prod(x.shape), f"An example of input {name!r}")
        if is_float(x.dtype):
            feeds[name] = np.asarray(random.uniform(0.1, 1, x.shape), x.dtype)
            continue
        numbers = np.asarray(random.integers(0, limit := _index_limit(graph, name), x.shape))
        if limit == 2:  # a mask leaves something in, and a length is not zero
            numbers[(..., slice(1)) if numbers.ndim > 1 else ...] = 1
        feeds[name] = (numbers.astype(str) if x.dtype.hasobject else numbers).astype(x.dtype)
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


def free_sizes(graph: Graph) -> Iterator[int]:
    free = any(
        not isinstance(size, int) and axis != graph.batch_axes.by_input.get(name)
        for name, declared in graph.inputs.items()
        for axis, size in enumerate(getattr(declared, "shape", None) or ())
    )
    return iter(FREE_SIZES if free else FREE_SIZES[:1])


def trace(
    graph: Graph, given: Mapping[str, Any], names: Sequence[str], *, eagerly: bool = False
) -> Scope:
    """These values and all on the way to them. Placeholders cost no arithmetic and no memory."""
    scope = Scope.of(graph, given)
    with setting(tracing, not eagerly), setting(current_mode, Mode("running")):
        for node in nodes_to_run(graph, names):
            scope.run(node, graph.node_ids[node])
    return scope


def trace_on(graph: Graph, feeds: Mapping[str, Any], names: Sequence[str]) -> Scope:
    """For feeds like these. It computes only if a shape or a branch depends on their values."""

    def given(as_tensor: Callable[[Array], Tensor]) -> dict[str, Any]:
        values = {**graph.parameters, **feeds}
        return {name: map_leaves(as_tensor, x, np.ndarray) for name, x in values.items()}

    graph.check_files()
    try:
        return trace(graph, given(lambda x: Tensor(x.shape, x.dtype)), names)
    except ValueNeeded:
        return trace(graph, given(lambda x: watch(constant(x))), names, eagerly=True)


def example_trace(graph: Graph, names: Sequence[str]) -> Scope:
    """On made-up feeds."""
    errors = []
    for free in free_sizes(graph):
        feeds = made_up_feeds(graph, free)
        try:
            return trace_on(graph, feeds, names)
        except WorkbenchError as error:
            errors.append(error)
    raise ModelError(f"The edit needs a trial run, which failed on made-up inputs. {errors[0]}")


def example_scores(graph: Graph) -> Scores | None:
    """What the model's scores are, or None if made-up inputs do not tell."""
    name = graph.classifier.scores
    try:
        output = example_trace(graph, [name]).read(graph.values[name])
        return read_scores(output) if isinstance(output, Tensor) else None
    except WorkbenchError:
        return None
