from queue import Queue

import numpy as np
import pytest
from onnx import TensorProto

import workbench as wb
import workbench.compat.onnxruntime as ours
from tests.support import assert_close, floats, make_proto, node, oracle

X, W = floats(5, 3), floats(3, 3, seed=1)
NODES = [node("MatMul", ["x", "w"], ["y"]), node("Relu", ["y"], ["z"])]
MODEL = make_proto(NODES, {"x": X}, ["y", "z"], {"w": W}, free=1).SerializeToString()


def facts_of(value):
    return [
        *(value.shape(), value.data_type(), value.element_type(), value.tensor_size_in_bytes()),
        *(value.device_name(), value.has_value(), value.is_tensor(), value.is_sparse_tensor()),
        value.is_tensor_sequence(),
    ]


@pytest.mark.parametrize(
    "make",
    [
        lambda v: v.ortvalue_from_numpy(X),
        lambda v: v.ortvalue_from_numpy(X.T, "cpu", 0),
        lambda v: v.ortvalue_from_numpy(np.array(True)),
        lambda v: v.ortvalue_from_shape_and_type([2, 0], np.int64),
        lambda v: v.ortvalue_from_shape_and_type((4,), TensorProto.FLOAT16, "cpu"),
        lambda v: v.ortvalue_from_numpy_with_onnx_type(np.ones(3, "u2"), TensorProto.BFLOAT16),
        lambda v: v.from_dlpack(X.copy()),
    ],
)
def test_a_value_describes_itself_as_in_onnxruntime(make):
    assert facts_of(make(ours.OrtValue)) == facts_of(make(oracle().OrtValue))


def with_values(ort):
    session, x = ort.InferenceSession(MODEL), X.copy()
    value = ort.OrtValue.ortvalue_from_numpy(x)
    assert value.data_ptr() == x.ctypes.data
    results = [y.numpy() for y in session.run_with_ort_values(["z", "y"], {"x": value})]
    value.update_inplace(2 * X)
    return [*results, x, *session.run(None, {"x": value}), np.asarray(value), np.from_dlpack(value)]


def with_names_bound(ort):
    session = ort.InferenceSession(MODEL)
    binding, results = session.io_binding(), []
    for x in X, X[:2]:
        binding.clear_binding_outputs()
        binding.bind_cpu_input("x", x)
        binding.bind_output("z")
        binding.bind_output("y", "cpu")
        binding.synchronize_inputs()
        session.run_with_iobinding(binding)
        binding.synchronize_outputs()
        results += [*binding.copy_outputs_to_cpu(), binding.get_outputs()[1].numpy().copy()]
    return results


def with_addresses_bound(ort):
    session, x, y = ort.InferenceSession(MODEL), X.copy(), np.zeros_like(X)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("y", "cpu", 0, TensorProto.FLOAT, list(y.shape), y.ctypes.data)
    session.run_with_iobinding(binding, ort.RunOptions())
    (first,) = binding.copy_outputs_to_cpu()
    x += 1
    session.run_with_iobinding(binding)
    return [first, y]


def with_results_fed_back(ort):
    session = ort.InferenceSession(MODEL)
    binding, state = ort.IOBinding(session), ort.OrtValue.ortvalue_from_numpy(X.copy())
    spare = ort.OrtValue.ortvalue_from_shape_and_type(X.shape, np.float32)
    for _ in range(3):
        binding.bind_ortvalue_input("x", state)
        binding.bind_ortvalue_output("y", spare)
        session.run_with_iobinding(binding)
        state, spare = spare, state
    return [state.numpy().copy(), spare.numpy().copy()]  # ONNX Runtime's views die with the values


def asynchronously(ort):
    options, answers = ort.SessionOptions(), Queue()
    options.intra_op_num_threads = 2  # ONNX Runtime needs a worker
    session, feeds = ort.InferenceSession(MODEL, options), {"x": X}
    session.run_async(["z"], feeds, lambda y, to, error: to.put((y, error)), answers)
    results, error = answers.get(timeout=60)
    assert not error
    return results


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize(
    "script",
    [with_values, with_names_bound, with_addresses_bound, with_results_fed_back, asynchronously],
)
def test_a_script_gives_the_same_with_either_import(script):
    assert_close(dict(enumerate(script(ours))), dict(enumerate(script(oracle()))))


def test_the_callback_hears_of_a_failure():
    answers = Queue()
    ours.InferenceSession(MODEL).run_async(None, {}, lambda *given: answers.put(given), "mine")
    results, user_data, error = answers.get(timeout=60)
    assert (results, user_data) == ([], "mine")
    assert "'x' must be given" in error


def test_outputs_may_overwrite_an_input():
    nodes = [node("Neg", ["x"], ["y"]), node("Identity", ["x"], ["z"])]
    session = ours.InferenceSession(make_proto(nodes, {"x": X}, ["y", "z"]).SerializeToString())
    binding, value = session.io_binding(), ours.OrtValue.ortvalue_from_numpy(X.copy())
    binding.bind_ortvalue_input("x", value)
    binding.bind_ortvalue_output("y", value)
    binding.bind_output("z")
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal(binding.copy_outputs_to_cpu(), [-X, X])


@pytest.mark.parametrize("misfit", [np.zeros((1, 5, 3), "f4"), np.zeros((5, 3), "f8")])
def test_no_output_is_written_if_one_does_not_fit(misfit):
    session, fitting = ours.InferenceSession(MODEL), np.zeros_like(X)
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    for name, array in {"y": fitting, "z": misfit}.items():
        binding.bind_ortvalue_output(name, ours.OrtValue.ortvalue_from_numpy(array))
    with pytest.raises(wb.WorkbenchError, match=r"'z' is float32 of shape \(5, 3\), but is bound"):
        session.run_with_iobinding(binding)
    assert not fitting.any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s, b: s.run_with_iobinding(b), "No output is bound"),
        (lambda s, b: s.run_with_iobinding({"x": X}), "io_binding"),
        (lambda s, b: b.bind_output("y", "cuda"), "Only the device 'cpu'"),
        (lambda s, b: b.bind_output("y", buffer_ptr=8), "element_type and the shape"),
        (lambda s, b: b.bind_input("x", "cpu", 0, np.float32, [1], 0), "must be an address"),
        (lambda s, b: b.bind_input("x", "cpu", 0, TensorProto.INT4, [2], 8), "8 bits or more"),
        (lambda s, b: b.bind_input("x", "cpu", 0, object, [2], 8), "numeric"),
        (lambda s, b: b.bind_input("x", "cpu", 0, np.float32, [-1], 8), "at least 0"),
        (lambda s, b: b.bind_ortvalue_input("x", X), "ortvalue_from_numpy"),
        (lambda s, b: ours.OrtValue.ortvalue_from_numpy(X, "cuda"), "Only the device 'cpu'"),
        (lambda s, b: ours.OrtValue.ortvalue_from_numpy(X).update_inplace(W), "cannot take"),
    ],
)
def test_a_bad_call_is_refused_with_its_cause(call, message):
    session = ours.InferenceSession(MODEL)
    with pytest.raises(wb.WorkbenchError, match=message):
        call(session, session.io_binding())
