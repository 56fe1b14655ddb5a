"""Every gradient rule of `generate_artifacts`, against the gradients of the model itself."""

import re

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import workbench as wb
from tests.compat.test_generate_support import generated_gradients
from tests.operators.case import Fed, Fixed, case
from tests.operators.cases import CASES
from tests.support import assert_close, declare, floats, ints, node
from workbench.compat.onnxruntime.training.artifacts import generate_artifacts
from workbench.compat.onnxruntime.training.generation.rules.table import REWRITES, RULES

X, IMAGE, F = floats(2, 3, 5), floats(2, 4, 6, 7), np.float32
SEQUENCE, LABELS = floats(4, 3, 2), Fed(np.array([[0, 2, 1, 1, 0], [2, 2, 0, 1, 0]]))
OPERATORS = {name for domain, name in [*RULES, *REWRITES] if not domain} | {"BatchNormalization"}


def recurrent(name, gates, passes, direction, **attributes):
    weights = floats(passes, 5 * gates, 2), floats(passes, 5 * gates, 5) / 2
    inputs = SEQUENCE, *weights, floats(passes, 10 * gates), None, floats(passes, 3, 5)
    return case(name, *inputs, outputs=(F, F), hidden_size=5, direction=direction, **attributes)


MORE_CASES = [
    *(recurrent(*kind, 2, "bidirectional") for kind in [("RNN", 1), ("GRU", 3), ("LSTM", 4)]),
    recurrent("GRU", 3, 1, "reverse", linear_before_reset=1),
    case("Add", floats(1, 3, 1), floats(2, 1, 5)),
    case("Mul", X, F(3)),
    case("Pow", X, Fixed(F(2))),
    case("Pow", X.round(), Fixed(np.array([0, 1, 2, 3, 4], F))),
    case("Max", X.round(), floats(5).round()),
    case("ReduceMax", X.round(), ints(-1), keepdims=0),
    case("ReduceProd", X.round(), ints(1), keepdims=0),
    case("ReduceL2", np.zeros((2, 3), F), ints(1)),
    case("ReduceMean", X, keepdims=0),
    case("Slice", X, ints(1, 0), ints(2**62, 3), ints(-1, 1), ints(3, 2)),
    case("Slice", X, ints(2), ints(2), ints(1)),
    case("Resize", IMAGE, Fixed(np.array([1, 1, 0.6, 0.8], F)), opset=10),
    case("BatchNormalization", X[0], *floats(4, 5, low=0.5, high=2)),
    *(
        case(name, X, LABELS, Fixed(floats(3, low=1, high=2)), ignore_index=2, reduction=reduction)
        for name in ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"]
        for reduction in ["mean", "sum", "none"]
    ),
    case("Cast", X, to=1),
    case("CastLike", X, Fixed(F(1))),
    case("Transpose", X),
    case("Gemm", floats(4, 3), floats(5, 4), F(2), transA=1, transB=1),
    case("MatMul", floats(5), floats(5, 4)),
    case("MatMul", floats(5), floats(5, seed=1)),
    case("MatMul", floats(4, 3), X),
    case("Gather", X, Fed(np.array([1, 1, 0], np.int32))),
    case("Conv", IMAGE, floats(3, 4, 1, 1), strides=[2, 2], auto_pad="SAME_UPPER"),
    case("Conv", IMAGE, floats(3, 4, 1, 1), pads=[0, 0, 1, 2]),
    case("Conv", IMAGE, floats(3, 4, 6, 7)),
    case("ConvTranspose", IMAGE, floats(4, 2, 2, 3), dilations=[2, 1], strides=[1, 2]),
    case("AveragePool", IMAGE, kernel_shape=[3, 2], strides=[2, 2], ceil_mode=1),
    case("AveragePool", IMAGE, kernel_shape=[2, 2], strides=[3, 2], dilations=[2, 1]),
    case("GroupNormalization", IMAGE, floats(2), floats(2, seed=1), num_groups=2, opset=18),
    case("Dropout", X, Fixed(F(0.5)), np.False_),
    case("ScatterND", X, Fed(np.array([[0, 1], [-1, 2]])), floats(2, 5)),
    case("Relu", X, opset=24),
]


def trainable_form(row, *, sizes_known):
    """A model whose loss weighs the outputs with its feeds, and whose float inputs train."""
    proto, feeds = row.build()
    graph, only = proto.graph, proto.graph.node[0]
    results = wb.load(proto, engine="reference").run(feeds)
    weights = {name: feeds.pop(name) for name in list(feeds) if feeds[name].dtype == F}
    if row.operator == "BatchNormalization":
        graph.initializer.extend(numpy_helper.from_array(weights.pop(x), x) for x in only.input[3:])
        only.CopyFrom(node(row.operator, only.input, ["y0"], epsilon=0.1))
        results = {"y0": results["y0"]}
    graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in weights.items())
    nodes, terms = [], []
    for index, name in enumerate(only.input):
        if not sizes_known and name in weights and weights[name].ndim:
            feeds[f"{name}_shape"] = ints(*weights[name].shape)
            nodes.append(node("Reshape", [name, f"{name}_shape"], [f"{name}_hidden"]))
            only.input[index] = f"{name}_hidden"
    nodes.append(only)
    for seed, (name, y) in enumerate(results.items()):
        if y.dtype == F:
            feeds[f"{name}_weight"] = floats(*y.shape, seed=10 + seed)
            nodes.append(node("Mul", [name, f"{name}_weight"], [f"{name}_weighed"]))
            nodes.append(node("ReduceSum", [f"{name}_weighed"], [f"{name}_sum"], keepdims=0))
            terms.append(f"{name}_sum")
    inputs = [declare(name, x) for name, x in feeds.items()]
    nodes.append(node("Sum", terms, ["loss"]))
    loss = declare("loss", F(0))
    proto.graph.CopyFrom(helper.make_graph(nodes, "test", inputs, [loss], graph.initializer))
    return proto, feeds, weights


def expected_gradients(proto, feeds, weights):
    """BatchNormalization trains on the batch's statistics, however it was exported."""
    proto = onnx.ModelProto.FromString(proto.SerializeToString())
    for only in proto.graph.node:
        if only.op_type == "BatchNormalization":
            only.output.extend(["mean", "variance"])
            if proto.opset_import[0].version >= 14:
                only.attribute.append(helper.make_attribute("training_mode", 1))
    return wb.load(proto, engine="reference").gradients(feeds, {"loss": F(1)}, wrt=list(weights))


def is_differentiable(row):
    fed = [x.array if isinstance(x, Fed) else x for x in row.inputs if not isinstance(x, Fixed)]
    has_weights = any(getattr(x, "dtype", None) == F for x in fed)
    if row.operator == "ScatterND" and row.oracle == "onnx" and not row.attributes:
        return False  # it writes one place twice, which ONNX leaves undefined
    return row.operator in OPERATORS | {"Upsample", "Scatter"} and has_weights and F in row.outputs


ROWS = [row for row in [*CASES, *MORE_CASES] if is_differentiable(row)]

# The uses that have no gradient here, by a phrase of their refusal.
LIMITS = {
    "CastLike": "depends on nothing",
    "Clip": "opset 6 and cannot be converted",
    "Einsum": "takes a diagonal",
    "Resize": "crops|aspect ratio|other pixels|tf_half_pixel_for_nn",
    "SpaceToDepth": "cannot be converted",
    **dict.fromkeys(["ScatterElements", "ScatterND"], "reduction (is )?'(mul|max|min|mean)'"),
    **dict.fromkeys(["RNN", "GRU", "LSTM"], "lengths|peepholes|clip|activations other"),
    **dict.fromkeys(["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"], "its input 'x2"),
}


def test_every_rule_has_a_row():
    assert {row.operator for row in ROWS} >= OPERATORS


@pytest.mark.filterwarnings("ignore:Training will not update")
@pytest.mark.parametrize("sizes_known", [True, False], ids=["fixed", "free"])
@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.id)
def test_a_generated_gradient_is_the_models_own(row, sizes_known, tmp_path):
    proto, feeds, weights = trainable_form(row, sizes_known=sizes_known)
    # Both forms of BatchNormalization are met: with statistics to move, and without.
    moving = ["x3", "x4"] if row.operator == "BatchNormalization" and sizes_known else []
    try:
        generate_artifacts(proto, weights, moving, artifact_directory=tmp_path)
    except wb.WorkbenchError as error:
        if row.operator in LIMITS and re.search(LIMITS[row.operator], str(error)):
            return
        raise
    assert_close(generated_gradients(tmp_path, feeds), expected_gradients(proto, feeds, weights))
