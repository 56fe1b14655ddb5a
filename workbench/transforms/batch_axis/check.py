"""Traces a graph at its own batch size and at another, and finds the mends that the other needs.

Mends are only proposals. One counts if a sample then undergoes just what it does in the file.
"""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
import onnx_ir as ir

from workbench.arrays import INT32, Shape
from workbench.engine.probing import placeholders, unknown_parameters
from workbench.engine.walk import Scope
from workbench.errors import ModelError, WorkbenchError
from workbench.graph.batching import BatchAxes
from workbench.graph.flows import NOISE, RECURRENT
from workbench.graph.graph import Graph
from workbench.operators.mode import Mode, current_mode
from workbench.primitives.attention.recognition import fusing
from workbench.primitives.movement import broadcast_to, expand_dims, reshape, slice_along
from workbench.primitives.tensor import Origin, Tensor, ValueNeeded, constant, setting, tracing
from workbench.transforms.batch_axis.mends import Mend, Repeat, Rescale
from workbench.transforms.batch_axis.samplewise import Forms, NotSamplewise, PerSample, Place

_SHAPE_INPUT = {"Expand": 1, "Reshape": 1, "Resize": 3}
_HUGE_BATCH = 1 << 24


class Blocked(ModelError):
    def __init__(self, graph: Graph, node: ir.Node, reason: object) -> None:
        super().__init__(
            f"The batch axis cannot be made free: node {graph.node_ids[node]!r} ({node.op_type}) "
            f"{reason}. Export the model again with a dynamic batch axis, or end it before that "
            "node with cut(name)."
        )

    def __reduce__(self) -> tuple[object, ...]:
        return ModelError, self.args  # a node does not pickle


class BatchTrace:
    """A graph's values for a batch of `samples`, of which only the shapes are known."""

    def __init__(
        self,
        graph: Graph,
        axes: BatchAxes,
        samples: int,
        free: int,
        table: dict[Hashable, int],
        source: Graph | None = None,
    ) -> None:
        """Nodes go by their ids in `source`: a mend shifts the ids of nameless ones."""
        self.graph, self.samples = graph, samples
        self._ids = {node.outputs[0].name: id_ for node, id_ in (source or graph).node_ids.items()}
        feeds, parameters = placeholders(graph, axes, free, samples), unknown_parameters(graph)
        self.scope = Scope.of(graph, {**parameters, **feeds})
        sources = {
            x: (name, axes.by_input.get(name)) for name, x in {**parameters, **feeds}.items()
        }
        self.forms = Forms(table, samples, sources)

    def run_all(self) -> None:
        for node in self.graph.needed_for(self.graph.outputs)[0]:
            self.run(node, self.scope)

    def run(self, node: ir.Node, scope: Scope) -> None:
        graph = self.graph
        if node.op_type == "ZipMap" and node.inputs[0]:  # which only gives the columns names
            scope.define(node.outputs[0], scope.read(node.inputs[0]))
            return
        key = Tensor((), INT32) if node.op_type in NOISE else None
        try:
            with (
                setting(tracing, True),
                setting(fusing, False),
                setting(current_mode, Mode("running", key)),
            ):
                scope.run(node, self._ids.get(node.outputs[0].name, graph.node_ids[node]))
        except ValueNeeded:
            raise Blocked(graph, node, "has a shape or a branch that depends on values") from None
        for index, value in enumerate(node.outputs):
            result = scope.values.get(value)
            is_traced = isinstance(result, Tensor) and not result.is_constant
            if result is not None and is_traced and (rule := _by_definition(node, result.ndim)):
                label = f"{node.outputs[0].name}:{index}"
                stand_in = PerSample(label, result.shape, result.dtype, rule[1], key is not None)
                inputs = tuple(scope.read(x) for x in node.inputs[: rule[0]] if x)
                origin = Origin(stand_in, inputs)
                scope.define(value, Tensor(result.shape, result.dtype, origin=origin))

    def read(self, value: ir.Value | None) -> Any:
        return self.scope.read(value) if value else None


def _by_definition(node: ir.Node, rank: int) -> tuple[int, tuple[int, ...]] | None:
    """For operators that NumPy or flat positions hide from the trace: how many of their inputs have
    a part for each sample, and the axes along which the samples may lie.
    """
    setting_of = node.attributes.get_int

    def beside(default_axis: int) -> tuple[int, ...]:
        worked_on = setting_of("axis", default_axis)
        return tuple(axis for axis in range(rank) if worked_on not in (axis, axis - rank))

    match node.op_type:
        case op if op in NOISE:
            return int(op == "Bernoulli"), tuple(range(rank))
        case "TopK":
            return 1, beside(-1)
        case "GatherElements" | "ScatterElements" if 0 in beside(0):
            return 3, beside(0)
        case "GatherND" if setting_of("batch_dims", 0):
            return 2, (0,)
        case "GridSample":
            return 2, (0,)
        case op if node.domain == "ai.onnx.ml" and op.startswith(("SVM", "TreeEnsemble")):
            return 1, (0,)
        case "CategoryMapper" | "LabelEncoder" | "OneHotEncoder":
            return 1, (0,)
    return None


def require_same(own: BatchTrace, other: BatchTrace, value: ir.Value, place: Place | None) -> None:
    """That each sample's part of the value is the same computation in both traces."""
    first, second = own.read(value), other.read(other.graph.values[value.name or ""])
    if not isinstance(first, Tensor) or not isinstance(second, Tensor):
        raise NotSamplewise("gives a result that is no tensor")
    wanted = list(first.shape)
    if place:
        wanted[place.axis] = wanted[place.axis] * other.samples // own.samples
    if second.shape != tuple(wanted):
        raise NotSamplewise(
            f"turns {first.shape} into {second.shape} in a batch of {other.samples}"
        )
    if other.forms.of(second, place) != own.forms.of(first, place):
        raise NotSamplewise("gives other results in another batch size")


class BatchCheck:
    """After `run`: the `mends`, and the `places` of the values that grow with the batch.

    Raises `Blocked` for a fault at the other size, and other errors for one at the graph's own.
    """

    def __init__(self, graph: Graph, axes: BatchAxes, size: int, free: int) -> None:
        self._graph, self._size = graph, size
        table: dict[Hashable, int] = {}
        # No multiple of the other, so that what fits both does not do so by chance.
        self._own = BatchTrace(graph, axes, size, free, table)
        self._other = BatchTrace(graph, axes, 11 if size % 11 else size + 1, free, table)
        self.mends: list[Mend] = []
        self.places = {
            graph.values[name]: Place(axis)
            for name, axis in axes.by_input.items()
            if axis is not None
        }

    def run(self) -> None:
        graph = self._graph
        self._own.run_all()
        needed = set(graph.needed_for(graph.outputs)[0])
        for position, node in enumerate(graph.nodes):
            if node in needed:
                self._step(position, node)

    def holds_only_samples(self, value: ir.Value) -> bool:
        """Whether the axis that grows has one entry for each."""
        return self._shape(value)[self.places[value].axis] == self._size

    def _shape(self, value: ir.Value | None) -> Shape:
        return getattr(self._own.read(value), "shape", ())

    def _step(self, position: int, node: ir.Node) -> None:
        faults = []
        for mends in self._attempts(position, node):
            try:
                self._try(node, mends)
            except NotSamplewise as fault:
                faults.append(fault)
            else:
                self.mends += mends
                return
        # A mend that runs gets further than none, and so has the better reason.
        raise Blocked(self._graph, node, min(faults, key=lambda f: "only takes" in str(f)))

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
        place, before, after = self.places[data], self._shape(data), self._shape(node.outputs[0])
        given = self._own.read(sizes).numpy()
        follows_batch = not np.array_equal(given, self._other.read(sizes).value)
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
        shape = self._shape(node.inputs[0])
        own, other = (trace.read(node.inputs[1]).numpy() for trace in (self._own, self._other))
        for axis in (np.flatnonzero(own != other) + len(shape) - len(own)).tolist():
            if axis >= 0 and shape[axis] % self._size == 0:
                yield Repeat(position, 0, axis, shape)

    def _repeats(self, position: int, node: ir.Node, batched: ir.Value) -> Iterator[Repeat]:
        model, batch_axis = self._shape(batched), self.places[batched].axis
        for index, value in enumerate(node.inputs):
            if value in self.places or not (shape := self._shape(value)):
                continue
            size = self._size
            if node.op_type in RECURRENT:
                axis = int(index != 4 and not node.attributes.get_int("layout", 0))
                fits = index in (4, 5, 6)
            elif node.op_type in ("Loop", "Scan"):
                axis, fits = 0, index >= 2 * (node.op_type == "Loop") and len(shape) > 1
            else:
                axis = batch_axis + len(shape) - len(model)
                size, fits = model[batch_axis], axis >= 0
            if fits and shape[axis] == size:
                yield Repeat(position, index, axis, shape)

    def _try(self, node: ir.Node, mends: list[Mend]) -> None:
        # The node reads its inputs from the scope, where a mended one stands in for a moment.
        scope = self._other.scope
        trial = replace(scope, parent=scope, values={})
        try:
            for mend in mends:
                if value := node.inputs[mend.input]:
                    trial.define(value, self._mended(value, mend))
            self._other.run(node, trial)
        except WorkbenchError:
            raise NotSamplewise(f"only takes a batch of {self._size}") from None
        scope.values.update((y, trial.values[y]) for y in node.outputs if y in trial.values)
        for value in node.outputs:
            if value in trial.values and (value.uses() or value.is_graph_output()):
                self._place(value)
        if node.op_type == "Slice" and self._stops_short(node):
            raise NotSamplewise("would drop samples of a larger batch")

    def _mended(self, value: ir.Value, mend: Mend) -> Tensor:
        part, samples = mend.shape[mend.axis] // self._size, self._other.samples
        if isinstance(mend, Repeat):
            first = slice_along(self._other.read(value), mend.axis, range(part))
            before, after = first.shape[: mend.axis], first.shape[mend.axis + 1 :]
            copies = broadcast_to(expand_dims(first, [mend.axis]), (*before, samples, part, *after))
            return reshape(copies, (*before, samples * part, *after))
        return constant([part * samples if a == mend.axis else n for a, n in enumerate(mend.shape)])

    def _place(self, value: ir.Value) -> None:
        """Finds the samples in the value."""
        self.places.pop(value, None)
        first, second = self._own.read(value), self._other.read(value)
        if not isinstance(first, Tensor):  # a sequence; what is taken from it is checked
            return
        sizes = zip(first.shape, second.shape, strict=False)
        axis = next((axis for axis, (own, other) in enumerate(sizes) if own != other), None)
        if axis is not None:
            self.places[value] = Place(axis)
        if first.is_constant and not value.is_graph_output():  # a shape, or judged where it is used
            return
        if axis is None:
            require_same(self._own, self._other, value, None)
            return
        # (1, n) became (1, 11n): no Reshape that is in sight could be mended to give (11, n).
        in_one_row = axis and prod(first.shape[:axis]) == self._size == 1 and first.shape[axis] > 1
        node = value.producer()
        if in_one_row and (
            value.is_graph_output() or (node and self._graph.flows.function_of(node))
        ):
            raise NotSamplewise("joins the samples of a batch into one row")
        faults = []
        for lead in _divisors(first.shape[axis] // self._size):
            try:
                require_same(self._own, self._other, value, Place(axis, lead))
            except NotSamplewise as fault:
                faults.append(fault)
            else:
                self.places[value] = Place(axis, lead)
                return
        raise faults[0]

    def _stops_short(self, node: ir.Node) -> bool:
        """Whether a Slice has a fixed bound on the batch axis, which only larger batches meet."""
        data, *bounds = node.inputs
        pairs = ((self._own.read(x), self._other.read(x)) for x in bounds if x)
        if data not in self.places or any(not np.array_equal(a.value, b.value) for a, b in pairs):
            return False
        axis, x = self.places[data].axis, self._own.read(data)
        huge = Tensor((*x.shape[:axis], _HUGE_BATCH, *x.shape[axis + 1 :]), x.dtype)
        trial = replace(self._own.scope, parent=self._own.scope, values={data: huge})
        self._own.run(node, trial)
        return bool(trial.values[node.outputs[0]].shape[axis] != _HUGE_BATCH)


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
