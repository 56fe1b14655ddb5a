"""Each gradient operator, wired as ONNX Runtime wires it, against our own gradients."""

from dataclasses import dataclass

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import workbench as wb
from tests.operators.case import Case, Fed, Fixed, case
from tests.support import (
    assert_close,
    assert_cpu_agrees,
    eagerly,
    floats,
    ints,
    make_proto,
    node,
    on_cpu,
    run_onnxruntime,
)
from workbench.checkpoints.ort_format import read_ort_checkpoint
from workbench.compiler.program import Program
from workbench.engine.walk import walk
from workbench.errors import FeedError, ModelError
from workbench.graph.graph import Graph
from workbench.operators.layers import dropout
from workbench.operators.mode import Mode, current_mode
from workbench.operators.ort.activations import dropout_grad
from workbench.operators.ort.windows import average_pool_grad, max_pool_grad
from workbench.operators.pooling import max_pool
from workbench.primitives.tensor import ShapeError, constant, setting

ORT = "com.microsoft"


def own(operator, inputs, outputs, **attributes):
    """A node from names in strings, in which "-" is an absent one."""
    ins, outs = ([name.strip("-") for name in side.split()] for side in (inputs, outputs))
    standard = onnx.defs.has(operator) and operator != "Gelu"
    in_default = (
        standard or operator.endswith("PoolGrad") or operator == "SimplifiedLayerNormalization"
    )
    return node(operator, ins, outs, domain="" if in_default else ORT, **attributes)


def with_ort_domain(proto):
    proto.opset_import.add(domain=ORT, version=1)
    return proto


def on_executable_and_eagerly(proto, feeds, outputs):
    """The named values, by both ways of running. The executable must need no NumPy step."""
    graph = Graph(ir.from_proto(proto))

    def build(tensors):
        return Program(walk(graph, tensors, outputs))

    compiled = on_cpu(build)
    assert all(stretch.native for stretch in compiled.executable(feeds).stretches)
    return compiled(feeds), eagerly(build, feeds)


@dataclass
class Pair:
    """A forward operator from x0, x1... to y0, y1..., and nodes that lead from dy0... to dx0...

    Each node is (operator, inputs, outputs), and inherits the forward attributes.
    """

    forward: Case
    nodes: tuple

    def forward_model(self):
        proto, feeds = self.forward.build()
        if not onnx.defs.has(self.forward.operator) and "Simplified" not in self.forward.operator:
            proto.graph.node[0].domain = ORT
        return with_ort_domain(proto), feeds

    def backward_nodes(self):
        attributes = self.forward.attributes
        return [
            own(*wiring, **({} if wiring[0] == "Shape" else attributes)) for wiring in self.nodes
        ]


def pair(forward, *nodes):
    return Pair(forward, nodes)


def from_input(forward, name):
    return pair(forward, (name, "dy0 x0", "dx0"))


def from_output(forward, name):
    return pair(forward, (forward.operator, "x0", "y"), (name, "dy0 y", "dx0"))


def convolution(operator, *shapes, **attributes):
    forward = case(operator, *(floats(*shape) for shape in shapes), **attributes)
    return pair(forward, (f"{operator}Grad", "dy0 x0 x1", "dx0 dx1 dx2"))


def max_pooling(x, **attributes):
    nodes = ("MaxPool", "x0", "y at"), ("MaxPoolGrad", "dy0 at", "dx0")
    return pair(case("MaxPool", x, **attributes), *nodes)


def cross_entropy(labels, *more, operator="SoftmaxCrossEntropyLoss", **attributes):
    scores = floats(len(labels), 4, *labels.shape[1:])
    rest = " ".join("-" if x is None else f"x{i}" for i, x in enumerate([labels, *more], 1))
    return pair(
        case(operator, scores, Fed(labels), *more, **attributes),
        (operator, f"x0 {rest}", "y log_prob"),
        (f"{operator}Grad", f"dy0 log_prob {rest}", "dx0"),
    )


def recurrent(operator, gates, states, passes=1, **attributes):
    shapes = (4, 2, 3), (passes, gates * 5, 3), (passes, gates * 5, 5), (passes, gates * 10)
    initial = [floats(passes, 2, 5, seed=seed) for seed in range(states)]
    inputs = *(0.5 * floats(*shape) for shape in shapes), None, *initial
    outputs = (np.float32,) * (1 + states)
    return case(operator, *inputs, outputs=outputs, hidden_size=5, **attributes)


def lstm(**attributes):
    return pair(
        recurrent("LSTM", 4, 2, **attributes),
        ("LSTMTraining", "x0 x1 x2 x3 - x5 x6", "y0 y1 y2 c gates"),
        ("LSTMGrad", "x0 x1 x2 - x5 x6 y0 c gates dy0 dy1 dy2", "dx0 dx1 dx2 dx3 dx5 dx6"),
    )


def gru(**attributes):
    return pair(
        recurrent("GRU", 3, 1, **attributes),
        ("GRUTraining", "x0 x1 x2 x3 - x5", "y0 y1 gates"),
        ("GRUGrad", "x0 x1 x2 x3 - x5 y0 gates dy0 dy1", "dx0 dx1 dx2 dx3 dx5"),
    )


X, IMAGES, SHAPE = 2 * floats(3, 4, 5), floats(2, 3, 7, 6), ("Shape", "x0", "shape")
CLASS_WEIGHTS = Fixed(floats(4, low=0.5, high=2))
INTERNAL = "SoftmaxCrossEntropyLossInternal"

PAIRS = [
    from_output(case("Relu", X), "ReluGrad"),
    from_output(case("LeakyRelu", X), "LeakyReluGrad"),
    from_output(case("LeakyRelu", X, alpha=0.3), "LeakyReluGrad"),
    from_output(case("Sigmoid", X), "SigmoidGrad"),
    from_output(case("Tanh", X), "TanhGrad"),
    from_output(case("Softmax", X, axis=1), "SoftmaxGrad_13"),
    from_output(case("LogSoftmax", X), "LogSoftmaxGrad_13"),
    from_output(case("Softmax", X, opset=11), "SoftmaxGrad"),
    from_output(case("LogSoftmax", X, opset=11, axis=-2), "LogSoftmaxGrad"),
    from_input(case("Gelu", X), "GeluGrad"),
    from_input(case("Gelu", X, approximate="tanh"), "GeluGrad"),
    from_input(case("FastGelu", X), "FastGeluGrad"),
    from_input(case("QuickGelu", X), "QuickGeluGrad"),
    from_input(case("QuickGelu", X, alpha=1.0), "QuickGeluGrad"),
    pair(case("BiasGelu", X, floats(5)), ("BiasGeluGrad_dX", "dy0 x0 x1", "dx0")),
    pair(case("FastGelu", X, floats(5)), ("BiasFastGeluGrad_dX", "dy0 x0 x1", "dx0")),
    pair(
        case("Div", floats(3, 1, 5), floats(4, 1, low=1, high=2)),
        ("DivGrad", "dy0 x0 x1", "dx0 dx1"),
    ),
    pair(case("Div", X, np.float32(3)), ("DivGrad", "dy0 x0 x1", "- dx1")),
    pair(
        case("Gather", X, Fed(ints(1, -1, 1, 3).reshape(2, 2)), axis=-2),
        SHAPE,
        ("GatherGrad", "shape x1 dy0", "dx0"),
    ),
    pair(case("Gather", X, np.array(-1)), SHAPE, ("GatherGrad", "shape x1 dy0", "dx0")),
    pair(
        case("GatherElements", floats(2, 3), Fed(ints(2, 2, -1, 0).reshape(2, 2)), axis=1),
        SHAPE,
        ("GatherElementsGrad", "dy0 shape x1", "dx0"),
    ),
    pair(
        case("Slice", X, ints(-1, 1), ints(-9, 99), ints(2, 0), ints(-2, 1)),
        SHAPE,
        ("SliceGrad", "dy0 shape x1 x2 x3 x4", "dx0"),
    ),
    pair(case("Slice", X, ints(1), ints(2)), SHAPE, ("SliceGrad", "dy0 shape x1 x2", "dx0")),
    pair(
        case("Concat", X, floats(3, 2, 5), axis=-2),
        ("ConcatTraining", "x0 x1", "y0 lengths"),
        ("SplitTraining", "dy0 lengths", "dx0 dx1"),
    ),
    convolution(
        "Conv", (2, 4, 7, 6), (6, 2, 3, 2), (6,), group=2, strides=[2, 1], pads=[1, 0, 2, 1]
    ),
    convolution("Conv", (2, 3, 9), (4, 3, 3), (4,), dilations=[2], kernel_shape=[3]),
    convolution(
        "ConvTranspose", (2, 4, 3), (4, 3, 3), (6,), group=2, strides=[2], output_padding=[1]
    ),
    convolution("ConvTranspose", (2, 2, 3, 4), (2, 3, 3, 3), (3,), pads=[1, 0, 1, 1]),
    max_pooling(IMAGES, kernel_shape=[3, 2], strides=[2, 2], pads=[1, 0, 1, 0], ceil_mode=1),
    max_pooling(np.round(IMAGES), kernel_shape=[2, 2]),
    pair(
        case("AveragePool", IMAGES, kernel_shape=[3, 2], pads=[1, 0, 1, 1]),
        ("AveragePoolGrad", "dy0", "dx0"),
    ),
    pair(
        case("Resize", IMAGES, None, Fixed(np.float32([1, 1, 1.5, 0.6])), mode="linear"),
        ("ResizeGrad", "dy0 x0 - x2", "dx0"),
    ),
    pair(case("Resize", IMAGES, None, None, ints(2, 3, 9, 13)), ("ResizeGrad", "dy0 x0", "dx0")),
    pair(
        case("BatchNormalization", IMAGES, *floats(4, 3, low=0.5, high=2), training_mode=1),
        ("BatchNormInternal", "x0 x1 x2 x3 x4", "y0 - - mean r"),
        ("BatchNormalizationGrad", "dy0 x0 x1 mean r", "dx0 dx1 dx2"),
    ),
    pair(
        case("LayerNormalization", X, *floats(2, 4, 5), axis=1),
        ("LayerNormalization", "x0 x1 x2", "y0 mean r"),
        ("LayerNormalizationGrad", "dy0 x0 x1 mean r", "dx0 dx1 dx2"),
    ),
    pair(
        case("RMSNormalization", X, floats(4, 5), axis=-2, epsilon=0.1, opset=23),
        ("SimplifiedLayerNormalization", "x0 x1", "y0 r"),
        ("SimplifiedLayerNormalizationGrad", "dy0 x0 x1 r", "dx0 dx1"),
    ),
    cross_entropy(np.int32([0, 3, 1])),
    cross_entropy(ints(0, 3, 1, 3), CLASS_WEIGHTS, ignore_index=1),
    cross_entropy(ints(0, -100, 1), reduction="sum", ignore_index=-100),
    cross_entropy(ints(0, 3, 1, 2, 2, 0).reshape(2, 3), CLASS_WEIGHTS, reduction="none"),
    cross_entropy(ints(0, -1, 1), operator=INTERNAL),
    cross_entropy(ints(0, 9, 1), CLASS_WEIGHTS, np.array(9), operator=INTERNAL),
    lstm(),
    lstm(passes=2, direction="bidirectional"),
    gru(),
    gru(linear_before_reset=1),
    gru(linear_before_reset=1, direction="reverse"),
]


@pytest.mark.parametrize("pair", PAIRS, ids=lambda pair: pair.nodes[-1][0])
def test_a_gradient_operator_gives_our_gradients_of_its_forward_operator(pair):
    proto, feeds = pair.forward_model()
    model = wb.load(proto, engine="reference")
    outputs = model.run(feeds)
    seeds = {name: floats(*y.shape, seed=5 + i) for i, (name, y) in enumerate(outputs.items())}
    expected = outputs | {f"d{name}": x for name, x in model.gradients(feeds, seeds).items()}

    nodes, feeds = pair.backward_nodes(), feeds | {f"d{name}": x for name, x in seeds.items()}
    wanted = [name for each in nodes for name in each.output if name in expected]
    constants = {x.name: onnx.numpy_helper.to_array(x) for x in proto.graph.initializer}
    backward = make_proto(nodes, feeds, wanted, constants, opset=pair.forward.opset)
    assert any(name.startswith("dx") for name in wanted)
    for results in on_executable_and_eagerly(with_ort_domain(backward), feeds, wanted):
        assert_close(results, {name: expected[name] for name in wanted})


def alone(operator, *arrays, outputs="y", **attributes):
    feeds = {f"x{index}": array for index, array in enumerate(arrays)}
    names = " ".join("-" if array is None else name for name, array in feeds.items())
    feeds = {name: array for name, array in feeds.items() if array is not None}
    nodes = [own(operator, names, outputs, **attributes)]
    return with_ort_domain(make_proto(nodes, feeds, outputs.split())), feeds


def run(*arguments, **attributes):
    proto, feeds = alone(*arguments, **attributes)
    return wb.load(proto, engine="reference").run(feeds)


@pytest.mark.parametrize(
    ("proto", "feeds"),
    [
        alone("Gelu", X),
        alone("QuickGelu", X),
        alone("BiasGelu", X, floats(5)),
        alone("FastGelu", X, floats(5)),
        alone("SimplifiedLayerNormalization", X, floats(5)),
        alone("FusedMatMul", X, floats(2, 4), transA=1, transB=1, alpha=0.5),
        alone("FusedMatMul", X, floats(4, 5, 2), transBatchA=1),
        alone("FusedMatMul", X, floats(2, 3, 5), transBatchB=1, transB=1),
        alone("FusedMatMul", floats(4), X, transA=1),
    ],
)
def test_fused_operators_agree_with_onnxruntime(proto, feeds):
    for results in on_executable_and_eagerly(proto, feeds, ["y"]):
        assert_close(results, run_onnxruntime(proto, feeds))


def test_scale_keeps_the_shape_of_its_operand_and_takes_an_integer():
    assert_close(run("Scale", X[0, 0, :1].reshape(()), ints(4))["y"], np.asarray(4 * X[0, 0, 0]))
    assert_close(run("Scale", X, ints(4), scale_down=1)["y"], X / 4)


@pytest.mark.parametrize("shapes", [[(3, 1, 5), (4, 1)], [(2, 3), (2, 3)], [(), (1, 2)]])
def test_broadcast_axes_and_their_sums_give_the_gradients_of_an_addition(shapes):
    proto, feeds = case("Add", *(floats(*shape) for shape in shapes)).build()
    dy = floats(*np.broadcast_shapes(*shapes), seed=1)
    nodes = [own("Shape", f"x{i}", f"shape{i}") for i in (0, 1)]
    nodes.append(own("BroadcastGradientArgs", "shape0 shape1", "axes0 axes1"))
    for i in (0, 1):
        nodes.append(own("ReduceSumTraining", f"dy axes{i}", f"sum{i}", noop_with_empty_axes=1))
        nodes.append(own("Reshape", f"sum{i} shape{i}", f"dx{i}"))
    backward = with_ort_domain(make_proto(nodes, feeds | {"dy": dy}, ["dx0", "dx1"]))
    expected = {f"d{name}": x for name, x in wb.load(proto).gradients(feeds, dy).items()}
    for results in on_executable_and_eagerly(backward, feeds | {"dy": dy}, list(expected)):
        assert_close(results, expected)


@pytest.mark.parametrize("key", [None, constant(7, np.int32)])
@pytest.mark.parametrize("training", [False, True])
def test_dropouts_gradient_drops_and_scales_just_as_dropout_did(key, training):
    settings = constant(0.25, np.float32), constant(training)
    with setting(current_mode, Mode(random_key=key)):
        y, mask = dropout(constant(X), *settings)
        assert_close(dropout_grad(constant(X), mask, *settings).numpy(), y.numpy())
    assert mask.numpy().all() != (training and key is not None)


@pytest.mark.parametrize("more", [{}, {"count_include_pad": 1}, {"ceil_mode": 1}])
def test_strided_average_pooling_takes_the_size_of_its_gradient_from_the_graph(more):
    attributes = {"kernel_shape": [2, 3], "strides": [2, 2], "pads": [0, 1, 0, 1], **more}
    proto, feeds = case("AveragePool", IMAGES, **attributes).build()
    model = wb.load(proto, engine="reference")
    dy = floats(*model.run(feeds)["y0"].shape)

    def backward(dy, declared=("batch", None, 7, 6)):
        return average_pool_grad(dy, declared_shape=declared, **attributes)

    assert_close(backward(constant(dy)).numpy(), model.gradients(feeds, dy)["x0"])
    assert_cpu_agrees(backward, dy)
    with pytest.raises(NotImplementedError, match="fixed sizes"):
        backward(constant(dy), (2, 3, "height", 6))
    with pytest.raises(ShapeError):
        backward(constant(dy), (2, 3, 17, 6))


def test_max_poolings_gradient_also_takes_indices_from_elsewhere():
    attributes = {"kernel_shape": [3, 3], "strides": [2, 2]}
    y, indices = max_pool(constant(IMAGES), output_count=2, **attributes)
    dx = max_pool_grad(y, constant(indices.numpy()), declared_shape=IMAGES.shape, **attributes)
    assert_close(dx.numpy(), max_pool_grad(y, indices).numpy())


def test_the_cross_entropys_gradient_ignores_minus_one_and_refuses_other_stray_labels():
    def gradient(labels, **attributes):
        log_prob = np.full((len(labels), 2), np.log(0.5), np.float32)
        dy = np.ones((), np.float32)
        return run("SoftmaxCrossEntropyLossGrad", dy, log_prob, labels, **attributes)["y"]

    assert_close(gradient(ints(0, -1)), np.float32([[-0.5, 0.5], [0, 0]]))
    assert not gradient(ints(-1, -1)).any()
    for labels, attributes in [(ints(2), {}), (ints(-2), {}), (ints(-1), {"ignore_index": 0})]:
        with pytest.raises(FeedError, match="outside the range"):
            gradient(labels, **attributes)


@pytest.mark.parametrize(
    ("more", "attributes", "named"),
    [
        ((), {"clip": 1.0}, "clip"),
        ((), {"input_forget": 1}, "input_forget"),
        ((), {"activations": ["Relu", "Tanh", "Tanh"]}, "activations"),
        ((None, np.int32([1, 2])), {}, "lengths"),
        ((None, None, None, None, floats(1, 3)), {}, "peepholes"),
    ],
)
def test_an_lstm_whose_gradient_would_be_wrong_is_refused(more, attributes, named):
    with pytest.raises(ModelError, match=named):
        run("LSTMTraining", floats(2, 2, 3), floats(1, 4, 3), floats(1, 4, 1), *more, **attributes)


@pytest.mark.outside_data
@pytest.mark.parametrize("name", ["mlp", "cnn", "transformer", "regression"])
def test_onnx_runtimes_training_graphs_give_the_recorded_loss_and_gradients(outside_data, name):
    folder = outside_data / "ort-artifacts" / name
    expected, checkpoint = (
        np.load(folder / "expected.npz"),
        read_ort_checkpoint(folder / "checkpoint"),
    )
    graph = Graph(ir.load(folder / "training_model.onnx"))
    buffers = {name: f"{name}_grad.accumulation.buffer" for name in checkpoint.trainable}
    feeds = {str(name): expected[f"feed/{name}"][0] for name in expected["input_names"]}
    feeds |= checkpoint.trainable | checkpoint.frozen | {"lazy_reset_grad": np.array([True])}
    feeds |= {buffers[name]: np.ones_like(x) for name, x in checkpoint.trainable.items()}

    def build(tensors):
        with setting(current_mode, mode := Mode()):
            loss = walk(graph, tensors, list(graph.outputs))[expected["output_names"][0]]
        return Program(
            {"loss": loss} | {k: mode.statistics[tensors[v]] for k, v in buffers.items()}
        )

    compiled = on_cpu(build)
    assert all(stretch.native for stretch in compiled.executable(feeds).stretches)
    largest = max(np.abs(expected[f"grad/{name}"]).max() for name in buffers)
    for results in (compiled(feeds), eagerly(build, feeds)):
        np.testing.assert_allclose(results["loss"], expected["loss"][0], rtol=1e-5)
        for name in buffers:
            np.testing.assert_allclose(results[name], expected[f"grad/{name}"], 0, 1e-5 * largest)
