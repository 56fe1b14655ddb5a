import os
import tracemalloc
from io import BytesIO

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import numpy_helper

import workbench as wb
from tests.support import assert_close, floats, make_proto, node
from workbench.graph.io.inline import InlineData

X, W, V = floats(2, 64), floats(64, 4096, seed=1), floats(4096, 64, seed=2)


def two_products():
    """One weight is an initializer, and the other a Constant node."""
    nodes = [
        node("MatMul", ["x", "w"], ["h"]),
        node("Constant", [], ["v"], value=numpy_helper.from_array(V)),
        node("MatMul", ["h", "v"], ["y"]),
    ]
    proto = make_proto(nodes, {"x": X}, ["y"], {"w": W})
    proto.graph.initializer[0].doc_string = "The first."
    return proto


CONTENT = two_products().SerializeToString()


def outcome(source):
    try:
        model = wb.load(source)
    except wb.WorkbenchError:
        return None
    return {name: x.value.tobytes() for name, x in model.parameters.items()}


def test_loading_takes_one_copy_of_the_weights(tmp_path):
    assert len(InlineData(BytesIO(CONTENT), "It").structure()) < 1000
    (path := tmp_path / "model.onnx").write_bytes(CONTENT)
    wb.load(path)
    tracemalloc.start()
    try:
        wb.load(path)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 1.5 * len(CONTENT)


def test_the_model_is_what_protobuf_reads_and_outlives_its_file(tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(CONTENT)
    model = wb.load(path)
    path.write_bytes(b"")
    assert_close(model.run(X)["y"], X @ W @ V, 1e-4)
    model.save(path)
    wb.load(two_products()).save(tmp_path / "other.onnx")
    assert path.read_bytes() == (tmp_path / "other.onnx").read_bytes()


def test_a_tensor_with_too_few_bytes_is_refused():
    proto = two_products()
    proto.graph.initializer[0].raw_data = W.tobytes()[:-4]
    with pytest.raises(wb.WorkbenchError, match="'w' is damaged"):
        wb.load(proto.SerializeToString())


def test_packed_integers_are_unpacked():
    packed = np.arange(1 << 15).astype(np.uint8)
    proto = make_proto([node("Cast", ["w"], ["y"], to=onnx.TensorProto.FLOAT)], {}, ["y"])
    proto.graph.initializer.add(
        name="w", data_type=onnx.TensorProto.UINT4, dims=[1 << 16], raw_data=packed.tobytes()
    )
    found = wb.load(proto.SerializeToString()).run({})["y"]
    np.testing.assert_array_equal(found.reshape(-1, 2) @ [1, 16], packed)


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="needs /dev/fd")  # noqa: PTH112
def test_a_pipe_is_read_whole():
    reader, writer = os.pipe()
    with os.fdopen(writer, "wb") as file:
        file.write(make_proto([node("Neg", ["x"], ["y"])], {"x": X}, ["y"]).SerializeToString())
    with os.fdopen(reader):
        assert_close(wb.load(f"/dev/fd/{reader}").run(X)["y"], -X)


_STARTS = [CONTENT.index(x.tobytes()[:64]) for x in (V, W)]
_OUTSIDE_THE_NUMBERS = [
    *range(_STARTS[0]),
    *range(_STARTS[0] + V.nbytes, _STARTS[1]),
    *range(_STARTS[1] + W.nbytes, len(CONTENT)),
]


@given(st.sampled_from(_OUTSIDE_THE_NUMBERS), st.integers(0, 255))
def test_a_damaged_file_fares_as_its_proto_does(position, byte):
    content = CONTENT[:position] + bytes([byte]) + CONTENT[position + 1 :]
    found = outcome(content)
    if found is not None:
        assert found == outcome(onnx.ModelProto.FromString(content))
