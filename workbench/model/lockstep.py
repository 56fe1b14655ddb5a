"""Runs two batches apart and together, node by node, and finds what the joint run needs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from workbench.arrays import Array, Shape, is_float
from workbench.engine.walk import Scope
from workbench.errors import ModelError, WorkbenchError
from workbench.graph.batch_axis import Mend, Repeat, Rescale
from workbench.graph.flows import RECURRENT
from workbench.graph.graph import Graph
from workbench.primitives.tensor import Tensor, constant

_SHAPE_INPUT = {"Expand": 1, "Reshape": 1, "Resize": 3}
_NOISE = {"Bernoulli", "RandomNormalLike", "RandomUniformLike"}
_FIXED_NOISE = {"RandomNormal", "RandomUniform"}
_MASKED = 9_000  # larger numbers are masks, and say nothing of a tensor's scale


class Place(NamedTuple):
    """Where the samples lie in a value: its axis is (lead, samples, rest), flattened."""

    axis: int
    lead: int = 1

    def split(self, array: Array, samples: int) -> Array:
        """With the samples alone on axis 1."""
        return array.reshape(prod(array.shape[: self.axis]) * self.lead, samples, -1)


class Blocked(ModelError):
    def __init__(self, graph: Graph, node: ir.Node, reason: str) -> None:
        super().__init__(
            f"The batch axis cannot be made free: node {graph.node_ids[node]!r} ({node.op_type}) "
            f"{reason}. Export the model again with a dynamic batch axis, or end it before that "
            "node with cut(name)."
        )
        self.node = node

    def __reduce__(self) -> tuple[object, ...]:
        return ModelError, self.args  # a node does not pickle


def agree(actual: Array, expected: Array, tolerance: float = 1e-4) -> bool:
    if actual.shape != expected.shape or not is_float(expected.dtype):
        return np.array_equal(actual, expected)
    tolerance = max(tolerance, 2e-2 if expected.itemsize < 4 else 0)
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    sizes = np.abs(expected)
    scale = sizes.max(initial=0, where=sizes < _MASKED)
    return np.allclose(actual, expected, tolerance, tolerance * scale, equal_nan=True)


class Lockstep:
    """After `run`: the `mends`, the `places` of the values, and `noisy` if the model draws noise.

    Raises `Blocked` for a fault of the joint run, and other errors for a fault of the others.
    """

    def __init__(
        self, graph: Graph, size: int, axes: Mapping[str, int], feeds: Sequence[Mapping[str, Array]]
    ) -> None:
        self._graph, self._size = graph, size
        first, second = feeds
        second = {name: second[name] if name in axes else x for name, x in first.items()}
        self.feeds = {
            name: np.concatenate([x, second[name]], axes[name]) if name in axes else x
            for name, x in first.items()
        }
        *self._apart, self._joint = (
            Scope.of(graph, {name: constant(x) for name, x in given.items()})
            for given in (first, second, self.feeds)
        )
        self.mends: list[Mend] = []
        self.places = {graph.values[name]: Place(axis) for name, axis in axes.items()}
        self.noisy = False

    def run(self) -> None:
        graph = self._graph
        needed = set(graph.needed_for(graph.outputs)[0])
        for position, node in enumerate(graph.nodes):
            if node.op_type in _NOISE and node in needed:
                self._silence(node)
            elif node in needed:
                for scope in self._apart:
                    scope.run(node, graph.node_ids[node])
                self._step(position, node)

    def result(self, value: ir.Value | None) -> Any:
        return _array(self._joint, value)

    def _silence(self, node: ir.Node) -> None:
        """Noise differs from run to run, so a constant stands in for it."""
        self.noisy, (y,) = True, node.outputs
        for scope in [*self._apart, self._joint]:
            scope.run(node, self._graph.node_ids[node])
            scope.define(y, constant(np.ones_like(_array(scope, y))))
        self._check(y)

    def _step(self, position: int, node: ir.Node) -> None:
        if node.op_type in _FIXED_NOISE:
            raise Blocked(self._graph, node, "draws noise of a fixed shape")
        faults = []
        for mends in self._attempts(position, node):
            if (fault := self._try(node, mends)) is None:
                self.mends += mends
                return
            faults.append(fault)
        raise Blocked(self._graph, node, faults[0])

    def _attempts(self, position: int, node: ir.Node) -> Iterator[list[Mend]]:
        """What might make the node work, the likeliest first."""
        inputs = [x for x in node.inputs if x in self.places]
        index = _SHAPE_INPUT.get(node.op_type, len(node.inputs))
        if index < len(node.inputs) and node.inputs[index] and node.inputs[0] in self.places:
            yield from self._rescalings(position, node, index)
            return
        if node.op_type == "Expand":
            yield []
            yield from ([repeat] for repeat in self._expanded(position, node))
            return
        repeats: list[Mend] = list(self._repeats(position, node, inputs[0])) if inputs else []
        # Other runtimes are stricter than ours about states that only broadcast.
        if repeats and node.op_type in ("Loop", "Scan", *RECURRENT):
            yield repeats
        yield []
        if repeats:
            yield repeats
        if len(repeats) > 1:
            yield from ([repeat] for repeat in repeats)

    def _rescalings(self, position: int, node: ir.Node, index: int) -> Iterator[list[Mend]]:
        data, sizes = node.inputs[0], node.inputs[index]
        assert data is not None
        place, before = self.places[data], _array(self._apart[0], data).shape
        given, after = _array(self._apart[0], sizes), _array(self._apart[0], node.outputs[0]).shape
        follows_batch = not np.array_equal(given, self.result(sizes))
        if node.op_type != "Reshape":
            yield []
            axis = place.axis + len(given) - len(before)
            if axis >= 0 and len(given):
                yield [Rescale(position, index, axis, tuple(given.tolist()))]
            return
        axes = _reshaped_axes(before, after, place, self._size)
        if follows_batch or not axes or any(given[axis] in (-1, 0) for axis in axes):
            yield []
        for axis in axes:
            yield [Rescale(position, index, axis, after)]

    def _expanded(self, position: int, node: ir.Node) -> Iterator[Mend]:
        """A constant of the exported batch size is expanded to a shape that follows the batch."""
        shape = self.result(node.inputs[0]).shape
        apart, joint = _array(self._apart[0], node.inputs[1]), self.result(node.inputs[1])
        for axis in (np.flatnonzero(apart != joint) + len(shape) - len(apart)).tolist():
            if axis >= 0 and shape[axis] % self._size == 0:
                yield Repeat(position, 0, axis, shape)

    def _repeats(self, position: int, node: ir.Node, batched: ir.Value) -> Iterator[Repeat]:
        model = _array(self._apart[0], batched)
        for index, value in enumerate(node.inputs):
            array = None if value is None or value in self.places else self.result(value)
            if array is None or not array.ndim:
                continue
            size = self._size
            if node.op_type in RECURRENT:
                axis = int(index != 4 and not node.attributes.get_int("layout", 0))
                fits = index in (4, 5, 6)
            elif node.op_type in ("Loop", "Scan"):
                axis, fits = 0, index >= 2 * (node.op_type == "Loop") and array.ndim > 1
            else:
                axis = self.places[batched].axis + array.ndim - model.ndim
                size, fits = model.shape[self.places[batched].axis], axis >= 0
            if fits and array.shape[axis] == size:
                yield Repeat(position, index, axis, array.shape)

    def _try(self, node: ir.Node, mends: list[Mend]) -> str | None:
        """What is wrong with the joint run of the node under these mends, if anything."""
        # The node reads its inputs from the scope, where a mended one stands in for a moment.
        trial = replace(self._joint, parent=self._joint, values={})
        for mend in mends:
            if value := node.inputs[mend.input]:
                trial.define(value, constant(self._mended(node, mend)))
        try:
            trial.run(node, self._graph.node_ids[node])
        except WorkbenchError:
            return f"only takes a batch of {self._size}"
        self._joint.values.update((y, trial.values[y]) for y in node.outputs if y in trial.values)
        return next(filter(None, map(self._check, filter(lambda y: y.name, node.outputs))), None)

    def _mended(self, node: ir.Node, mend: Mend) -> Array:
        factors = np.where(np.arange(len(mend.shape)) == mend.axis, 2, 1)
        if isinstance(mend, Rescale):
            return np.array(mend.shape, np.int64) * factors
        first = np.split(self.result(node.inputs[mend.input]), self._size, mend.axis)[0]
        return np.concatenate([first] * (2 * self._size), mend.axis)

    def _check(self, value: ir.Value) -> str | None:
        """Finds the samples in the joint value, which must be those of the runs apart."""
        self.places.pop(value, None)
        first, second, joint = (_array(scope, value) for scope in [*self._apart, self._joint])
        if first is None or joint is None:  # a sequence; what is taken from it is checked
            return None
        is_data = self._graph.flows.carries_data(value)
        # Indices may count across samples, so they are judged by what they select.
        exact = is_data and (is_float(first.dtype) or value.is_graph_output())
        if first.shape != second.shape:
            return "gives a shape that depends on the data"
        if joint.shape == first.shape:
            same = not exact or (agree(joint, first) and agree(joint, second))
            return None if same else "mixes the samples of a batch, or drops some"
        grown = [a for a in range(first.ndim) if first.shape[a : a + 1] != joint.shape[a : a + 1]]
        if joint.ndim != first.ndim or len(grown) != 1 or joint.size != 2 * first.size:
            return (
                f"turns {first.shape} into {joint.shape} when the batch doubles"
                if is_data
                else None
            )
        (axis,) = grown
        # (1, n) became (1, 2n): no Reshape that is in sight could be mended to give (2, n).
        in_one_row = axis and prod(first.shape[:axis]) == self._size == 1 and first.shape[axis] > 1
        node = value.producer()
        is_call = node is not None and self._graph.flows.function_of(node) is not None
        if is_data and in_one_row and (is_call or value.is_graph_output()):
            return "joins the samples of a batch into one row"
        for lead in _divisors(first.shape[axis] // self._size):
            place = Place(axis, lead)
            halves = [place.split(x, 1) for x in (first, second)]
            expected = np.concatenate(halves, 1).reshape(joint.shape)
            if agree(joint, expected):
                # Equal inputs for the next node keep rounding from adding up.
                self._joint.define(value, constant(expected))
                self.places[value] = place
                return None
        self.places[value] = Place(axis)
        return "mixes the samples of a batch, or treats them differently" if exact else None


def _array(scope: Scope, value: ir.Value | None) -> Any:
    tensor = scope.read(value) if value else None
    return tensor.value if isinstance(tensor, Tensor) else None


def _divisors(number: int) -> list[int]:
    return [d for d in range(1, number + 1) if number % d == 0] or [1]


def _reshaped_axes(before: Shape, after: Shape, place: Place, size: int) -> list[int]:
    """The axes of `after` that can hold the batch, the likeliest first.

    A batch of one between two axes could belong to either: (T, 1, E) becomes (T·batch, E) for a
    dense layer, but (T, batch·heads, E / heads) for attention.
    """
    outer = prod(before[: place.axis]) * place.lead
    axes = [
        axis
        for axis in range(len(after))
        if outer % max(prod(after[:axis]), 1) == 0 and prod(after[: axis + 1]) % (outer * size) == 0
    ]
    if alone := [axis for axis in axes if after[axis] == size]:
        return sorted(alone, key=lambda axis: axis != place.axis)
    return sorted(axes, key=lambda axis: (axis == len(after) - 1, -axis))
