"""Texts as data: reading, tokenising, padding, and what checkpoints and exports remember."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import workbench as wb
from tests.support import floats, make_proto, node, parse
from tests.text_models import (
    CHAT,
    POSITIONS,
    REVIEWS,
    VOCABULARY,
    decoder,
    encoder,
    ids,
    write_tokenizer,
)
from workbench.data.owners import expected_schema, graph_of
from workbench.data.schema import Schema
from workbench.data.text.feeding import text_feeds
from workbench.errors import ArgumentError, FeedError, FileError, ModelError


@pytest.fixture
def tokenizer(tmp_path):
    return write_tokenizer(tmp_path / "tokenizer")


@pytest.fixture
def reviews(tmp_path):
    pd.DataFrame(REVIEWS, columns=["review", "stars"]).to_csv(
        path := tmp_path / "r.csv", index=False
    )
    return path


def fed(data, proto):
    graph = graph_of(wb.load(proto))
    return text_feeds(data, graph, graph.outputs, Schema())


def trained(reviews, tokenizer, **fitting):
    train, test = wb.data.load(reviews, text="review", label="stars", tokenizer=tokenizer).split(
        0.75
    )
    model = wb.load(encoder()).replace_head(len(train.class_names))
    session = wb.TrainingSession(model, optimizer=wb.AdamW(lr=0.05))
    session.fit(train, validation=test, progress=False, **fitting)
    return session, test


def test_a_classifier_learns_and_its_export_takes_texts_without_the_tokenizer(
    reviews, tokenizer, tmp_path
):
    session, test = trained(reviews, tokenizer, epochs=12)
    assert session.class_names == ["1", "5"]
    assert session.evaluate(test)["accuracy"] == 1
    session.export(path := tmp_path / "classifier.onnx")
    (tokenizer / "tokenizer.json").unlink()
    assert str(tmp_path).encode() not in path.read_bytes()
    texts, model = ["The film is GOOD", "awful"], wb.load(path)
    assert model.run(texts)["logits"].argmax(1).tolist() == [1, 0]
    for same in (texts, np.array(texts), pd.Series(texts), pd.DataFrame({"review": texts})):
        assert_allclose(session.predict(same)["logits"], model.run(texts)["logits"], atol=1e-5)
    assert model.run("good")["logits"].shape == (1, 2)
    again = wb.data.load(reviews, model=model)
    assert (again.x.tolist(), again.y.tolist()) == (
        [x for x, _ in REVIEWS],
        [y // 5 for _, y in REVIEWS],
    )


def test_a_run_on_texts_resumes_bit_for_bit(reviews, tokenizer, tmp_path):
    whole, _ = trained(reviews, tokenizer, epochs=3, batch_size=5)
    saving = {"batch_size": 5, "checkpoint": tmp_path / "run.safetensors", "resume": True}
    trained(reviews, tokenizer, epochs=1, **saving)
    resumed, _ = trained(reviews, tokenizer, epochs=3, **saving)
    assert_array_equal(resumed.get_contiguous_parameters(), whole.get_contiguous_parameters())
    assert expected_schema(pickle.loads(pickle.dumps(resumed))).text == expected_schema(whole).text


def test_each_batch_is_padded_to_its_longest_and_pairs_have_two_types(tokenizer):
    pairs = [("a film", "good"), ("the plot was", "not very good"), ("yes", "no")]
    feeds, _ = fed(wb.data.Texts(pairs, tokenizer=tokenizer), encoder())
    batch = {name: x[np.array([2, 0])].tolist() for name, x in feeds.items()}
    assert batch["input_ids"] == [
        ids("[CLS] yes [SEP] no [SEP] [PAD]"),
        ids("[CLS] a film [SEP] good [SEP]"),
    ]
    assert batch["attention_mask"] == [[1, 1, 1, 1, 1, 0], [1] * 6]
    assert batch["token_type_ids"] == [[0, 0, 0, 1, 1, 0], [0, 0, 0, 0, 1, 1]]
    assert np.asarray(feeds["input_ids"]).shape == (3, 9)


@pytest.mark.parametrize(
    ("length", "settings", "wish", "expected"),
    [
        ("n", {}, None, POSITIONS),
        ("n", {"model_max_length": 9}, None, 9),
        ("n", {}, 5, 5),
        (7, {}, 20, 7),
    ],
)
def test_texts_are_cut_to_what_the_model_takes(tmp_path, length, settings, wish, expected):
    tokenizer = write_tokenizer(tmp_path, **settings)
    data = wb.data.Texts(["very " * 99, "a"], tokenizer=tokenizer, max_length=wish)
    tokens = fed(data, encoder(length))[0]["input_ids"]
    assert tokens[0].tolist() == ids(f"[CLS] {'very ' * (expected - 2)}[SEP]")
    assert tokens[1].size == (7 if length == 7 else 3)
    assert wb.load(encoder(length)).run(data)["hidden"].shape[:2] == (2, expected)


def test_a_prediction_does_not_depend_on_the_other_texts(tokenizer):
    model, texts = wb.load(encoder()).replace_head(3), [text for text, _ in REVIEWS] * 2
    together = model.run(wb.data.Texts(texts, tokenizer=tokenizer))["logits"]
    alone = model.run(wb.data.Texts(texts[-1:], tokenizer=tokenizer))["logits"]
    assert together.shape == (64, 3)
    assert_allclose(together[-1:], alone, atol=1e-5)


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "xlsx", "parquet"])
def test_texts_are_read_as_they_were_written(tmp_path, tokenizer, suffix):
    texts = ['He said "no",\nand  left', "NA", "007", "=1+1", "<b>é</b>", "1.50"]
    frame, path = (
        pd.DataFrame({"text": texts, "label": list("abab" + "ab")}),
        tmp_path / f"t.{suffix}",
    )
    if suffix == "xlsx":
        frame.loc[3, "text"] = texts[3] = "1+1"
    write = {"csv": frame.to_csv, "xlsx": frame.to_excel, "parquet": frame.to_parquet}.get(suffix)
    write(path, index=False) if write else frame.to_json(path, orient="records", lines=True)
    data = wb.data.load(path, text="text", tokenizer=tokenizer)
    assert (data.x.tolist(), data.class_names) == (texts, ["a", "b"])


def test_an_empty_text_is_named_or_dropped(tmp_path, tokenizer):
    (path := tmp_path / "t.csv").write_text("text,label\ngood,1\n,0\nbad,0\n")
    with pytest.raises(FeedError, match="row 3, column 'text' is empty"):
        wb.data.load(path, text="text", tokenizer=tokenizer)
    data = wb.data.load(path, text="text", tokenizer=tokenizer, missing="drop")
    assert "2 texts" in repr(data)
    assert "row 3" in repr(data)


def test_whole_numbers_can_be_amounts(reviews, tokenizer):
    data = wb.data.load(reviews, text="review", label="stars", tokenizer=tokenizer, classes=False)
    assert (data.class_names, data.y[0], data.y.dtype) == (None, 5, np.float32)


def test_labels_that_number_some_of_a_models_classes_keep_their_numbers(tokenizer):
    model, texts = wb.load(encoder()).replace_head(3), ["good", "bad film"]
    scores = model.run(wb.data.Texts(texts, tokenizer=tokenizer))["logits"]
    expected = np.mean(np.log(np.exp(scores).sum(1)) - scores[[0, 1], [2, 1]])
    loss = wb.TrainingSession(model).evaluate(wb.data.Texts(texts, [2, 1], tokenizer=tokenizer))[
        "loss"
    ]
    assert loss == pytest.approx(expected, rel=1e-5)


def test_each_word_labels_its_first_token(tmp_path, tokenizer):
    sentences = [
        ("anna lives in oslo", "name O O place"),
        ("films in oslo", "O O place"),
        ("anna", "name"),
    ]
    records = [{"words": x.split(), "tags": y.split()} for x, y in sentences * 4]
    (path := tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, records)))
    data = wb.data.load(path, text="words", label="tags", tokenizer=tokenizer)
    feeds, labels = fed(data, encoder())
    assert data.class_names == ["O", "name", "place"]
    assert feeds["input_ids"][1].tolist() == ids("[CLS] film ##s in oslo [SEP]")
    assert labels[1].tolist() == [-100, 0, -100, 0, 2, -100]
    model = wb.load(encoder()).replace_head(3, per_token=True)
    session = wb.TrainingSession(model, optimizer=wb.AdamW(lr=0.05))
    session.fit(
        data, epochs=10, batch_size=1, progress=False
    )  # "anna" has as many tokens as classes
    counted = {"labelled": lambda scores, labels: np.sum(labels >= 0)}
    results = session.evaluate(data, metrics=counted, batch_size=5)
    assert (results["accuracy"], results["labelled"]) == (1, 32)
    assert session.predict(["anna lives in oslo"])["logits"][0, 1:-1].argmax(1).tolist() == [
        1,
        0,
        0,
        2,
    ]


@pytest.mark.parametrize(
    ("settings", "prompt"),
    [
        ({}, "a film ?"),
        ({"chat_template": CHAT, "eos_token": "</s>"}, "<user> a film ? </s> <bot>"),
    ],
)
def test_a_prompt_is_left_out_of_the_loss(tmp_path, settings, prompt):
    tokenizer = write_tokenizer(tmp_path, framed=False, **settings)
    data = wb.data.Texts(["a film ?"], answers=["very good"], tokenizer=tokenizer)
    feeds, labels = fed(data, decoder())
    tokens = ids(f"{prompt} very good </s>")
    assert feeds["input_ids"][:].tolist() == [tokens]
    assert feeds["position_ids"][:].tolist() == [list(range(len(tokens)))]
    assert feeds["past_key_values.0.key"].shape == (1, 2, 0, 8)
    assert labels[:].tolist() == [[-100] * len(ids(prompt)) + tokens[-3:]]


def test_padding_does_not_change_a_perplexity(tmp_path):
    data = wb.data.Texts([x for x, _ in REVIEWS], tokenizer=write_tokenizer(tmp_path, framed=False))
    session = wb.TrainingSession(wb.load(decoder()), loss="next_token")
    alone, together = (session.evaluate(data, batch_size=n)["perplexity"] for n in (1, 32))
    assert together == pytest.approx(alone, rel=1e-5)


def test_mistakes_name_the_way_out(reviews, tokenizer, tmp_path):
    session, _ = trained(reviews, tokenizer)
    shuffled = dict(zip(VOCABULARY, [*range(7), *range(len(VOCABULARY) - 1, 6, -1)], strict=True))
    other = write_tokenizer(tmp_path / "other", words=shuffled)
    dense = wb.load(make_proto([node("Relu", ["x"], ["y"])], {"x": floats(1, 2)}, ["y"]))
    texts = wb.data.Texts(["good"], tokenizer=tokenizer)
    for kind, advice, mistake in [
        (
            FeedError,
            "another tokenizer",
            lambda: session.predict(wb.data.Texts(["a"], tokenizer=other)),
        ),
        (FeedError, "Texts", lambda: wb.load(encoder()).run(["good"])),
        (FeedError, "next_token", lambda: session.fit(texts)),
        (FeedError, "index 1", lambda: wb.data.Texts(["a", None], tokenizer=tokenizer)),
        (ModelError, "token ids", lambda: dense.run(texts)),
        (ArgumentError, "tokenizer=", lambda: wb.data.load(reviews, text="review")),
        (ArgumentError, "standardized", texts.standardized),
        (FileError, "no tokenizer.json", lambda: wb.data.Texts(["a"], tokenizer=reviews)),
    ]:
        with pytest.raises(kind, match=advice):
            mistake()


def test_a_dataset_may_have_several_named_inputs():
    x = {"a": floats(40, 2), "b": floats(40, 3)}
    nodes = [node("Concat", ["a", "b"], ["both"], axis=1), node("MatMul", ["both", "w"], ["y"])]
    model = wb.load(make_proto(nodes, x, ["y"], {"w": floats(5, 2)}, free=1))
    train, test = wb.data.Dataset(x, np.where(x["b"][:, 0] > 0, "up", "down")).split(0.75)
    session = wb.TrainingSession(model, optimizer=wb.AdamW(lr=0.1))
    session.fit(train, epochs=20, batch_size=10, progress=False)
    assert session.class_names == ["down", "up"]
    assert_array_equal(session.predict(test)["y"].argmax(1), test.x["b"][:, 0] > 0)
    assert "'b': (3,)" in repr(test)


def test_a_model_without_a_mask_gives_each_text_the_same_result_in_any_batch(tokenizer):
    text = """(int64[batch, tokens] input_ids) => (float[batch, 2] logits) {
        rows = Gather(table, input_ids)  logits = ReduceMean<keepdims = 0>(rows, axes) }"""
    table = floats(len(VOCABULARY), 2)
    model, texts = wb.load(parse(text, table=table, axes=[1])), ["good", "the film was not good"]

    def logits(texts, **options):
        return model.run(wb.data.Texts(texts, tokenizer=tokenizer, **options))["logits"]

    with pytest.raises(FeedError, match=r"3 to 7 tokens.*no attention mask.*max_length"):
        logits(texts)
    assert_allclose(logits(texts[:1])[0], table[ids("[CLS] good [SEP]")].mean(0), atol=1e-6)
    padded = table[ids("[CLS] good [SEP]" + " [PAD]" * 6)].mean(0)
    for batch in (texts, texts[:1]):
        assert_allclose(logits(batch, max_length=9)[0], padded, atol=1e-6)
