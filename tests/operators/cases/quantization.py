"""Quantisation, and products of quantised operands."""

import numpy as np

from tests.operators.case import Fed, Fixed, case
from tests.support import floats


def codes(*shape, dtype=np.uint8):
    limits = np.iinfo(dtype)
    return floats(*shape, low=limits.min, high=limits.max).astype(dtype)


def scales(*shape):
    return floats(*shape, low=0.01, high=0.05)


X = 3 * floats(2, 3, 5)
UINT8, INT8, INT32 = (np.uint8,), (np.int8,), (np.int32,)

CASES = [
    case("QuantizeLinear", X, scales(), opset=10, outputs=UINT8),
    case("QuantizeLinear", X, scales(3), codes(3, dtype=np.int8), outputs=INT8),
    case("QuantizeLinear", X, scales(2, 3, 3), codes(2, 3, 3), axis=2, block_size=2, outputs=UINT8),
    case("QuantizeLinear", X, scales(), output_dtype=5, outputs=(np.int16,)),
    case("DequantizeLinear", Fed(codes(2, 3, 5)), scales(), codes(), opset=10),
    case("DequantizeLinear", Fed(codes(2, 3, 5)), scales(5), codes(5), axis=-1),
    case("DequantizeLinear", Fed(codes(2, 3, 5)), scales(2, 2, 5), block_size=2),
    case("DequantizeLinear", Fed(codes(4, dtype=np.int32)), scales(4), axis=0),
    case("MatMulInteger", Fed(codes(2, 3, 700)), codes(700, 4), codes(), codes(4), outputs=INT32),
    case("MatMulInteger", Fed(codes(3, 5)), Fed(codes(2, 5, 4)), outputs=INT32),
    case(
        "QLinearMatMul",
        *(Fed(codes(3, 300)), Fixed(scales()), np.uint8(120)),
        *(codes(300, 4), Fixed(scales(4)), codes(4)),
        *(Fixed(np.float32(1.5)), np.uint8(100)),
        outputs=UINT8,
    ),
]
