"""The ways in which exporters spell attention out. An eager run takes each step as it stands."""

from functools import reduce

import numpy as np
import pytest

from tests.support import assert_close, assert_cpu_agrees, eagerly, floats, steps_of
from workbench.backends.cpu.backend import CPU
from workbench.compiler.program import Program
from workbench.engine.function import Function
from workbench.primitives import elementwise as ew
from workbench.primitives.attention.attend import MAX_HEAD_SIZE, Attend
from workbench.primitives.differentiation import gradients, watch
from workbench.primitives.loops.rolled import Final, loop_of, roll, rolling
from workbench.primitives.movement import broadcast_to, expand_dims, reshape, unstack
from workbench.primitives.softmax import softmax
from workbench.primitives.tensor import ShapeError, constant

LOWEST = float(np.finfo(np.float32).min)
Q, K, V = floats(2, 4, 5, 8), floats(2, 4, 7, 8), floats(2, 4, 7, 6)
MASK = floats(2, 1, 5, 7)
VISIBLE = constant(np.tri(5, 7, dtype=bool))
ONE_BLIND = constant(np.tri(5, 7, -1, dtype=bool))


def mixed(logits, v):
    return softmax(logits, -1) @ v


def guarded(weights):
    return ew.where(ew.logical_not(ew.equal(weights, weights)), 0, weights)


def merged(x):
    return reshape(x, (-1, *x.shape[-2:]))


def parted(x):
    return reshape(x, (2, 4, *x.shape[-2:]))


def repeated(x):
    spread = broadcast_to(expand_dims(x, [2]), (2, 2, 2, *x.shape[2:]))
    return reshape(spread, (2, 4, *x.shape[2:]))


SPELLINGS = {
    "plain": lambda q, k, v, m: mixed(q @ k.T, v),
    "divided": lambda q, k, v, m: mixed(q @ k.T / 3 + m, v),
    "reflected": lambda q, k, v, m: mixed(m + 0.3 * (q @ k.T), v),
    "both scaled": lambda q, k, v, m: mixed((q * 0.6) @ (k.T * 0.6) + m, v),
    "both divided": lambda q, k, v, m: mixed((q / 2) @ (k / 1.5).T + m, v),
    "scaled last": lambda q, k, v, m: mixed((q @ k.T + m) / -3, v),
    "two masks": lambda q, k, v, m: mixed(q @ k.T + m + constant(floats(7)), v),
    "where": lambda q, k, v, m: mixed(ew.where(VISIBLE, q @ k.T + m, -np.inf), v),
    "where first": lambda q, k, v, m: mixed(ew.where(ONE_BLIND, q @ k.T, LOWEST) + m, v),
    "small fill": lambda q, k, v, m: mixed(ew.where(VISIBLE, q @ k.T, m), v),
    "masked_fill": lambda q, k, v, m: mixed(
        ew.where(broadcast_to(m > 0, (2, 4, 5, 7)), -1e9, ew.where(VISIBLE, q @ k.T, -1e9)), v
    ),
    "guarded": lambda q, k, v, m: guarded(softmax(q @ k.T + m, -1)) @ v,
    "three axes": lambda q, k, v, m: parted(mixed(merged(q) @ merged(k).T, merged(v))),
    "masked in four axes": lambda q, k, v, m: parted(
        mixed(merged(parted(merged(q) @ merged(k).T) + m), merged(v))
    ),
}
GROUPED = {
    "repeated": lambda q, k, v, m: mixed(q @ repeated(k).T * 0.3 + m, repeated(v)),
    "transposed in three axes": lambda q, k, v, m: mixed(
        (q * 0.6) @ (parted(merged(repeated(k)).T) * 0.6) + m, repeated(v)
    ),
}


def with_gradients(spelling, trained):
    def function(*inputs):
        wrt = list(map(watch, inputs[:trained]))
        y = spelling(*wrt, *inputs[trained:])
        return [y, *gradients({y: constant(floats(*y.shape, seed=7))}, wrt)]

    return function


@pytest.mark.parametrize("spelling", SPELLINGS.values(), ids=SPELLINGS)
def test_it_is_fused_and_equal_in_both_directions(spelling):
    steps = steps_of(with_gradients(spelling, 3), Q, K, V, MASK)
    assert {"attention", "attention_back"} <= set(steps)
    assert not [step for step in steps if "softmax" in step or "matmul" in step]
    assert_cpu_agrees(with_gradients(spelling, 4), Q, K, V, MASK)


@pytest.mark.parametrize("spelling", GROUPED.values(), ids=GROUPED)
def test_shared_heads_are_not_repeated(spelling):
    arrays = Q, K[:, :2].copy(), V[:, :2].copy(), MASK
    assert steps_of(lambda *x: [spelling(*x)], *arrays) == ["attention"]
    assert_cpu_agrees(with_gradients(spelling, 4), *arrays)


@pytest.mark.parametrize("name", ["divided", "where", "where first", "guarded"])
@pytest.mark.parametrize("fill", [-np.inf, LOWEST, np.nan])
def test_rows_without_a_key_and_hidden_nan_give_what_the_steps_give(name, fill):
    k, mask = K.copy(), MASK.copy()
    k[1, :, -1], mask[0, :, 2] = np.nan, fill
    assert_cpu_agrees(SPELLINGS[name], Q, k, V, mask)


def test_a_guarded_row_without_a_key_has_no_gradient():
    mask = MASK.copy()
    mask[:, :, 2] = -np.inf
    function = with_gradients(Attend(1.0, safe=True), 4)
    y, by_query, *others = (x.numpy() for x in function(*map(constant, (Q, K, V, mask))))
    assert not y[:, :, 2].any()
    assert not by_query[:, :, 2].any()
    assert all(np.isfinite(grad).all() for grad in others)


UNFUSED = {
    "another axis": lambda q, k, v, m: softmax(q @ k.T, 2) @ v,
    "a factor for each key": lambda q, k, v, m: mixed(q @ k.T * m, v),
    "a reciprocal": lambda q, k, v, m: mixed(0.1 / (q @ k.T + 30), v),
    "a factor of zero": lambda q, k, v, m: mixed(q @ k.T * 0, v),
    "another guard": lambda q, k, v, m: ew.where(m > 0, 0, softmax(q @ k.T, -1)) @ v,
    "a mask that adds an axis": lambda q, k, v, m: mixed(q @ k.T + expand_dims(m, [1]), v),
    "watched weights": lambda q, k, v, m: watch(softmax(q @ k.T, -1)) @ v,
}


@pytest.mark.parametrize("spelling", UNFUSED.values(), ids=UNFUSED)
def test_what_only_resembles_it_is_left_alone(spelling):
    assert "attention" not in steps_of(lambda *x: [spelling(*x)], Q, K, V, MASK)


def test_heads_too_large_for_the_kernels_stay_spelled_out():
    x = floats(1, 2, 3, MAX_HEAD_SIZE + 1) / 8
    assert_cpu_agrees(SPELLINGS["plain"], x, x, x, MASK)


def test_weights_that_are_returned_and_inner_gradients_stay_right():
    def function(q, k, v):
        q = watch(q)
        weights = softmax(q @ k.T, -1)
        scores = watch(q @ k.T)
        seeds = {y: y for y in (weights, weights @ v, mixed(scores, v))}
        return [*seeds, *gradients(seeds, [q, scores])]

    assert_cpu_agrees(function, Q, K, V)


def test_the_gradient_has_a_gradient():
    def function(*inputs):
        wrt = list(map(watch, inputs))
        y = GROUPED["repeated"](*wrt)
        return gradients({grad: grad for grad in gradients({y: y}, wrt)}, wrt)

    assert_cpu_agrees(function, Q, K[:, :2].copy(), V[:, :2].copy(), MASK)


@pytest.mark.parametrize("spelling", [SPELLINGS["both scaled"], GROUPED["repeated"]])
def test_one_executable_serves_all_lengths(spelling):
    heads = 2 if spelling in GROUPED.values() else 4

    def build(feeds):
        wrt = [watch(feeds[name]) for name in "qkv"]
        y = spelling(*wrt, feeds["m"])
        return Program(dict(enumerate([y, *gradients({y: y}, wrt)])))

    length = (False, False, True, False)
    free = {"q": length, "k": length, "v": length, "m": (False, False, True, True)}
    function, executables = Function(build, CPU, free), set()
    for queries, keys in [(5, 7), (3, 130), (70, 9), (8, 4), (64, 65)]:
        k, v = (floats(2, heads, keys, 8, seed=seed) for seed in (1, 2))
        feeds = {"q": floats(2, 4, queries, 8), "k": k, "v": v, "m": floats(2, 1, queries, keys)}
        assert_close(function(feeds), eagerly(build, feeds))
        executables.add(function.executable(feeds))
    assert len(executables) == 1


def test_it_runs_and_differentiates_in_a_rolled_loop():
    def function(q, k, v):
        wrt = list(map(watch, (q, k, v)))

        def step(states, elements):
            return [mixed(states[0] @ wrt[1].T / 3, elements[0])], []

        if rolling.get():
            loop, _ = roll(step, wrt[:1], wrt[2:], 3, False)
            y = Final(loop_of(loop).body.states[0])(loop)
        else:
            y = reduce(lambda state, v: step([state], [v])[0][0], unstack(wrt[2], 0), wrt[0])
        return [y, *gradients({y: y}, wrt)]

    assert_cpu_agrees(function, Q, K, floats(3, *K.shape))


def test_numpy_evaluates_the_formula():
    weights = np.exp(0.3 * Q @ K.swapaxes(2, 3) + MASK)
    expected = weights / weights.sum(-1, keepdims=True) @ V
    assert_close(Attend(0.3)(*map(constant, (Q, K, V, MASK))).numpy(), expected)


@pytest.mark.parametrize(
    "arrays",
    [
        (Q, K[:, :3], V[:, :3]),
        (Q, K[:1], V[:1]),
        (Q, K[..., :7], V),
        (Q, K, V[:, :, :6]),
        (Q, K[:, :, :0], V[:, :, :0]),
        (Q, K, V, MASK[..., :6]),
        (Q, K, V, MASK > 0),
        (Q[0], K[0], V[0]),
    ],
)
def test_operands_that_do_not_fit_are_refused(arrays):
    with pytest.raises(ShapeError):
        Attend(1.0)(*map(constant, arrays))
