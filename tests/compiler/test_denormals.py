"""The executable treats denormals as zero, unless the graph relies on one."""

import numpy as np
import pytest

import workbench as wb
from tests.support import floats, make_proto, node

EPS = np.float32(1e-40)
LOG_EPS = np.log(np.float64(EPS))
X = np.array([[0, 0.5, 0, 2]] * 2, np.float32)
LOG = [node("Add", ["x", "eps"], ["h"]), node("Log", ["h"], ["y"])]


def model_of(nodes, tensors, x=X, outputs=("y",), **options):
    return wb.load(make_proto(nodes, {"x": x}, outputs, tensors, free=1), **options)


@pytest.mark.parametrize("eps", [EPS, np.full(4, EPS), np.array([EPS, 1e-3, 3 * EPS, 0], "f")])
@pytest.mark.parametrize(("guard", "guarded"), [("Add", np.add), ("Max", np.maximum)])
@pytest.mark.parametrize(
    ("last", "exact"),
    [
        (node("Log", ["h"], ["y"]), np.log),
        (node("Sqrt", ["h"], ["y"]), np.sqrt),
        (node("Div", ["x", "h"], ["y"]), lambda h: X / h),
        (node("Pow", ["h", "tenth"], ["y"]), lambda h: h**0.1),
    ],
    ids=["log", "sqrt", "divide", "power"],
)
def test_a_denormal_constant_keeps_an_operand_from_zero(eps, guard, guarded, last, exact):
    model = model_of([node(guard, ["x", "eps"], ["h"]), last], {"eps": eps, "tenth": X[0, 1] / 5})
    np.testing.assert_allclose(model.run(X)["y"], exact(guarded(X.astype("d"), eps)), rtol=1e-6)


@pytest.mark.parametrize(
    ("nodes", "tensors", "expected"),
    [
        ([node("Clip", ["x", "eps"], ["h"]), LOG[1]], {"eps": EPS}, LOG_EPS),
        ([node("Mul", ["a", "a"], ["eps"]), *LOG], {"a": np.float32(1e-20)}, LOG_EPS),
        ([LOG[0], node("Mul", ["h", "a"], ["y"])], {"eps": EPS, "a": np.float32(1e30)}, EPS * 1e30),
        ([node("LpNormalization", ["x"], ["n"]), node("Sub", ["n", "eps"], ["h"]),
          node("Sign", ["h"], ["y"])], {"eps": EPS}, -1),
    ],
    ids=["clip", "folded", "scaled", "sign"],
)  # fmt: skip
def test_one_denormal_number_counts_wherever_it_is_used(nodes, tensors, expected):
    assert model_of(nodes, tensors).run(X)["y"][0, 0] == pytest.approx(expected, rel=1e-6, abs=0)


def test_an_epsilon_attribute_may_be_denormal():
    nodes = [node("LayerNormalization", ["x", "scale"], ["y"], epsilon=1e-40)]
    y = model_of(nodes, {"scale": floats(4)}).run(np.ones_like(X))["y"]
    assert y.tolist() == np.zeros_like(X).tolist()


def test_a_denormal_is_handed_from_one_stage_to_the_next():
    stop = [node("NonZero", ["x"], ["places"]), node("Size", ["places"], ["count"])]
    model = model_of([LOG[0], *stop, LOG[1]], {"eps": EPS}, outputs=["y", ("count", np.int64)])
    assert model.run(X)["y"][0, 0] == pytest.approx(LOG_EPS)


def test_gradients_see_the_constant():
    entropy = [LOG[0], node("Log", ["h"], ["log"]), node("Mul", ["x", "log"], ["y"])]
    grad = model_of(entropy, {"eps": EPS}).gradients(X, np.ones_like(X))["x"]
    np.testing.assert_allclose(grad[0], [LOG_EPS, np.log(0.5) + 1, LOG_EPS, np.log(2) + 1], 1e-6)


@pytest.mark.parametrize("eps", [EPS, np.full(4, EPS)], ids=["constant", "frozen parameter"])
def test_training_sees_the_constant(eps):
    nodes = [LOG[0], node("Log", ["h"], ["log"]), node("MatMul", ["log", "w"], ["y"])]
    w = floats(4, 1) / 100
    model = model_of(nodes, {"eps": eps, "w": w})
    session = wb.TrainingSession(model, loss="mse", optimizer=wb.SGD(lr=1e-5), trainable="w")
    features = np.log(X.astype("d") + EPS)
    loss = session.step({"x": X, "labels": np.zeros((2, 1), "f")})
    assert loss == pytest.approx(((features @ w) ** 2).mean(), rel=1e-5)
    moved = w - 1e-5 * features.T @ (features @ w)
    np.testing.assert_allclose(session.parameters["w"].value, moved, rtol=1e-4)


def test_workers_follow_each_executables_mode(threads):
    threads(3)
    x = np.zeros((2048, 1024), np.float32)
    keeping = model_of(LOG, {"eps": EPS}, x)
    flushing = model_of([node("Mul", ["x", "x"], ["y"])], {}, x)
    tiny = x + np.float32(1e-20)
    for _ in range(20):
        y = keeping.run(x)["y"]
        assert y.min() == y.max() == pytest.approx(LOG_EPS)
        assert not flushing.run(tiny)["y"].any()


def test_weights_and_variances_that_have_decayed_leave_the_flushing_on():
    def decayed(values):
        values.flat[::2] = EPS
        return values

    tensors = {
        "w": decayed(floats(4, 4)),
        "bias": EPS * np.array([1, -2, 3, 5], "f"),
        "scale": decayed(floats(4)),
        "mean": decayed(floats(4, seed=1)),
        "variance": decayed(floats(4, low=1, high=2)),
    }
    nodes = [
        node("Gemm", ["x", "w", "bias"], ["h"]),
        node("BatchNormalization", ["h", "scale", "bias", "mean", "variance"], ["n"]),
        node("Mul", ["x", "x"], ["square"]),
        node("Concat", ["n", "square"], ["y"], axis=1),
    ]
    x = np.full((2, 4), 1e-20, np.float32)
    assert model_of(nodes, tensors, engine="reference").run(x)["y"][:, 4:].all()
    model = model_of(nodes, tensors)
    assert not model.run(x)["y"][:, 4:].any()
    assert not wb.TrainingSession(model).predict(x)["y"][:, 4:].any()
