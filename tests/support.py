"""Builds small models for tests, and compares the ways of running them."""

import signal
import weakref

import huggingface_hub
import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import helper, numpy_helper

import workbench as wb
from workbench.backends.cpu.backend import CPU
from workbench.backends.reference.backend import REFERENCE
from workbench.compat.onnxruntime.training import artifacts
from workbench.compiler.program import Program
from workbench.engine.function import Function

node = helper.make_node


def floats(*shape, low=None, high=None, seed=0):
    """Seeded float32 values: normal, or uniform between the bounds."""
    random = np.random.default_rng([seed, *shape])
    values = random.normal(size=shape) if low is None else random.uniform(low, high, shape)
    return np.asarray(values, np.float32)


def ints(*values):
    return np.array(values, np.int64)


def interrupt_in_a_finaliser():
    """A Ctrl-C whose KeyboardInterrupt Python discards."""
    weakref.finalize(set(), signal.raise_signal, signal.SIGINT)


def declare(name, example, free=0):
    """The type of `example`, with its first `free` axes left open."""
    shape = [f"n{axis}" if axis < free else size for axis, size in enumerate(example.shape)]
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(example.dtype), shape
    )


def make_proto(nodes, inputs, outputs, initializers=None, *, opset=21, free=0, ir_version=10):
    """`inputs` and `initializers` map names to arrays. An output is a name, or (name, dtype)."""
    outputs = [(output, np.float32) if isinstance(output, str) else output for output in outputs]
    graph = helper.make_graph(
        nodes,
        "test",
        [declare(name, example, free) for name, example in inputs.items()],
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(t)), None)
            for name, t in outputs
        ],
        [numpy_helper.from_array(np.asarray(x), name) for name, x in (initializers or {}).items()],
    )
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=ir_version
    )


def oracle(module="onnxruntime"):
    """Skips the test on a Python that is too new for onnxruntime."""
    return pytest.importorskip(module)


def run_onnxruntime(model, feeds):
    """`model` is a proto or a path."""
    onnxruntime = oracle()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = 1
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    session = onnxruntime.InferenceSession(source, options)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feeds), strict=True))


def assert_close(actual, expected, tolerance=1e-5):
    """Equal in shape and type, and in value relative to the largest finite element."""
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        for name in expected:
            assert_close(actual[name], expected[name], tolerance)
        return
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected)
        return
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale)


def on_cpu(build):
    return Function(build, CPU)


def eagerly(build, feeds):
    """The oracle: it shares not even the tracing with what is compiled."""
    return Function(build, REFERENCE).run_eagerly(feeds)


def assert_cpu_agrees(function, *arrays, tolerance=1e-5):
    """`function` maps tensors to a tensor or a list. The executable must run all of it natively."""

    def build(feeds):
        results = function(*feeds.values())
        return Program(dict(enumerate(results if isinstance(results, list) else [results])))

    feeds = {f"x{index}": array for index, array in enumerate(arrays)}
    compiled = on_cpu(build)
    assert_close(compiled(feeds), eagerly(build, feeds), tolerance)
    assert all(stretch.native for stretch in compiled.executable(feeds).stretches)


def steps_of(function, *arrays):
    """The names of the steps of the executable of `function`, which gives a list."""
    compiled = on_cpu(lambda feeds: Program(dict(enumerate(function(*feeds.values())))))
    return [
        step.name for step in compiled.executable({str(i): x for i, x in enumerate(arrays)}).steps
    ]


def assert_gradients_match_differences(proto, feeds, tolerance=1e-6, size=1e-6):
    """For a float64 model: its gradients under random output gradients, along random directions."""
    model, random = wb.load(proto, engine="reference"), np.random.default_rng(0)
    outputs = {name: y for name, y in model.run(feeds).items() if y.dtype == np.float64}
    seeds = {name: random.normal(size=y.shape) for name, y in outputs.items()}
    wrt = [name for name, x in feeds.items() if x.dtype == np.float64]

    def objective(name, change):
        results = model.run({**feeds, name: feeds[name] + change})
        return sum(np.sum(results[output] * seed) for output, seed in seeds.items())

    for name, grad in model.gradients(feeds, seeds, wrt=wrt).items():
        assert grad.shape == feeds[name].shape
        for _ in range(3):
            step = size * random.normal(size=grad.shape)
            difference = (objective(name, step) - objective(name, -step)) / (2 * size)
            slope = np.sum(grad * step) / size
            np.testing.assert_allclose(slope, difference, tolerance, tolerance, err_msg=name)


def download(name, repository="Xenova/all-MiniLM-L6-v2"):
    """A file on Hugging Face, by default of a small sentence encoder."""
    try:
        return huggingface_hub.hf_hub_download(repository, name)
    except (OSError, huggingface_hub.errors.HfHubHTTPError) as error:
        pytest.skip(f"cannot download {name}: {type(error).__name__}")


def serve_as_hub(folder, monkeypatch):
    """Every repository has that folder's files, which arrive as links in a cache like the Hub's.

    Returns the list of what is asked for.
    """
    asked, cache = [], folder.absolute().parent / "models--us--ours"

    def fetch(repository, name, revision):
        asked.append((repository, name, revision))
        blob, link = cache / "blobs" / str(len(asked)), cache / "snapshots" / "c0ffee" / name
        for path in (blob, link):
            path.parent.mkdir(parents=True, exist_ok=True)
        blob.write_bytes((folder / name).read_bytes())
        link.unlink(missing_ok=True)
        link.symlink_to(blob)
        return str(link)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fetch)
    return asked


def small_classifier(seed=0):
    return wb.nn.sequential((6,), [wb.nn.Dense(9), wb.nn.Tanh(), wb.nn.Dense(3)], seed=seed)


def small_artifacts(folder):
    """ONNX Runtime's training artifacts of `small_classifier`, in a folder that it returns."""
    folder.mkdir(exist_ok=True)
    (model := small_classifier()).save(folder / "model.onnx")
    artifacts.generate_artifacts(
        folder / "model.onnx",
        requires_grad=list(model.parameters),
        loss=artifacts.LossType.CrossEntropyLoss,
        optimizer=artifacts.OptimType.AdamW,
        artifact_directory=folder,
    )
    return folder


def small_batch(size=8, seed=0):
    x = floats(size, 6, seed=seed)
    return {"input": x, "labels": x[:, :3].argmax(1)}


def state_of(session, *, schema=True):
    """All of a session's state, in a form that compares bit for bit. Arrays leave no `schema`."""

    def plain(value):
        if isinstance(value, dict):
            return {name: plain(item) for name, item in value.items()}
        return value.tobytes() if isinstance(value, np.ndarray) else repr(value)

    return plain(vars(session.snapshot()) | ({} if schema else {"schema": None}))


def parse(text, opset=18, ml=False, **tensors):
    """A model from ONNX's text form of a graph, with these initializers."""
    opsets = f'"": {opset}' + ', "ai.onnx.ml": 1' * ml
    proto = onnx.parser.parse_model(f"<ir_version: 9, opset_import: [{opsets}]> g {text}")
    proto.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(x), name) for name, x in tensors.items()
    )
    return proto
