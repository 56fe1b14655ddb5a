"""The language-model loss, on a decoder whose logits are rows of a table."""

import numpy as np
import pytest

import workbench as wb
from tests.support import assert_close, floats, parse, state_of
from workbench.backends.cpu.backend import CpuBackend

TABLE = floats(11, 11)
DECODER = """(int64[B, T] input_ids, int64[B, S] attention_mask, float[B, 1, P, 2] past)
    => (float[B, 1, P, 2] present, float[B, T, 11] scores) {
    present = Mul(past, gain)
    scores = Gather(table, input_ids)
}"""


def decoder(**options):
    model = wb.load(parse(DECODER, table=TABLE, gain=floats(2)))
    return wb.TrainingSession(model, loss="next_token", **options)


def tokens(length, seed=0):
    return np.random.default_rng(seed).integers(11, size=(3, length))


def expected(ids, labels):
    logits, following = TABLE[ids[:, :-1]].astype(float), labels[:, 1:]
    logs = (logits - np.logaddexp.reduce(logits, -1, keepdims=True))[following != -100]
    return -logs[np.arange(len(logs)), following[following != -100]].mean().astype(np.float32)


def test_scores_each_position_against_the_next_label_and_leaves_the_cache_out():
    session, ids, labels = decoder(), tokens(6), tokens(6, seed=1)
    labels[0, :3] = labels[1, 4:] = -100
    assert session.training_input_names == ["input_ids"]
    assert_close(
        session.train_step({"input_ids": ids, "labels": labels})["loss"], expected(ids, labels)
    )
    assert not session.parameters["table"].grad[np.setdiff1d(range(11), ids[:, :-1])].any()


@pytest.mark.parametrize("cached", [0, 2])
def test_without_labels_padding_on_either_side_is_left_out(cached):
    ids, mask = tokens(6), np.ones((3, 6), np.int64)
    mask[0, 4:] = mask[1, :2] = 0
    labels = np.where(mask, ids, -100)
    labels[1, 2] = -100  # only padding comes before it
    feeds = {"input_ids": ids, "attention_mask": np.pad(mask, [(0, 0), (cached, 0)])}
    assert_close(decoder().eval_step(feeds)["loss"], expected(ids, labels))
    assert_close(decoder().eval_step({"input_ids": ids})["loss"], expected(ids, ids))


def test_sample_weights_go_with_the_labels():
    ids, weights = tokens(6), np.ones((3, 6))
    weights[:, :3] = 0
    loss = decoder().eval_step({"input_ids": ids, "sample_weight": weights})["loss"]
    assert loss == pytest.approx(3 / 5 * expected(ids, np.where(weights, ids, -100)))


def test_perplexity_is_over_all_tokens_however_they_are_batched():
    short, long = tokens(3), tokens(9, seed=1)
    results = decoder().evaluate([{"input_ids": short}, {"input_ids": long}])
    loss = (2 * expected(short, short) + 8 * expected(long, long)) / 10
    assert results["loss"] == pytest.approx(loss)
    assert results["perplexity"] == pytest.approx(np.exp(loss))


def test_fit_learns_to_count():
    ids = (np.arange(11)[:, None] + np.arange(5)) % 11
    data = {"input_ids": ids}
    history = decoder(optimizer=wb.AdamW(lr=0.5)).fit(data, epochs=30, validation=data)
    assert history.metrics[-1]["val_perplexity"] < 1.1
    assert history.metrics[-1]["val_accuracy"] == 1


def test_one_native_executable_serves_all_lengths(monkeypatch):
    session, compile_, compiled = decoder(), CpuBackend.compile, []
    monkeypatch.setattr(CpuBackend, "compile", lambda *x: compiled.append(1) or compile_(*x))
    for length in (7, 12, 5, 40):
        feeds = {"input_ids": tokens(length), "attention_mask": np.ones((3, length), np.int64)}
        session.step(feeds)
    assert len(compiled) == 1
    assert not session.profile(feeds).numpy_steps


@pytest.mark.parametrize(
    ("feeds", "words"),
    [
        ({"input_ids": tokens(5), "labels": tokens(4)}, "the loss shifts them"),
        ({"input_ids": tokens(1)}, "at least two tokens"),
        ({"input_ids": tokens(5), "labels": tokens(5) + 11}, "the model's own tokenizer"),
        ({"input_ids": tokens(5), "attention_mask": tokens(4)}, "which of the token ids"),
    ],
)
def test_refuses_labels_that_do_not_fit(feeds, words):
    session = decoder()
    before = state_of(session)
    with pytest.raises(wb.WorkbenchError, match=words):
        session.fit(feeds)
    assert state_of(session) == before
