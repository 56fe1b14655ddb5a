import numpy as np
import pytest
from onnx.numpy_helper import to_array

import workbench as wb
from tests.support import assert_close, floats, oracle
from workbench import nn

FEEDS = {"input": floats(16, 32)}
BATCH = {**FEEDS, "labels": FEEDS["input"][:, :3].argmax(1)}
MLP = nn.sequential((32,), [nn.Dense(32, bias=False), nn.Dense(32), nn.ReLU(), nn.Dense(5)])


@pytest.fixture(params=["dynamic", "blocks", "qdq"])
def small(request):
    kind = "int4" if request.param == "blocks" else "int8"
    return MLP.quantize(kind, data=FEEDS if request.param == "qdq" else None)


def trained(model):
    session = wb.TrainingSession(model, optimizer=wb.AdamW(lr=0.02))
    losses = [session.step(BATCH) for _ in range(10)]
    assert losses[-1] < 0.9 * losses[0]
    return session


def trainable(session):
    return [name for name, parameter in session.parameters.items() if parameter.trainable]


def test_adapters_train_and_stay_beside_the_unchanged_weights(small, shipped):
    before = shipped(small, FEEDS, small.run(FEEDS), 2e-2)
    adapted = small.with_lora(2)
    assert_close(adapted.run(FEEDS)["output"], small.run(FEEDS)["output"])
    session = trained(adapted)
    assert sorted(trainable(session)) == [f"dense{n}.lora_{x}" for n in "123" for x in "AB"]
    after = shipped(session.to_model(), FEEDS, session.predict(FEEDS), 2e-2)
    stored = {x.name: to_array(x) for x in after.graph.initializer}
    for tensor in before.graph.initializer:
        np.testing.assert_array_equal(stored.pop(tensor.name), to_array(tensor))
    assert sorted(stored) == sorted(trainable(session))


def test_a_target_has_its_name_from_before_the_quantisation(small):
    session = wb.TrainingSession(small.with_lora(2, targets="dense2.weight"))
    assert trainable(session) == ["dense2.lora_A", "dense2.lora_B"]


@pytest.mark.parametrize("adapted", [False, True])
def test_a_new_head_replaces_the_quantised_last_layer(small, adapted, shipped):
    model = (small.with_lora(2) if adapted else small).replace_head(3)
    session = trained(model)
    matrices = [x.shape for n, x in session.parameters.items() if x.shape[1:] and "lora" not in n]
    assert [sorted(shape) for shape in matrices] == [[3, 32]]
    proto = shipped(session.to_model(), FEEDS, session.predict(FEEDS), 2e-2)
    assert not any(5 in x.dims for x in proto.graph.initializer)


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_a_new_head_is_not_rounded_to_the_old_ones_range(form, tmp_path):
    tools, batches = oracle("onnxruntime.quantization"), iter([FEEDS])
    reader = type("Reader", (), {"get_next": lambda _: next(batches, None)})()
    MLP.save(tmp_path / "float.onnx")
    tools.quantize_static(
        tmp_path / "float.onnx", tmp_path / "small.onnx", reader, tools.QuantFormat[form]
    )
    model = wb.load(tmp_path / "small.onnx").replace_head(3)
    assert sorted(sorted(x.shape) for x in model.parameters.values()) == [[3], [3, 32]]
    assert model.with_parameters({"head.bias": [900, 0, 0]}).run(FEEDS)["output"].max() > 800
