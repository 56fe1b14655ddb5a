"""ONNX's own node tests, through the backend interface."""

import unittest
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test import BackendTest

import workbench as wb
from workbench.compat import onnx_backend

_SPELLED_OUT = (
    "the graph itself takes Log(1 + tiny), which rounds to 0; LogSoftmax as one node passes"
)
_NUMPY_MASK = "expects the very mask that NumPy's generator draws"

# A test on this list must fail, so the list can only shrink.
KNOWN_FAILURES = {
    "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "counts the overhang of ceil_mode as padding; onnxruntime and we do not"
    ),
    **{
        f"logsoftmax_small_log_probability_float{bits}_axis_{axis}_expanded{version}": _SPELLED_OUT
        for bits in (32, 64)
        for axis in (0, 1, -1)
        for version in ("", "_ver18")
    },
    "loop16_seq_none": "the runner cannot compare a sequence that holds a scalar",
    "training_dropout": _NUMPY_MASK,
    "training_dropout_default": _NUMPY_MASK,
    "training_dropout_default_mask": _NUMPY_MASK,
    "training_dropout_mask": _NUMPY_MASK,
}

# These expect one particular random draw, which the specification does not promise. Without the
# test's own generator they pass only by chance, so they count as failures either way.
CHANCE = {
    f"bernoulli{kind}{form}" for kind in ("", "_double", "_seed") for form in ("", "_expanded")
}


@pytest.fixture(scope="module")
def suites():
    with warnings.catch_warnings(action="ignore"):  # from computing the expected values
        return BackendTest(onnx_backend, __name__).test_cases


def failures_in(suite):
    names = [name for name in vars(suite) if name.endswith("_cpu")]
    result = unittest.TestSuite(map(suite, names)).run(unittest.TestResult())
    assert not result.skipped
    return len(names), {
        test._testMethodName.removeprefix("test_").removesuffix("_cpu"): trace.strip()[-300:]
        for test, trace in result.failures + result.errors
    }


def test_the_node_tests_pass_but_for_the_known_failures(suites):
    count, failures = failures_in(suites["OnnxBackendNodeModelTest"])
    excused = KNOWN_FAILURES.keys() | CHANCE
    assert {name: why for name, why in failures.items() if name not in excused} == {}
    assert failures.keys() - CHANCE == KNOWN_FAILURES.keys()
    assert len(excused) < 0.03 * count


def test_the_small_whole_models_pass(suites):
    count, failures = failures_in(suites["OnnxBackendSimpleModelTest"])
    assert count > 20
    assert failures == {}


def test_a_single_node_runs():
    node = onnx.helper.make_node("Split", ["x"], ["a", "b"], num_outputs=2)
    results = onnx_backend.run_node(node, [np.arange(4)])
    assert (results[0].tolist(), results["b"].tolist()) == ([0, 1], [2, 3])


def test_only_the_cpu_is_supported():
    assert onnx_backend.supports_device("CPU")
    with pytest.raises(wb.WorkbenchError, match="not 'CUDA'"):
        onnx_backend.prepare(onnx.ModelProto(), "CUDA")
