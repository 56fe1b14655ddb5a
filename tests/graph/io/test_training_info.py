import pickle

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import numpy_helper

import workbench as wb
from tests.support import floats

DATA = wb.data.Dataset(5 + floats(8, 4), np.arange(8) % 3)


def with_training_info(step="new = Sub(w, change)"):
    proto = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 18, "ai.onnx.preview.training": 1]>
        g (float[N,4] x) => (float[N,3] y) { h = Relu(x) y = MatMul(h, w) }""")
    proto.graph.initializer.append(numpy_helper.from_array(floats(4, 3), "w"))
    algorithm = onnx.parser.parse_graph(f"""
        step () => (float[4,3] new) {{
            loss = ReduceSum<keepdims = 0>(y)
            grad = ai.onnx.preview.training.Gradient<xs = ["w"], zs = ["x"], y = "loss">(w, x)
            change = Mul(grad, rate)
            {step}
        }}""")
    algorithm.initializer.append(numpy_helper.from_array(np.float32(0.1), "rate"))
    proto.training_info.add(algorithm=algorithm).update_binding.add(key="w", value="new")
    return proto


def trained(model, data=DATA):
    session = wb.TrainingSession(model)
    session.fit(data, progress=False)
    return session


@pytest.fixture
def saved(tmp_path):
    def training_info(model):
        model.save(tmp_path / "saved.onnx")
        return list(onnx.load(tmp_path / "saved.onnx").training_info)

    return training_info


@pytest.mark.parametrize(
    "edit",
    [
        lambda model: model,
        lambda model: pickle.loads(pickle.dumps(model)),
        lambda model: model.with_parameters({"w": np.ones((4, 3))}),
        lambda model: model.cut("y"),
        lambda model: model.with_lora(1),
        lambda model: trained(model).to_model(),
        lambda model: trained(model, DATA.standardized()).to_model(),
    ],
)
def test_it_is_kept_while_it_is_valid(edit, saved):
    proto = with_training_info()
    assert saved(edit(wb.load(proto))) == list(proto.training_info)


@pytest.mark.parametrize(
    ("step", "edit"),
    [
        ("new = Sub(w, change)", lambda model: model.cut("h")),
        ("new = Sub(w, change)", lambda model: model.replace_head(5)),
        (
            "mean = ReduceMean<keepdims = 0>(x) new = Sub(w, mean)",
            lambda model: trained(model, DATA.standardized()).to_model(),
        ),
    ],
    ids=["a value is gone", "a shape has changed", "the input means something else"],
)
def test_it_is_dropped_once_it_is_not(step, edit, saved):
    model = wb.load(with_training_info(step))
    assert len(saved(model)) == 1
    assert saved(edit(model)) == []


def test_it_is_dropped_if_an_edit_takes_one_of_its_names(saved):
    model = wb.load(with_training_info('"scaling/Sub_output" = Neg(change) new = Add(w, change)'))
    assert len(saved(model)) == 1
    assert saved(trained(model, DATA.standardized()).to_model()) == []


def test_its_external_tensors_come_along(tmp_path, saved):
    proto = with_training_info()
    expected = list(with_training_info().training_info)
    rate = proto.training_info[0].algorithm.initializer[0]
    (folder := tmp_path / "source").mkdir()
    (folder / "rate.bin").write_bytes(rate.raw_data)
    onnx.external_data_helper.set_external_data(rate, "rate.bin")
    rate.ClearField("raw_data")
    assert saved(wb.load(proto, data_dir=folder)) == expected
    assert saved(wb.load(proto)) == []
