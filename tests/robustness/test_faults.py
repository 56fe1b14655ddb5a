"""One example of each kind of fault that mutation has found."""

import numpy as np
import pytest
from onnx import TensorProto

import workbench as wb
from tests.operators.case import Fed, case
from tests.support import assert_close, floats, ints, make_proto, node

X, IMAGE = floats(2, 3), floats(1, 2, 3, 3)
GRAMS = {"mode": "TF", "max_gram_length": 1, "max_skip_count": 0, "ngram_indexes": [0]}


def on_sequences(operator):
    nodes = [node("SequenceConstruct", ["x"], ["s"]), node(operator, ["s", "s"], ["y"])]
    return make_proto(nodes, {"x": X}, ["y"]), {"x": X}


def counting(**attributes):
    return case("TfIdfVectorizer", Fed(ints(1)), pool_int64s=[1], **GRAMS, **attributes).build()


FAULTS = [
    (on_sequences("Add"), "an operand is a sequence, but A must be floating-point or integer"),
    (on_sequences("Less"), "an operand is a sequence"),
    (case("Neg", Fed(X > 0)).build(), "an operand is boolean"),
    (case("Softmax", Fed(ints(1, 2))).build(), "is integer, but input must be floating-point"),
    (case("Constant", value="text").build(), "'value' of type STRING, which must be TENSOR"),
    (case("MaxPool", IMAGE, kernel_shape=[1.0, 2.0]).build(), "FLOATS, which must be INTS"),
    (case("Pack", Fed(np.ones(5, "u1")), radix=3, group_size=1.5, opset=29).build(), "Pack"),
    (case("ConvTranspose", IMAGE, floats(2, 1, 2, 2), group=-1).build(), "in -1 group"),
    (case("RoiAlign", IMAGE, floats(1, 4), ints(0), output_width=0).build(), "at least 1"),
    (counting(min_gram_length=-5, ngram_counts=[0]), "min_gram_length must be at least 1"),
    (counting(min_gram_length=1, ngram_counts=[0, 9]), "within the pool"),
]


@pytest.mark.parametrize("engine", ["auto", "reference"])
@pytest.mark.parametrize(("use", "message"), FAULTS, ids=[message for _, message in FAULTS])
def test_a_node_that_its_operator_does_not_allow_is_refused(use, message, engine):
    proto, feeds = use
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.load(proto, engine=engine).run(feeds)


def test_a_whole_number_serves_as_a_float_attribute():
    proto, feeds = case("LeakyRelu", X, alpha=2).build()
    assert_close(wb.load(proto).run(feeds)["y0"], np.where(X < 0, 2 * X, X))


def test_a_response_window_far_wider_than_the_channels_takes_them_all():
    proto, feeds = case("LRN", IMAGE, size=10**5, alpha=1e5, beta=1.0).build()
    assert_close(wb.load(proto).run(feeds)["y0"], IMAGE / (1 + (IMAGE**2).sum(1, keepdims=True)))


@pytest.mark.parametrize("data", [{"raw_data": b"\x11\x11"}, {"int32_data": [17, 17]}])
@pytest.mark.parametrize("size", [1, 40, 2**40])
def test_packed_values_must_fill_their_shape(data, size):
    proto = make_proto([node("Cast", ["w"], ["y"], to=1)], {}, ["y"])
    proto.graph.initializer.add(name="w", data_type=TensorProto.INT4, dims=[size], **data)
    with pytest.raises(wb.WorkbenchError, match="'w' is damaged"):
        wb.load(proto)
