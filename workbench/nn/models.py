"""Joins layers into a model."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import onnx
import onnx_ir as ir

from workbench.arrays import Shape
from workbench.errors import ArgumentError, quoted, whole_number
from workbench.model.model import Model, load
from workbench.nn.layer import Layer, Network, Signal


def sequential(input_shape: Sequence[int], layers: Iterable[Layer], *, seed: int = 0) -> Model:
    """Builds a `Model` from a list of layers.

    It goes from "input" to "output", for any batch size. `input_shape` is one sample's.

    Each entry of the list has weights of its own, even if it is the same object as another.

    >>> wb.nn.sequential((784,), [wb.nn.Dense(64), wb.nn.ReLU(), wb.nn.Dense(10)])
    """

    def forward(x: Signal) -> Signal:
        y = x.network.chain(layers, x)
        if y is x:
            raise ArgumentError("The list of layers is empty. Give at least one.")
        return y

    return network({"input": input_shape}, forward, seed=seed)


def network(
    input_shapes: Mapping[str, Sequence[int]], forward: Callable[..., Any], *, seed: int = 0
) -> Model:
    """Builds a `Model` with any inputs, outputs and connections. It takes any batch size.

    `forward` is called once, with a value for each input, in order. It calls layers on them, and
    may use + and *. It returns one value, which is named "output", or a dict of them by name. A
    layer that it calls twice uses the same weights.

    >>> wb.nn.network({"x": (4,)}, lambda x: x + wb.nn.Dense(4)(x))
    """
    return load(build_proto(input_shapes, forward, seed))


def build_proto(
    input_shapes: Mapping[str, Sequence[int]], forward: Callable[..., Any], seed: int
) -> onnx.ModelProto:
    if not isinstance(input_shapes, Mapping) or not input_shapes:
        raise ArgumentError('input_shapes must be a dict, such as {"input": (784,)}.')
    net = Network(whole_number("seed", seed, minimum=0))
    graph, model = net.graph, net.builder.model
    inputs = [
        Signal(ir.val(name), _sample_shape(shape), net) for name, shape in input_shapes.items()
    ]
    results = _results(forward, inputs)
    _check_names([*input_shapes, *results], graph)
    graph.inputs.extend(x.value for x in inputs)
    outputs = [_as_output(name, y) for name, y in results.items()]
    indices = _index_inputs(graph)
    for x in [*inputs, *outputs]:
        x.value.dtype = ir.DataType.INT64 if x.value in indices else ir.DataType.FLOAT
        x.value.shape = ir.Shape(["batch", *x.shape])
    graph.name = "sequential" if list(input_shapes) == ["input"] else "network"
    model.producer_name = "onnx-workbench"
    proto = ir.serde.serialize_model(model)
    proto.ir_version = onnx.helper.find_min_ir_version_for(proto.opset_import)
    return proto


def _sample_shape(shape: Sequence[int]) -> Shape:
    if not isinstance(shape, Iterable):
        raise ArgumentError(f"input_shape must be a tuple, such as ({shape},).")
    return tuple(whole_number("A size in input_shape", size, minimum=1) for size in shape)


def _results(forward: Callable[..., Any], inputs: list[Signal]) -> Mapping[str, Signal]:
    try:
        inspect.signature(forward).bind(*inputs)
    except TypeError:
        raise ArgumentError(
            "forward must be a function with one argument for each of the inputs "
            f"{quoted(x.value.name or '' for x in inputs)}."
        ) from None
    returned = forward(*inputs)
    results = returned if isinstance(returned, Mapping) else {"output": returned}
    own = (isinstance(y, Signal) and y.network is inputs[0].network for y in results.values())
    if not results or not all(own):
        raise ArgumentError(
            f"forward returned {returned!r:.80}. Return the output of a layer, or a dict of "
            "several by name."
        )
    return results


def _check_names(names: list[str], graph: ir.Graph) -> None:
    taken = {*graph.initializers, *(y.name for node in graph for y in node.outputs)}
    for name in names:
        if not isinstance(name, str) or not name or name in taken:
            raise ArgumentError(
                f"{name!r} cannot name an input or output. Choose a string that no other input, "
                "output or layer has."
            )
        taken.add(name)


def _as_output(name: str, y: Signal) -> Signal:
    """Renames the value. One that has a public name already is copied."""
    value, graph = y.value, y.network.graph
    if value.is_graph_input() or value.is_graph_output():
        graph.append(copy := ir.node("Identity", [value], name=name))
        value = copy.outputs[0]
    value.name = name
    graph.outputs.append(value)
    return Signal(value, y.shape, y.network)


def _index_inputs(graph: ir.Graph) -> set[ir.Value | None]:
    """The inputs that an Embedding reads, which nothing may then read as floats."""
    indices = {node.inputs[1] for node in graph if node.op_type == "Gather"}
    for node in graph:
        misread = [x.name or "" for x in node.inputs if x and x in indices]
        if misread and node.op_type != "Gather":
            raise ArgumentError(
                f"The input {quoted(misread)} holds indices for an Embedding, but {node.name!r} "
                "reads it as floats. Apply that layer to the Embedding's output."
            )
    return indices
