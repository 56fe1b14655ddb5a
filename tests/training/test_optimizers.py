"""Each optimizer against its published algorithm, in float64."""

import numpy as np
import pytest

import workbench as wb
from tests.support import small_batch, small_classifier


def sgd(o, w, g, state, t):
    g = g + o.weight_decay * w
    if o.momentum:
        state["b"] = g if t == 1 else o.momentum * state["b"] + (1 - o.dampening) * g
        g = g + o.momentum * state["b"] if o.nesterov else state["b"]
    return w - o.lr * g


def rmsprop(o, w, g, state, t):
    g = g + o.weight_decay * w
    state["v"] = o.alpha * state.get("v", 0) + (1 - o.alpha) * g * g
    state["m"] = o.alpha * state.get("m", 0) + (1 - o.alpha) * g
    step = g / (np.sqrt(state["v"] - o.centered * state["m"] ** 2) + o.eps)
    state["b"] = o.momentum * state.get("b", 0) + step
    return w - o.lr * state["b"]


def adagrad(o, w, g, state, t):
    g = g + o.weight_decay * w
    state["s"] = state.get("s", o.initial_accumulator_value) + g * g
    return w - o.lr / (1 + (t - 1) * o.lr_decay) * g / (np.sqrt(state["s"]) + o.eps)


def adam(o, w, g, state, t):
    decay = o.weight_decay * w
    w, g = (w - o.lr * decay, g) if isinstance(o, wb.AdamW) else (w, g + decay)
    beta1, beta2 = o.betas
    state["m"] = beta1 * state.get("m", 0) + (1 - beta1) * g
    state["v"] = beta2 * state.get("v", 0) + (1 - beta2) * g * g
    state["peak"] = np.maximum(state.get("peak", 0), state["v"])
    m, v = state["m"] / (1 - beta1**t), state["peak" if o.amsgrad else "v"] / (1 - beta2**t)
    return w - o.lr * m / (np.sqrt(v) + o.eps)


@pytest.mark.parametrize(
    ("optimizer", "algorithm"),
    [
        (wb.SGD(lr=0.1), sgd),
        (wb.SGD(lr=0.1, momentum=0.9, dampening=0.3, weight_decay=0.1), sgd),
        (wb.SGD(lr=0.1, momentum=0.8, nesterov=True), sgd),
        (wb.AdamW(lr=0.05), adam),
        (wb.AdamW(lr=0.02, betas=(0, 0.9), eps=0.01, weight_decay=0.5), adam),
        (wb.Adam(lr=0.05, betas=(0.5, 0.5), weight_decay=0.1, amsgrad=True), adam),
        (wb.RMSprop(), rmsprop),
        (wb.RMSprop(alpha=0.9, momentum=0.5, centered=True, weight_decay=0.1), rmsprop),
        (wb.Adagrad(), adagrad),
        (
            wb.Adagrad(lr=0.1, lr_decay=0.2, initial_accumulator_value=0.3, weight_decay=0.1),
            adagrad,
        ),
    ],
)
def test_twenty_steps_follow_the_algorithm(optimizer, algorithm):
    session = wb.TrainingSession(small_classifier(), optimizer=optimizer)
    weight, state = session.parameters["dense1.weight"], {}
    expected = weight.value.astype(np.float64)
    for t in range(1, 21):
        session.step(small_batch(seed=t))
        expected = algorithm(optimizer, expected, weight.grad.astype(np.float64), state, t)
    np.testing.assert_allclose(weight.value, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        (wb.SGD, {"lr": -1}, "lr must be"),
        (wb.SGD, {"nesterov": True}, "needs a momentum"),
        (wb.AdamW, {"lr": "1e-3"}, "lr must be"),
        (wb.AdamW, {"betas": (0.9, 1)}, "below 1"),
        (wb.AdamW, {"betas": 0.9}, "must be a pair"),
    ],
)
def test_senseless_settings_are_refused(kind, settings, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        kind(**settings)
