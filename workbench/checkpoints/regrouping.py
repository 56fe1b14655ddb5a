"""Fits saved tensors that follow a model's file to its parameters, where those differ.

A file may hold one tensor for several parameters, two for one, or none. A checkpoint has the file's
tensors if it was written before the exporter's record was read.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from workbench.arrays import FLOAT32, Array, Shape
from workbench.checkpoints.snapshot import Snapshot
from workbench.graph.graph import Graph


def stored_layout(graph: Graph) -> dict[str, Shape]:
    """The file's own tensors, in the order of a parameter buffer."""
    sharing, parameters = graph.sharing, graph.parameters
    shapes = {name: link.shape for name, link in sharing.ties.items() if name in graph.values}
    shapes |= {name: x.shape for name, x in parameters.items() if name not in sharing.added}
    return {name: shapes[name] for name in (*sharing.stored, *shapes) if name in shapes}


def follows_file(weights: Mapping[str, Array], graph: Graph) -> bool:
    layout = stored_layout(graph)
    fits = all(name in weights and weights[name].shape == layout[name] for name in layout)
    own = graph.parameters.keys()
    return fits and own != weights.keys() <= own | layout.keys()


def parted_ties(weights: Mapping[str, Array], graph: Graph) -> list[str]:
    """The tied tensors that have numbers of their own among the weights."""
    if not follows_file(weights, graph):
        return []

    def is_parted(name: str) -> bool:
        link = graph.sharing.ties[name]
        if link.op_type == "Expand":  # with a free batch axis, only the first row was read
            return graph.batch_axes.size is not None and (weights[name] != weights[name][0]).any()
        return not np.array_equal(weights[name], link.applied(weights[link.parameter]))

    return [name for name in graph.sharing.ties if name in graph.values and is_parted(name)]


def regrouped(weights: Mapping[str, Array], graph: Graph) -> Mapping[str, Array]:
    """For weights that follow the file. What they lack keeps the file's numbers.

    Parted ties remain, and so do not fit.
    """
    parted = parted_ties(weights, graph)
    kept = {n: x for n, x in weights.items() if n not in graph.sharing.ties or n in parted}
    for name in (name for name in graph.parameters if name not in weights):
        own, origin = graph.parameters[name], _origin(name, weights, graph)
        kept[name] = own.astype(FLOAT32) if origin is None else _part(weights[origin], own)
    return kept


def regrouped_snapshot(snapshot: Snapshot, graph: Graph) -> Snapshot:
    """A copy of a tensor that trained goes on with that tensor's gradient and moments."""
    saved = snapshot.parameters
    if not follows_file(saved, graph):
        return snapshot
    origins = {
        name: name if name in saved else _origin(name, saved, graph)
        for name in graph.parameters
        if name in saved or graph.roles[name].kind == "weight"
    }
    slots = dict.fromkeys(key.partition("/")[0] for key in snapshot.optimizer_state)

    def taken(group: Mapping[str, Array], prefix: str = "") -> dict[str, Array]:
        return {
            prefix + name: _part(group[f"{prefix}{origin}"], graph.parameters[name])
            for name, origin in origins.items()
            if origin and f"{prefix}{origin}" in group
        }

    state = (taken(snapshot.optimizer_state, f"{slot}/").items() for slot in slots)
    return replace(
        snapshot,
        parameters=regrouped(saved, graph),
        best_parameters={key: regrouped(x, graph) for key, x in snapshot.best_parameters.items()},
        gradients=taken(snapshot.gradients),
        optimizer_state={key: array for items in state for key, array in items},
    )


def _origin(name: str, weights: Mapping[str, Array], graph: Graph) -> str | None:
    """The saved tensor that this parameter was a part of."""
    sharing = graph.sharing
    spread = {x.parameter: copy for copy, x in sharing.ties.items() if x.op_type == "Expand"}
    origin: str | None = name
    while origin is not None and origin not in weights:
        origin = spread.get(origin) or sharing.copies.get(origin)
    return origin


def _part(array: Array, like: Array) -> Array:
    return array[: len(like)] if array.ndim and like.ndim else array
