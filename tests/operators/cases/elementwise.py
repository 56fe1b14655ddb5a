"""Elementwise mathematics, logic, reductions and scans."""

import numpy as np
from onnx.helper import np_dtype_to_tensor_dtype

from tests.operators.case import Case, Fed, case
from tests.support import floats, ints

X, Y, ROW = 3 * floats(2, 3, 5), floats(2, 3, 5, seed=1), floats(5, seed=2)
SMALL, POSITIVE = floats(2, 3, 5, low=-0.9, high=0.9), floats(2, 3, 5, low=0.3, high=3)
WITH_ZEROS = np.array([[2, 0, 3, -1], [0.5, 0, 0, 4], [1.5, -2, 3, 0.5], [0, 2, 1, 3]], np.float32)
SPECIAL = np.array([0, 1, np.inf, -np.inf, np.nan], np.float32)
WHOLE = Fed(np.array([[7], [-7], [0], [100]], np.int32))
DIVISORS = Fed(np.array([3, -3, 7], np.int32))
BYTES, PLACES = Fed(np.array([[1], [200]], np.uint8)), Fed(np.array([0, 3, 7], np.uint8))
BOOL, INT32, INT64 = (np.bool_,), (np.int32,), (np.int64,)
DIRECTIONS = [{"exclusive": e, "reverse": r} for e in (0, 1) for r in (0, 1)]


class FloatCast(Case):
    """Its target follows the float type that the case is built for."""

    def build(self, dtype=np.float32):
        to = np_dtype_to_tensor_dtype(np.dtype(dtype))
        return case("Cast", *self.inputs, to=to).build(dtype)


CASES = [
    FloatCast("Cast", (X,)),
    *(case(name, X) for name in ["Asinh", "Atan", "Cos", "Cosh", "Sin", "Sinh"]),
    *(case(name, X) for name in ["Ceil", "Floor", "Round", "Shrink", "ThresholdedRelu"]),
    *(case(name, SMALL) for name in ["Acos", "Asin", "Atanh", "Tan"]),
    *(case(name, SMALL, opset=29, oracle="onnx") for name in ["Expm1", "Log1p"]),
    case("Acosh", 1 + POSITIVE),
    case("Shrink", X, bias=0.7, lambd=1.5),
    case("Shrink", WHOLE, bias=1.5, lambd=6.5, outputs=INT32),
    *(case("Hardmax", X, axis=1, opset=opset) for opset in [11, 13]),
    *(case("GeGLU", X, Y, approximate=a, opset=29, oracle="onnx") for a in ["none", "tanh"]),
    case("SwiGLU", X, Y, alpha=0.7, opset=28, oracle="onnx"),
    case("IsNaN", SPECIAL, outputs=BOOL),
    case("IsInf", SPECIAL, outputs=BOOL),
    case("IsInf", SPECIAL, detect_positive=0, outputs=BOOL),
    case("Xor", Fed(X > 0), Fed(ROW > 0), outputs=BOOL),
    case("Mod", X, ROW, fmod=1),
    case("Mod", X, ROW, opset=28, oracle="onnx"),
    *(case("Mod", WHOLE, DIVISORS, fmod=fmod, outputs=INT32) for fmod in [0, 1]),
    *(case(f"Bitwise{name}", WHOLE, DIVISORS, outputs=INT32) for name in ["And", "Or", "Xor"]),
    case("BitwiseNot", WHOLE, outputs=INT32),
    *(case("BitShift", BYTES, PLACES, direction=d, outputs=(np.uint8,)) for d in ["LEFT", "RIGHT"]),
    case("BitCast", X, to=6, opset=26, oracle="onnx", outputs=INT32),
    case("ArgMin", X.round(), axis=-1, outputs=INT64),
    case("ArgMin", X.round(), axis=1, keepdims=0, select_last_index=1, outputs=INT64),
    case("ReduceProd", Y, axes=[0, -1], keepdims=0, opset=11),
    case("ReduceProd", WITH_ZEROS, ints(1)),
    case("ReduceLogSum", POSITIVE, ints(0, 2)),
    case("ReduceLogSumExp", X, ints(1), keepdims=0),
    case("ReduceLogSumExp", X, opset=13),
    *(case("CumSum", X, np.int64(-2), **direction) for direction in DIRECTIONS),
    case("CumSum", WHOLE, np.int32(0), outputs=INT32),
    *(
        case("CumProd", WITH_ZEROS, np.int64(1), opset=26, oracle="onnx", **direction)
        for direction in DIRECTIONS
    ),
    case("LogCumSumExp", X, axis=-1, opset=29, oracle="onnx"),
]
