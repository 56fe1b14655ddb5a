"""Runs a graph forward, to any of its values."""

from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache, partial
from typing import Any

from workbench.backends.interface import Backend, FlatBuffer, Timing
from workbench.engine.graph_breaks import SegmentedGraph
from workbench.graph.graph import Graph
from workbench.graph.types import OptionalType
from workbench.model.feeds import Feeds, Signature
from workbench.operators.mode import BatchNorm
from workbench.primitives.elementwise import cast
from workbench.primitives.tensor import Tensor

Outputs = str | Iterable[str] | None

_CACHED_CHOICES = 8


def signature_for(graph: Graph, outputs: Iterable[str], ignored: Collection[str] = ()) -> Signature:
    """Demands only the inputs that `outputs` depend on."""
    needed = graph.needed_for(outputs)[1]
    required = {
        name: declared
        for name, declared in graph.inputs.items()
        if name in needed and not isinstance(declared, OptionalType)
    }
    return Signature(required, {**graph.inputs, **graph.overridable}, ignored)


def as_declared(graph: Graph, parameters: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """A session's float32 parameters, in the types that the graph computes in."""
    return {
        name: cast(x, graph.parameters[name].dtype)
        for name, x in parameters.items()
        if name in graph.parameters
    }


class Forward:
    """Uses the graph's own parameters, or those of a flat buffer that every call passes."""

    def __init__(
        self,
        graph: Graph,
        backend: Backend,
        *,
        ignored: Collection[str] = (),
        batch_norm: BatchNorm = "as_exported",
    ) -> None:
        self._graph = graph
        self._all_outputs = tuple(graph.outputs)
        self._route = lru_cache(_CACHED_CHOICES)(
            partial(_make_route, graph, backend, ignored, batch_norm)
        )

    def run(self, feeds: Feeds, outputs: Outputs, *parameters: FlatBuffer) -> dict[str, Any]:
        self._graph.check_files()
        names = self._all_outputs if outputs is None else self._graph.value_names(outputs)
        signature, run = self._route(names)
        return run(signature.convert(feeds), *parameters)

    def profile(self, feeds: Feeds, *parameters: FlatBuffer) -> list[Timing]:
        self._graph.check_files()
        signature, run = self._route(self._all_outputs)
        return run.profile(signature.convert(feeds), *parameters)

    def clear(self) -> None:
        self._route.cache_clear()


def _make_route(
    graph: Graph,
    backend: Backend,
    ignored: Collection[str],
    batch_norm: BatchNorm,
    outputs: tuple[str, ...],
) -> tuple[Signature, SegmentedGraph]:
    signature = signature_for(graph, outputs, ignored)

    def prepare(
        feeds: Mapping[str, Any], first: bool, parameters: Mapping[str, Tensor] | None = None
    ) -> dict[str, Any]:
        if first:
            signature.check_shapes(feeds)
        return {**as_declared(graph, parameters or {}), **feeds}

    return signature, SegmentedGraph(graph, outputs, prepare, backend, batch_norm)
