"""Graphs that are more than a list of nodes: stages, subgraphs, functions and users' operators."""

import sys

import numpy as np
import onnx
import onnx.parser
import pytest

import workbench as wb
from tests.support import (
    assert_close,
    assert_gradients_match_differences,
    floats,
    ints,
    make_proto,
    node,
    run_onnxruntime,
)
from workbench.operators import registry

X = floats(4, 6)


def parsed(text, dtype="float"):
    header = '<ir_version: 10, opset_import: ["": 21, "local": 1]>'
    return onnx.parser.parse_model(header + text.replace("REAL", dtype))


BRANCHES = """
g (REAL[4,6] x, bool c) => (REAL[4,6] y) {
    h = Tanh(x)
    y = If(c) <then_branch = a () => (REAL[4,6] r) { r = Mul(h, x) },
               else_branch = b () => (REAL[4,6] s) { s = Exp(h) }>
}"""
LOOP = """
g (REAL[4,6] x, int64 n) => (REAL[4,6] y, REAL[?] sums) {
    start = Neg(x)
    y, sums = Loop(n, "", start) <body = b (int64 i, bool c, REAL[4,6] h) =>
                                          (bool d, REAL[4,6] k, REAL s) {
        d = Identity(c)
        m = Mul(h, x)
        k = Tanh(m)
        s = ReduceSum<keepdims = 0>(k)
    }>
}"""
SCAN = """
g (REAL[4,6] x, REAL[4] h0) => (REAL[4] last, REAL[4,6] all) {
    last, all = Scan(h0, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_output_axes = [1],
        scan_input_directions = [1], body = b (REAL[4] h, REAL[4] e) => (REAL[4] k, REAL[4] o) {
            a = Add(h, e)
            k = Tanh(a)
            o = Mul(k, h)
        }>
}"""
FUNCTIONS = """
g (REAL[4,6] x) => (REAL[4,6] y) {
    h = local.twice<slope = 0.5>(x)
    y = local.twice(h)
}
<domain: "local", opset_import: ["": 21, "local": 1]>
twice <slope: float = 0.25> (a) => (c) {
    b = local.leak<alpha: float = @slope>(a)
    c = Add(b, b)
}
<domain: "local", opset_import: ["": 21]>
leak <alpha> (a) => (b) { b = LeakyRelu<alpha: float = @alpha>(a) }"""

NESTED = {
    "then": (BRANCHES, {"x": X, "c": np.array(True)}),
    "else": (BRANCHES, {"x": X, "c": np.array(False)}),
    "loop": (LOOP, {"x": X, "n": np.array(3)}),
    "scan": (SCAN, {"x": X, "h0": floats(4)}),
    "functions": (FUNCTIONS, {"x": X}),
}
each_nested = pytest.mark.parametrize(("text", "feeds"), NESTED.values(), ids=NESTED)


@each_nested
def test_subgraphs_and_functions_match_onnxruntime_on_the_executable(text, feeds):
    model = wb.load(parsed(text))
    assert_close(model.run(feeds), run_onnxruntime(parsed(text), feeds))
    assert model.profile(feeds).numpy_steps == []


@each_nested
def test_subgraphs_and_functions_differentiate(text, feeds):
    wide = {name: x.astype(np.float64) if x.dtype == np.float32 else x for name, x in feeds.items()}
    assert_gradients_match_differences(parsed(text, "double"), wide)


def test_one_model_follows_each_value_that_steers_it():
    model = wb.load(parsed(LOOP))
    for n in (2, 0, 700, 1, 2):
        feeds = {"x": X, "n": np.array(n)}
        assert_close(model.run(feeds), run_onnxruntime(parsed(LOOP), feeds))


def test_a_node_with_a_data_dependent_shape_leaves_the_rest_on_the_executable():
    proto = parsed("""
    g (float[n,6] x) => (float[?,6] y) <float zero = {0}, int64[1] one = {1}> {
        h = Tanh(x)
        [sum] s = ReduceSum<keepdims = 0>(h, one)
        keep = Greater(s, zero)
        [select] kept = Compress<axis = 0>(h, keep)
        [exp] y = Exp(kept)
    }""")
    model = wb.load(proto)
    for seed in range(3):
        feeds = {"x": floats(50, 6, seed=seed)}
        assert_close(model.run(feeds), run_onnxruntime(proto, feeds))
    rows = model.profile(feeds)
    native = {row.node: all(x.native for x in rows if x.node == row.node) for row in rows}
    assert (native["sum"], native["select"], native["exp"]) == (True, False, True)


def test_sequences_and_optionals_go_in_and_out():
    proto = parsed("""
    g (seq(float[n]) s, optional(float[2]) o) => (seq(float[n]) t, bool has) {
        joined = ConcatFromSequence<axis = 0>(s)
        t = SequenceInsert(s, joined)
        has = OptionalHasElement(o)
    }""")
    model = wb.load(proto)
    results = model.run({"s": [[1], [2, 3]]})
    assert [x.tolist() for x in results["t"]] == [[1], [2, 3], [1, 2, 3]]
    assert not results["has"]
    assert model.run({"s": [[1]], "o": [0, 0]})["has"]
    with pytest.raises(wb.WorkbenchError, match="Pass a list"):
        model.run({"s": 1})


def test_unsupported_operators_are_found_in_subgraphs_and_functions_too():
    for text in (BRANCHES.replace("Exp", "Odd"), FUNCTIONS.replace("LeakyRelu", "Odd")):
        model = wb.load(parsed(text))
        with pytest.raises(wb.WorkbenchError, match=r"not supported: Odd \(opset 21\)"):
            model.run({"x": X, "c": True} if "c" in model.inputs else X)


def test_a_recursive_function_is_refused():
    with pytest.raises(wb.WorkbenchError, match="calls itself"):
        wb.load(parsed(FUNCTIONS.replace("LeakyRelu", "local.leak")))


def test_a_users_operator_runs_on_the_executable_and_differentiates(monkeypatch):
    monkeypatch.setitem(registry.OPERATORS, ("local", "Snake"), {})
    proto = parsed("g (float[4,6] x) => (float[4,6] y) { y = local.Snake<gain = 3.0>(x) }")

    @wb.register_operator("Snake", domain="local")
    def snake(x, *, gain=1.0):
        return gain * x * wb.ops.sigmoid(x)

    model, s = wb.load(proto), 1 / (1 + np.exp(-X))
    assert_close(model.run(X)["y"], 3 * X * s)
    assert_close(model.gradients(X, np.ones_like(X))["x"], 3 * s * (1 + X * (1 - s)))
    assert model.profile(X).numpy_steps == []


def test_a_users_numpy_operator_runs_but_refuses_a_gradient(monkeypatch):
    monkeypatch.setitem(registry.OPERATORS, ("local", "Sort"), {})
    wb.register_operator("Sort", domain="local")(
        lambda x: wb.ops.in_numpy(np.sort, x, shape=x.shape, dtype=x.dtype)
    )
    model = wb.load(parsed("g (float[4,6] x) => (float[4,6] y) { [sort] y = local.Sort(x) }"))
    assert_close(model.run(X)["y"], np.sort(X))
    with pytest.raises(wb.WorkbenchError, match="'sort' has no gradient"):
        model.gradients(X, X)


def chain(length):
    kinds = [("Neg", []), ("Add", ["one"]), ("Transpose", []), ("MatMul", ["eye"])]
    nodes = [
        node(kinds[i % 4][0], [f"v{i}", *kinds[i % 4][1]], [f"v{i + 1}"]) for i in range(length)
    ]
    constants = {"one": np.float32(1), "eye": np.eye(3, dtype=np.float32)}
    return make_proto(nodes[::-1], {"v0": floats(3, 3)}, [f"v{length}"], constants)


def test_a_chain_of_twenty_thousand_nodes_runs():
    x = ints(*range(9)).reshape(3, 3)
    assert wb.load(chain(20_000)).run(x)["v20000"].tolist() == x.tolist()


def test_the_work_for_a_chain_grows_linearly():
    def lines_run(proto):
        count = 0

        def trace(frame, event, argument):
            nonlocal count
            count += 1
            return trace

        previous = sys.gettrace()
        sys.settrace(trace)
        try:
            wb.load(proto).run(floats(3, 3))
        finally:
            sys.settrace(previous)
        return count

    _, short, long = (lines_run(chain(length)) for length in (8, 200, 2000))
    assert long < 10.5 * short


def test_a_loop_of_no_rounds_gives_empty_results_of_the_right_shape_and_type():
    proto = parsed("""
    g (float[3] x, int64 n) => (float[?,?] rows, int64[?] rounds) {
        rows, rounds = Loop(n, "") <body = b (int64 i, bool c) => (d, row, round) {
            d = Identity(c)
            row = Neg(x)
            round = Identity(i)
        }>
    }""")
    results = wb.load(proto).run({"x": floats(3), "n": 0})
    assert_close(results, {"rows": floats(0, 3), "rounds": ints()})


def test_an_output_that_is_only_named_runs():
    proto = parsed(BRANCHES)
    proto.graph.output.append(onnx.ValueInfoProto(name="h"))
    assert_close(wb.load(proto).run({"x": X, "c": True})["h"], np.tanh(X))


@pytest.mark.parametrize(
    ("only", "message"),
    [
        (node("Sum", ["x", "", "x"], ["y"]), "an operand is absent"),
        (node("Expand", ["x", "huge"], ["y"]), "not enough memory"),
    ],
)
@pytest.mark.parametrize("engine", ["auto", "reference"])
def test_a_node_that_cannot_give_a_result_is_refused(only, message, engine):
    proto = make_proto([only], {"x": floats(1)}, ["y"], {"huge": ints(10**8, 10**8)})
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.load(proto, engine=engine).run(floats(1))
