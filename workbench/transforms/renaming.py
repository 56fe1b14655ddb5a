"""Gives a model's inputs and outputs other names."""

from collections.abc import Mapping

import onnx_ir as ir

from workbench.errors import ArgumentError, unknown_name
from workbench.graph.contents import values_by_name, with_subgraphs
from workbench.graph.graph import Graph
from workbench.graph.types import MAP_TYPES


def renamed(graph: Graph, names: Mapping[str, str]) -> ir.Model:
    if not isinstance(names, Mapping):
        raise ArgumentError(f"Expected a dict of new names by old name, not {names!r}.")
    known = [*graph.inputs, *graph.outputs]
    taken = {name for part in with_subgraphs(graph.ir.graph) for name in values_by_name(part)}
    taken -= names.keys()
    for old, new in names.items():
        if old not in known:
            raise unknown_name("input or output", old, known)
        if graph.values[old].is_initializer():
            raise ArgumentError(f"{old!r} is a stored tensor, whose name checkpoints rely on.")
        if not isinstance(new, str) or not new or not new.isprintable():
            raise ArgumentError(f"The new name of {old!r} must be a line of text, not {new!r}.")
        if new in taken:
            raise ArgumentError(
                f"Another value of the graph is called {new!r}. Choose another name."
            )
        taken.add(new)
    copy = graph.ir.clone()
    values = values_by_name(copy.graph)
    for old, new in names.items():
        values[old].name = new
    maps = copy.graph.meta.get(MAP_TYPES, {})
    copy.graph.meta[MAP_TYPES] = {names.get(name, name): kind for name, kind in maps.items()}
    return copy
