"""Joins layers into a model."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import onnx

from workbench.arrays import Shape
from workbench.errors import ArgumentError, quoted, whole_number
from workbench.model.model import Model, load
from workbench.nn.builder import Builder, Layer, Signal


def sequential(input_shape: Sequence[int], layers: Iterable[Layer], *, seed: int = 0) -> Model:
    """A model from "input" to "output", for any batch size. `input_shape` is one sample's.

    Each entry of the list has weights of its own, even if it is the same object as another.
    """

    def forward(x: Signal) -> Signal:
        y = x.builder.chain(layers, x)
        if y is x:
            raise ArgumentError("The list of layers is empty. Give at least one.")
        return y

    return network({"input": input_shape}, forward, seed=seed)


def network(
    input_shapes: Mapping[str, Sequence[int]], forward: Callable[..., Any], *, seed: int = 0
) -> Model:
    """A model with any inputs, outputs and connections, for any batch size.

    `forward` is called once, with a value for each input, in order. It calls layers on them, and
    may use + and *. It returns one value, which is named "output", or a dict of them by name. A
    layer that it calls twice uses the same weights.
    """
    return load(build_proto(input_shapes, forward, seed))


def build_proto(
    input_shapes: Mapping[str, Sequence[int]], forward: Callable[..., Any], seed: int
) -> onnx.ModelProto:
    if not isinstance(input_shapes, Mapping) or not input_shapes:
        raise ArgumentError('input_shapes must be a dict, such as {"input": (784,)}.')
    builder = Builder(whole_number("seed", seed, minimum=0))
    inputs = [Signal(name, _sample_shape(shape), builder) for name, shape in input_shapes.items()]
    results = _results(forward, inputs)
    _check_names([*input_shapes, *results], builder)
    outputs = _named_outputs(results, builder)
    index_inputs = _index_inputs(builder.nodes)

    def declared(x: Signal) -> onnx.ValueInfoProto:
        dtype = onnx.TensorProto.INT64 if x.name in index_inputs else onnx.TensorProto.FLOAT
        return onnx.helper.make_tensor_value_info(x.name, dtype, ["batch", *x.shape])

    graph = onnx.helper.make_graph(
        builder.nodes,
        "sequential" if list(input_shapes) == ["input"] else "network",
        [declared(x) for x in inputs],
        [declared(y) for y in outputs],
        builder.initializers,
    )
    opsets = [onnx.helper.make_opsetid("", builder.opset)]
    return onnx.helper.make_model(
        graph,
        ir_version=onnx.helper.find_min_ir_version_for(opsets),
        opset_imports=opsets,
        producer_name="onnx-workbench",
    )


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
            f"{quoted(x.name for x in inputs)}."
        ) from None
    returned = forward(*inputs)
    results = returned if isinstance(returned, Mapping) else {"output": returned}
    own = (isinstance(y, Signal) and y.builder is inputs[0].builder for y in results.values())
    if not results or not all(own):
        raise ArgumentError(
            f"forward returned {returned!r:.80}. Return the output of a layer, or a dict of "
            "several by name."
        )
    return results


def _check_names(names: list[str], builder: Builder) -> None:
    taken = {name for node in builder.nodes for name in node.output}
    taken.update(tensor.name for tensor in builder.initializers)
    for name in names:
        if not isinstance(name, str) or not name or name in taken:
            raise ArgumentError(
                f"{name!r} cannot name an input or output. Choose a string that no other input, "
                "output or layer has."
            )
        taken.add(name)


def _named_outputs(results: Mapping[str, Signal], builder: Builder) -> list[Signal]:
    """Renames the values. One that has a public name already is copied."""
    produced = {name for node in builder.nodes for name in node.output}
    names: dict[str, str] = {}
    for name, y in results.items():
        if y.name in produced and y.name not in names:
            names[y.name] = name
        else:
            builder.nodes.append(onnx.helper.make_node("Identity", [y.name], [name], name))
    for node in builder.nodes:
        for side in (node.input, node.output):
            side[:] = [names.get(name, name) for name in side]
    return [Signal(name, y.shape, builder) for name, y in results.items()]


def _index_inputs(nodes: list[onnx.NodeProto]) -> set[str]:
    """The inputs that an Embedding reads, which nothing may then read as floats."""
    indices = {node.input[1] for node in nodes if node.op_type == "Gather"}
    for node in nodes:
        if node.op_type != "Gather" and (misread := indices.intersection(node.input)):
            raise ArgumentError(
                f"The input {quoted(misread)} holds indices for an Embedding, but {node.name!r} "
                "reads it as floats. Apply that layer to the Embedding's output."
            )
    return indices
