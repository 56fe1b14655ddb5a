"""Adds nodes and initializers to a model, in the form that its opset and IR version ask for."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx_ir as ir

from workbench.arrays import Array, DType, Shape
from workbench.graph.contents import all_graphs, opset_of, with_subgraphs
from workbench.graph.io.tensors import stored
from workbench.graph.nodes import subgraphs_of, values_read

# Before this IR version, every initializer had to be an input too.
_IR_WITH_PLAIN_INITIALIZERS = 4
# From these opsets on, the axes are an input instead of an attribute.
_AXES_AS_INPUT = {"ReduceMean": 18, "ReduceSum": 13, "Squeeze": 13, "Unsqueeze": 13}
_SLICE_BOUNDS_AS_INPUTS = 10
_IMPLICIT_BROADCASTING = 7
_BROADCASTING = {"Add", "Div", "Gemm", "Mul", "Sub"}
_CAST_TO_A_NUMBER = 6  # before, the type is given by name, and inference does not find it


class Builder:
    """Changes `model` in place. No name that it gives is in use."""

    def __init__(self, model: ir.Model, first_suffix: int = 1) -> None:
        """`first_suffix` numbers a name when it is wished for the second time."""
        self.model, self.opset = model, opset_of(model.opset_imports)
        self.before: ir.Node | None = None
        """New nodes go ahead of this one, or at the end of the main graph."""
        self._suffixes: defaultdict[str, Iterator[int]] = defaultdict(lambda: count(first_suffix))
        self._shared: dict[tuple[DType, Shape, bytes], ir.Value] = {}
        self._names: set[str | None] = set()
        for graph in all_graphs(model):
            self._names.update(graph.initializers, (value.name for value in graph.inputs))
            for node in graph:
                self._names.update([node.name], (value.name for value in node.outputs))

    def fresh(self, wish: str) -> str:
        name = wish
        while name in self._names:
            name = f"{wish}_{next(self._suffixes[wish])}"
        self._names.add(name)
        return name

    def initializer(self, wish: str, array: Array) -> ir.Value:
        name = self.fresh(wish)
        return register(self.model, name, stored(array, name))

    def integers(self, wish: str, values: Sequence[int]) -> ir.Value:
        return self.initializer(wish, np.array(values, np.int64))

    def shared(self, wish: str, array: Array) -> ir.Value:
        """An initializer that serves all who ask for an equal array."""
        key = array.dtype, array.shape, array.tobytes()
        if key not in self._shared:
            self._shared[key] = self.initializer(wish, array)
        return self._shared[key]

    def node(self, scope: str, op_type: str, *inputs: ir.Value, **attributes: Any) -> ir.Value:
        """The output of a new node."""
        return self.add(scope, op_type, *inputs, **attributes).outputs[0]

    def add(
        self,
        scope: str,
        op_type: str,
        *inputs: ir.Value | None,
        domain: str = "",
        **attributes: Any,
    ) -> ir.Node:
        """A new node with one output. An attribute that is None is left out."""
        if domain:
            self.model.opset_imports.setdefault(domain, 1)
        if op_type in _BROADCASTING and self.opset < _IMPLICIT_BROADCASTING:
            attributes["broadcast"] = 1
        declared = None
        if op_type == "Cast" and self.opset < _CAST_TO_A_NUMBER:
            declared = ir.TensorType(ir.DataType(attributes["to"]))
            attributes["to"] = declared.dtype.name
        name = self.fresh(f"{scope}/{op_type}")
        if "axes" in attributes and self.opset >= _AXES_AS_INPUT.get(op_type, self.opset + 1):
            inputs += (self.integers(f"{name}_axes", attributes.pop("axes")),)
        node = ir.node(op_type, inputs, attributes, domain=domain, name=name)
        node.outputs[0].name, node.outputs[0].type = self.fresh(f"{name}_output"), declared
        if self.before is None:
            self.model.graph.append(node)
        else:
            self.before.prepend(node)
        return node

    def output(self, node: ir.Node, index: int) -> ir.Value:
        """The node gains this output if it lacks it."""
        known = len(node.outputs)
        node.resize_outputs(max(known, index + 1))
        for gained in node.outputs[known:]:
            gained.name = ""
        value = node.outputs[index]
        value.name = value.name or self.fresh(f"{node.name or node.op_type}_output")
        return value

    def with_constant(
        self, scope: str, op_type: str, x: ir.Value, array: Array, rank: int
    ) -> ir.Value:
        """Arithmetic on `x`, which has that rank, and an array that broadcasts to it as in NumPy.

        The array's axes that are longer than 1 must be neighbours.
        """
        attributes = {}
        if self.opset < _IMPLICIT_BROADCASTING:  # where no axis of size 1 stretches
            if long := [axis for axis, size in enumerate(array.shape) if size != 1]:
                attributes["axis"] = rank - array.ndim + long[0]
            array = array.squeeze()
        operand = self.node(scope, "Constant", value=ir.tensor(array))
        return self.node(scope, op_type, x, operand, **attributes)

    def slice(self, scope: str, x: ir.Value, axis: int, start: int, end: int) -> ir.Value:
        bounds = {"starts": [start], "ends": [end], "axes": [axis]}
        if self.opset < _SLICE_BOUNDS_AS_INPUTS:
            return self.node(scope, "Slice", x, **bounds)
        inputs = (self.integers(f"{scope}/{name}", bound) for name, bound in bounds.items())
        return self.node(scope, "Slice", x, *inputs)


def fresh_weight(random: np.random.Generator, shape: Shape, inputs: int, dtype: DType) -> Array:
    """As PyTorch starts a linear layer with that many inputs."""
    bound = max(inputs, 1) ** -0.5
    return random.uniform(-bound, bound, shape).astype(dtype)


def register(model: ir.Model, name: str, tensor: ir.TensorProtocol) -> ir.Value:
    """A new initializer of the main graph, after all others."""
    value = ir.val(name, tensor.dtype, tensor.shape.numpy(), const_value=tensor)
    model.graph.register_initializer(value)
    if model.ir_version < _IR_WITH_PLAIN_INITIALIZERS:
        model.graph.inputs.append(value)
    return value


def discard(values: Iterable[ir.Value | None]) -> None:
    """Removes those that nothing uses, and then whatever only they needed. Feeds stay."""
    pending = list(values)
    while pending:
        value = pending.pop()
        if value is None or value.graph is None or _is_used(value):
            continue
        graph, node = value.graph, value.producer()
        if value.is_initializer():
            if value.is_graph_input():
                graph.inputs.remove(value)
            del graph.initializers[value.name or ""]
        elif node is not None and not any(map(_is_used, node.outputs)):
            pending += [read for read in values_read(node) if not _lies_inside(read, node)]
            _detach(node)
            graph.remove(node)


def prune(graph: ir.Graph) -> None:
    """Removes the nodes and initializers that no output needs."""
    graph.remove([node for node in graph if not node.outputs], safe=True)
    discard([*graph.initializers.values(), *(y for node in graph for y in node.outputs)])


def _is_used(value: ir.Value) -> bool:
    return bool(value.uses()) or value.is_graph_output()


def _graphs_inside(node: ir.Node) -> Iterator[ir.Graph]:
    for graph in subgraphs_of(node):
        yield from with_subgraphs(graph)


def _lies_inside(value: ir.Value, node: ir.Node) -> bool:
    return any(value.graph is graph for graph in _graphs_inside(node))


def _detach(node: ir.Node) -> None:
    """Its subgraphs use outer values too."""
    for user in [node, *(inner for graph in _graphs_inside(node) for inner in graph)]:
        for index in range(len(user.inputs)):
            user.replace_input_with(index, None)
