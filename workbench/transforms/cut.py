"""Starts or ends a model at any of its values."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import islice

import onnx_ir as ir

from workbench.arrays import Shape
from workbench.data.in_model import schema_of, with_schema
from workbench.data.schema import Schema
from workbench.engine.probing import (
    FREE_SIZES,
    example_trace,
    placeholders,
    trace,
    unknown_parameters,
)
from workbench.errors import ArgumentError, WorkbenchError, quoted
from workbench.graph.building import Builder
from workbench.graph.contents import values_by_name
from workbench.graph.edits import pruned, require_output_types
from workbench.graph.graph import Graph
from workbench.graph.metadata import STANDARDIZES_INPUT
from workbench.graph.types import Dimension, shape_of
from workbench.primitives.tensor import Tensor, ValueNeeded


def cut(graph: Graph, names: Sequence[str]) -> ir.Model:
    model = pruned(graph.ir, names)
    # A valid file declares the type and the rank of each output, and inference may not find them.
    unknown = [y for y in model.graph.outputs if _lacks_type(y)]
    if unknown and (example := example_or_none(graph, [y.name or "" for y in unknown])):
        for value in unknown:
            if (x := example.get(value.name or "")) is not None:
                value.type = value.type or ir.TensorType(ir.DataType.from_numpy(x.dtype))
                value.shape = ir.Shape([None] * x.ndim)
    require_output_types(model)
    return model


def starting_at(graph: Graph, model: ir.Model, inputs: str | Iterable[str]) -> ir.Model:
    """`model`, which is cut from `graph`, with these values as inputs, ahead of others it needs."""
    if not (names := [inputs] if isinstance(inputs, str) else list(inputs)):
        raise ArgumentError("The list of inputs is empty. Name one, or pass None.")
    copy, fed = model.clone(), list[ir.Value]()
    values = values_by_name(copy.graph)
    for declared in cut(graph, graph.value_names(names)).graph.outputs:
        if (old := values.get(name := declared.name or "")) is None:
            continue
        if old.is_initializer() or old.is_graph_output():
            what = "an output" if old.is_graph_output() else "stored in the model"
            raise ArgumentError(
                f"{name!r} is {what}, so it cannot be an input. Name another value."
            )
        fed.append(old if old.is_graph_input() else _as_input(graph, old, declared))
    copy.graph.inputs[:] = dict.fromkeys([*fed, *copy.graph.inputs])
    copy = pruned(copy, [y.name or "" for y in copy.graph.outputs])
    kept = [x.name for x in copy.graph.inputs]
    if unused := [name for name in names if name not in kept]:
        raise ArgumentError(f"The outputs do not need {quoted(unused)}. Leave that out of inputs.")
    if set(names) <= graph.inputs.keys():
        return copy
    # The features and their scaling were those of the old input.
    copy.metadata_props.pop(STANDARDIZES_INPUT, None)
    rest = Graph(copy)
    return with_schema(rest, Schema().with_answers_of(schema_of(rest)))


def _as_input(graph: Graph, old: ir.Value, declared: ir.Value) -> ir.Value:
    name, shape = old.name or "", shape_of(declared)
    sizes = None if shape is None else ir.Shape(_dimensions(graph, name, shape))
    new = ir.Value(name=name, type=declared.type, shape=sizes)
    old.replace_all_uses_with(new)
    old.name = Builder(graph.ir).fresh(name)  # its node stays if another of its results is needed
    return new


def _dimensions(graph: Graph, name: str, inferred: Sequence[Dimension]) -> list[Dimension]:
    """Traces at two sizes show which are fixed, and which follow a dimension of the inputs."""
    # Inference makes names up, which would mean nothing to a reader.
    fixed: list[Dimension] = [size if isinstance(size, int) else None for size in inferred]
    traces = list(islice(filter(None, (_traced_shapes(graph, name, n) for n in FREE_SIZES)), 2))
    if len(traces) < 2 or any(len(shapes[name]) != len(inferred) for shapes in traces):
        return fixed
    names = defaultdict[tuple[int, int], set[Dimension]](set)
    for feed, declared in graph.inputs.items():
        sizes = zip(getattr(declared, "shape", ()), *(x[feed] for x in traces), strict=True)
        for size, a, b in sizes:
            names[a, b].add(size)
    pairs = zip(*(shapes[name] for shapes in traces), strict=True)
    return [
        a if a == b else next(iter(names[a, b])) if len(names[a, b]) == 1 else None
        for a, b in pairs
    ]


def _traced_shapes(graph: Graph, name: str, free: int) -> dict[str, Shape]:
    """Of the inputs and that value. Nothing if the model refuses the size, or needs values."""
    try:
        feeds = placeholders(graph, graph.batch_axes, free, graph.batch_axes.size or free + 4)
        scope = trace(graph, {**unknown_parameters(graph), **feeds}, [name])
    except (ValueNeeded, WorkbenchError):
        return {}
    found = {**feeds, name: scope.read(graph.values[name])}
    return {name: x.shape for name, x in found.items()} if isinstance(found[name], Tensor) else {}


def _lacks_type(value: ir.Value) -> bool:
    return value.type is None or (value.shape is None and isinstance(value.type, ir.TensorType))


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
