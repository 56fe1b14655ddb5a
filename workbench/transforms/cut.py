"""Ends a model at any of its values."""

from collections.abc import Sequence

import onnx_ir as ir

from workbench.engine.probing import example_trace
from workbench.errors import WorkbenchError
from workbench.graph.edits import pruned, require_output_types
from workbench.graph.graph import Graph
from workbench.primitives.tensor import Tensor


def cut(graph: Graph, names: Sequence[str]) -> ir.Model:
    model = pruned(graph.ir, names)
    # A valid file declares the type and the rank of each output, and inference may not find them.
    unknown = [
        y
        for y in model.graph.outputs
        if y.type is None or (y.shape is None and isinstance(y.type, ir.TensorType))
    ]
    if unknown and (example := example_or_none(graph, [y.name or "" for y in unknown])):
        for value in unknown:
            if (x := example.get(value.name or "")) is not None:
                value.type = value.type or ir.TensorType(ir.DataType.from_numpy(x.dtype))
                value.shape = ir.Shape([None] * x.ndim)
    require_output_types(model)
    return model


def example_values(graph: Graph, names: Sequence[str]) -> dict[str, Tensor]:
    """The inputs, these values, and all between them."""
    scope = example_trace(graph, names)
    values = {**scope.values, **{graph.values[n]: scope.read(graph.values[n]) for n in names}}
    return {value.name or "": x for value, x in values.items() if isinstance(x, Tensor)}


def example_or_none(graph: Graph, names: Sequence[str]) -> dict[str, Tensor] | None:
    try:
        return example_values(graph, names)
    except WorkbenchError:
        return None
