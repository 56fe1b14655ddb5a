import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import workbench as wb
from tests.support import assert_close, floats, make_proto, node, on_cpu
from workbench.arrays import frozen_copy
from workbench.backends.cpu.backend import CPU
from workbench.backends.cpu.runtime.executable import CpuExecutable
from workbench.backends.interface import FlatBuffer
from workbench.backends.reference.backend import REFERENCE
from workbench.compiler.program import Program
from workbench.engine import cache
from workbench.engine.function import Function
from workbench.errors import NonFiniteError
from workbench.primitives import elementwise as ew
from workbench.primitives.checks import CheckFinite
from workbench.primitives.movement import reshape
from workbench.primitives.reductions import ArgMax, Sum
from workbench.primitives.tensor import constant

both_engines = pytest.mark.parametrize("backend", [CPU, REFERENCE])

UPDATES = {
    "in place": lambda a, b: (a + 1, b * a),
    "swapped": lambda a, b: (b, a),
    "through a transposed view": lambda a, b: (a.T + 1, b),
    "read again after its own update": lambda a, b: (a + 1, a @ b),
    "moved on while it is updated": lambda a, b: (a * 2, a.T),
    "one value for both": lambda a, b: (a + b,) * 2,
}


@both_engines
@pytest.mark.parametrize("rule", UPDATES.values(), ids=UPDATES)
def test_updates_see_only_old_values(rule, backend):
    def build(feeds, flat):
        new = rule(flat["a"], flat["b"])
        return Program({"old": flat["a"].T}, updates=dict(zip(flat.values(), new, strict=True)))

    a, b = floats(40, 40), floats(40, 40, seed=1)
    flat = FlatBuffer.of(backend, {"a": a, "b": b})
    np.testing.assert_array_equal(Function(build, backend)({}, flat)["old"], a.T)
    np.testing.assert_allclose(list(flat.copies().values()), rule(a, b), atol=1e-5)


@both_engines
def test_a_failed_check_commits_nothing(backend):
    def build(feeds, flat):
        new = flat["total"] + feeds["x"]
        return Program({}, [CheckFinite("x")(Sum.of(feeds["x"]))], updates={flat["total"]: new})

    function, flat = (
        Function(build, backend),
        FlatBuffer.of(backend, {"total": np.ones(3, "f")}),
    )
    with pytest.raises(NonFiniteError, match="x is infinite"):
        function({"x": np.array([1, np.inf, 1], "f")}, flat)
    function({"x": np.ones(3, "f")}, flat)
    assert flat.download("total").tolist() == [2, 2, 2]


def test_a_primitive_without_a_kernel_runs_in_numpy_between_native_steps():
    function = on_cpu(lambda feeds: Program({"y": ArgMax.of(ew.exp(feeds["x"].T), [0]) + 1}))
    feeds = {"x": floats(5, 7)}
    assert function(feeds)["y"].tolist() == (feeds["x"].argmax(1) + 1).tolist()
    assert [row.native for row in function.profile(feeds)] == [True, False, True]


def test_a_shape_that_depends_on_a_value_follows_that_value():
    function = on_cpu(lambda f: Program({"y": reshape(f["x"], f["shape"].numpy().tolist())}))
    for shape in [(2, 6), (3, 4)]:
        assert function({"x": floats(12), "shape": np.array(shape)})["y"].shape == shape


def test_each_shape_is_traced_once_and_the_cache_is_bounded(monkeypatch):
    """`int` makes a trace hold for one size only."""
    traced = []
    function = on_cpu(lambda f: traced.append(int(f["x"].size)) or Program({"y": f["x"] + 1}))
    monkeypatch.setattr(cache, "_CACHE_BYTES", 300_000)
    for size in [1, 1, 2, 1, 3, 1, 4, 1, 5, 1, 6, 1, 2]:
        function({"x": floats(size)})
    assert traced == [1, 2, 3, 4, 5, 6, 2]


def test_concurrent_callers_get_their_own_results():
    function = on_cpu(lambda f: Program({"y": f["x"] @ f["x"].T}))
    inputs = [{"x": floats(200, 300, seed=seed)} for seed in range(6)]
    expected = [function(feeds)["y"] for feeds in inputs]
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(function, inputs * 30))
    np.testing.assert_array_equal([result["y"] for result in results], expected * 30)


def test_a_deep_chain_needs_the_memory_of_two_layers():
    def build(feeds):
        x = feeds["x"]
        for _ in range(30):
            x = x @ feeds["w"]
        return Program({"y": x})

    feeds = {"x": floats(1024, 16), "w": floats(16, 16)}
    assert on_cpu(build).executable(feeds).arena_bytes < 3.1 * feeds["x"].nbytes


def test_a_executable_counts_the_constants_that_were_folded_for_it_but_not_the_models_own():
    weights, feeds = constant(frozen_copy(floats(500, 500))), {"x": floats(8, 500)}
    own = on_cpu(lambda f: Program({"y": f["x"] @ weights})).executable(feeds)
    folded = on_cpu(lambda f: Program({"y": f["x"] @ (2 * weights)})).executable(feeds)
    assert own.nbytes < weights.numpy().nbytes < folded.nbytes


def test_executables_share_what_is_folded_from_weights_and_no_more():
    def folded(model, x):
        model.run(x)
        traces = (x for x in gc.get_objects() if type(x) is CpuExecutable)
        views = (view for each in traces for step in each.steps for view in step.views())
        return {
            view.buffer.address
            for view in views
            if view.buffer.is_known and view.buffer.nbytes == 4 * 304 * 320
        }

    nodes = [
        node("Mul", ["w", "scale"], ["scaled"]),
        node("Tanh", ["scaled"], ["squashed"]),
        node("MatMul", ["x", "squashed"], ["y"]),
    ]
    x, w = floats(5, 304), floats(304, 320)
    model = wb.load(make_proto(nodes, {"x": x}, ["y"], {"w": w, "scale": np.float32(2)}, free=1))
    assert len(folded(model, x)) == 1
    assert len(folded(model, x[:2])) == 1
    other = model.with_parameters({"w": -w})
    assert_close(other.run(x)["y"], -model.run(x)["y"])
