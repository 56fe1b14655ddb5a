"""What the inputs of ONNX Runtime's fused nodes were to the standard nodes that they replace."""

import onnx_ir as ir

Place = tuple[str, int]
"""An operator, and one of its inputs."""

_MATRIX, _BIAS, _TERM, _TABLE = ("MatMul", 1), ("Gemm", 2), ("Add", 1), ("Gather", 0)
_SCALE, _SHIFT = ("LayerNormalization", 1), ("LayerNormalization", 2)

_PLACES: dict[str, dict[int, Place]] = {
    "Attention": {1: _MATRIX, 2: _BIAS, 5: _TERM},
    "BiasGelu": {1: _BIAS},
    "DynamicQuantizeLSTM": {3: ("LSTM", 3), 7: ("LSTM", 7)},
    "DynamicQuantizeMatMul": {4: _BIAS},
    "EmbedLayerNormalization": {2: _TABLE, 3: _TABLE, 4: _TABLE, 5: _SCALE, 6: _SHIFT},
    "FastGelu": {1: _BIAS},
    "FusedConv": {1: ("Conv", 1), 2: ("Conv", 2), 3: _TERM},
    "FusedGemm": {0: ("Gemm", 0), 1: ("Gemm", 1), 2: _BIAS},
    "FusedMatMul": {0: ("MatMul", 0), 1: _MATRIX},
    "GemmFastGelu": {1: _MATRIX, 2: _BIAS},
    "GroupQueryAttention": {10: _TERM, 11: _BIAS},
    "MatMulIntegerToFloat": {6: _BIAS},
    "MatMulNBits": {5: _BIAS},
    "MultiHeadAttention": {3: _BIAS, 5: _TERM},
    "QAttention": {2: _BIAS},
    "SkipLayerNormalization": {0: _TERM, 1: _TERM, 2: _SCALE, 3: _SHIFT, 4: _BIAS},
    "SkipSimplifiedLayerNormalization": {0: _TERM, 1: _TERM, 2: _SCALE, 3: _BIAS},
}


def unfused(node: ir.Node, index: int) -> Place:
    """For any other input, and any other node, its own place."""
    own = node.op_type, index
    if own == ("SimplifiedLayerNormalization", 1):  # which is in the standard domain
        return _SCALE
    return _PLACES.get(node.op_type, {}).get(index, own) if node.domain == "com.microsoft" else own


def layer_type(node: ir.Node) -> str:
    """The operator that reads the node's second input, which is where layers have their weight."""
    return unfused(node, 1)[0]
