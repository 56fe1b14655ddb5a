"""What asks for too much is refused in words that name the limit, and what lies below it runs."""

import gc
import signal
import zipfile

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import workbench as wb
from tests.engine.test_graphs import parsed
from tests.operators.case import Fixed, case
from tests.support import floats, ints, make_proto, node, small_classifier
from workbench.compat.nntrainer import write_golden
from workbench.compat.vespa import Tensor
from workbench.limits import available_memory

X, IMAGE = floats(2), floats(1, 1, 2, 2)
MANY = 10**9
NO_MEMORY = r"needs .* not enough memory: the process's limit \(ulimit -v\) leaves"
each_engine = pytest.mark.parametrize("engine", ["auto", "reference"])


def run(source, feeds, engine="auto"):
    return wb.load(source, engine=engine).run(feeds)


def single(value, dtype=np.float32):
    return Fixed(np.array(value, dtype))


TOO_LARGE = [
    case("ConstantOfShape", ints(MANY)),
    case("ConstantOfShape", ints(0, MANY, MANY)),
    case("Expand", X, ints(MANY, 2)),
    case("Tile", X, ints(MANY)),
    case("Range", np.int64(0), np.int64(MANY), np.int64(1)),
    case("Range", single(0), single(1), single(1e-9)),
    case("Pad", X, ints(0, MANY)),
    case("Pad", X, ints(0, MANY), mode="edge"),
    case("OneHot", ints(1), ints(MANY), X),
    case("Resize", IMAGE, None, None, ints(1, 1, 2, MANY)),
    case("Resize", IMAGE, None, None, ints(1, 1, 10**5, 10**5)),
    case("RandomNormal", shape=[MANY]),
    case("MatMul", floats(10**5, 1), floats(1, 10**5)),
    case("Trilu", np.zeros((0, 10**5, 10**5), np.float32)),
    case("Conv", IMAGE, IMAGE, pads=[10**5] * 4),
    case("AveragePool", IMAGE, kernel_shape=[2, 2], pads=[0, 0, 0, MANY]),
    case("AffineGrid", floats(1, 2, 3), ints(1, 1, 2, MANY)),
    case("Col2Im", floats(1, 4, 1), ints(2, MANY), ints(2, 2)),
    case("HannWindow", np.int64(MANY)),
    case("MelWeightMatrix", *ints(8, MANY, 8000), single(0), single(4000)),
    case("Split", X, num_outputs=MANY),
]


@each_engine
@pytest.mark.parametrize("case", TOO_LARGE, ids=lambda case: case.id)
def test_a_value_larger_than_memory_is_refused_before_it_is_made(capped, case, engine):
    with pytest.raises(wb.WorkbenchError, match=rf"Node '{case.operator}_0'.*{NO_MEMORY}"):
        capped(run, *case.build(), engine)


def test_a_value_that_fits_under_the_cap_is_made(capped):
    nodes = [node("Range", ["0", "n", "1"], ["all"]), node("ReduceMax", ["all"], ["y"])]
    bounds = {"0": np.int64(0), "n": np.int64(10**7), "1": np.int64(1)}
    assert capped(run, make_proto(nodes, {}, [("y", np.int64)], bounds), {})["y"] == 10**7 - 1


@each_engine
def test_values_that_only_together_exceed_memory_are_refused(capped, engine):
    nodes = [node("Pad", ["x", "pads"], [f"y{index}"]) for index in range(20)]
    proto = make_proto(nodes, {"x": X}, [n.output[0] for n in nodes], {"pads": ints(0, 2**25)})
    with pytest.raises(wb.WorkbenchError, match=NO_MEMORY):
        capped(run, proto, {"x": X}, engine)


def run_many_and_drop_them():
    proto, feeds = case("Pad", X, ints(0, 2**25)).build()
    gc.disable()
    try:
        return [run(proto, feeds)["y0"].size for _ in range(10)]
    finally:
        gc.enable()


def test_models_that_were_dropped_do_not_count_against_the_limit(capped):
    assert capped(run_many_and_drop_them) == [2**25 + 2] * 10


def holding(**tensors):
    proto = make_proto([node("Identity", ["w"], ["y"])], {}, ["y"])
    proto.graph.MergeFrom(onnx.GraphProto(**tensors))
    return proto


def test_weights_that_are_declared_larger_than_memory_are_refused(capped):
    values = helper.make_tensor("w", TensorProto.FLOAT, [1], [1])
    indices = helper.make_tensor("i", TensorProto.INT64, [1], [0])
    for proto in [
        holding(sparse_initializer=[helper.make_sparse_tensor(values, indices, [MANY])]),
        holding(initializer=[TensorProto(name="w", data_type=1, dims=[MANY, MANY, 0])]),
    ]:
        with pytest.raises(wb.WorkbenchError, match=f"ensor 'w' of shape .* {NO_MEMORY}"):
            capped(run, proto, {})


def load_weights(path):
    wb.TrainingSession(small_classifier()).load_checkpoint(path)


@pytest.mark.parametrize("read", [wb.load, load_weights])
def test_a_file_larger_than_memory_is_not_read(capped, tmp_path, read):
    with (path := tmp_path / "huge").open("wb") as file:
        file.truncate(2**32)
    with pytest.raises(wb.WorkbenchError, match=NO_MEMORY):
        capped(read, path)


@pytest.mark.parametrize(
    ("method", "size", "message"),
    [(zipfile.ZIP_DEFLATED, 2 * MANY, NO_MEMORY), (zipfile.ZIP_BZIP2, 9, "NumPy never writes")],
)
def test_weights_that_would_unpack_beyond_memory_are_refused(
    capped, tmp_path, method, size, message
):
    with zipfile.ZipFile(path := tmp_path / "weights.npz", "w", method) as archive:
        archive.writestr("w.npy", np.random.default_rng(0).bytes(size // 1000))
        archive.getinfo("w.npy").file_size = size
    with pytest.raises(wb.WorkbenchError, match=message):
        capped(load_weights, path)


def feed_a_broadcast_view():
    small_classifier().run(np.broadcast_to(1.0, (MANY, 6)))


def test_a_feed_whose_conversion_exceeds_memory_is_refused(capped):
    with pytest.raises(wb.WorkbenchError, match=f"Input 'input' {NO_MEMORY}"):
        capped(feed_a_broadcast_view)


@pytest.mark.parametrize(("unit", "shape"), [(MANY, "1:3"), (2, f"{MANY}:1:1:3")])
def test_a_golden_file_for_a_layer_larger_than_memory_is_refused(capped, tmp_path, unit, shape):
    with pytest.raises(wb.WorkbenchError, match=NO_MEMORY):
        capped(write_golden, tmp_path / "golden", "fully_connected", [f"unit={unit}"], shape)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (case("Unsqueeze", X, ints(*range(64))), "65 axes, and the limit is 64"),
        (
            case("MaxPool", IMAGE, kernel_shape=[2, MANY], auto_pad="SAME_UPPER"),
            "limit of 1,048,576 cells",
        ),
    ],
)
def test_too_many_axes_or_cells_are_refused(capped, case, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        capped(run, *case.build())


def test_a_literal_is_limited_in_its_nesting_and_in_what_it_leaves_out(capped):
    def nested(rank):
        names = ",".join(f"d{axis}[1]" for axis in range(rank))
        return f"tensor({names}):{'[' * rank}7{']' * rank}"

    assert capped(Tensor.parse, nested(32)).numpy().item() == 7
    for literal, limit in [(nested(5000), 32), (f"tensor(x[{MANY}]):{{}}", "16,777,216")]:
        with pytest.raises(wb.WorkbenchError, match=f"the limit is {limit}"):
            capped(Tensor.parse, literal)


def in_branches(depth, innermost):
    """Statements that give y0."""
    if not depth:
        return f"y0 = {innermost}"
    then = in_branches(depth - 1, innermost).replace("y0 =", f"y{depth} =", 1)
    return f"""y0 = If(c) <then_branch = t () => (float[2] y{depth}) {{ {then} }},
                else_branch = e () => (float[2] z{depth}) {{ z{depth} = Neg(x) }}>"""


def with_functions(*bodies):
    """The model calls f0. Each function has the inputs x and c, and the output y0."""
    header = '<domain: "local", opset_import: ["": 21, "local": 1]>'
    functions = (f"{header} f{i} (x, c) => (y0) {{ {body} }}" for i, body in enumerate(bodies))
    main = "g (float[2] x, bool c) => (float[2] y) { y = local.f0(x, c) }"
    return parsed(main + "".join(functions))


def chain(length, branches=0):
    calls = [in_branches(branches, f"local.f{index}(x, c)") for index in range(1, length)]
    return with_functions(*calls, "y0 = Abs(x)")


def branching(depth):
    return parsed(f"g (float[2] x, bool c) => (float[2] y0) {{ {in_branches(depth, 'Abs(x)')} }}")


FEEDS = {"x": X, "c": np.array(True)}


@each_engine
@pytest.mark.parametrize("proto", [branching(30), chain(100), chain(10, 10)])
def test_nesting_up_to_the_limits_runs(capped, proto, engine):
    (y,) = capped(run, proto.SerializeToString(), FEEDS, engine).values()
    np.testing.assert_array_equal(y, abs(X))


def run_subgraphs(depth, as_bytes):
    proto = make_proto([], {"x": X}, ["x"])
    graph = proto.graph
    for _ in range(depth):
        graph = graph.node.add(op_type="If").attribute.add(name="then_branch").g
    graph.name = "innermost"
    run(proto.SerializeToString() if as_bytes else proto, {"x": X})


@pytest.mark.parametrize(("depth", "as_bytes"), [(31, True), (50, True), (2000, False)])
def test_subgraphs_that_nest_too_deep_are_refused(capped, depth, as_bytes):
    with pytest.raises(wb.WorkbenchError, match="subgraphs deeper than the limit of 30"):
        capped(run_subgraphs, depth, as_bytes)


DOUBLINGS = [f"h = local.f{i}(x, c) y0 = local.f{i}(h, c)" for i in range(1, 60)]
BAD_CALLS = {
    "chain": (chain(101), "deeper than the limit of 100"),
    "long chain": (chain(2000), "deeper than the limit of 100"),
    "chain through branches": (chain(11, 10), "deeper than the limit of 100"),
    "doubling": (with_functions(*DOUBLINGS, "y0 = Abs(x)"), "limit of 1,000,000 nodes"),
    "mutual": (
        with_functions("y0 = local.f1(x, c)", in_branches(1, "local.f0(x, c)")),
        "'f0' that calls itself",
    ),
    "never called": (with_functions("y0 = Abs(x)", "y0 = local.f1(x, c)"), "calls itself"),
}


@pytest.mark.parametrize(("proto", "message"), BAD_CALLS.values(), ids=BAD_CALLS)
def test_calls_that_nest_recurse_or_multiply_are_refused_on_loading(capped, proto, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        capped(wb.load, proto)


def looping(depth, count):
    """Adds w to x in the innermost of so many loops, each of `count` rounds."""
    statement = "y0 = Add(x0, w)"
    for level in range(depth):
        outer = level + 1
        statement = f"""y{outer} = Loop(n, "", x{outer}) <body = b (int64 i{level}, bool c{level},
            float[1,2] x{level}) => (bool c{level}, float[1,2] y{level}) {{ {statement} }}>"""
    return parsed(f"""g (float[1,2] x{depth}, int64 n) => (float[1,2] y{depth})
        <float[2] w = {{1, 2}}> {{ {statement} }}"""), {f"x{depth}": X[None], "n": np.array(count)}


def interrupt_and_go_on(depth, use, engine):
    proto, feeds = looping(depth, 2**62 if depth == 1 else 500)
    model = wb.load(proto, engine=engine)
    session = wb.TrainingSession(model, loss="mse", trainable="w")
    call = {
        "run": model.run,
        "gradients": lambda feeds: model.gradients(feeds, np.ones((1, 2)), wrt="w"),
        "step": lambda feeds: session.step({**feeds, "labels": X[None]}),
    }[use]
    signal.signal(signal.SIGVTALRM, signal.default_int_handler)  # that of Ctrl-C
    for seconds in (0.02, 0.3):
        signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
        with pytest.raises(KeyboardInterrupt):
            call(feeds)
    assert session.step_count == 0
    return call({**feeds, "n": np.array(2)})


@pytest.mark.parametrize(
    ("depth", "use", "engine", "expected"),
    [
        (1, "run", "auto", {"y1": [X + np.array([2, 4])]}),
        (1, "run", "reference", {"y1": [X + np.array([2, 4])]}),
        (4, "run", "auto", {"y4": [X + np.array([16, 32])]}),
        (1, "gradients", "auto", {"w": [2, 2]}),
        (1, "step", "auto", 10),
    ],
)
def test_an_endless_loop_can_be_interrupted_and_leaves_all_usable(
    capped, depth, use, engine, expected
):
    found = capped(interrupt_and_go_on, depth, use, engine)
    if use != "step":
        ((name, expected),) = expected.items()
        found = found[name]
    np.testing.assert_allclose(found, expected, 1e-5)


def collect_for_ever():
    proto = parsed("""g (float[2] x) => (float[?,?] y) <int64[2] pads = {0, 10000000}> {
        y = Loop("", "") <body = b (int64 i, bool c) => (bool c, float[?] s) { s = Pad(x, pads) }>
    }""")
    with pytest.raises(wb.WorkbenchError, match=NO_MEMORY) as kept:
        run(proto, {"x": X})
    return str(kept.value), available_memory()[0]


def test_a_loop_that_collects_for_ever_ends_at_the_limit_and_its_error_holds_no_memory(capped):
    message, free = capped(collect_for_ever)
    assert "(Loop)" in message
    assert free > 2**29
