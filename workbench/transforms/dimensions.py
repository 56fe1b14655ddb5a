"""Fixes or frees dimensions of a model's inputs."""

from collections.abc import Mapping
from math import prod
from numbers import Integral
from typing import Any

import numpy as np
import onnx_ir as ir

from workbench.arrays import Shape
from workbench.engine.probing import free_sizes, placeholders, trace, unknown_parameters
from workbench.engine.support import nodes_to_run, unsupported_nodes
from workbench.engine.walk import Scope
from workbench.errors import ArgumentError, ModelError, WorkbenchError, unknown_name, whole_number
from workbench.graph.contents import values_by_name
from workbench.graph.edits import with_inferred_types
from workbench.graph.graph import Graph
from workbench.graph.types import Dimension, shape_of
from workbench.primitives.tensor import Tensor, ValueNeeded
from workbench.transforms.batch_axis.freeing import with_dynamic_batch

Place = tuple[str, int]
"""An input, and one of its axes."""

_CUTTING = ("Slice", "Gather", "GatherElements", "Resize", "Reshape")


def with_dimensions(graph: Graph, sizes: Mapping[Any, int | str]) -> ir.Model:
    if not isinstance(sizes, Mapping):
        raise ArgumentError(f"Expected a dict such as {{'batch': 1}}, not {sizes!r}.")
    wishes = {place: _checked(size) for key, size in sizes.items() for place in _places(graph, key)}
    if any(_frees_batch(graph, place, size) for place, size in wishes.items()):
        graph = Graph(with_dynamic_batch(graph))
    old = {place: _shape(graph, place[0])[place[1]] for place in wishes}
    symbols = {size: wishes[place] for place, size in old.items() if isinstance(size, str)}
    copy = graph.ir.clone()
    values = values_by_name(copy.graph)
    for value in (*copy.graph.inputs, *copy.graph.outputs):
        if (shape := shape_of(value)) is not None and not value.is_initializer():
            named = [_substituted(size, symbols) for size in shape]
            value.shape = ir.Shape(
                [wishes.get((value.name or "", a), x) for a, x in enumerate(named)]
            )
    for node in copy.graph.all_nodes():
        for value in (y for y in node.outputs if not y.is_graph_output()):
            value.shape = None
    edited = Graph(copy)
    changed = {place: x for place, x in old.items() if isinstance(x, int) and x != wishes[place]}
    if changed:
        _free_outputs(graph, edited, changed, wishes)
    for name, shape in _output_shapes(edited).items():
        values[name].shape = ir.Shape(shape)
    return copy


def _checked(size: object) -> int | str:
    return size if isinstance(size, str) and size else whole_number("A size", size, minimum=0)


def _shape(graph: Graph, name: str) -> tuple[Dimension, ...]:
    return getattr(graph.inputs[name], "shape", None) or ()


def _places(graph: Graph, key: object) -> list[Place]:
    if isinstance(key, str):
        sizes = {(n, a): size for n in graph.inputs for a, size in enumerate(_shape(graph, n))}
        if key not in sizes.values():
            names = dict.fromkeys(size for size in sizes.values() if isinstance(size, str))
            if not names:
                raise ArgumentError("No dimension of the inputs has a name. Use (input, axis).")
            raise unknown_name("free dimension", key, names)
        return [place for place, size in sizes.items() if size == key]
    if not (isinstance(key, tuple) and len(key) == 2 and isinstance(key[1], Integral)):
        raise ArgumentError(f"A dimension is a name, or a pair (input, axis), not {key!r}.")
    name, axis = key
    if name not in graph.inputs:
        raise unknown_name("input", name, graph.inputs)
    if not -(rank := len(_shape(graph, name))) <= axis < rank:
        raise ArgumentError(f"Input {name!r} is {graph.inputs[name]}, and has no axis {axis}.")
    return [(name, int(axis) % rank)]


def _frees_batch(graph: Graph, place: Place, size: int | str) -> bool:
    """Another batch size needs the same mends, and the same proof, as a free one."""
    axes = graph.batch_axes
    return axes.by_input.get(place[0]) == place[1] and axes.size not in (None, size)


def _substituted(size: Dimension, symbols: Mapping[str, int | str]) -> Dimension:
    """A decoder's mask is declared as long as "past_length + length"."""
    terms = [term.strip() for term in size.split("+")] if isinstance(size, str) else []
    if size in symbols or symbols.keys().isdisjoint(terms):
        return symbols.get(size, size) if isinstance(size, str) else size
    terms = [str(symbols.get(term, term)) for term in terms]
    return sum(map(int, terms)) if all(map(str.isdecimal, terms)) else " + ".join(terms)


def _free_outputs(
    source: Graph, edited: Graph, changed: Mapping[Place, int], wishes: Mapping[Place, int | str]
) -> None:
    """Proves that the model runs at another size than the file fixes, and frees what follows it."""
    errors: list[WorkbenchError] = []
    for factor in (2, 0.5):  # a table of positions may end at the old size
        sizes = {
            place: size if isinstance(size := wishes[place], int) else max(int(old * factor), 1)
            for place, old in changed.items()
        }
        try:
            if sizes != changed:
                traces = _trace(edited, changed), _trace(edited, sizes)
                break
        except ValueNeeded:  # then no size of an output is known to stay
            traces = None
            break
        except WorkbenchError as error:
            errors.append(error)
    else:
        raise ModelError(f"The model does not run at another size. {errors[0]}")
    before, after = (_shapes(edited, scope) for scope in traces) if traces else ({}, {})
    if traces and (node := _holding_old_size(edited, *traces)):
        raise ModelError(
            f"The old size is baked into node {edited.node_ids[node]!r} ({node.op_type}), which "
            "would give wrong results at another. Export the model again with that axis free."
        )
    names = {(old, sizes[place]): wishes[place] for place, old in changed.items()}
    names = names if len(names) == len({wishes[place] for place in changed}) else {}
    batch = source.batch_axes.size or 1
    for value in edited.ir.graph.outputs:
        name, shape = value.name or "", shape_of(value) or ()
        old, new = before.get(name, ()), after.get(name, ())
        if old[:1] == (batch,) != new[:1]:
            raise ModelError(
                f"At another size, {name!r} has {new[0]} rows for a batch of {batch}, so the old "
                "size is baked into a Reshape. Export the model again with that axis free."
            )
        if shape:
            pairs = list(zip(old, new, strict=True)) or [(0, 1)] * len(shape)
            known = zip(shape, pairs, strict=False)
            value.shape = ir.Shape([x if a == b else names.get((a, b)) for x, (a, b) in known])


def _holding_old_size(graph: Graph, before: Scope, after: Scope) -> ir.Node | None:
    """A node that still runs at another size, but cuts or counts as if it had the old one."""
    for node in nodes_to_run(graph, list(graph.outputs)):
        if not (node.inputs and (source := node.inputs[0]) and node.outputs[0] in before.values):
            continue
        old, new, old_result, new_result = (
            getattr(scope.read(value), "shape", ())
            for value in (source, node.outputs[0])
            for scope in (before, after)
        )
        if len(old) == len(old_result) and node.op_type in _CUTTING:
            sizes = zip(old, new, old_result, new_result, strict=False)
            if any(a == c == d != b for a, b, c, d in sizes):
                return node
        elif node.op_type == "ReduceSum" and prod(old_result):
            count = prod(old) // prod(old_result)
            if prod(new) != count * prod(new_result):
                for user in node.successors():
                    factors = (x and getattr(before.read(x), "value", None) for x in user.inputs)
                    if any(_makes_mean(user.op_type, factor, count) for factor in factors):
                        return user
    return None


def _makes_mean(op_type: str, factor: Any, count: int) -> bool:
    wanted = {"Div": count, "Mul": 1 / count}.get(op_type)
    return wanted is not None and factor is not None and np.allclose(factor, wanted, atol=0)


def _shapes(graph: Graph, scope: Scope) -> dict[str, Shape]:
    results = {name: scope.read(graph.values[name]) for name in graph.outputs}
    return {name: x.shape for name, x in results.items() if isinstance(x, Tensor)}


def _trace(graph: Graph, sizes: Mapping[Place, int]) -> Scope:
    """For inputs with these sizes, and made-up ones where they are free."""
    errors = []
    for free in free_sizes(graph):
        feeds = placeholders(graph, graph.batch_axes, free)
        for name, x in feeds.items():
            shape = (sizes.get((name, axis), size) for axis, size in enumerate(x.shape))
            feeds[name] = Tensor(tuple(shape), x.dtype)
        try:
            return trace(graph, {**unknown_parameters(graph), **feeds}, list(graph.outputs))
        except WorkbenchError as error:
            errors.append(error)
    raise errors[0]


def _output_shapes(graph: Graph) -> Mapping[str, tuple[Dimension, ...]]:
    """Exact if every input is fixed, which also shows that the model takes those sizes."""
    shapes = [getattr(x, "shape", None) for x in graph.inputs.values()]
    is_fixed = all(x is not None and all(isinstance(size, int) for size in x) for x in shapes)
    if is_fixed and not unsupported_nodes(graph.ir):
        try:
            return _shapes(graph, _trace(graph, {}))
        except ValueNeeded:
            pass
        except WorkbenchError as error:
            raise ModelError(f"The model does not run at these sizes. {error}") from None
    inferred = with_inferred_types(graph.ir).graph.outputs
    return {y.name or "": shape for y in inferred if (shape := shape_of(y)) is not None}
