"""One executable serves many sizes. Kernels trust their arguments, so no guard may be missing."""

import random

import numpy as np
import onnx
import pytest

import workbench as wb
from tests.backends.cpu.test_rewrites import Network
from tests.operators.cases import CASES
from tests.support import assert_close, eagerly, floats, ints, make_proto, node, run_onnxruntime
from workbench.backends.cpu.backend import CPU
from workbench.backends.interface import FlatBuffer
from workbench.backends.reference.backend import REFERENCE
from workbench.compiler.program import Program
from workbench.engine import cache
from workbench.engine.function import Function
from workbench.engine.walk import walk
from workbench.errors import ModelError, WorkbenchError
from workbench.operators.recurrent import gru, lstm
from workbench.primitives import elementwise as ew
from workbench.primitives.differentiation import gradients, watch
from workbench.primitives.folding import positions
from workbench.primitives.movement import concatenate, reshape, slice_along, transpose
from workbench.primitives.reductions import Sum, mean
from workbench.sizes.arithmetic import span

# Around the widths of vectors, tiles and layers, and the typical size.
SIZES = [0, 1, 2, 3, 4, 7, 8, 9, 15, 16, 17, 31, 32, 33, 48, 61, 64, 65, 100]
REFUSED = "refused"


@pytest.fixture
def traces(monkeypatch):
    """Grows by one with each trace."""
    made, compile_ = [], cache.compile_call
    monkeypatch.setattr(cache, "compile_call", lambda *given: made.append(1) or compile_(*given))
    return made


class Stretchable(Network):
    """No weight of its layers depends on the batch or a length."""

    def recurrence(self, x):
        cell, gates = self.pick([(gru, 3), (lstm, 4)])
        w, r = self.weight(2, gates * 8, x.shape[-1]), self.weight(2, gates * 8, 8)
        y = cell(x, w, r, direction="bidirectional", layout=1)[0]
        return reshape(y, (*x.shape[:2], 16))

    def sequence_layer(self, x):
        (_, length, width), wider = x.shape, self.pick([5, 16, 48, 100])
        return self.pick(
            [
                lambda: x @ self.weight(wider, width).T + self.weight(wider),
                lambda: x + x @ self.weight(width, width) * 0.5,
                lambda: x + ew.sin(ew.cast(positions(length, 1, 3), x.dtype) / (1 + length)),
                lambda: self.normalized(x, (2,), (width,)),
                lambda: x - mean(x, (self.pick([0, 1]),), keepdims=True),
                lambda: concatenate([ew.tanh(x), x * x], self.pick([1, 2])),
                lambda: slice_along(x, 1, span(length // 3, length, 2)),
                lambda: transpose(x, (1, 0, 2)),
                lambda: self.recurrence(x),
                lambda: self.attention(x),
            ]
        )()


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except (WorkbenchError, ValueError):
        return REFUSED


def assert_any_order_agrees(build, calls, free_axes, tolerance=1e-4):
    """With the oracle, and to the bit with a function that saw the sizes in another order."""
    forward, backward = (Function(build, CPU, free_axes) for _ in range(2))
    others = [outcome(backward, feeds) for feeds in reversed(calls)][::-1]
    for feeds, other in zip(calls, others, strict=True):
        found, expected = outcome(forward, feeds), outcome(eagerly, build, feeds)
        if isinstance(expected, dict):
            assert_close(found, expected, tolerance)
        else:
            assert found is expected
        np.testing.assert_equal(found, other)


def network(seed, layer):
    def build(feeds):
        net, layers = Stretchable(seed, feeds["one"]), [watch(feeds["x"])]
        for _ in range(3):
            layers.append(net.activation(layer(net, layers[-1])))
        results = [layers[-1], net.pick(layers)]
        if seed % 3:
            results += gradients({layers[-1]: ew.cos(layers[-1])}, [layers[0], *net.weights])
        return Program(dict(enumerate(results)))

    return build


def calls_for(shapes):
    return [{"x": floats(*shape), "one": np.ones((), np.float32)} for shape in shapes]


@pytest.mark.parametrize("seed", range(12))
def test_random_sequence_networks_at_many_sizes(seed):
    pick = random.Random(seed).choice
    width, first = pick([6, 32, 70]), pick([2, 16, 32])
    shapes = [(first, first), *((pick([1, 2, 3, 8]), pick(SIZES)) for _ in range(9))]
    free = {"x": (True, True, False)} if seed % 2 else {}
    build = network(seed, Stretchable.sequence_layer)
    assert_any_order_agrees(build, calls_for((*shape, width) for shape in shapes), free)


@pytest.mark.parametrize("seed", range(8))
def test_random_image_networks_at_many_sizes(seed):
    pick = random.Random(seed).choice
    channels = pick([1, 3, 16])
    shapes = [
        (4, 4, 4),
        *((pick([1, 2, 3]), pick(SIZES[1:8]), pick(SIZES[1:14])) for _ in range(7)),
    ]
    free = {"x": (True, False, True, True)} if seed % 2 else {}
    calls = calls_for((batch, channels, *sides) for batch, *sides in shapes)
    assert_any_order_agrees(network(seed, Network.image_layer), calls, free)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.id)
def test_an_operator_traced_at_one_size_is_right_at_others(case):
    """Each size of its feeds changes in turn. Many such calls are rightly refused."""
    proto, feeds = case.build()
    graph = wb.load(proto)._graph

    def build(tensors):
        return Program(walk(graph, tensors, list(graph.outputs)))

    function = Function(
        build, CPU, {name: (True,) * x.ndim for name, x in feeds.items()} | {"": (True, True)}
    )
    sizes = sorted({size for x in feeds.values() for size in x.shape if size > 1})
    for old, new in [(0, 0), *((size, size + change) for size in sizes for change in (-1, 3))]:
        call = {
            name: np.resize(x, [new if size == old else size for size in x.shape])
            for name, x in feeds.items()
        }
        found, expected = outcome(function, call), outcome(eagerly, build, call)
        if isinstance(expected, dict):
            assert_close(found, expected, 1e-4 if np.float16 not in case.outputs else 2e-3)
        else:
            assert found is expected


def parsed(text, **weights):
    proto = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {text}')
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(x, n) for n, x in weights.items())
    return proto


ENCODER = """g (float[B,T,32] x) => (float[B,T,32] y) {
    shape = Shape(x)
    lead = Slice(shape, zero, two)
    split = Concat<axis=0>(lead, heads)
    q = MatMul(x, w)
    r = Reshape(q, split)
    t = Transpose<perm=[0,2,1,3]>(r)
    k = Transpose<perm=[0,2,3,1]>(r)
    scores = MatMul(t, k)
    p = Softmax(scores)
    mixed = MatMul(p, t)
    back = Transpose<perm=[0,2,1,3]>(mixed)
    y = Reshape(back, shape) }"""


def encoder():
    return parsed(ENCODER, zero=ints(0), two=ints(2), heads=ints(4, 8), w=floats(32, 32) / 6)


def test_every_length_runs_on_one_executable(traces):
    model = wb.load(encoder())
    for length in [*range(2, 61), 200, 3]:
        assert model.run(floats(1, length, 32))["y"].shape == (1, length, 32)
    assert len(traces) == 1


def test_a_batch_size_becomes_a_symbol_once_it_has_changed(traces):
    model = wb.nn.sequential((6,), [wb.nn.Dense(9), wb.nn.ReLU(), wb.nn.Dense(3)])
    for batch in range(20, 60):
        model.run(floats(batch, 6))
    assert len(traces) <= 3


@pytest.mark.parametrize("loss", ["cross_entropy", "mse", lambda y, t: ((y - t) ** 2).mean()])
def test_training_steps_of_many_batch_sizes_share_executables(loss, traces, tmp_path):
    layers = [wb.nn.Dense(9), wb.nn.BatchNorm(), wb.nn.Dropout(0.2), wb.nn.Dense(3)]
    wb.nn.sequential((6,), layers).save(tmp_path / "model.onnx")

    def session(**engine):
        model = wb.load(tmp_path / "model.onnx", **engine)
        return wb.TrainingSession(model, loss=loss, optimizer=wb.SGD(lr=0.01), batch_norm="batch")

    batches = [
        {"input": floats(n, 6), "labels": np.eye(3, dtype=np.float32)[np.arange(n) % 3]}
        for n in range(20, 60)
    ]
    found = list(map(session().step, batches))
    assert len(traces) <= 3
    expected = list(map(session(engine="reference").step, batches))
    np.testing.assert_allclose(found, expected, rtol=1e-4)


def test_training_resumes_exactly_whatever_lengths_came_before():
    batches = [
        {"x": floats(2, n, 32), "labels": floats(2, n, 32, seed=1)} for n in (2, 40, 8, 5, 64)
    ]
    whole, resumed = (wb.TrainingSession(wb.load(encoder()), loss="mse") for _ in range(2))
    for batch in batches[:2]:
        whole.step(batch)
    resumed.restore(whole.snapshot())
    assert [whole.step(x) for x in batches[2:]] == [resumed.step(x) for x in batches[2:]]
    np.testing.assert_equal(whole.get_parameters(), resumed.get_parameters())


def test_a_length_that_depends_on_a_value_is_a_symbol_after_the_graph_break(traces):
    nodes = [
        node("ReduceSum", ["durations"], ["total"], keepdims=0),
        node("Range", ["zero", "total", "one"], ["frames"]),
        node("Cast", ["frames"], ["times"], to=1),
        node("Mul", ["times", "x"], ["y"]),
    ]
    feeds = {"durations": ints(1, 2), "x": floats(2, 1)}
    model = wb.load(make_proto(nodes, feeds, ["y"], {"zero": np.int64(0), "one": np.int64(1)}))
    for total in range(10, 40):
        found = model.run(feeds | {"durations": ints(total - 3, 3)})["y"]
        np.testing.assert_array_equal(found, feeds["x"] * np.arange(total, dtype=np.float32))
    assert len(traces) <= 4


FROM_SHAPE = "shape = Shape(x) wanted = Add(shape, more)"
BY_SIZE = {
    "nearest": "y = Resize(x, , doubled)",
    "linear": 'y = Resize<mode="linear">(x, , odd)',
    "to sizes": f'{FROM_SHAPE} y = Resize<mode="cubic">(x, , , wanted)',
    "to scales": f"""{FROM_SHAPE} a = Cast<to=1>(wanted) b = Cast<to=1>(shape) c = Div(b, b)
        scales = Mul(c, odd) y = Resize<mode="linear">(x, , scales)""",
    "cropping": f"""{FROM_SHAPE} y = Resize<mode="linear", extrapolation_value=5.0,
        coordinate_transformation_mode="tf_crop_and_resize">(x, region, , wanted)""",
    "OneHot": """shape = Shape(x) depth = Gather(shape, last) at = ArgMax<axis=3>(x)
        y = OneHot(at, depth, values)""",
}


@pytest.mark.parametrize("name", BY_SIZE)
def test_an_operator_with_tables_serves_all_sizes(name, traces):
    proto = parsed(
        f"g (float[1,2,H,W] x) => (float[?,?,?,?] y) {{ {BY_SIZE[name]} }}",
        doubled=np.float32([1, 1, 2, 2]),
        odd=np.float32([1, 1, 1.75, 0.75]),
        more=ints(0, 0, 5, 3),
        region=np.float32([0, 0, 0.1, 0.2, 1, 1, 0.8, 1.3]),
        last=np.array(3),
        values=np.float32([0, 1]),
    )
    model = wb.load(proto)
    for size in range(10, 40):
        feeds = {"x": floats(1, 2, size, 2 * size + 1)}
        assert_close(model.run(feeds), run_onnxruntime(proto, feeds), 1e-4)
    assert len(traces) <= 2


def test_a_size_that_the_graph_cannot_take_gets_its_error_after_one_that_it_can():
    text = "g (float[B,T] x) => (float[N,4] y) { y = Reshape(x, shape) }"
    model = wb.load(parsed(text, shape=ints(-1, 4)))
    assert model.run(floats(2, 6))["y"].shape == (3, 4)
    with pytest.raises(ModelError, match=r"cannot reshape \(2, 7\)"):
        model.run(floats(2, 7))


def test_a_function_in_numpy_never_sees_the_sizes_of_another_call():
    def build(feeds):
        x, count = feeds["x"], feeds["x"].shape[0]
        by_number = wb.ops.in_numpy(lambda v: v * count, x, shape=x.shape, dtype=x.dtype)
        by_tensor = wb.ops.in_numpy(lambda v: v * x.shape[0], x, shape=x.shape, dtype=x.dtype)
        return Program({"number": by_number, "tensor": by_tensor})

    assert_any_order_agrees(build, [{"x": floats(n)} for n in (3, 4, 5, 6)], {})


def keeping(x):
    return wb.ops.in_numpy(lambda v: v + x.shape[0], x, shape=x.shape, dtype=x.dtype)


@pytest.mark.parametrize("backend", [CPU, REFERENCE])
def test_a_kept_tensor_repeats_no_update(backend):
    def build(feeds, flat):
        steps = flat["steps"] + 1
        total = flat["total"] + Sum.of(keeping(feeds["x"] * steps))
        return Program({}, updates={flat["steps"]: steps, flat["total"]: total})

    flat = FlatBuffer.of(backend, dict.fromkeys(["steps", "total"], np.float32(0)))
    Function(build, backend, {"x": (True, True)})({"x": np.zeros((3, 2), "f")}, flat)
    assert (flat.item("steps"), flat.item("total")) == (1, 18)


def test_a_function_in_numpy_that_raises_leaves_no_update_done():
    def build(feeds, flat):
        steps = flat["steps"] + 1
        failing = wb.ops.in_numpy(lambda v: 1 // 0, steps, shape=(), dtype="f")
        return Program({}, updates={flat["steps"]: steps, flat["total"]: failing})

    flat = FlatBuffer.of(CPU, dict.fromkeys(["steps", "total"], np.float32(0)))
    with pytest.raises(ZeroDivisionError):
        Function(build, CPU)({"x": floats(3)}, flat)
    assert flat.item("steps") == 0


def test_a_kept_tensor_can_be_profiled():
    function = Function(lambda f: Program({"y": keeping(f["x"])}), CPU, {"x": (True, True)})
    assert "numpy" in [row.step for row in function.profile({"x": floats(3, 2)})]


def test_a_size_that_is_kept_for_good_is_refused():
    def build(feeds):
        kept.append(feeds["x"].shape[0])
        return Program({"y": keeping(feeds["x"]) * int(kept[0])})

    kept = []
    with pytest.raises(ModelError, match="kept from an earlier call"):
        Function(build, CPU, {"x": (True, True)})({"x": floats(3, 2)})


THROUGH_VALUES = {
    "NonZero": """g (float[B,4] x) => (float[1,3] y) { h = MatMul(x, w)
        first = Gather<axis=1>(x, zero)
        keep = Greater(first, nought) rows = NonZero(keep) picked = Gather(h, rows)
        y = ReduceMean<axes=[1], keepdims=0>(picked) }""",
    "If": """g (float[B,4] x) => (float[1,3] y) { h = MatMul(x, w) s = ReduceSum<keepdims=0>(x)
        up = Greater(s, nought) z = If(up) <then_branch = t () => (float[B,3] a) { a = Tanh(h) },
        else_branch = e () => (float[B,3] b) { b = Neg(h) }> y = ReduceMean<axes=[0]>(z) }""",
}


@pytest.mark.parametrize("name", THROUGH_VALUES)
def test_a_training_step_through_a_fed_value_is_compiled(name, traces):
    proto = parsed(THROUGH_VALUES[name], w=floats(4, 3), zero=np.int64(0), nought=np.float32(0))
    model, target = wb.load(proto), floats(1, 3)

    def build(feeds):
        values = walk(model._graph, feeds, ["y"], watched=["w"])
        return Program({"w": gradients({values["y"]: values["y"]}, [values["w"]])[0]})

    function, session = Function(build, CPU), wb.TrainingSession(model, loss="mse")
    for seed in range(20):
        feeds = {"x": floats(24, 4, seed=seed)}
        assert function.executable(feeds) is not None
        assert_close(function(feeds), eagerly(build, feeds))
    assert len(traces) <= 6
    assert "matmul" in {row.step.split()[0] for row in session.profile(feeds | {"labels": target})}
