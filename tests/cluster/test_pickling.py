import copy
import pickle

import cloudpickle
import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import workbench as wb
from tests.cluster.support import network, samples
from tests.support import floats, make_proto, node, small_batch, small_classifier, state_of
from workbench.backends.reference.backend import REFERENCE
from workbench.compat.onnxruntime.training import artifacts
from workbench.errors import NonFiniteError
from workbench.graph.io import tensors


def pickled(thing):
    return pickle.loads(pickle.dumps(thing))


def saved(model, folder):
    model.save(folder / "model.onnx")
    return (folder / "model.onnx").read_bytes()


@pytest.mark.parametrize("twin_of", [pickled, copy.deepcopy, copy.copy])
def test_a_session_continues_bit_for_bit_from_the_middle_of_an_epoch(twin_of):
    session = wb.TrainingSession(network(), schedule=wb.schedules.Cosine(20), accumulate=2, seed=3)
    wb.Runner(session, samples(), batch_size=8).step(3)
    before, twin = state_of(session), twin_of(session)
    twin.fit(samples(), epochs=2, batch_size=8, progress=False)
    assert state_of(session) == before
    session.fit(samples(), epochs=2, batch_size=8, progress=False)
    assert state_of(twin) == state_of(session) != before


def test_lambdas_travel_with_cloudpickle():
    model = wb.nn.sequential((6,), [wb.nn.Dense(3), wb.nn.Softmax()])
    loss = {"output": lambda output, labels: wb.ops.abs(output - labels)}
    session = wb.TrainingSession(model, loss=loss, schedule=lambda step: 1 / (1 + step))
    feeds = {"input": floats(4, 6), "labels/output": floats(4, 3)}
    session.step(feeds)
    twin = pickle.loads(cloudpickle.dumps(session))
    assert [twin.step(feeds) for _ in range(2)] == [session.step(feeds) for _ in range(2)]
    assert state_of(twin) == state_of(session)


def test_a_session_keeps_its_class_names_and_passes_over_its_softmax():
    x = floats(8, 6)
    session = wb.TrainingSession(wb.nn.sequential((6,), [wb.nn.Dense(2), wb.nn.Softmax()]))
    session.fit(wb.data.Dataset(x, ["a", "b"] * 4), progress=False)
    only_b = wb.data.Dataset(x, ["b"] * 8)
    assert pickled(session).evaluate(only_b) == session.evaluate(only_b)


def test_a_session_of_artifacts_continues_bit_for_bit(tmp_path):
    model = small_classifier()
    artifacts.generate_artifacts(
        onnx.load_from_string(saved(model, tmp_path)),
        list(model.parameters),
        loss=artifacts.LossType.CrossEntropyLoss,
        optimizer=artifacts.OptimType.AdamW,
        artifact_directory=tmp_path,
        nominal_checkpoint=True,
    )
    session = wb.TrainingSession.from_artifacts(tmp_path)
    session.step(small_batch())
    twin = pickled(session)
    assert twin.step(small_batch()) == session.step(small_batch())
    assert state_of(twin) == state_of(session)
    assert saved(twin.to_model(), tmp_path) == saved(session.to_model(), tmp_path)

    files = tmp_path / "nominal_checkpoint", tmp_path / "training_model.onnx"
    with pytest.raises(wb.WorkbenchError, match="nominal"):
        pickled(wb.TrainingSession.from_artifacts(*files)).get_parameters()


def test_adapters_and_a_new_head_stay_what_they_are(tmp_path):
    session = wb.TrainingSession(pickled(small_classifier().replace_head(3).with_lora(2)))
    original = wb.TrainingSession(small_classifier().replace_head(3).with_lora(2))
    for each in (session, original):
        each.step(small_batch())
    assert state_of(session) == state_of(original)
    merged = saved(pickled(session).to_model(), tmp_path)
    assert merged == saved(original.to_model(), tmp_path)
    assert b"lora_A" not in merged


def test_a_chosen_constant_stays_a_parameter():
    x = floats(4, 3)
    scale = {"scale": np.float32(0.5)}
    model = wb.load(make_proto([node("Pow", ["x", "scale"], ["y"])], {"x": x}, ["y"], scale))
    assert not model.parameters
    twin = pickled(wb.TrainingSession(model, loss="mse", trainable="scale"))
    assert list(twin.parameters) == list(twin.to_model().parameters) == ["scale"]


def test_every_kind_of_tensor_and_subgraph_survives(tmp_path):
    def branch(name):
        outputs = [helper.make_tensor_value_info(f"{name}_out", TensorProto.FLOAT, None)]
        value = onnx.numpy_helper.from_array(np.int32([len(name)]))
        nodes = [
            node("Constant", [], [name], value=value),
            node("Cast", [name], [f"{name}_out"], to=TensorProto.FLOAT),
        ]
        return helper.make_graph(nodes, name, [], outputs)

    stored = {
        "half": floats(2, 3).astype(ml_dtypes.bfloat16),
        "nibbles": np.array([-8, 0, 7], ml_dtypes.int4),
        "words": np.array(["é", "b"], object),
        "nothing": floats(0, 2),
    }
    nodes = [node("If", ["x"], ["y"], then_branch=branch("yes"), else_branch=branch("no"))]
    nodes += [node("Identity", [name], [f"{name}_out"]) for name in stored]
    outputs = ["y", *((f"{name}_out", x.dtype) for name, x in stored.items())]
    proto = make_proto(nodes, {"x": np.array(True)}, outputs, stored)
    proto.graph.initializer[0].doc_string = "a note"
    model = wb.load(proto, engine="reference")
    twin = pickled(model)
    assert repr(twin.run(True)) == repr(model.run(True))
    assert saved(twin, tmp_path) == saved(model, tmp_path)
    assert twin._backend == REFERENCE


def test_mapped_weights_come_along(tmp_path, monkeypatch):
    monkeypatch.setattr(tensors, "_MAX_COPIED_BYTES", 0)
    proto = onnx.load_from_string(saved(small_classifier(), tmp_path))
    onnx.save(
        proto, tmp_path / "m.onnx", save_as_external_data=True, location="w", size_threshold=0
    )
    model = wb.load(tmp_path / "m.onnx")
    content = pickle.dumps(model)
    (tmp_path / "w").write_bytes(b"")
    x = floats(2, 6)
    assert (pickle.loads(content).run(x)["output"] == small_classifier().run(x)["output"]).all()
    with pytest.raises(wb.WorkbenchError, match="was changed"):
        pickle.dumps(model)


def test_a_long_chain_does_not_overflow_the_stack():
    nodes = [node("Neg", [f"x{i}"], [f"x{i + 1}"]) for i in range(20_000)]
    model = wb.load(make_proto(nodes, {"x0": floats(2)}, ["x20000"]), engine="reference")
    twin = copy.deepcopy(pickled(model))
    assert repr(twin) == repr(model)
    assert (twin.run(floats(2), "x3")["x3"] == -floats(2)).all()


def test_snapshots_histories_and_datasets(tmp_path):
    session = wb.TrainingSession(network())
    np.save(tmp_path / "x.npy", samples().x)
    mapped = wb.data.Dataset(np.load(tmp_path / "x.npy", mmap_mode="r"), samples().y)
    data = mapped.split(0.8, scale=True)[0]
    history = session.fit(data, batch_size=8, progress=False)
    assert repr(vars(pickled(history))) == repr(vars(history))
    other = wb.TrainingSession(network())
    other.restore(pickled(session.snapshot()))
    assert state_of(other) == state_of(session)
    assert session.evaluate(pickled(data)) == session.evaluate(data)


def test_errors_keep_their_words():
    fixed = make_proto([node("Softmax", ["x"], ["y"], axis=0)], {"x": floats(2, 3)}, ["y"])
    failures = [
        lambda: small_classifier().run(floats(2, 6), "outptu"),
        lambda: wb.TrainingSession(network()).step(small_batch() | {"input": [[np.inf] * 6] * 8}),
        lambda: wb.load(fixed).with_dynamic_batch(),
        lambda: wb.limits.require_memory(1 << 60, "It"),
    ]
    for failure in failures:
        with pytest.raises(wb.WorkbenchError) as caught:
            failure()
        twin = pickled(caught.value)
        assert isinstance(caught.value, type(twin))
        assert str(twin) == str(caught.value)
    assert pickled(NonFiniteError("The loss", node="dense")).node == "dense"
