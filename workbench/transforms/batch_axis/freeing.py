"""Frees a model's batch axis, where it can be proved that no sample's result changes."""

from collections.abc import Hashable, Iterator
from math import prod

import onnx_ir as ir

from workbench.engine.probing import free_sizes, placeholders, trace, unknown_parameters
from workbench.engine.support import require_support
from workbench.errors import ModelError, WorkbenchError
from workbench.graph.batching import BatchAxes, batch_axes
from workbench.graph.edits import with_functions_inlined
from workbench.graph.graph import Graph
from workbench.graph.nodes import constant_of
from workbench.primitives.loops.rolled import rolling
from workbench.primitives.tensor import ValueNeeded, setting
from workbench.transforms.batch_axis.check import BatchCheck, BatchTrace, Blocked, require_same
from workbench.transforms.batch_axis.mends import with_free_batch
from workbench.transforms.batch_axis.samplewise import NotSamplewise

_ODD_BATCH = 11  # for which hardly any model was exported
_LARGEST_GUESS = 256


def takes_any_batch(graph: Graph, *, as_rows: bool = False) -> bool:
    """Whether the batch axis is declared free, and the shapes show no size baked in even so.

    With `as_rows`, the output must also have a row for each sample.
    """
    if graph.batch_axes.size is not None:
        return False
    output = graph.classifier.scores
    for free in free_sizes(graph):
        try:
            feeds = placeholders(graph, graph.batch_axes, free, _ODD_BATCH)
        except ModelError:
            return True  # nothing is known against it
        try:
            with setting(rolling, True):
                scope = trace(graph, {**unknown_parameters(graph), **feeds}, [output])
        except ValueNeeded:
            return True
        except WorkbenchError:
            continue
        shape = getattr(scope.read(graph.values[output]), "shape", ())
        sizes = shape[:1] if as_rows else shape
        return prod(shape) == 1 or any(size % _ODD_BATCH == 0 for size in sizes)
    return False


def freed(graph: Graph) -> Graph:
    """This graph if its batch axis is free, or else one whose axis is."""
    return graph if takes_any_batch(graph) else Graph(with_dynamic_batch(graph))


def with_dynamic_batch(graph: Graph) -> ir.Model:
    require_support(graph)
    graph.check_files()
    if all(axis is None for axis in graph.batch_axes.by_input.values()):
        raise ModelError(
            "No input of the model is a tensor with a declared axis, so none has a batch axis. "
            "Export it again with a batch axis first."
        )
    if takes_any_batch(graph, as_rows=True):
        return graph.ir
    try:
        return _rebatched(graph)
    except Blocked:
        if takes_any_batch(graph):
            return graph.ir
        if not graph.ir.functions:
            raise
    # The size may be baked in where no mend can reach it.
    return _rebatched(Graph(with_functions_inlined(graph.ir)))


def _rebatched(graph: Graph) -> ir.Model:
    errors: list[WorkbenchError] = []
    for axes in batch_axes(graph.ir.graph, graph.flows):
        for size in [axes.size] if axes.size else _likely_sizes(graph):
            try:
                return _mended(graph, axes, size)
            except WorkbenchError as error:
                errors.append(error)
    raise next((error for error in errors if isinstance(error, Blocked)), None) or ModelError(
        "The batch axis cannot be made free, because the model does not run at made-up sizes, so "
        f"the result could not be checked. {errors[0]}"
    )


def _likely_sizes(graph: Graph) -> Iterator[int]:
    """Where the batch is declared free, a size that is baked in shows among the constants."""
    yield 1
    sizes: set[int] = set()
    for x in {x for node in graph.nodes for x in node.inputs if x}:
        tensor = None if x.name in graph.parameters else constant_of(x)
        if tensor is not None and tensor.size:
            is_shape = tensor.dtype == ir.DataType.INT64 and tensor.shape.rank() == 1
            sizes.update((tensor.numpy().tolist() if is_shape else tensor.shape.numpy())[:2])
    yield from sorted(size for size in sizes if 1 < size <= _LARGEST_GUESS)


def _mended(graph: Graph, axes: BatchAxes, size: int) -> ir.Model:
    """For a graph that was made for `size` samples."""
    errors, lengths = [], free_sizes(graph)
    for free in lengths:
        try:
            (check := BatchCheck(graph, axes, size, free)).run()
            break
        except Blocked:
            raise
        except WorkbenchError as error:
            errors.append(error)
    else:
        raise errors[0]
    grown = [y for y in graph.ir.graph.outputs if y in check.places]
    outputs = {y.name or "": (check.places[y].axis, check.holds_only_samples(y)) for y in grown}
    inputs = {name: axis for name, axis in axes.by_input.items() if axis is not None}
    model = with_free_batch(graph.ir, graph.node_ids.values(), size, check.mends, inputs, outputs)
    # The proof is about the rewritten graph itself, and holds at another length too.
    for length, counts in [(free, (1, size + 2)), *((other, (3,)) for other in [*lengths][:1])]:
        _require_same_outputs(graph, Graph(model), axes, check, size, length, counts)
    return model


def _require_same_outputs(
    graph: Graph,
    mended: Graph,
    axes: BatchAxes,
    check: BatchCheck,
    size: int,
    free: int,
    counts: tuple[int, ...],
) -> None:
    table: dict[Hashable, int] = {}
    try:
        (own := BatchTrace(graph, axes, size, free, table)).run_all()
    except WorkbenchError:
        return  # the file itself does not take that length
    for count in counts:
        other = BatchTrace(mended, axes, count, free, table, source=graph)
        try:
            other.run_all()
        except WorkbenchError as error:
            raise ModelError(f"A batch of {count} fails. {error}") from None
        for value in graph.ir.graph.outputs:
            try:
                require_same(own, other, value, check.places.get(value))
            except NotSamplewise as fault:
                raise Blocked(graph, value.producer() or graph.nodes[0], fault) from None
