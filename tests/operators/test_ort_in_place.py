"""The operators that overwrite their inputs in ONNX Runtime, and here record what they would."""

import numpy as np
import pytest

from tests.support import assert_close, floats, ints, on_cpu
from workbench.compiler.program import Program
from workbench.operators.mode import Mode, current_mode
from workbench.operators.ort.in_place import accumulate, adamw, clip_grad_norm, sgd
from workbench.operators.ort.normalization import batch_norm_internal
from workbench.primitives.tensor import ShapeError, constant, setting

W, G, M = floats(3, 2, 5)
V, RATE = floats(2, 5, low=0, high=1), np.float32([0.1])


def overwritten(apply, **feeds):
    """The new value of each feed that `apply` overwrites, computed by a native executable."""

    def build(tensors):
        with setting(current_mode, mode := Mode()):
            apply(**tensors)
        return Program({k: mode.statistics[x] for k, x in tensors.items() if x in mode.statistics})

    function = on_cpu(build)
    assert all(stretch.native for stretch in function.executable(feeds).stretches)
    return function(feeds)


@pytest.mark.parametrize("reset", [False, True])
def test_the_accumulator_adds_unless_it_is_told_to_reset(reset):
    results = overwritten(accumulate, buffer=W, value=G, reset=np.array([reset]))
    assert_close(results, {"buffer": G if reset else W + G})


def test_a_constant_reset_leaves_the_gradient_itself_in_the_buffer():
    value = constant(G)
    assert accumulate(constant(W), value, constant([True]))[1] is value


def test_accumulating_twice_adds_twice():
    results = overwritten(lambda w, g: (accumulate(w, g), accumulate(w, g)), w=W, g=G)
    assert_close(results, {"w": W + 2 * G})


def test_a_gradient_of_another_shape_is_not_broadcast():
    with pytest.raises(ShapeError):
        accumulate(constant(W), constant(G[0]))
    with pytest.raises(ShapeError):
        sgd(constant(RATE), [constant(W)], [constant(G[0])])


def test_batch_normalization_moves_its_running_statistics_by_the_biased_variance():
    def apply(x, mean, variance):
        batch_norm_internal(x, constant(G[0]), constant(G[1]), mean, variance, momentum=0.75)

    expected = {"mean": 0.75 * M[0] + 0.25 * W.mean(0), "variance": 0.75 * V[0] + 0.25 * W.var(0)}
    assert_close(overwritten(apply, x=W, mean=M[0], variance=V[0]), expected)


@pytest.mark.parametrize("max_norm", [0.5, 100.0])
def test_gradients_are_clipped_together_before_the_optimizer_reads_them(max_norm):
    def apply(rate, w, g, other):
        clip_grad_norm([g, other], max_norm=max_norm)
        sgd(rate, [w], [g])

    factor = min(1, max_norm / float(np.linalg.norm([G, M])))
    expected = {"w": W - RATE * factor * G, "g": factor * G, "other": factor * M}
    assert_close(overwritten(apply, rate=RATE, w=W, g=G, other=M), expected)


@pytest.mark.parametrize("step", [1, 7, 10**6])
@pytest.mark.parametrize(("adam_mode", "correct_bias"), [(0, 1), (1, 1), (1, 0)])
def test_adamw_follows_the_rule_of_its_mode(step, adam_mode, correct_bias):
    def apply(rate, step, w, g, m, v):
        rule = {"adam_mode": adam_mode, "correct_bias": correct_bias}
        adamw(rate, step, [w], [g], [m], [v], epsilon=0.1, weight_decay=0.5, **rule)

    m, v = 0.9 * M + 0.1 * G, 0.999 * V + 0.001 * G * G
    first, second = (1 - correct_bias * beta**step for beta in (0.9, 0.999))
    if adam_mode:
        w = (W - RATE * second**0.5 / first * m / (np.sqrt(v) + 0.1)) * (1 - RATE * 0.5)
    else:
        w = W * (1 - RATE * 0.5) - RATE * m / first / (np.sqrt(v / second) + 0.1)
    results = overwritten(apply, rate=RATE, step=ints(step), w=W, g=G, m=M, v=V)
    assert_close(results, {"w": w, "m": m, "v": v}, 1e-6)


def test_an_optimizer_that_is_told_not_to_update_changes_nothing():
    def apply(go, w, g, m, v):
        adamw(constant(RATE), constant([1]), [w], [g], [m], [v], go)
        sgd(constant(RATE), [w], [g], go)

    results = overwritten(apply, go=np.array(False), w=W, g=G, m=M, v=V)
    assert_close(results, {"w": W, "m": M, "v": V}, 0)


def test_pytorchs_rule_cannot_go_without_the_bias_correction():
    with pytest.raises(NotImplementedError):
        adamw(constant(RATE), constant([1]), [], [], [], [], correct_bias=0)
