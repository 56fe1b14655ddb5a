"""The operators of dense networks."""

import numpy as np

from tests.operators.case import Fed, case
from tests.support import floats, ints

X, Y, ROW = 3 * floats(2, 3, 5), floats(2, 3, 5, seed=1), floats(5, seed=2)
COLUMN, POSITIVE = floats(3, 1, seed=3), floats(2, 3, 5, low=0.3, high=3)
MASK = Fed(floats(2, 1, 5) > 0)
BOOL, INT64 = (np.bool_,), (np.int64,)

UNARY = """Abs Celu Elu Erf Exp Gelu HardSigmoid HardSwish Identity LeakyRelu Mish Neg Relu Selu
Sigmoid Sign Softplus Softsign Tanh""".split()  # noqa: SIM905
REDUCTIONS = ["L1", "L2", "Max", "Mean", "Min", "Sum", "SumSquare"]

CASES = [
    *(case(name, X) for name in UNARY),
    *(case(name, POSITIVE) for name in ["Log", "Reciprocal", "Sqrt"]),
    *(case(name, COLUMN, X) for name in ["Add", "Sub", "Mul"]),
    *(case(name, X, ROW, COLUMN) for name in ["Max", "Mean", "Min", "Sum"]),
    *(
        case(name, X.round(), ROW.round(), outputs=BOOL)
        for name in ["Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"]
    ),
    *(case(name, MASK, Fed(X > 0), outputs=BOOL) for name in ["And", "Or"]),
    case("Not", MASK, outputs=BOOL),
    case("Where", MASK, X, COLUMN),
    case("Div", ROW, POSITIVE),
    case("Pow", POSITIVE, ROW),
    case("Pow", X, ints(3)),
    case("Clip", X, opset=6, min=-1.0, max=2.0),
    case("Clip", X, np.float32(-1), np.float32(2)),
    case("Clip", X, None, np.float32(0.5)),
    case("Cast", X, to=7, outputs=INT64),
    case("CastLike", Fed(ints(1, -2)), ROW),
    case("Celu", X, alpha=2.0),
    case("Gelu", X, approximate="tanh"),
    case("Swish", X, alpha=0.7, opset=24),
    case("PRelu", X, COLUMN),
    *(case(name, X, axis=1, opset=v) for name in ["Softmax", "LogSoftmax"] for v in [11, 13]),
    *(case(f"Reduce{name}", X, axes=[0, -1], keepdims=0, opset=11) for name in REDUCTIONS),
    *(case(f"Reduce{name}", X, ints(1)) for name in REDUCTIONS),
    case("ReduceSum", X),
    case("ReduceSum", X, noop_with_empty_axes=1),
    case("ArgMax", X.round(), axis=-1, outputs=INT64),
    case("ArgMax", X.round(), axis=1, keepdims=0, select_last_index=1, outputs=INT64),
    case("MatMul", X, floats(5, 4)),
    case("MatMul", floats(4, 1, 2, 3), X),
    case("MatMul", X, ROW),
    case("MatMul", floats(3), X),
    case("Gemm", floats(3, 4), floats(5, 4), ROW, transB=1),
    case("Gemm", floats(4, 3), floats(4, 5), COLUMN, transA=1, alpha=0.5, beta=-2.0),
    case("LayerNormalization", X, ROW, ROW[::-1]),
    case("LayerNormalization", X, floats(3, 5), axis=1, epsilon=0.1),
    case("RMSNormalization", X, ROW, opset=23),
    case(
        "BatchNormalization", X, floats(3), floats(3, seed=1), floats(3, seed=2), POSITIVE[0, :, 0]
    ),
    *(case("Dropout", X, opset=opset) for opset in [7, 10, 13]),
    case("Constant", value_floats=[1.5, 2.0]),
    case("ConstantOfShape", ints(2, 3)),
    case("Shape", X, start=1, outputs=INT64),
    case("Size", X, outputs=INT64),
    case("Reshape", X, ints(0, -1, 3)),
    case("Flatten", X, axis=-1),
    case("Squeeze", COLUMN, opset=11),
    case("Squeeze", COLUMN, ints(-1)),
    case("Unsqueeze", X, axes=[0, -1], opset=11),
    case("Unsqueeze", X, ints(2)),
    case("Transpose", X, perm=[1, 2, 0]),
    case("Expand", COLUMN, ints(2, 1, 4)),
    case("Concat", X, Y[:, :2], axis=-2),
    case("Split", X, split=[1, 4], axis=2, opset=11, outputs=(np.float32,) * 2),
    case("Split", X, axis=2, num_outputs=2, outputs=(np.float32,) * 2),
    case("Slice", X, starts=[1], ends=[99], axes=[2], opset=9),
    case("Slice", X, ints(-1, 0), ints(-99, 3), ints(2, 1), ints(-2, 2)),
    case("Gather", X, Fed(np.array([[0, -1], [4, 0]])), axis=2),
]
