"""A session keeps the function of a fixed-size file, however awkward its graph and weights are."""

import numpy as np
import onnx
import onnx_ir as ir
from hypothesis import given, settings
from hypothesis import strategies as st

import workbench as wb
from tests.support import assert_close, ints, make_proto, node, run_onnxruntime


def awkward(random, *shape):
    """Numbers that made-up inputs cannot tell from a tensor with one row."""
    values = random.normal(size=shape).astype("f")
    rows_alike = np.broadcast_to(values[:1], shape)
    choices = [values, 0 * values, 0 * values + 1, rows_alike, -np.abs(values), 1e-7 * values]
    return np.array(choices[random.integers(len(choices))])


def step(random, shape):
    """An operator, its further inputs, its attributes and the shape of its result."""
    rank, axis = len(shape), int(random.integers(len(shape)))
    spread = [size if random.random() < 0.6 else 1 for size in shape]

    def resized(size):
        return (*shape[:axis], size, *shape[axis + 1 :])

    order = random.permutation(rank).tolist()
    start, end = sorted(random.choice([0, 0, 1, 2, 99], 2, replace=False).tolist())
    kept = len(range(shape[axis])[start:end])
    folded = (*shape[:-2], shape[-2] * shape[-1]) if rank > 2 else (*shape[:-1], 1, shape[-1])
    regrouped = (shape[0] * shape[1], *shape[2:], 1)
    options = [
        *(
            (op, [awkward(random, *spread)], {}, shape)
            for op in ("Add", "Mul", "Sub", "Max", "PRelu")
        ),
        ("Tanh", [], {}, shape),
        ("MatMul", [awkward(random, shape[-1], 3)], {}, (*shape[:-1], 3)),
        ("Softmax", [], {"axis": axis}, shape),
        ("CumSum", [np.array(axis)], {}, shape),
        ("ReduceMean", [ints(axis)], {}, resized(1)),
        ("Transpose", [], {"perm": order}, tuple(shape[a] for a in order)),
        ("Reshape", [ints(*folded)], {}, folded),
        ("Reshape", [ints(*regrouped)], {}, regrouped),
        ("Concat", [awkward(random, *resized(1))], {"axis": axis}, resized(shape[axis] + 1)),
        ("Gather", [np.arange(shape[axis])[::-1].copy()], {"axis": axis}, shape),
        ("Trilu", [], {}, shape),
        *[("Slice", [ints(start), ints(end), ints(axis)], {}, resized(kept))] * (kept > 0),
    ]
    return options[random.integers(len(options))]


def random_model(seed):
    """With its input's shape."""
    random = np.random.default_rng(seed)
    first = shape = tuple(random.integers(1, 5, random.integers(2, 4)).tolist())
    nodes, tensors = [], {}
    for index in range(random.integers(1, 6)):
        op, inputs, attributes, shape = step(random, shape)
        names = [f"t{index}_{number}" for number in range(len(inputs))]
        tensors.update(zip(names, inputs, strict=True))
        nodes.append(node(op, [f"h{index}", *names], [f"h{index + 1}"], **attributes))
    nodes.append(node("MatMul", [f"h{len(nodes)}", "w"], ["y"]))
    tensors["w"] = random.normal(size=(shape[-1], 2)).astype("f")
    return make_proto(nodes, {"h0": np.zeros(first, "f")}, ["y"], tensors), first


def check(seed):
    """Returns whether the batch axis was freed."""
    (proto, shape), random = random_model(seed), np.random.default_rng(seed)
    x, other = 2 * random.normal(size=(2, *shape)).astype("f")
    model = wb.load(proto, engine="reference")
    session = wb.TrainingSession(model, loss="mse", optimizer=wb.Adam(lr=0.1))
    expected = run_onnxruntime(proto, {"h0": x})
    assert_close(session.predict(x), expected)
    labels = random.normal(size=expected["y"].shape)
    losses = [session.step({"h0": x, "labels": labels}) for _ in range(3)]
    assert_close(np.float32(losses[0]), np.float32(np.mean((expected["y"] - labels) ** 2)))

    export = onnx.ModelProto.FromString(serialized(session.to_model()))
    assert [t.dims for t in export.graph.initializer] == [t.dims for t in proto.graph.initializer]
    first, second = (run_onnxruntime(export, {"h0": part})["y"] for part in (x, other))
    assert_close(session.predict(x)["y"], first)
    if session._graph.batch_axes.size is not None:
        return False
    # However the samples lie in the output, two batches together give the numbers of each alone.
    joint = session.predict(np.concatenate([x, other]))["y"]
    assert_close(np.sort(joint, None), np.sort([first, second], None))
    return True


def serialized(model):
    return ir.serde.serialize_model(model._graph.ir).SerializeToString()


@settings(max_examples=300)
@given(st.integers(0, 2**32))
def test_a_session_predicts_what_the_file_does_before_and_after_training(seed):
    check(seed)


def test_many_of_those_graphs_are_freed_and_many_are_not():
    assert 10 < sum(map(check, range(50))) < 40
