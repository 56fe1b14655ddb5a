import shutil

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import workbench as wb
from tests.support import assert_close, floats, make_proto, node, run_onnxruntime
from workbench.arrays import is_mapped
from workbench.graph.io import tensors, writing

NUMERIC = sorted(set(helper.get_all_tensor_dtypes()) - {TensorProto.STRING})


def holding(tensor):
    output = helper.make_tensor_value_info("y", tensor.data_type, None)
    graph = helper.make_graph([node("Identity", ["t"], ["y"])], "g", [], [output], [tensor])
    return helper.make_model(graph)


@pytest.mark.parametrize("kind", NUMERIC, ids=TensorProto.DataType.Name)
@pytest.mark.parametrize("form", ["typed", "raw", "external"])
def test_every_type_is_read_and_written_in_every_form(tmp_path, kind, form):
    values = np.array([[1, 1, 1], [0.5, 1, 0], [1, 0, 1]]).astype(
        helper.tensor_dtype_to_np_dtype(kind)
    )
    typed = form == "typed"
    tensor = (
        helper.make_tensor("t", kind, (3, 3), values)
        if typed
        else numpy_helper.from_array(values, "t")
    )
    assert tensor.HasField("raw_data") != typed
    onnx.save(
        holding(tensor),
        tmp_path / "a.onnx",
        save_as_external_data=form == "external",
        size_threshold=0,
    )
    wb.load(tmp_path / "a.onnx").save(tmp_path / "b.onnx")
    y = wb.load(tmp_path / "b.onnx").run({})["y"]
    assert (y.dtype, y.tobytes()) == (values.dtype, values.tobytes())


def test_strings_come_as_text():
    tensor = helper.make_tensor("t", TensorProto.STRING, (2,), ["é".encode(), b""])
    assert wb.load(holding(tensor)).run({})["y"].tolist() == ["é", ""]


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_a_sparse_initializer_is_made_dense(indices):
    proto = make_proto([node("Neg", ["t"], ["y"])], {}, ["y"])
    parts = (
        numpy_helper.from_array(np.float32([7, 8]), "t"),
        numpy_helper.from_array(np.int64(indices)),
    )
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2, 3]))
    assert wb.load(proto).run({})["y"].tolist() == [[0, -7, 0], [0, 0, -8]]


X, W = floats(2, 30), floats(30, 40)


@pytest.fixture
def as_if_huge(tmp_path, monkeypatch):
    monkeypatch.setattr(tensors, "_MAX_COPIED_BYTES", 1000)
    monkeypatch.setattr(writing, "_MAX_INLINE_BYTES", 1000)
    proto = make_proto([node("MatMul", ["x", "w"], ["y"])], {"x": X}, ["y"], {"w": W})
    wb.load(proto).save(tmp_path / "big.onnx")
    return tmp_path / "big.onnx"


def test_a_fixed_tensor_stays_fixed_when_it_moves_to_a_data_file(as_if_huge):
    proto = make_proto([node("MatMul", ["x", "w"], ["y"])], {"x": X}, ["y"], {"w": W})
    proto.graph.initializer[0].doc_string = "Not trained."
    wb.load(proto).save(as_if_huge)
    assert as_if_huge.stat().st_size < W.nbytes
    assert not wb.load(as_if_huge).parameters


def test_a_mapped_model_can_be_saved_over_its_own_files(as_if_huge):
    model = wb.load(as_if_huge)
    model.with_parameters({"w": 2 * W}).save(as_if_huge)
    assert_close(model.run(X)["y"], X @ W)
    assert_close(run_onnxruntime(as_if_huge, {"x": X})["y"], 2 * X @ W)


def test_a_mapped_file_that_was_overwritten_is_refused_rather_than_read(as_if_huge):
    model = wb.load(as_if_huge)
    model.run(X)
    as_if_huge.with_name("big.onnx.data").write_bytes(b"")
    uses = [
        lambda: model.run(X),
        lambda: model.gradients(X, X @ W),
        lambda: model.save(as_if_huge),
        lambda: model.with_parameters({}).run(X),
        lambda: wb.TrainingSession(model),
    ]
    for use in uses:
        with pytest.raises(wb.WorkbenchError, match="was changed while"):
            use()


def test_a_model_above_two_gigabytes_loads_mapped_and_saves(tmp_path):
    if shutil.disk_usage(tmp_path).free < 3 << 30:
        pytest.skip("there are less than 3 GiB of free disk space")
    rows, columns = 2**19 + 2**12, 2**10
    with (tmp_path / "weights").open("wb") as sparse_file:
        sparse_file.seek((rows - 1) * columns * 4)
        sparse_file.write(floats(columns).tobytes())
    proto = make_proto([node("Gather", ["table", "ids"], ["y"])], {"ids": np.array([0])}, ["y"])
    table = proto.graph.initializer.add(
        name="table", dims=[rows, columns], data_type=TensorProto.FLOAT
    )
    table.data_location = TensorProto.EXTERNAL
    table.external_data.add(key="location", value="weights")

    wb.load(proto, data_dir=tmp_path).save(tmp_path / "copy.onnx")
    model = wb.load(tmp_path / "copy.onnx")
    (tmp_path / "copy.onnx.data").unlink()  # now, so that no failure leaves it behind
    assert is_mapped(model._graph.parameters["table"])
    assert_close(model.run([-1])["y"][0], floats(columns), 0)
