"""Joins layers into a model."""

from collections.abc import Iterable, Sequence

import onnx

from workbench.errors import ArgumentError, whole_number
from workbench.model.model import Model, load
from workbench.nn.builder import Builder, Layer, Signal

# The first opset with Gelu, and its IR version. ONNX Runtime has read both since 1.17.
_OPSET, _IR_VERSION = 20, 9


def sequential(input_shape: Sequence[int], layers: Iterable[Layer], *, seed: int = 0) -> Model:
    """A model from "input" to "output", for any batch size. `input_shape` is one sample's."""
    if not isinstance(input_shape, Iterable):
        raise ArgumentError(f"input_shape must be a tuple, such as ({input_shape},).")
    shape = tuple(whole_number("A size in input_shape", size, minimum=1) for size in input_shape)
    builder = Builder(whole_number("seed", seed, minimum=0))
    signal = Signal("input", shape)
    for layer in layers:
        if not isinstance(layer, Layer):
            raise ArgumentError(f"{layer!r} is not a layer. Make one, as in workbench.nn.ReLU().")
        signal = builder.add(layer, signal)
    if not builder.nodes:
        raise ArgumentError("The list of layers is empty. Give at least one.")
    builder.nodes[-1].output[0] = "output"

    inputs, outputs = (
        [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", *sizes])]
        for name, sizes in [("input", shape), ("output", signal.shape)]
    )
    return load(
        onnx.helper.make_model(
            onnx.helper.make_graph(
                builder.nodes, "sequential", inputs, outputs, builder.initializers
            ),
            ir_version=_IR_VERSION,
            opset_imports=[onnx.helper.make_opsetid("", _OPSET)],
            producer_name="onnx-workbench",
        )
    )
