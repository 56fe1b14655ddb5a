"""Runs a graph backward: the gradients of its values, given those of its outputs."""

from collections.abc import Mapping
from functools import lru_cache, partial
from typing import Any

from workbench.arrays import FLOAT32, Array, as_array, convert, is_float
from workbench.backends.interface import Backend
from workbench.compiler.program import Program
from workbench.engine.call_shapes import free_axes_of
from workbench.engine.function import Function
from workbench.engine.walk import as_stored, walk
from workbench.errors import FeedError
from workbench.graph.graph import Graph
from workbench.graph.types import TensorType
from workbench.model.feeds import Feeds, Signature
from workbench.model.forward import Outputs, signature_for
from workbench.operators.mode import current_mode, mode
from workbench.primitives.differentiation import gradients
from workbench.primitives.elementwise import cast
from workbench.primitives.tensor import Tensor, setting

_CACHED_CHOICES = 4
# Marks a feed as an output's gradient. No name in a real graph begins with it.
_GRADIENT = "\0"


class Backward:
    def __init__(self, graph: Graph, backend: Backend) -> None:
        self._graph = graph
        self._route = lru_cache(_CACHED_CHOICES)(partial(_make_route, graph, backend))

    def run(self, feeds: Feeds, output_grads: Feeds, wrt: Outputs) -> dict[str, Array]:
        graph = self._graph
        graph.check_files()
        if not isinstance(output_grads, Mapping):
            output_grads = Signature(graph.outputs, {}).named(output_grads)
        if wrt is None:
            inputs = [
                n
                for n, t in graph.inputs.items()
                if isinstance(t, TensorType) and is_float(t.dtype)
            ]
            wrt = [*inputs, *(p for p in graph.parameters if p in graph.trained_by_default)]
        signature, function = self._route(graph.value_names(output_grads), graph.value_names(wrt))
        seeds = {_GRADIENT + name: _floats(name, grad) for name, grad in output_grads.items()}
        return function({**signature.convert(feeds), **seeds})

    def clear(self) -> None:
        self._route.cache_clear()


def _floats(name: str, grad: Any) -> Array:
    what = f"The gradient of {name!r}"
    array = as_array(grad, what)
    return convert(array, array.dtype if is_float(array.dtype) else FLOAT32, what)


def _make_route(
    graph: Graph, backend: Backend, outputs: tuple[str, ...], wrt: tuple[str, ...]
) -> tuple[Signature, Function]:
    signature = signature_for(graph, [*outputs, *wrt])

    def build(tensors: dict[str, Tensor]) -> Program:
        feeds = {name: x for name, x in tensors.items() if not name.startswith(_GRADIENT)}
        signature.check_shapes(feeds)
        with setting(current_mode, mode()):
            values = walk(graph, feeds, outputs, watched=dict.fromkeys(wrt))
        for name, value in values.items():
            if not isinstance(value, Tensor) or not is_float(value.dtype):
                raise FeedError(f"{name!r} is no float tensor, and only those have gradients.")
        seeds: dict[Tensor, Tensor] = {}
        for name in outputs:
            value, seed = values[name], tensors[_GRADIENT + name]
            if seed.shape != value.shape:
                raise FeedError(
                    f"The gradient of {name!r} has shape {seed.shape}, but must have the shape of "
                    f"that value, {value.shape}."
                )
            seed = cast(seed, value.dtype)
            seeds[value] = seeds[value] + seed if value in seeds else seed
        found = zip(wrt, gradients(seeds, [values[name] for name in wrt]), strict=True)
        return Program({name: as_stored(graph.values[name], grad) for name, grad in found})

    return signature, Function(build, backend, free_axes_of(graph))
