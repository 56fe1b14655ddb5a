import pickle

import ml_dtypes
import numpy as np
import onnx
import pytest

import workbench as wb
from tests.support import assert_close, floats, parse, small_batch, small_classifier, state_of
from workbench.transforms.quantization import rounding

BATCH = small_batch(32)
FEEDS = {"input": BATCH["input"]}
FLOAT = small_classifier()


def session_of(model):
    return wb.TrainingSession(model, optimizer=wb.AdamW(lr=0.02))


def tensors_of(proto):
    return {x.name: onnx.numpy_helper.to_array(x) for x in proto.graph.initializer}


@pytest.mark.parametrize("kind", ["int8", "int4"])
def test_the_export_is_the_same_graph_with_new_integers(kind, shipped):
    small = FLOAT.quantize(kind, data=FEEDS)
    before = shipped(small, FEEDS, small.run(FEEDS), 2e-2)
    session = session_of(small)
    assert sorted(session.parameters) == sorted(FLOAT.parameters)
    assert_close(session.predict(FEEDS)["output"], small.run(FEEDS)["output"])
    losses = [session.step(BATCH) for _ in range(15)]
    assert losses[-1] < 0.7 * losses[0]

    assert_close(session.to_model().run(FEEDS)["output"], session.predict(FEEDS)["output"])
    after = shipped(session.to_model(), FEEDS, session.predict(FEEDS), 2e-2)
    assert after.graph.node == before.graph.node
    old, new = tensors_of(before), tensors_of(after)
    assert [(n, x.dtype) for n, x in new.items()] == [(n, x.dtype) for n, x in old.items()]
    changed = {name for name in old if not np.array_equal(old[name], new[name])}
    assert changed == {f"{name}_quantized" for name in FLOAT.parameters}


def test_it_starts_from_the_floats_where_they_are_known(tmp_path):
    def weight(model):
        return session_of(model).parameters["dense1.weight"].value

    small = FLOAT.quantize("int4", data=FEEDS)
    np.testing.assert_array_equal(weight(small), FLOAT.parameters["dense1.weight"].value)
    small.save(tmp_path / "small.onnx")
    levels = wb.analysis.parameter_tensor(small, "dense1.weight_quantized")
    np.testing.assert_array_equal(weight(wb.load(tmp_path / "small.onnx")), levels)

    (session := session_of(small)).step(BATCH)
    np.testing.assert_array_equal(
        weight(session.to_model()), session.parameters["dense1.weight"].value
    )


def test_a_checkpoint_resumes_from_the_saved_file_and_a_pickle_exports(tmp_path):
    (small := FLOAT.quantize("int4", data=FEEDS)).save(tmp_path / "small.onnx")
    (session := session_of(small)).step(BATCH)
    session.save_checkpoint(tmp_path / "run.safetensors")
    resumed = session_of(wb.load(tmp_path / "small.onnx"))
    resumed.load_checkpoint(tmp_path / "run.safetensors")
    assert resumed.step(BATCH) == session.step(BATCH)
    assert state_of(resumed) == state_of(session)
    exported = pickle.loads(pickle.dumps(session)).to_model()
    assert_close(exported.run(FEEDS)["output"], session.predict(FEEDS)["output"])


def by_hand():
    """Blocks without a zero point, a name without a suffix, two readers, and a float bias."""
    text = """(float[n, 4] x) => (float[n, 4] y) {
        a = DequantizeLinear<axis = 0, block_size = 2>(w, scale)  h = MatMul(x, a)
        b = DequantizeLinear<axis = 0, block_size = 2>(w, scale)  y = Gemm(h, b, bias) }"""
    codes = np.arange(-8, 8).reshape(4, 4).astype(ml_dtypes.int4)
    proto = parse(text, 21, w=codes, scale=floats(2, 4, low=0.05, high=0.1), bias=floats(4))
    proto.ir_version = 10
    return wb.load(proto), {"x": floats(8, 4), "labels": np.arange(8) % 4}


def test_the_gradient_is_that_of_the_dequantised_weight_which_keeps_its_name(shipped):
    model, batch = by_hand()
    text = "(float[n, 4] x) => (float[n, 4] y) { h = MatMul(x, w)  y = Gemm(h, w, bias) }"
    plain = wb.load(parse(text, w=wb.analysis.parameter_tensor(model, "w"), bias=floats(4)))
    ours, theirs = session_of(model), session_of(plain)
    for session in (ours, theirs):
        session.train_step(batch)
    assert_close(ours.parameters["w"].grad, theirs.parameters["w"].grad)
    ours.load_parameters({"w": np.full((4, 4), 9.0)})
    feeds = {"x": batch["x"]}
    assert (tensors_of(shipped(ours.to_model(), feeds, ours.predict(feeds), 2e-2))["w"] == 7).all()
    assert list(ours.to_model().parameters) == ["bias"]


def test_a_checkpoint_in_which_only_the_floats_trained_still_opens(tmp_path, monkeypatch):
    model, batch = by_hand()
    with monkeypatch.context() as patch:
        patch.setattr(rounding, "_can_train", lambda *_: False)
        (old := session_of(model)).step(batch)
        old.save_checkpoint(tmp_path / "old.safetensors")
    assert list(old.parameters) == ["bias"]
    (new := session_of(model)).load_checkpoint(tmp_path / "old.safetensors")
    assert new.step_count == 1
    assert [new.step(batch) for _ in "12"] == pytest.approx([old.step(batch) for _ in "12"])


def test_a_bias_beyond_int32_saturates():
    session = session_of(FLOAT.quantize("int8", data=FEEDS))
    session.load_parameters({"dense2.bias": [1e9, -1e9, 0]})
    for y in (session.predict(FEEDS), session.to_model().run(FEEDS)):
        assert (y["output"].argsort(1) == [1, 2, 0]).all()
