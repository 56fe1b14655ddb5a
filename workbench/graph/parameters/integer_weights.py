"""Finds the weights that a quantiser has stored as integers. They count, but do not train."""

import onnx_ir as ir

from workbench.graph.flows import Flows, is_rearrangement

# The inputs of each operator that are weights when they are constant integers.
_WEIGHT_INPUTS = {
    "Conv": {1},
    "ConvInteger": {1},
    "DequantizeLinear": {0},
    "DynamicQuantizeLSTM": {1, 2},
    "DynamicQuantizeMatMul": {1},
    "GatherBlockQuantized": {0},
    "Gemm": {0, 1},
    "MatMul": {0, 1},
    "MatMulInteger": {0, 1},
    "MatMulIntegerToFloat": {1},
    "MatMulNBits": {1},
    "QAttention": {1},
    "QEmbedLayerNormalization": {2, 3, 4, 5, 6},
    "QGemm": {3, 6},
    "QLinearAdd": {0, 3},
    "QLinearConv": {3, 8},
    "QLinearMatMul": {0, 3},
}


def integer_weights(graph: ir.Graph, flows: Flows) -> dict[str, ir.TensorProtocol]:
    def passes(node: ir.Node, index: int) -> bool:
        is_lookup = node.op_type == "Gather" and index == 0
        return is_lookup or (is_rearrangement(node, index) and node.op_type != "DequantizeLinear")

    return {
        name: tensor
        for name, value in graph.initializers.items()
        if (tensor := value.const_value) is not None
        and tensor.dtype.is_integer()
        and len(tensor.shape) > 0
        and any(i in _WEIGHT_INPUTS.get(node.op_type, ()) for node, i in flows.uses(value, passes))
    }
