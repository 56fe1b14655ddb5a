"""No Loop or Scan is planned round by round, whatever its body does and however it ends."""

import signal
from itertools import count

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.support import (
    assert_close,
    assert_gradients_match_differences,
    eagerly,
    floats,
    run_onnxruntime,
)
from workbench.backends.cpu.backend import CPU
from workbench.backends.cpu.runtime import threads
from workbench.compiler.program import Program
from workbench.engine import cache
from workbench.engine.function import Function
from workbench.engine.walk import walk
from workbench.errors import FeedError
from workbench.operators.mode import Mode, current_mode
from workbench.primitives.differentiation import gradients, watch
from workbench.primitives.tensor import setting

STEP = "p = MatMul(h, w) q = Add(p, x) k = Tanh(q)"
HEAD = "b (int64 i, bool c, REAL[2,3] h) => (bool d, REAL[2,3] k)"


def while_loop(result, start, end):
    """Its clock advances by an amount that depends on the state."""
    return f"""{result}, time, all = Loop(, yes, {start}, nought) <body =
        b (int64 j, bool e, REAL[2,3] h, REAL t) => (bool f, REAL[2,3] k, REAL u, REAL[2,3] o) {{
            {STEP} m = ReduceMean<keepdims=0>(k) g = Exp(m) u = Add(t, g) f = Less(u, {end})
            o = Neg(k) }}>"""


# Each gives `y`, and takes about `n` rounds.
ROLLED = {
    "while": f"""end = Cast<to=TYPE>(n) {while_loop("last", "x", "end")}
        s = ReduceMean<axes=[0], keepdims=0>(all) y = Add(s, last)""",
    "while with a limit": f"""y = Loop(n, yes, x) <body = {HEAD} {{
        {STEP} m = ReduceMax<keepdims=0>(k) d = Less(m, two) }}>""",
    "nested": f"""y = Loop(n, , x) <body = a (int64 j, bool e, REAL[2,3] r) => (bool e, REAL[2,3] s)
        {{ z = Loop(three, , r) <body = {HEAD} {{ d = Identity(c) {STEP} }}> s = Mul(z, x) }}>""",
    "nested, with stacks": f"""last, rows = Loop(three, , x) <body =
        a (int64 j, bool e, REAL[2,3] r) => (bool e, REAL[2,3] s, REAL[?,2,3] os) {{
            s, os = Loop(n, , r) <body = b (int64 i, bool c, REAL[2,3] h)
                => (bool c, REAL[2,3] k, REAL[2,3] o) {{ {STEP} o = Atan(q) }}> }}>
        y = ReduceMean<axes=[0, 1], keepdims=0>(rows)""",
    "three deep": f"""y = Loop(n, , x) <body = a (int64 j, bool e, REAL[2,3] r) =>
        (bool e, REAL[2,3] s) {{ s, rows = Scan(r, table) <num_scan_inputs = 1, body =
            m (REAL[2,3] u, REAL[3] row) => (REAL[2,3] v, REAL[3] row) {{ z = Add(u, row)
                v = Loop(three, , z) <body = {HEAD} {{ d = Identity(c) {STEP} }}> }}> }}>""",
    "checked": f"""y = Loop(n, , x) <body = b (int64 i, bool c, REAL[2,3] r) =>
        (bool c, REAL[2,3] k) {{ at = ArgMax<axis=1, keepdims=0>(r)
            row = Gather(w, at) h = Add(r, row) {STEP} }}>""",
    "appending": f"""none = SequenceEmpty<dtype=TYPE>() columns = SplitToSequence<keepdims=0>(table)
        last, list = Loop(n, , x, none) <body = b (int64 i, bool c, REAL[2,3] r, seq(REAL[2,3]) l)
            => (bool c, REAL[2,3] k, seq(REAL[2,3]) m) {{ at = Mod(i, three)
            row = SequenceAt(columns, at) h = Add(r, row) {STEP} m = SequenceInsert(l, k) }}>
        all = ConcatFromSequence<axis=1>(list) z = Transpose(all) y = MatMul(all, z)""",
}
ROUND_BY_ROUND = {
    "growing": f"""all = Loop(n, , x) <body = b (int64 i, bool c, REAL[?,3] r) =>
        (bool c, REAL[?,3] s) {{ h = ReduceMean<axes=[0]>(r) {STEP} s = Concat<axis=0>(r, k) }}>
        z = Transpose(all) y = MatMul(z, all)""",
    "branching": f"""y = Loop(n, , x) <body = b (int64 i, bool c, REAL[2,3] h) =>
        (bool c, REAL[2,3] s) {{ {STEP} m = ReduceMean<keepdims=0>(h) up = Greater(m, nought)
            s = If(up) <then_branch = t () => (REAL[2,3] u) {{ u = Neg(k) }},
                        else_branch = e () => (REAL[2,3] v) {{ v = Abs(k) }}> }}>""",
    "sliced by its counter": f"""all = Concat<axis=0>(x, x, x) first = Unsqueeze(three, axes)
        y = Loop(n, , x) <body = b (int64 i, bool c, REAL[2,3] r) => (bool c, REAL[2,3] k) {{
            j = Mod(i, three) at = Unsqueeze(j, axes) stop = Add(at, first)
            part = Slice(all, at, stop) row = ReduceMean<axes=[0]>(part)
            h = Add(r, row) {STEP} }}>""",
    "a while inside": f"""y = Loop(n, , x) <body = a (int64 i, bool c, REAL[2,3] r) =>
        (bool c, REAL[2,3] z) {{ {while_loop("s", "r", "two")} z = Sin(s) }}>""",
}
LOOPS = ROLLED | ROUND_BY_ROUND


def graph(body, dtype=np.float32, *, weight=None, **constants):
    real = np.dtype(dtype).type
    spelled, code = ("float", "1") if real is np.float32 else ("double", "11")
    inputs = "REAL[2,3] x, int64 n" + ", REAL[3,3] w" * (weight is None)
    text = f'<ir_version: 10, opset_import: ["": 17]> g ({inputs}) => (REAL[?,?] y) {{ {body} }}'
    proto = onnx.parser.parse_model(text.replace("REAL", spelled).replace("TYPE", code))
    constants |= {"yes": True, "three": 3, "axes": [0], "nought": real(0), "two": real(2)}
    constants |= {"table": real(floats(4, 3, seed=2))} | ({} if weight is None else {"w": weight})
    for name, value in constants.items():
        proto.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    return proto


W = floats(3, 3, seed=1) / 4


def feeds_for(rounds, dtype=np.float32):
    return {"x": floats(2, 3).astype(dtype), "n": np.array(rounds), "w": W.astype(dtype)}


@pytest.fixture
def compilations(monkeypatch):
    made, compile_ = [], cache.compile_call
    monkeypatch.setattr(cache, "compile_call", lambda *given: made.append(1) or compile_(*given))
    return made


@pytest.mark.parametrize("name", LOOPS)
@pytest.mark.parametrize("engine", ["auto", "reference"])
def test_a_loop_agrees_with_onnxruntime(name, engine):
    model = wb.load(proto := graph(LOOPS[name]), engine=engine)
    for rounds in (5, 1, 70, 2, 600 if engine == "auto" else 9):
        feeds = feeds_for(rounds)
        assert_close(model.run(feeds), run_onnxruntime(proto, feeds), 1e-4)


@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_has_the_gradient_of_finite_differences(name):
    assert_gradients_match_differences(graph(LOOPS[name], np.float64), feeds_for(4, np.float64))


@pytest.mark.parametrize("name", LOOPS)
def test_the_kernels_give_the_gradient_of_the_unrolled_loop(name):
    model, exact = wb.load(graph(LOOPS[name])), wb.load(graph(LOOPS[name], np.float64))
    for rounds in (4, 70, 1):
        seed = floats(*model.run(feeds := feeds_for(rounds))["y"].shape, seed=3)

        def build(given, seed=seed):
            values = walk(exact._graph, given, ["y"], watched=["x", "w"])
            seeds = {values["y"]: wb.ops.constant(seed.astype(np.float64))}
            return Program(
                dict(zip("xw", gradients(seeds, [values[n] for n in "xw"]), strict=True))
            )

        expected = eagerly(build, feeds_for(rounds, np.float64))
        found = model.gradients(feeds, seed, wrt=["x", "w"])
        assert_close(found, {n: x.astype(np.float32) for n, x in expected.items()}, 1e-4)


@pytest.mark.parametrize("name", LOOPS)
def test_more_rounds_compile_nothing_more(name, compilations):
    model = wb.load(graph(LOOPS[name], weight=W))
    session = wb.TrainingSession(model, loss=lambda y, _: y * y, trainable="w")

    def use(rounds):
        feeds = {"x": floats(2, 3), "n": np.array(rounds)}
        model.run(feeds)
        session.step({**feeds, "labels": np.zeros(1)})

    base = 500 if name in ROLLED else 40
    for more in (30, 40, 51):
        use(base + more)
    assert len(compilations) < 60
    compilations.clear()
    use(base + 35)
    use(base + 60)
    assert not compilations
    assert not np.array_equal(session.parameters["w"], W)


@pytest.mark.parametrize("name", ROLLED)
def test_a_rolled_loop_has_a_short_plan_both_ways(name):
    model = wb.load(graph(ROLLED[name], weight=W))
    session = wb.TrainingSession(model, loss=lambda y, _: y * y, trainable="w")
    feeds = {"x": floats(2, 3), "n": np.array(600)}
    for rows in (model.profile(feeds), session.profile({**feeds, "labels": np.zeros(1)})):
        assert "loop" in [row.step for row in rows]
        assert "eager" not in [row.step for row in rows]
        assert len(rows) < 50


def test_a_check_in_an_inner_loop_names_its_value():
    model = wb.load(
        graph("""y = Loop(n, , x) <body = a (int64 j, bool e, REAL[2,3] r) =>
        (bool e, REAL[2,3] s) {
        s = Loop(three, , r) <body = b (int64 i, bool c, REAL[2,3] h) => (bool c, REAL[2,3] k) {
            at = Mul(i, j) row = Gather(table, at) k = Add(h, row) }> }>""")
    )
    with pytest.raises(FeedError, match="Index 4 "):
        model.run(feeds_for(3))
    expected = floats(2, 3) + floats(4, 3, seed=2)[[0, 0, 0, 0, 1, 2]].sum(0)
    assert_close(model.run(feeds_for(2))["y"], expected)


NOISY = """a = Dropout(h, half, yes) b = RandomUniformLike<seed=1.0>(h) v = Add(a, b)
    u, mean2, var2 = BatchNormalization<training_mode=1>(v, ones, ones, mean, var)
    k = MatMul(u, w)"""
IMPURE = {
    "for": f"y = Loop(n, , x) <body = {HEAD} {{ d = Identity(c) {NOISY} }}>",
    "nested": f"""y = Loop(n, , x) <body = a (int64 j, bool e, REAL[2,3] r) => (bool e, REAL[2,3] s)
        {{ s = Loop(three, , r) <body = {HEAD} {{ d = Identity(c) {NOISY} }}> }}>""",
    "while": f"""y = Loop(n, yes, x) <body = {HEAD} {{
        {NOISY} m = ReduceMax<keepdims=0>(b) d = Greater(m, half) }}>""",
    "growing": f"y = Loop(n, , x) <body = b (int64 i, bool c, REAL[?,3] h) => (bool c, REAL[?,3] s)"
    f"{{ {NOISY} s = Concat<axis=0>(k, x) }}>",
}


@pytest.mark.parametrize("name", IMPURE)
@pytest.mark.parametrize("trains", [True, False])
def test_random_numbers_and_statistics_are_those_of_the_unrolled_loop(name, trains):
    model = wb.load(
        graph(
            IMPURE[name], np.float64, half=0.5, **dict.fromkeys(["ones", "mean", "var"], np.ones(3))
        )
    )

    def build(given):
        mode = Mode(random_key=given.pop("key"))
        mode = mode if trains else Mode()
        given["w"] = watch(given["w"])
        with setting(current_mode, mode):
            y = walk(model._graph, given, ["y"])["y"]
        moved = {n: mode.statistics[given[n]] for n in ("mean", "var") if trains}
        return Program({"y": y, "w": gradients({y: y}, [given["w"]])[0], **moved})

    function = Function(build, CPU)
    for rounds in (6, 1, 9):
        feeds = feeds_for(rounds, np.float64) | {"mean": np.zeros(3), "var": np.ones(3)}
        feeds["key"] = np.array(rounds, np.int32)
        assert_close(function(feeds), eagerly(build, feeds), 1e-7)
        assert (function.executable(feeds) is None) == (name == "growing" and rounds > 1)


def test_a_loop_that_ends_by_chance_collects_the_draws_that_ended_it():
    model = wb.load(
        graph(
            """y = Loop(, yes) <body = b (int64 i, bool c) => (bool d, float[1] o) {
            o = RandomUniform<shape=[1]>() d = Less(o, most) }>""",
            most=np.float32(0.9),
        )
    )
    runs = [model.run(feeds_for(0))["y"].ravel() for _ in range(30)]
    assert all((draws[:-1] < 0.9).all() and draws[-1] >= 0.9 for draws in runs)
    assert len(set(map(len, runs))) > 1


@pytest.mark.parametrize("name", ["while", "nested", "growing", "a while inside"])
@pytest.mark.parametrize("trains", [False, True])
def test_ctrl_c_ends_a_loop_that_would_never_end(name, trains, monkeypatch):
    def interrupted(*arguments):
        if next(calls) == 200:
            signal.raise_signal(signal.SIGINT)
        return run(*arguments)

    model, run, calls = wb.load(graph(LOOPS[name], weight=W)), threads.run, count()
    session = wb.TrainingSession(model, loss=lambda y, _: y * y, trainable="w")
    endless, short = ({"x": floats(2, 3), "n": np.array(n)} for n in (2**62, 3))
    expected = model.run(short)
    monkeypatch.setattr(threads, "run", interrupted)
    with pytest.raises(KeyboardInterrupt):
        session.step({**endless, "labels": np.zeros(1)}) if trains else model.run(endless)
    assert session.step_count == 0
    assert_close(session.predict(short), expected)


def test_a_count_that_depends_on_chance_is_that_of_the_draws_that_are_used():
    model = wb.load(
        graph(
            """r = RandomUniformLike(x) d = Add(r, r) keep = Greater(d, unit) at = NonZero(keep)
        rows = Transpose(at) kept = GatherND(x, rows) y = ReduceSum(kept)""",
            unit=np.float32(1),
        )
    )
    grads = [model.gradients(feeds_for(0), np.ones(1), wrt="x")["x"] for _ in range(20)]
    assert set(np.ravel(grads)) == {0, 1}


def test_a_deep_nest_is_traced_once(monkeypatch):
    monkeypatch.setitem(wb.operators.registry.OPERATORS, ("", "Counted"), {})
    wb.register_operator("Counted")(lambda x: calls.append(x) or x + 1)
    calls, body = [], "y0 = Counted(x0)"
    for i in range(12):
        body = f"""y{i + 1} = Loop(twice, , x{i + 1}) <body = b (int64 i{i}, bool c{i},
            float[2,3] x{i}) => (bool c{i}, float[2,3] y{i}) {{ {body} }}>"""
    model = wb.load(graph(f"x12 = Identity(x) {body} y = Identity(y12)", twice=2))
    assert_close(model.run(feeds_for(0))["y"], floats(2, 3) + 2**12, 1e-4)
    assert len(calls) == 1


def test_creating_a_session_does_not_walk_the_rounds(monkeypatch):
    monkeypatch.setitem(wb.operators.registry.OPERATORS, ("", "Counted"), {})
    wb.register_operator("Counted")(lambda x: calls.append(x) or x)
    calls, body = [], f"y = Loop(many, , x) <body = {HEAD} {{ d = Counted(c) {STEP} }}>"
    proto = graph(body, weight=W, many=1000)
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    del proto.graph.input[1]
    wb.TrainingSession(wb.load(proto), loss="mse", trainable="w")
    assert 0 < len(calls) < 5
