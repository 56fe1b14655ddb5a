"""`generate`, beside a plain loop over onnxruntime."""

import numpy as np
import pytest

import workbench as wb
from tests.support import run_onnxruntime
from tests.text_models import CHAT, POSITIONS, VOCABULARY, decoder, encoder, ids, write_tokenizer
from workbench.errors import ArgumentError, FeedError, ModelError


@pytest.fixture
def tokenizer(tmp_path):
    return write_tokenizer(tmp_path, framed=False, chat_template=CHAT, eos_token="</s>")


def greedy(prompt, count):
    tokens, names = ids(prompt), list(VOCABULARY)
    for _ in range(count):
        feeds = {"input_ids": np.array([tokens]), "position_ids": np.arange(len(tokens))[None]}
        tokens.append(int(run_onnxruntime(decoder(cache=False), feeds)["logits"][0, -1].argmax()))
    written = " ".join(names[token] for token in tokens[-count:]).partition("</s>")[0]
    return " ".join(word for word in written.split() if word[0] not in "[<").replace(" ##", "")


@pytest.mark.parametrize("cache", [True, False])
@pytest.mark.parametrize("prompt", ["the film was", "anna"])
def test_it_writes_the_greedy_tokens_of_onnxruntime(tokenizer, cache, prompt):
    text = wb.generate(wb.load(decoder(cache=cache)), prompt, tokenizer=tokenizer, max_tokens=10)
    assert text == greedy(prompt, 10) != ""


def test_after_training_on_answers_it_answers_and_stops(tokenizer, tmp_path):
    questions = {"is the film good ?": "yes very good", "is the plot bad ?": "no"}
    data = wb.data.Texts(list(questions), answers=list(questions.values()), tokenizer=tokenizer)
    session = wb.TrainingSession(wb.load(decoder()), loss="next_token", optimizer=wb.AdamW(lr=0.03))
    session.fit(data, epochs=80, progress=False)
    session.export(path := tmp_path / "tuned.onnx")
    for subject in (session, wb.load(path)):
        assert {question: wb.generate(subject, question) for question in questions} == questions


def test_a_temperature_draws_by_the_seed(tokenizer):
    model = wb.load(decoder())
    a, b, c = (
        wb.generate(model, "a", tokenizer=tokenizer, temperature=1, seed=n) for n in (1, 1, 2)
    )
    assert a == b != c


def test_it_stops_at_the_last_position_and_refuses_what_cannot_work(tokenizer):
    model = wb.load(decoder())
    assert len(wb.generate(model, "a " * POSITIONS, tokenizer=tokenizer, max_tokens=9).split()) <= 1
    with pytest.raises(FeedError, match=f"takes 1 to {POSITIONS}"):
        wb.generate(model, "a " * 99, tokenizer=tokenizer)
    with pytest.raises(ArgumentError, match="tokenizer="):
        wb.generate(model, "a")
    with pytest.raises(ModelError, match="next token"):
        wb.generate(wb.load(encoder()).replace_head(2), "a", tokenizer=tokenizer)
