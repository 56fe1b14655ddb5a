"""Leaves the frozen parameters that the model has too out of a snapshot, and puts them back."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace

from workbench.arrays import FLOAT32, Array, byte_pieces, frozen_copy, is_mapped
from workbench.checkpoints.matching import same_bits
from workbench.checkpoints.snapshot import Snapshot
from workbench.errors import CheckpointError, quoted
from workbench.graph.graph import Graph
from workbench.graph.metadata import ADAPTERS, NEW_HEAD


def without_frozen(snapshot: Snapshot, graph: Graph) -> Snapshot:
    """A hash stands for each frozen parameter that still has the model's bits."""
    graph.check_files()
    facts = graph.ir.graph.meta
    # No file has what an edit drew at random.
    drawn = [x for adapter in facts.get(ADAPTERS, {}).values() for x in (adapter.a, adapter.b)]
    kept = {*snapshot.gradients, *drawn, *facts.get(NEW_HEAD, ())}
    hashes = {
        name: _hash(value)
        for name, value in snapshot.parameters.items()
        if name not in kept
        and (own := _in_model(name, graph)) is not None
        and same_bits([(value, own)])
    }

    def stored(values: Mapping[str, Array]) -> dict[str, Array]:
        return {
            name: value
            for name, value in values.items()
            if name not in hashes or not same_bits([(value, snapshot.parameters[name])])
        }

    return replace(
        snapshot,
        parameters={name: x for name, x in snapshot.parameters.items() if name not in hashes},
        best_parameters={key: stored(x) for key, x in snapshot.best_parameters.items()},
        left_out=hashes,
    )


def with_frozen(snapshot: Snapshot, graph: Graph, source: str, strict: bool) -> Snapshot:
    """Takes what was left out from the model. Unless `strict`, what differs there stays missing."""
    if not snapshot.left_out:
        return snapshot
    graph.check_files()
    found = {
        name: value
        for name, expected in snapshot.left_out.items()
        if (value := _in_model(name, graph)) is not None and _hash(value) == expected
    }
    if strict and (others := [name for name in snapshot.left_out if name not in found]):
        raise CheckpointError(
            f"{source} was saved without its frozen parameters, and this model has other values "
            f"or none for {quoted(others)}. Open it with the model that its training began from, "
            "or pass strict=False to load only the parameters that it holds."
        )
    # The best parameters are kept for later, when a mapped file may have changed.
    needed = found.items() if snapshot.best_parameters else ()
    own = {name: frozen_copy(x) if is_mapped(x) else x for name, x in needed}
    return replace(
        snapshot,
        parameters={**found, **snapshot.parameters},
        best_parameters={key: {**own, **x} for key, x in snapshot.best_parameters.items()},
        left_out={},
    )


def _in_model(name: str, graph: Graph) -> Array | None:
    """As a session begins with it. The saving session may have untied what this one ties."""
    value, link = graph.parameters.get(name), graph.sharing.ties.get(name)
    if value is None and link and link.parameter in graph.parameters:
        value = link.applied(graph.parameters[link.parameter])
    return None if value is None else value.astype(FLOAT32, copy=False)


def _hash(value: Array) -> str:
    digest = hashlib.sha256(f"{list(value.shape)}".encode())
    for piece in byte_pieces(value):
        digest.update(piece)
    return digest.hexdigest()
