import os
import signal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb
from tests.cluster.support import network, samples
from tests.support import assert_close, floats, small_classifier, state_of
from workbench.cluster.participants import get_shared
from workbench.cluster.shards import Timetable


def fit(client, session, data=None, **options):
    return wb.cluster.fit(
        session, data, client=client, progress=False, **{"batch_size": 8} | options
    )


@pytest.mark.parametrize("momentum", [0, 0.9])
def test_one_step_of_sgd_per_round_equals_one_machine_with_the_joined_batch(client, momentum):
    shards = [samples(21, seed=1), samples(19, seed=2)]  # the last batches have 5 and 3
    recipe = {"optimizer": wb.SGD(lr=0.5, momentum=momentum), "schedule": wb.schedules.Cosine(9)}
    shared, single = (wb.TrainingSession(small_classifier(), **recipe) for _ in range(2))
    history = fit(client, shared, shards=shards, local_steps=1, shuffle=False, epochs=2)
    for start in [0, 8, 16] * 2:
        x, y = (np.concatenate([getattr(s, n)[start : start + 8] for s in shards]) for n in "xy")
        single.step({"input": x, "labels": y})
    assert_close(shared.get_parameters(), single.get_parameters(), 1e-6)
    assert_close(history.loss, single.history.loss, 1e-6)
    assert_close(history.learning_rate, single.history.learning_rate, 0)


def test_one_participant_gives_the_bits_of_plain_training(client):
    options = {"epochs": 2, "validation": samples(16, seed=1)}
    shared, single = (wb.TrainingSession(network(), accumulate=2, seed=4) for _ in range(2))
    data = samples(48).augmented(lambda x, random: x + random.normal(0, 0.1, x.shape))
    fit(client, shared, data, shards=1, local_steps=2, **options)
    single.fit(data, batch_size=8, progress=False, **options)
    assert state_of(shared)["parameters"] == state_of(single)["parameters"]
    assert state_of(shared)["optimizer_state"] == state_of(single)["optimizer_state"]
    assert shared.history.metrics[-1] == pytest.approx(single.history.metrics[-1])


def test_federated_averaging_weighs_parameters_statistics_and_moments_by_samples(client):
    model = wb.nn.sequential((6,), [wb.nn.Dense(9), wb.nn.BatchNorm(), wb.nn.Dense(3)])
    shards, optimizer = {"large": samples(24), "small": samples(8, 1)}, wb.SGD(lr=0.1, momentum=0.5)
    shared, large, small = (wb.TrainingSession(model, optimizer=optimizer) for _ in range(3))
    history = fit(client, shared, shards=shards, local_steps=None, shuffle=False)
    for session, data in zip((large, small), shards.values(), strict=True):
        session.fit(data, batch_size=8, shuffle=False, progress=False)
    ours, first, second = (get_shared(each._trainer) for each in (shared, large, small))
    assert_close(ours, 0.75 * first + 0.25 * second, 1e-6)
    for name, value in shared.get_parameters().items():
        assert (value != model.parameters[name].value).any() or "bias" in name
    np.testing.assert_array_equal(history.participants["large"].loss, large.history.loss)
    np.testing.assert_array_equal(
        history.participants["small"].loss, [*small.history.loss, np.nan, np.nan]
    )
    labels = [text.get_text() for text in history.plot().legends[0].get_texts()]
    assert labels == ["average", "large", "small"]


def test_a_killed_worker_and_ctrl_c_change_nothing_in_the_result(client, tmp_path):
    class Accidents(wb.Callback):
        def on_step(self, session, loss):
            if session.step_count == 2:
                held = [address for address, keys in client.has_what().items() if keys]
                assert len(held) == 2
                os.kill(client.run(os.getpid)[held[0]], signal.SIGKILL)
            if session.step_count == 7:
                os.kill(os.getpid(), signal.SIGINT)

    options = {"data": samples(80), "shards": 2, "local_steps": 2, "epochs": 3}
    calm, troubled, resumed = (wb.TrainingSession(network()) for _ in range(3))
    fit(client, calm, **options)
    options["checkpoint"] = tmp_path / "run.safetensors"
    with pytest.raises(KeyboardInterrupt):
        fit(client, troubled, callbacks=[Accidents()], **options)
    assert troubled.step_count == 7
    fit(client, resumed, resume=True, **options)
    assert state_of(resumed) == state_of(calm)


def test_what_a_callback_changes_reaches_the_participants(client):
    def meddle(session, metrics):
        name = next(iter(session.parameters))
        session.freeze(name)
        session.load_parameters({name: session.parameters[name].value * 2})
        session.learning_rate = 0.05

    shared, single = (wb.TrainingSession(small_classifier()) for _ in range(2))
    fit(client, shared, samples(), shards=1, epochs=3, callbacks=[meddle])
    single.fit(samples(), batch_size=8, epochs=3, callbacks=[meddle], progress=False)
    assert state_of(shared)["parameters"] == state_of(single)["parameters"]


def test_a_diverging_shard_is_named_and_the_round_is_not_taken(client):
    session = wb.TrainingSession(small_classifier(), loss="mse")
    shards = {"sound": (floats(8, 6), floats(8, 3)), "wild": (floats(8, 6), 1e30 * floats(8, 3))}
    before = state_of(session)
    with pytest.raises(wb.WorkbenchError, match="On shard 'wild'"):
        fit(client, session, shards=shards)
    assert state_of(session) == before


def test_shards_share_class_numbers_by_name(client):
    x = floats(8, 6)
    named = [wb.data.Dataset(x, list("abcabcab")), wb.data.Dataset(x, list("cccccccc"))]
    sessions = [wb.TrainingSession(small_classifier()) for _ in range(2)]
    fit(client, sessions[0], shards=named)
    fit(client, sessions[1], shards=[(x, named[0].y), (x, [2] * 8)])
    assert sessions[0].class_names == list("abc")
    assert state_of(sessions[0], schema=False) == state_of(sessions[1])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "Without data"),
        ({"data": samples(), "shards": [samples()]}, "not both"),
        ({"data": [{"input": floats(2, 6), "labels": [0, 1]}]}, "cannot be shared out"),
        ({"data": samples(2), "shards": 3}, "fewer shards"),
        ({"shards": {"a": samples(), "b": (floats(2, 6), [0, 7])}}, "Shard 'b'.*Label 7"),
        ({"data": samples(), "local_steps": 0}, "local_steps must"),
        ({"data": samples(), "workers": 2}, "Pass it or client"),
    ],
)
def test_bad_arguments_are_refused(client, options, words):
    with pytest.raises(wb.WorkbenchError, match=words):
        fit(client, wb.TrainingSession(small_classifier()), **options)


@given(st.lists(st.integers(1, 60), min_size=1, max_size=4), st.integers(1, 9), st.integers(1, 3))
def test_an_epoch_takes_every_sample_once(sizes, batch_size, accumulate):
    table = Timetable(sizes, batch_size, accumulate)
    for shard, size in enumerate(sizes):
        steps = [table.batches(shard, step) for step in range(table.steps)]
        assert [row for step in steps for batch in step for row in batch] == [*range(size)]
        assert max(map(len, steps)) <= accumulate
    assert all(table.step_after(table.samples_before(n)) == n for n in range(table.steps + 1))
