"""The dashboard and its form, on texts."""

import json
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest

import workbench as wb
from tests.support import floats, make_proto, node
from tests.text_models import CHAT, REVIEWS, TAGGED, decoder, encoder, write_tokenizer
from tests.widgets.opening.test_panel import start
from workbench.widgets import PredictionsPanel, TextPanel

TEXTS, STARS = map(list, zip(*REVIEWS, strict=True))


@pytest.fixture
def tokenizer(here):
    return write_tokenizer(here, eos_token="</s>", chat_template=CHAT)


def visited(bench):
    """Shows each tab, none of which may fail."""
    for title in bench.children[-2].children[1].children[0].content["titles"]:
        bench._workspace.show(title)
        bench._workspace.settle()
    assert [x.notice for x in bench._panels.values() if x.notice.get("error")] == []
    return bench._panels[PredictionsPanel], bench._panels.get(TextPanel)


def shown(bench, title):
    bench._workspace.show(title)
    bench._workspace.settle()


def test_a_pair_is_shown_as_its_texts_and_its_tokens_without_padding(opened, tokenizer):
    pairs = [("the films", "good"), ("a plot was very very bad", "no")]
    data = wb.data.Texts(pairs, ["yes", "no"], tokenizer=tokenizer)
    bench = opened(wb.Workbench(wb.load(encoder()).replace_head(2), data))
    predictions, text = visited(bench)
    picture = predictions.content["picture"]
    assert [tuple(item["cells"]) for item in picture["items"]] == pairs
    assert "".join(x["text"] for x in picture["tokens"]) == "[CLS] the films [SEP] good [SEP]"
    assert all((x["level"] == 0) == x["special"] for x in picture["tokens"])
    assert bench.session.learning_rate == 1e-4
    shown(bench, "Text")
    text._perform("head", number=1)
    echoed = eval(bench._workspace.echo, {"wb": wb, "bench": bench})
    assert echoed.shape == (7, 7)
    assert text.content["weights"] == echoed.tobytes()
    text._perform("layer", number=1)
    assert "no layer 1" in text.notice["text"]


def test_a_tagger_has_a_label_below_each_word(opened, tokenizer):
    data = wb.data.Texts(*zip(*TAGGED[1:], strict=True), tokenizer=tokenizer)
    model = wb.load(encoder()).replace_head(3, per_token=True)
    model = model.with_parameters({"head.bias": [99, 0, 0]})
    predictions, _ = visited(opened(wb.Workbench(model, data)))
    tags = [x.get("tag") for x in predictions.content["picture"]["tokens"]]
    assert tags == [None, "O", "O", "O (place)", None]
    assert predictions.content["picture"]["tokens"][1]["text"] == " films"


def test_an_encoder_without_a_head_says_what_to_do_and_shows_its_attention(opened, tokenizer):
    bench = opened(
        wb.Workbench(wb.load(encoder()), wb.data.Texts(TEXTS, STARS, tokenizer=tokenizer))
    )
    predictions, text = visited(bench)
    assert "model.replace_head(2)" in bench._workspace.obstacle
    assert "replace_head" in predictions.content["hint"]
    assert text.content["weights"]


def test_what_a_language_model_writes_follows_its_training(opened, here):
    tokenizer = write_tokenizer(here, framed=False, eos_token="</s>", chat_template=CHAT)
    data = wb.data.Texts(["a film ?", "anna ?"], answers=["very good", "no"], tokenizer=tokenizer)
    bench = opened(wb.Workbench(wb.load(decoder()), data, data))
    predictions, text = visited(bench)
    shown(bench, "Text")
    text._perform("prompt", text="anna ?")
    before = eval(bench._workspace.echo, {"wb": wb, "bench": bench})
    bench.session.learning_rate = 0.05
    for _ in range(6):
        bench.runner.step(5)
        bench._workspace.settle()
    written = text.content["written"]
    assert (written[0]["text"], written[-1]["text"]) == ("no", before)
    assert (len(written), written[0]["step"], written[-1]["step"]) == (5, 30, 0)
    perplexity = pytest.approx(bench.session.evaluate(data)["perplexity"], rel=1e-4)
    assert text.content["perplexity"]["value"] == perplexity
    text._perform("prompt", text="very " * 99)
    assert "The prompt has" in text.notice["text"]
    assert text.content["prompt"] == "anna ?"
    shown(bench, "Predictions")
    assert predictions.content["perplexity"] == perplexity
    assert sum("level" in x for x in predictions.content["picture"]["tokens"]) == 3
    bench.session.export("tuned.onnx")
    alone = opened(TextPanel("tuned.onnx"))
    alone._perform("prompt", text="a film ?")
    assert alone.content["written"][0]["text"] == "very good"


def test_a_dataset_with_several_inputs_has_all_tabs(opened):
    x = {"a": floats(40, 2), "b": floats(40, 3)}
    nodes = [node("Concat", ["a", "b"], ["both"], axis=1), node("MatMul", ["both", "w"], ["y"])]
    model = wb.load(make_proto(nodes, x, ["y"], {"w": floats(5, 2)}, free=1))
    data = wb.data.Dataset(x, np.where(x["b"][:, 0] > 0, "up", "down"))
    predictions, _ = visited(bench := opened(wb.Workbench(model, data)))
    assert predictions.content["accuracy"] == pytest.approx(
        bench.session.evaluate(data)["accuracy"]
    )
    assert wb.analysis.predict(model, data).accuracy == predictions.content["accuracy"]


# The form


@pytest.fixture
def bench(here):
    yield (bench := wb.Workbench())
    bench.close()


def chosen(bench, proto, frame, order=1):
    onnx.save(proto, "model.onnx")
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, frame.to_dict("records"))))
    for role, path in [("model", "model.onnx"), ("data", "rows.jsonl")][::order]:
        bench._form._perform("choose", role=role, path=path)
    return bench._form


@pytest.mark.parametrize(
    ("rows", "order", "classes"),
    [(REVIEWS, 1, ["1", "5"]), (TAGGED * 3, -1, ["O", "name", "place"])],
)
def test_two_files_are_all_that_a_classifier_needs(bench, tokenizer, rows, order, classes):
    form = chosen(bench, encoder(), pd.DataFrame(rows, columns=["said", "kind"]), order)
    assert (form.content["new_head"], form.content["rate"]) == (True, "0.0001")
    start(bench)
    assert bench.session.class_names == classes


def test_the_form_asks_for_what_is_missing(bench, here):
    form = chosen(bench, encoder(), pd.DataFrame(REVIEWS, columns=["review", "stars"]))
    assert "under “Tokenizer”" in form.content["data"]["problem"]
    form._perform("option", name="tokenizer", value=str(write_tokenizer(here / "elsewhere")))
    form._perform("set", name="new_head", value=False)
    assert "Tick “New last layer”" in form.content["problem"]
    form._perform("set", name="new_head", value=True)
    form._perform("amounts", on=True)
    form._perform("max_length", text="4")
    start(bench)
    assert "loss='mse'" in bench._workspace.echo
    assert bench.sample["input_ids"].shape == (1, 4)


def test_a_language_model_gets_adapters_from_the_form(bench, tokenizer):
    frame = pd.DataFrame({"question": TEXTS, "reply": "very good"})
    form = chosen(bench, decoder(), frame)
    assert form.content["texts"]["answer"] == "reply"
    form._perform("set", name="trains", value="lora")
    start(bench)
    assert "with_lora(8), loss='next_token', optimizer=wb.AdamW(lr=0.001)" in bench._workspace.echo
    assert (bench._workspace.page, len(bench.data)) == ("Text", 6)
