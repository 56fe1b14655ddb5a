"""From only an .onnx file to a fine-tuned .onnx file."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.support import assert_close, download, floats, ints, make_proto, node, run_onnxruntime

TOPICS = {
    0: ["soup", "bread", "pasta", "cheese", "salad", "rice", "cake", "pizza"],
    1: ["tennis", "football", "rowing", "golf", "hockey", "boxing", "rugby", "skiing"],
    2: ["piano", "violin", "guitar", "drums", "flute", "trumpet", "cello", "harp"],
}
TEMPLATES = ["i really enjoy {}", "we talked about {} all evening", "{} again ?"]


def topic_sentences(words):
    """Every word here is one token."""
    vocabulary = json.loads(Path(download("tokenizer.json")).read_bytes())["model"]["vocab"]
    rows = [(t.format(w), k) for k in TOPICS for w in TOPICS[k][words] for t in TEMPLATES]
    ids = np.zeros((len(rows), 10), np.int64)
    for row, (text, _) in zip(ids, rows, strict=True):
        tokens = ["[CLS]", *text.split(), "[SEP]"]
        row[: len(tokens)] = [vocabulary[token] for token in tokens]
    x = {"input_ids": ids, "attention_mask": ids > 0, "token_type_ids": 0 * ids}
    return {name: x[name].astype(np.int64) for name in x}, np.array([label for _, label in rows])


@pytest.mark.download
@pytest.mark.parametrize("lora", [False, True], ids=["in full", "with LoRA"])
def test_minilm_learns_topics_and_exports(tmp_path, lora):
    train, test = topic_sentences(slice(5)), topic_sentences(slice(5, None))
    model = wb.load(download("onnx/model.onnx")).replace_head(3)
    nodes = len(model.summary())
    if lora:
        model = model.with_lora(4, targets=["*.query.weight", "*.value.weight"])
    session = wb.TrainingSession(model, optimizer=wb.AdamW(lr=5e-3 if lora else 1e-4))
    share = session.parameters_size(trainable_only=True) / session.parameters_size()
    assert share < 0.01 if lora else share == 1

    query = "encoder.layer.5.attention.self.query.weight"
    before = session.parameters[query].value
    session.fit(train, epochs=4, batch_size=15, progress=False)
    assert session.evaluate(test)["accuracy"] > 0.9
    session.export(tmp_path / "out.onnx")
    assert_close(run_onnxruntime(tmp_path / "out.onnx", test[0]), session.predict(test[0]), 1e-4)
    exported = wb.load(tmp_path / "out.onnx")
    assert len(exported.summary()) == nodes
    assert (exported.parameters[query].value != before).any()


def test_a_cnn_with_a_fixed_batch_of_one_and_a_final_softmax_learns_and_exports(tmp_path):
    nodes = [
        node("Conv", ["image", "filters"], ["maps"], strides=[2, 2]),
        node("Relu", ["maps"], ["active"]),
        node("MaxPool", ["active"], ["pooled"], kernel_shape=[2, 2], strides=[2, 2]),
        node("Reshape", ["pooled", "one_row"], ["flat"]),
        node("Gemm", ["flat", "weight", "bias"], ["scores"], transB=1),
        node("Softmax", ["scores"], ["probabilities"]),
    ]
    constants = {
        "filters": floats(8, 1, 5, 5) / 5,
        "one_row": ints(1, 288),
        "weight": floats(4, 288) / 20,
        "bias": floats(4),
    }
    proto = make_proto(
        nodes, {"image": floats(1, 1, 28, 28)}, ["probabilities"], constants, opset=11
    )
    train, test = ((part.x.reshape(-1, 1, 28, 28), part.y) for part in wb.data.fashion_mnist())

    session = wb.TrainingSession(wb.load(proto).replace_head(10), optimizer=wb.AdamW(lr=0.01))
    assert (
        session.fit(train, epochs=2, validation=test, progress=False).metrics[-1]["val_accuracy"]
        > 0.75
    )
    session.export(tmp_path / "out.onnx")
    assert onnx.load(tmp_path / "out.onnx").graph.node[-1].op_type == "Softmax"
    assert wb.load(tmp_path / "out.onnx").inputs["image"].shape == (1, 1, 28, 28)
    each = [
        run_onnxruntime(tmp_path / "out.onnx", {"image": x[None]})["probabilities"]
        for x in test[0][:5]
    ]
    assert_close(np.concatenate(each), session.predict(test[0][:5])["probabilities"])


@pytest.mark.parametrize("declared_free", [0, 1])
def test_a_batch_of_one_that_is_baked_into_a_reshape_trains_on_many(declared_free):
    nodes = [node("Reshape", ["x", "one_row"], ["flat"]), node("MatMul", ["flat", "w"], ["y"])]
    constants, x = {"one_row": ints(1, -1), "w": floats(6, 3)}, floats(8, 2, 3)
    session = wb.TrainingSession(
        wb.load(make_proto(nodes, {"x": x[:1]}, ["y"], constants, free=declared_free)), loss="mse"
    )
    expected = np.mean((x.reshape(8, 6) @ constants["w"]) ** 2)
    assert session.step({"x": x, "labels": np.zeros((8, 3))}) == pytest.approx(expected)


def test_a_batch_that_cannot_be_freed_trains_at_its_own_size_and_names_the_node_otherwise():
    nodes = [
        node("Softmax", ["x"], ["p"], axis=0, name="across"),
        node("MatMul", ["p", "w"], ["y"]),
    ]
    session = wb.TrainingSession(
        wb.load(make_proto(nodes, {"x": floats(2, 6)}, ["y"], {"w": floats(6, 3)}))
    )
    session.step({"x": floats(2, 6), "labels": [0, 1]})
    with pytest.raises(wb.WorkbenchError, match=r"fixed at 2.*'across'"):
        session.step({"x": floats(3, 6), "labels": [0, 1, 2]})


def test_a_zero_that_is_spread_out_as_an_absent_bias_does_not_train():
    nodes = [node("Expand", ["zero", "size"], ["bias"]), node("Gemm", ["x", "w", "bias"], ["y"])]
    constants = {"zero": np.float32(0), "size": ints(3), "w": floats(6, 3)}
    assert list(wb.load(make_proto(nodes, {"x": floats(2, 6)}, ["y"], constants)).parameters) == [
        "w"
    ]
