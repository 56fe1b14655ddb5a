"""Tells a model's weights from its other constants, by where each flows."""

from collections.abc import Iterator
from enum import Enum, auto

import onnx_ir as ir

from workbench.graph.edits import add_initializer


class Role(Enum):
    WEIGHT = auto()
    RUNNING_STATISTIC = auto()


# The inputs of each operator that are learned when they are constant.
_WEIGHT_INPUTS = {
    "BatchNormalization": {1, 2},
    "Conv": {1, 2},
    "ConvTranspose": {1, 2},
    "DeformConv": {1, 3},
    "Einsum": {0, 1, 2},
    "GRU": {1, 2, 3},
    "Gather": {0},
    "Gemm": {0, 1, 2},
    "GroupNormalization": {1, 2},
    "InstanceNormalization": {1, 2},
    "LSTM": {1, 2, 3, 7},
    "LayerNormalization": {1, 2},
    "MatMul": {0, 1},
    "PRelu": {1},
    "RMSNormalization": {1},
    "RNN": {1, 2, 3},
}
_STATISTIC_INPUTS = {"BatchNormalization": {3, 4}}
# Biases and scales enter these, but so do epsilons and other single numbers.
_ARITHMETIC = {"Add", "Concat", "Mul"}
# A weight is still that weight after these, which take it as their first input.
_REARRANGEMENTS = {
    "Cast",
    "Expand",
    "Flatten",
    "Identity",
    "Reshape",
    "Slice",
    "Split",
    "Squeeze",
    "Transpose",
    "Unsqueeze",
}


def role_of(value: ir.Value, tensor: ir.TensorProtocol) -> Role | None:
    """What `value`, which holds the constant `tensor`, is to training."""
    if not tensor.dtype.is_floating_point() or not tensor.size:
        return None
    uses = list(_final_uses(value))
    if any(index in _STATISTIC_INPUTS.get(op, ()) for op, index in uses):
        return Role.RUNNING_STATISTIC
    if any(index in _WEIGHT_INPUTS.get(op, ()) for op, index in uses):
        return Role.WEIGHT
    if any(op in _ARITHMETIC for op, _ in uses) and (tensor.size > 1 or _is_lone_bias(value)):
        return Role.WEIGHT
    return None


def _final_uses(value: ir.Value) -> Iterator[tuple[str, int]]:
    pending = [value]
    while pending:
        for node, index in pending.pop().uses():
            if node.op_type in _REARRANGEMENTS and index == 0:
                pending += node.outputs
            else:
                yield node.op_type, index


def _is_lone_bias(value: ir.Value) -> bool:
    """A single number is a bias when it is added to a product with one column."""
    for node, index in value.uses():
        other = node.inputs[1 - index] if node.op_type == "Add" and len(node.inputs) == 2 else None
        product = other and other.producer()
        if product and product.op_type == "MatMul" and product.inputs[-1]:
            matrix = ir.convenience.get_const_tensor(product.inputs[-1])
            if matrix is not None and matrix.shape.numpy()[1:] in ((), (1,)):
                return True
    return False


def lift_weights(model: ir.Model) -> None:
    """Makes an initializer of every weight that a node produces.

    Some exporters put weights in Constant nodes. PyTorch stores equal tensors, such as fresh
    biases, only once, and copies them with Identity nodes; they must train apart.
    """
    for node in list(model.graph):
        tensor = _constant_output(node)
        if tensor is not None and role_of(node.outputs[0], tensor):
            add_initializer(model, node, tensor.numpy())


def _constant_output(node: ir.Node) -> ir.TensorProtocol | None:
    if node.domain or len(node.outputs) != 1 or node.outputs[0].is_graph_output():
        return None
    if node.op_type == "Constant" and node.attributes.keys() in ({"value"}, {"value_floats"}):
        return ir.convenience.get_const_tensor(node.outputs[0])
    if node.op_type == "Identity" and len(node.inputs) == 1 and (source := node.inputs[0]):
        # A weight that is read only through Identity, as TensorFlow writes it, stays one weight.
        direct = [use for use in source.uses() if use.node.op_type != "Identity"]
        return source.const_value if direct and source.is_initializer() else None
    return None
