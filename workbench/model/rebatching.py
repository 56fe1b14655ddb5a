"""Frees a model's batch axis, and shows on made-up inputs that no sample's result changes."""

from collections.abc import Iterator, Mapping
from math import prod

import numpy as np
import onnx_ir as ir

from workbench.engine.walk import walk
from workbench.errors import ModelError, WorkbenchError
from workbench.graph.batch_axis import batch_axes, with_free_batch
from workbench.graph.edits import with_functions_inlined
from workbench.graph.facts import ALIASES, KNOWN_PARAMETERS
from workbench.graph.graph import Graph
from workbench.graph.inference import in_inference_mode
from workbench.model.batchwise import plain_mends
from workbench.model.lockstep import Blocked, Lockstep, agree
from workbench.model.probing import evaluate, free_sizes, made_up_feeds
from workbench.primitives.tensor import Tensor, ValueNeeded, setting, tracing

_ODD_BATCH = 11  # for which hardly any model was exported
_LARGEST_GUESS = 256
_WHOLE_RUN_TOLERANCE = 2e-3


def declared_batch_size(graph: Graph) -> int | None:
    """None if the batch axis is free, or there is none."""
    for name, axis in batch_axes(graph.ir, graph.inputs).items():
        size = getattr(graph.inputs[name], "shape", ())[axis]
        return size if isinstance(size, int) else None
    return None


def takes_any_batch(graph: Graph) -> bool:
    """Whether the batch axis is declared free, and a trace finds no size baked in all the same."""
    if declared_batch_size(graph) is not None:
        return False
    axes, output = batch_axes(graph.ir, graph.inputs), next(iter(graph.outputs))
    for free in free_sizes(graph, axes):
        try:
            examples = made_up_feeds(graph, axes, _ODD_BATCH, free)
        except ModelError:
            return True  # nothing is known against it
        try:
            with setting(tracing, True):
                result = walk(
                    graph, {n: Tensor(x.shape, x.dtype) for n, x in examples.items()}, [output]
                )
        except ValueNeeded:
            return True
        except WorkbenchError:
            continue
        shape = getattr(result[output], "shape", ())
        return prod(shape) == 1 or any(size % _ODD_BATCH == 0 for size in shape)
    return False


def with_dynamic_batch(graph: Graph) -> ir.Model:
    try:
        return _rebatched(graph)
    except Blocked as blocked:
        if graph.flows.function_of(blocked.node) is None:
            raise
    # The size is baked in where no mend can reach it.
    return _rebatched(Graph(with_functions_inlined(graph.ir)))


def _rebatched(graph: Graph) -> ir.Model:
    axes = batch_axes(graph.ir, graph.inputs)
    if not axes:
        raise ModelError(
            "No input of the model is a tensor with a declared axis, so none has a batch axis. "
            "Export it again with a batch axis first."
        )
    size = declared_batch_size(graph)
    if size and (mends := plain_mends(graph, axes, size)) is not None:
        model = with_free_batch(
            graph.ir, size, mends, axes, dict.fromkeys(graph.outputs, (0, True))
        )
    else:
        model = _rebatched_by_trial(graph, axes)
    model.graph.meta[KNOWN_PARAMETERS] = set(graph.parameters)
    model.graph.meta[ALIASES] = graph.aliases
    return model


def _rebatched_by_trial(graph: Graph, axes: Mapping[str, int]) -> ir.Model:
    # In training mode, BatchNormalization mixes samples and Dropout draws noise, as they should.
    quiet = Graph(in_inference_mode(graph.ir))
    size, run = _working_run(quiet, axes)
    outputs = {}
    for value in quiet.ir.graph.outputs:
        if (place := run.places.get(value)) is not None:
            alone = run.result(value).shape[place.axis] == 2 * size
            outputs[value.name or ""] = (place.axis, alone)
    if not run.noisy:
        mended = Graph(with_free_batch(quiet.ir, size, run.mends, axes, outputs))
        _check_other_sizes(quiet, mended, run, size, axes)

    positions = {node.outputs[0].name: i for i, node in enumerate(graph.nodes) if node.outputs}
    mends = [m._replace(node=positions[quiet.nodes[m.node].outputs[0].name]) for m in run.mends]
    return with_free_batch(graph.ir, size, mends, axes, outputs)


def _working_run(graph: Graph, axes: Mapping[str, int]) -> tuple[int, Lockstep]:
    """The batch size for which the graph was made, and a run at that size."""
    errors = []
    for size in _likely_sizes(graph, axes):
        for free in free_sizes(graph, axes):
            feeds = [made_up_feeds(graph, axes, size, free, seed) for seed in range(2)]
            run = Lockstep(graph, size, axes, feeds)
            try:
                run.run()
            except Blocked:
                # It may not even run as it is, further on. Then the size is the wrong guess.
                if _runs(graph, feeds[0]):
                    raise
                errors.append("It stops at a node that needs other sizes.")
            except WorkbenchError as error:
                errors.append(str(error))
            else:
                return size, run
    raise ModelError(
        "The batch axis cannot be made free, because the model does not run on made-up inputs, "
        f"so the result could not be checked. {errors[0]}"
    )


def _runs(graph: Graph, feeds: Mapping[str, np.ndarray]) -> bool:
    try:
        evaluate(graph, feeds, list(graph.outputs))
    except WorkbenchError:
        return False
    return True


def _size_forced_on_output(graph: Graph, axes: Mapping[str, int]) -> int | None:
    """A graph that was made for n samples may accept one, and then give n results."""
    output, free = next(iter(graph.outputs)), next(free_sizes(graph, axes))

    def shape_at(size: int) -> tuple[int, ...]:
        result = evaluate(graph, made_up_feeds(graph, axes, size, free), [output])[output]
        return getattr(result, "shape", ())

    try:
        shape = shape_at(1)
        forced = shape and 1 < shape[0] <= _LARGEST_GUESS and shape_at(shape[0]) == shape
    except WorkbenchError:
        return None
    return shape[0] if forced else None


def _likely_sizes(graph: Graph, axes: Mapping[str, int]) -> Iterator[int]:
    """Where the batch is declared free, a size that is baked in shows among the constants."""
    yield (declared := declared_batch_size(graph)) or _size_forced_on_output(graph, axes) or 1
    if declared is None:
        sizes: set[int] = set()
        for node in graph.nodes:
            for x in node.inputs:
                tensor = x and x.name not in graph.parameters and ir.convenience.get_const_tensor(x)
                if isinstance(tensor, ir.TensorProtocol) and tensor.size:
                    is_shape = tensor.dtype == ir.DataType.INT64 and tensor.shape.rank() == 1
                    sizes.update(
                        (tensor.numpy().tolist() if is_shape else tensor.shape.numpy())[:2]
                    )
        yield from sorted(size for size in sizes if 1 < size <= _LARGEST_GUESS)


def _check_other_sizes(
    graph: Graph, mended: Graph, run: Lockstep, size: int, axes: Mapping[str, int]
) -> None:
    """Runs the rewritten graph as a whole, on batches that the analysis has not seen."""
    for count in {3} if size == 1 else {1, size + 1}:
        picks = np.arange(1, count + 1) % (2 * size)
        feeds = {n: x.take(picks, axes[n]) if n in axes else x for n, x in run.feeds.items()}
        try:
            results = evaluate(mended, feeds, list(graph.outputs))
        except WorkbenchError as error:
            raise ModelError(
                f"The batch axis cannot be made free, as a batch of {count} fails. {error}"
            ) from None
        for value in graph.ir.graph.outputs:
            expected, actual = run.result(value), results[value.name or ""]
            if (place := run.places.get(value)) is not None:
                expected = place.split(expected, 2 * size)[:, picks]
                actual = place.split(actual, count) if actual.size == expected.size else actual
            node = value.producer()
            if node and expected is not None and not agree(actual, expected, _WHOLE_RUN_TOLERANCE):
                raise Blocked(graph, node, f"gives other results in a batch of {count}")
