"""Operators that pad, repeat, select and scatter, and the losses that pick a label's score."""

import numpy as np

from tests.operators.case import Fed, Fixed, case
from tests.support import floats, ints

X, IMAGE = floats(2, 3, 5), floats(2, 8, 4, 6)
F, INT = np.float32, np.int64
PICKS = Fed(np.array([[[0, -1, 4, 0], [2, 2, 1, -5]]]))
DISTINCT = Fed(np.array([[[0, -1], [3, 1], [2, 0]]], np.int32))
TUPLES = Fed(np.array([[0, 1], [-1, 2], [0, -2]]))
LABELS = Fed(np.array([[0, 2, 1, 1, 0], [2, 2, 0, 1, 0]]))
CLASS_WEIGHTS = floats(3, low=0.5, high=2)
REDUCTIONS = ["add", "mul", "max", "min"]
LOSSES = ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"]

CASES = [
    case("Range", ints(7)[0], ints(-2)[0], ints(-4)[0], outputs=(INT,)),
    case("Range", F(0.5), F(3.2), F(0.5)),
    case("EyeLike", X[0], k=1),
    case("OneHot", Fed(ints(0, -1, 7, 2)), INT(4), floats(2), axis=0),
    case("Tile", X, ints(2, 1, 3)),
    case("Tile", X, ints(1, 0, 1)),
    case("Trilu", X),
    case("Trilu", X, Fed(INT(-1)), upper=0),
    *(case("Pad", X, ints(0, 2, -1, 0, 1, 3), mode=mode) for mode in ["constant", "edge", "wrap"]),
    case("Pad", X, ints(0, 2, -1, 0, 1, 3), mode="reflect"),
    case("Pad", X, ints(2, 1, -2, 0), F(1.5), ints(-1, 0)),
    case("Pad", X, pads=[0, 1, 2, 1, 0, 0], value=2.0, opset=10),
    case("CenterCropPad", X, ints(2, 6), axes=[-1, 1]),
    *(case("DepthToSpace", IMAGE, blocksize=2, mode=mode) for mode in ["DCR", "CRD"]),
    case("SpaceToDepth", IMAGE, blocksize=2),
    case("SpaceToDepth", IMAGE, blocksize=2, mode="CRD", opset=28, oracle="onnx"),
    case("Gather", X, INT(-2), axis=1),
    case("GatherElements", X, PICKS, axis=-1),
    case("GatherND", X, TUPLES),
    case("GatherND", X, Fed(np.array([[[2], [0]], [[-1], [1]]])), batch_dims=1),
    case("Scatter", X, DISTINCT, floats(1, 3, 2), axis=2, opset=10),
    case("ScatterElements", X, DISTINCT, floats(1, 3, 2), axis=2),
    *(case("ScatterElements", X, PICKS, floats(1, 2, 4), axis=2, reduction=r) for r in REDUCTIONS),
    *(case("ScatterND", X, TUPLES, floats(3, 5), reduction=r) for r in REDUCTIONS),
    case("ScatterND", X, TUPLES, floats(3, 5), oracle="onnx"),
    case("ScatterND", X, TUPLES, floats(3, 5), reduction="mean", opset=29, oracle="onnx"),
    case("ScatterND", X.round(), TUPLES, floats(3, 5).round(), reduction="mul"),
    case("TensorScatter", IMAGE, floats(2, 8, 2, 6), Fed(ints(2, 0)), opset=24),
    case("TensorScatter", X, floats(2, 2, 5), Fed(ints(5, 1)), mode="circular", opset=24),
    case("ReverseSequence", X, Fed(ints(2, 1, 2))),
    case("ReverseSequence", X, Fed(ints(3, 2)), batch_axis=0, time_axis=1),
    case("TopK", X, k=2, opset=9, outputs=(F, INT)),
    case("TopK", X, ints(2), axis=1, largest=0, outputs=(F, INT)),
    case("TopK", Fixed(X.round()), ints(4), outputs=(F, INT)),
    case("Compress", X, Fed(np.array([True, False, True])), axis=-1),
    case("Compress", X, X.ravel() > 0),
    case("NonZero", X.round(), outputs=(INT,)),
    case("Unique", X, outputs=(F, INT, INT, INT)),
    case(
        "Unique", Fed(np.array([[2, 1, 2, 0], [1, 1, 1, 5]])), axis=1, sorted=0, outputs=(INT,) * 4
    ),
    *(case(name, X, LABELS) for name in LOSSES),
    *(case(name, X, LABELS, CLASS_WEIGHTS, ignore_index=2) for name in LOSSES),
    *(case(name, X, LABELS, CLASS_WEIGHTS, reduction="none") for name in LOSSES),
    case("SoftmaxCrossEntropyLoss", X, LABELS, ignore_index=0, reduction="sum", outputs=(F, F)),
]
