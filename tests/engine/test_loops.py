"""Loops stay rolled, forward and backward."""

import signal

import numpy as np
import pytest

import workbench as wb
from tests.engine.test_sizes import parsed
from tests.support import assert_close, eagerly, floats, ints, on_cpu
from workbench.backends.cpu.backend import CPU
from workbench.backends.cpu.runtime import threads
from workbench.backends.reference.backend import REFERENCE
from workbench.compiler.program import Program
from workbench.engine.function import Function
from workbench.engine.walk import walk
from workbench.errors import FeedError
from workbench.primitives import elementwise as ew
from workbench.primitives.differentiation import gradients, watch
from workbench.primitives.indexing import gather
from workbench.primitives.loops.rolled import scan

STEPS = {
    "plain": lambda a, b, x, w: ([ew.tanh(a @ w + x), b], [a * x]),
    "swapped": lambda a, b, x, w: ([b + x, a], [x]),
    "one value for both": lambda a, b, x, w: ([c := ew.tanh(a * b + x), c], [c, c]),
    "transposed": lambda a, b, x, w: ([a.T, ew.tanh(b @ w.T) * a], [b, w]),
    "from outside": lambda a, b, x, w: ([w, ew.tanh((a + b) @ (2 * w))], []),
    "with a step in NumPy": lambda a, b, x, w: ([ew.atan(a + x), b * 0.5 + a], [ew.atan(b)]),
}


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("backend", [CPU, REFERENCE])
@pytest.mark.parametrize("backwards", [False, True])
def test_a_rolled_loop_and_its_gradient_equal_the_unrolled(step, backend, backwards):
    def build(feeds):
        a, b, xs, w = given = list(map(watch, feeds.values()))
        last, stacks = scan(
            lambda old, new: STEPS[step](*old, *new, w),
            [a, b],
            [xs],
            xs.shape[0],
            backwards=backwards,
        )
        seeds = {y: ew.cos(y) for y in [last[1], *stacks]}
        return Program(dict(enumerate([*last, *stacks, *gradients(seeds, given)])))

    function = Function(build, backend)
    for rounds in (3, 70, 1, 2):
        shapes = (5, 5), (5, 5), (rounds, 5, 5), (5, 5)
        feeds = {str(i): floats(*shape, seed=i) / 4 for i, shape in enumerate(shapes)}
        assert_close(function(feeds), eagerly(build, feeds), 1e-4)


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("width", [5, 96])
def test_a_loop_inside_another_and_its_gradient_equal_the_unrolled(step, width):
    def build(feeds):
        def outer(old, new):
            def inner(states, elements):
                return STEPS[step](*states, *elements, w)

            last, stacks = scan(inner, old, new, new[0].shape[0], backwards=True)
            return last, [*stacks, last[0]]

        a, b, xs, w = given = list(map(watch, feeds.values()))
        last, stacks = scan(outer, [a, b], [xs], xs.shape[0])
        seeds = {y: ew.cos(y) for y in [last[1], *stacks]}
        return Program(dict(enumerate([*last, *stacks, *gradients(seeds, given)])))

    function, square = on_cpu(build), (width, width)
    for rounds in [(3, 2), (2, 5), (4, 3)]:
        shapes = square, square, (*rounds, *square), square
        feeds = {str(i): floats(*shape, seed=i) / width for i, shape in enumerate(shapes)}
        assert_close(function(feeds), eagerly(build, feeds), 1e-4)


def test_a_check_in_a_late_round_names_its_value_and_the_next_run_is_right():
    def build(feeds):
        def step(old, new):
            return [old[0] + gather(feeds["table"], new[0], 0)], []

        return Program({"y": scan(step, [feeds["table"]], [feeds["rows"]], 100)[0][0]})

    function, feeds = on_cpu(build), {"table": floats(3), "rows": np.zeros((100, 3), np.int64)}
    feeds["rows"][80, 1] = 9
    with pytest.raises(FeedError, match="Index 9 "):
        function(feeds)
    feeds["rows"][80, 1] = 2
    assert_close(function(feeds), eagerly(build, feeds))


GRU = "g (float[T,1,4] x) => (float[T,1,1,8] y) { y = GRU<hidden_size=8>(x, w, r) }"
SCAN = """g (float[T,1,4] x) => (float[T,1,4] y) { last, y = Scan<num_scan_inputs=1,
    body = b (float[1,4] s, float[1,4] e) => (float[1,4] n, float[1,4] o) {
        t = Add(s, e) n = Tanh(t) o = Neg(n) }>(start, x) }"""
LOOP = """g (float[T,1,4] x) => (float[T,1,4] y) { sizes = Shape(x) n = Gather(sizes, zero)
    last, y = Loop<
    body = b (int64 i, bool c, float[1,4] s) => (bool d, float[1,4] m, float[1,4] o) {
        d = Identity(c) e = Gather(x, i) t = Add(s, e) m = Tanh(t) o = Neg(m) }>(n, yes, start) }"""
WHILE = """g (float[T,1,4] x) => (float[T,1,4] y) { sizes = Shape(x) n = Gather(sizes, zero)
    count, last, same, y = Loop<body = b (int64 i, bool c, int64 k, float[1,4] s, float[4,4] v)
        => (bool d, int64 l, float[1,4] m, float[4,4] u, float[1,4] o) {
        l = Add(k, one) d = Less(l, n) u = Identity(v) e = Gather(x, k) p = MatMul(e, v)
        t = Add(s, p) m = Tanh(t) o = Neg(m) }>(, yes, zero, start, square) }"""


def looping(text):
    weights = {"w": floats(1, 24, 4), "r": floats(1, 24, 8) / 4, "start": floats(1, 4)}
    return parsed(
        text, zero=ints(0)[0], one=ints(1)[0], square=floats(4, 4), yes=np.array(True), **weights
    )


@pytest.mark.parametrize("text", [GRU, SCAN, LOOP, WHILE], ids=["GRU", "Scan", "for", "while"])
def test_the_plan_does_not_grow_with_the_length(text):
    model, session = wb.load(looping(text)), wb.TrainingSession(wb.load(looping(GRU)), loss="mse")
    short, long = (model.profile(floats(length, 1, 4)) for length in (100, 3000))
    assert "loop" in [row.step for row in long]
    assert len(long) < 12 > len(short)
    assert not long.numpy_steps
    x = floats(600, 1, 4)
    assert_close(
        model.run(x),
        eagerly(lambda feeds: Program(walk(model._graph, feeds, ["y"])), {"x": x}),
        1e-4,
    )
    assert len(session.profile({"x": x, "labels": floats(600, 1, 1, 8)})) < 60


def test_ctrl_c_ends_a_long_loop(monkeypatch):
    model, x, run, calls = wb.load(looping(GRU)), floats(100_000, 1, 4), threads.run, []

    def interrupted(*arguments):
        calls.append(run(*arguments))
        if len(calls) == 5:
            signal.raise_signal(signal.SIGINT)
        return calls[-1]

    expected = model.run(x)
    monkeypatch.setattr(threads, "run", interrupted)
    with pytest.raises(KeyboardInterrupt):
        model.run(x)
    np.testing.assert_equal(model.run(x), expected)
