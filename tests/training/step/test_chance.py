"""Random operators, and steps that pass some of the model by."""

import numpy as np
import pytest

import workbench as wb
from tests.support import assert_close, floats, parse, state_of
from workbench.compat import onnx_backend, onnxruntime

X = floats(16, 3)
BATCH = {"x": X, "labels": X}


def sampler(seed=""):
    body = f"m = MatMul(x, w) e = RandomNormalLike{seed}(m) y = Add(m, e)"
    return wb.load(parse(f"(float[N, 3] x) => (float[N, 3] y) {{ {body} }}", w=floats(3, 3)))


@pytest.mark.parametrize("seed", ["", "<seed = 1.0>"])
def test_noise_is_fresh_at_each_step_and_comes_from_the_sessions_seed(seed):
    def losses(session_seed):
        session = wb.TrainingSession(
            sampler(seed), loss="mse", optimizer=wb.SGD(lr=0), seed=session_seed
        )
        assert all(row.native for row in session.profile(BATCH))
        return [session.step(BATCH) for _ in range(3)]

    assert losses(0) == losses(0)
    assert len({*losses(0), *losses(1)}) == 6


def test_a_model_that_samples_resumes_bit_for_bit(tmp_path):
    whole, first, second = (wb.TrainingSession(sampler(), loss="mse") for _ in range(3))
    options = {"batch_size": 4, "validation": BATCH, "progress": False}
    whole.fit(BATCH, epochs=4, **options)
    first.fit(BATCH, epochs=2, checkpoint=tmp_path / "run", **options)
    second.fit(BATCH, epochs=4, checkpoint=tmp_path / "run", resume=True, **options)
    assert state_of(second) == state_of(whole)
    assert_close(second.predict(X), whole.predict(X), 0)


@pytest.mark.parametrize("seed", ["", ", seed = 1.0"])
def test_each_round_of_a_loop_draws_afresh(seed):
    body = f"""(int64 i, bool go) => (bool on, float[4] e) {{
        on = Identity(go) e = RandomUniform<shape = [4]{seed}>() }}"""
    text = f"""(float[3, 4] x) => (float[3, 4] y) {{
        d = Loop(n, "") <body = b {body}> s = Mul(x, w) y = Add(s, d) }}"""
    model, zeros = wb.load(parse(text, n=np.array(3), w=floats(4))), np.zeros((3, 4))
    session = wb.TrainingSession(model, loss=lambda y, _: y)
    session.train_step({"x": zeros + 1, "labels": zeros})
    for draws in (model.run(zeros)["y"], session.predict(zeros)["y"]):
        assert len(np.unique(draws)) == 12


@pytest.mark.parametrize("training", [True, False])
def test_the_runtimes_interfaces_obey_dropouts_training_mode(training):
    text = "(float[N] x) => (float[N] y) { y = Dropout(x, ratio, on) }"
    proto, x = parse(text, ratio=np.float32(0.25), on=np.array(training)), np.ones(4000, "f")
    session, backend = (
        onnxruntime.InferenceSession(proto.SerializeToString()),
        onnx_backend.prepare(proto),
    )
    for run in (lambda: session.run(None, {"x": x})[0], lambda: backend.run([x])[0]):
        assert np.mean(run() == 0) == pytest.approx(0.25 * training, abs=0.04)
        assert run().mean() == pytest.approx(1, abs=0.06)
        assert np.array_equal(run(), run()) != training


def test_a_batch_of_one_leaves_the_running_statistics_and_is_scaled_by_them():
    model = wb.nn.sequential((3,), [wb.nn.BatchNorm(), wb.nn.Dense(3)])
    session = wb.TrainingSession(model, loss="mse", optimizer=wb.SGD(lr=0))
    session.step({"input": X, "labels": X})
    before, one = session.get_parameters(), {"input": X[:1], "labels": X[:1]}
    assert session.step(one) == pytest.approx(session.eval_step(one)["loss"])
    assert_close(session.get_parameters(), before, 0)


@pytest.mark.parametrize("way", ["step", "parts", "accumulate"])
def test_a_branch_that_a_step_did_not_take_neither_decays_nor_counts_it(way):
    text = """(float[N, 3] x, bool flag) => (float[N, 3] y) { t = Transpose(b) y = If(flag) <
        then_branch = p () => (float[N, 3] p) { p = MatMul(x, a) },
        else_branch = q () => (float[N, 3] q) { q = MatMul(x, t) }> }"""
    model = wb.load(parse(text, a=floats(3, 3), b=floats(3, 3, seed=1)))

    def trained(flags):
        session = wb.TrainingSession(model, loss="mse", accumulate=2 if way == "accumulate" else 1)
        for feeds in ({**BATCH, "flag": np.array(flag)} for flag in flags):
            if way == "parts":
                session.reset_grad()
                session.train_step(feeds)
                session.optimizer_step()
            else:
                session.step(feeds)
        return session.get_parameters()

    mixed, alone = trained([False] * 2 + [True] * 4 + [False] * 2), trained([False] * 4)
    assert_close(mixed["b"], alone["b"], 0)
    assert_close(alone["a"], model.parameters["a"].value, 0)
    assert (mixed["a"] != alone["a"]).all()
