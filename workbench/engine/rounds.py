"""Runs the rounds of a loop that cannot stay rolled, each through one executable of its body.

That takes any sizes, so a state may grow. The gradient of a round computes the round again.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from workbench.arrays import Array
from workbench.compiler.program import Program
from workbench.engine.pytree import Known, Values
from workbench.engine.walk import Scope
from workbench.graph.nodes import array_of, constant_of, values_read
from workbench.operators.mode import BatchNorm, Mode, current_mode, mode
from workbench.primitives.differentiation import gradients, watch
from workbench.primitives.loops.evaluated import EvaluatedRound, result_of
from workbench.primitives.tensor import Tensor, constant, current_node, setting

Compile = Callable[[Callable[..., Program]], Callable[[Values], dict[Any, Any]]]

_CACHED_BODIES = 64


class CompiledRounds:
    """Keeps the bodies of one function's loops from call to call."""

    def __init__(self, compile_: Compile) -> None:
        self._compile = compile_
        self._bodies: dict[Hashable, _Body] = {}

    def __call__(self, subgraph: Any) -> Callable[..., tuple[Any, ...]]:
        scope, graph, walk = subgraph.scope, subgraph.graph, mode()
        captured = _captured(scope, graph)
        # A subgraph that came as an attribute may read values that `captured` lacks.
        if any(x.type == ir.AttributeType.GRAPH for x in scope.arguments.values()):
            return subgraph  # type: ignore[no-any-return]
        settings = current_node.get(), walk.batch_norm, walk.trains, walk.drops
        key = graph, *captured, *map(id, scope.arguments.values()), settings
        if (body := self._bodies.get(key)) is None:
            bare = replace(scope, parent=None, values={}, watched=())
            body = _Body(self._compile, bare, graph, [*captured], walk.batch_norm, walk.trains)
            self._bodies = dict([*self._bodies.items()][-_CACHED_BODIES:]) | {key: body}
        known = {
            i: Known(name, x) for i, (name, x) in enumerate(captured.items()) if _is_files(name, x)
        }

        def run(*inputs: Any) -> tuple[Any, ...]:
            operands = [*captured.values(), *inputs]
            if all(isinstance(x, Tensor) and not x.dtype.hasobject for x in operands):
                return body.run(operands, known)
            return subgraph(*inputs)  # type: ignore[no-any-return]

        return run


class _Body:
    """Its operands are the values that it reads from outside, and then its inputs."""

    def __init__(
        self,
        compile_: Compile,
        scope: Scope,
        graph: ir.Graph,
        captured: Sequence[ir.Value],
        batch_norm: BatchNorm,
        trains: bool,
    ) -> None:
        self._scope, self._graph, self._captured = scope, graph, captured
        self._batch_norm, self._trains, self._node = batch_norm, trains, current_node.get()
        self._forward, self._backward = compile_(self._results), compile_(self._gradients)

    def run(self, operands: Sequence[Tensor], known: Mapping[int, Known]) -> tuple[Any, ...]:
        walk = mode()
        key = walk.random_key if walk.trains else walk.round_key
        assert key is not None
        given = [
            walk.statistics[x].numpy() if x in walk.statistics else known.get(i) or x.numpy()
            for i, x in enumerate(operands)
        ]
        feeds = {"operands": given, "key": key.numpy()}
        results = self._forward(feeds)
        for position, value in zip(results["moved"], results["statistics"], strict=True):
            walk.statistics[operands[position]] = constant(value)
        evaluated = EvaluatedRound(partial(self._pass_back, feeds))(*operands)
        return tuple(
            operands[x] if isinstance(x, int) else result_of(evaluated, position, x)
            for position, x in enumerate(results["outputs"])
        )

    def _pass_back(
        self, feeds: Values, seeds: Mapping[int, Array], wanted: Sequence[int]
    ) -> list[Array]:
        more = {"seeds": [*seeds.values()], "seeded": tuple(seeds), "wanted": tuple(wanted)}
        return [*self._backward({**feeds, **more}).values()]

    def _walk(self, operands: Sequence[Tensor], key: Tensor) -> tuple[tuple[Any, ...], Mode]:
        walk = (
            Mode(self._batch_norm, key) if self._trains else Mode(self._batch_norm, round_key=key)
        )
        scope = replace(self._scope, values=dict(zip(self._captured, operands, strict=False)))
        with setting(current_mode, walk), setting(current_node, self._node):
            return scope.call(self._graph, operands[len(self._captured) :]), walk

    def _results(self, feeds: Values) -> Program:
        """An output that is one of the operands comes back as its position, and is not copied."""
        positions = {x: position for position, x in enumerate(feeds["operands"])}
        outputs, walk = self._walk(feeds["operands"], feeds["key"])
        if not all(isinstance(x, Tensor) for x in outputs):
            raise TypeError("a body that takes tensors must give tensors")
        moved = {positions[x]: new for x, new in walk.statistics.items() if x in positions}
        results = [positions.get(x, x) for x in outputs]
        return Program({"outputs": results, "moved": [*moved], "statistics": [*moved.values()]})

    def _gradients(self, feeds: Values) -> Program:
        wanted = feeds["wanted"]
        operands = [watch(x) if i in wanted else x for i, x in enumerate(feeds["operands"])]
        outputs, _ = self._walk(operands, feeds["key"])
        seeds: dict[Tensor, Tensor] = {}
        for y, seed in zip((outputs[i] for i in feeds["seeded"]), feeds["seeds"], strict=True):
            seeds[y] = seeds[y] + seed if y in seeds else seed
        grads = gradients(seeds, [operands[i] for i in wanted])
        return Program({str(i): grad for i, grad in enumerate(grads)})


def _captured(scope: Scope, graph: ir.Graph) -> dict[ir.Value, Any]:
    """What the graph reads of the scopes around it, but for initializers that they have not."""
    scopes = [scope]
    while scopes[-1].parent:
        scopes.append(scopes[-1].parent)
    read = dict.fromkeys([*(x for node in graph for x in values_read(node)), *graph.outputs])
    return {x: scope.read(x) for x in read if any(x in each.values for each in scopes)}


def _is_files(name: ir.Value, value: Any) -> bool:
    """Whether it is a constant of the file, rather than what a feed or a session has made of it."""
    stored = constant_of(name)
    if stored is None or not isinstance(value, Tensor) or not value.is_constant:
        return False
    own, given = array_of(stored), value.numpy()
    return own.__array_interface__ == given.__array_interface__ or np.array_equal(own, given)
