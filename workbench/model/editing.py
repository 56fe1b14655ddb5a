"""The edits that need a trial run as well as a rewrite."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from workbench.errors import ModelError, WorkbenchError
from workbench.graph.edits import pruned, require_output_types, with_functions_inlined
from workbench.graph.facts import ALIASES, KNOWN_PARAMETERS
from workbench.graph.graph import Graph
from workbench.graph.heads import has_head, with_fresh_head
from workbench.graph.metadata import CLASS_NAMES
from workbench.graph.pooled_head import with_pooled_head
from workbench.model.probing import example_run


def cut(graph: Graph, names: Sequence[str]) -> ir.Model:
    model = pruned(graph.ir, names)
    # A valid file declares the type and the rank of each output, and inference may not find them.
    unknown = [
        y
        for y in model.graph.outputs
        if y.type is None or (y.shape is None and isinstance(y.type, ir.TensorType))
    ]
    if unknown and (example := _example_or_none(graph, [y.name or "" for y in unknown])):
        for value in unknown:
            if isinstance(array := example[value.name or ""], np.ndarray):
                value.type = value.type or ir.TensorType(ir.DataType.from_numpy(array.dtype))
                value.shape = ir.Shape([None] * array.ndim)
    require_output_types(model)
    model.graph.meta[ALIASES] = graph.aliases
    model.graph.meta[KNOWN_PARAMETERS] = set(graph.parameters)
    return model


def replace_head(graph: Graph, classes: int, seed: int) -> ir.Model:
    model = _with_new_head(graph, classes, seed)
    model.metadata_props.pop(CLASS_NAMES, None)  # they were those of the old head
    return model


def _with_new_head(graph: Graph, classes: int, seed: int) -> ir.Model:
    if graph.ir.functions:  # the last layer may lie in one
        graph = Graph(with_functions_inlined(graph.ir))
    output = next(iter(graph.outputs))
    if not has_head(graph.ir):
        return with_pooled_head(graph, classes, seed, example_run(graph, [output]))
    model = with_fresh_head(graph, classes, seed)
    last = model.graph.outputs[0].producer()
    if last and last.op_type in ("Add", "Conv", "Gemm", "MatMul"):
        return model
    # The nodes after the head may spell out the old number of classes in some other way.
    if (before := _example_or_none(graph, [output])) is not None:
        after = _example_or_none(Graph(model), [output])
        old, new = before[output].shape, after[output].shape if after else None
        if new is None or (new != old and classes not in new):
            raise ModelError(
                f"The nodes that make {output!r} from the last layer do not work for {classes} "
                "classes. End the model at that layer with cut(name), then call replace_head."
            )
    return model


def _example_or_none(graph: Graph, names: Sequence[str]) -> dict[str, np.ndarray] | None:
    try:
        return example_run(graph, names)
    except WorkbenchError:
        return None
