import numpy as np
import pytest
from onnx import TensorProto, helper

import workbench as wb
import workbench.compat.onnxruntime as ours
from tests.operators.ml import map_type, ml_proto
from tests.support import assert_close, declare, floats, make_proto, node, oracle

X = floats(5, 3)


@pytest.fixture
def path(tmp_path):
    nodes = [node("MatMul", ["x", "w"], ["y"]), node("Relu", ["y"], ["z"])]
    proto = make_proto(nodes, {"x": X}, [], {"w": floats(3, 2)}, free=1)
    proto.graph.input.append(declare("w", floats(3, 2)))
    proto.graph.output.extend(declare(name, floats(5, 2), free=1) for name in "zy")
    proto.producer_name, proto.domain, proto.model_version = "maker", "org.example", 7
    proto.doc_string, proto.graph.doc_string = "A model", "A graph"
    helper.set_model_props(proto, {"classes": "a,b"})
    (tmp_path / "model.onnx").write_bytes(proto.SerializeToString())
    return tmp_path / "model.onnx"


def described(values):
    return [(value.name, value.type, value.shape) for value in values]


def usual_script(ort, source):
    ort.set_default_logger_severity(3)
    options = ort.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = ort.InferenceSession(source, sess_options=options, providers=["CPUExecutionProvider"])
    meta, feeds = session.get_modelmeta(), {session.get_inputs()[0].name: X}
    facts = [
        ort.get_device(),
        "CPUExecutionProvider" in ort.get_available_providers(),
        session.get_providers(),
        session.get_session_options().get_session_config_entry("session.intra_op.allow_spinning"),
        described(session.get_inputs()),
        described(session.get_outputs()),
        described(session.get_overridable_initializers()),
        (meta.producer_name, meta.graph_name, meta.domain, meta.version),
        (meta.description, meta.graph_description, meta.custom_metadata_map),
    ]
    results = [
        *session.run(None, feeds),
        *session.run([], {"x": X[:1].tolist()}),
        *session.run(["y", "z"], feeds, ort.RunOptions()),
        *session.run(output_names=["y"], input_feed={**feeds, "w": floats(3, 2, seed=1)}),
    ]
    return facts, dict(enumerate(results))


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize("as_source", [str, lambda path: path, lambda path: path.read_bytes()])
def test_a_usual_script_gives_the_same_with_either_import(path, as_source):
    facts, results = usual_script(ours, as_source(path))
    expected_facts, expected_results = usual_script(oracle(), as_source(path))
    assert facts == expected_facts
    assert_close(results, expected_results)


def test_types_are_spelled_as_in_onnxruntime():
    kinds = ["DOUBLE", "FLOAT16", "BFLOAT16", "INT64", "UINT8", "BOOL", "STRING", "FLOAT8E4M3FN"]
    types = [helper.make_tensor_type_proto(getattr(TensorProto, k), [None, 2]) for k in kinds]
    types += [
        helper.make_tensor_type_proto(TensorProto.FLOAT, None),
        helper.make_sequence_type_proto(types[0]),
        helper.make_optional_type_proto(types[0]),
        map_type(TensorProto.STRING),
    ]
    scores = helper.make_sequence_type_proto(map_type(TensorProto.INT64))
    proto = ml_proto("ZipMap", [X], [scores], classlabels_int64s=[1, 2, 3])
    proto.graph.input.extend(helper.make_value_info(f"v{i}", t) for i, t in enumerate(types))
    mine, theirs = (ort.InferenceSession(proto.SerializeToString()) for ort in (ours, oracle()))
    assert described(mine.get_inputs()) == described(theirs.get_inputs())
    assert described(mine.get_outputs()) == described(theirs.get_outputs())


def test_a_missing_provider_falls_back_to_the_cpu_with_a_warning(path):
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        session = ours.InferenceSession(path, providers=[("CUDAExecutionProvider", {})])
    assert session.get_providers() == ["CPUExecutionProvider"]


def test_the_optimized_model_path_receives_a_model(path):
    options = ours.SessionOptions()
    options.optimized_model_filepath = str(path.with_name("copy.onnx"))
    ours.InferenceSession(path, options)
    assert list(wb.load(path.with_name("copy.onnx")).outputs) == ["z", "y"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((["q"], {"x": X}), "no value in the graph named 'q'"),
        (("y", {"x": X}), "list of names"),
        ((None, {}), "'x' must be given"),
        ((None, {"x": np.zeros((2, 4))}), "has shape"),
        ((None, {"x": X}, ours.RunOptions(terminate=True)), "terminate"),
    ],
)
def test_a_bad_run_is_refused_with_its_cause(path, arguments, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        ours.InferenceSession(path).run(*arguments)


def test_the_options_of_onnxruntime_itself_are_refused(path):
    with pytest.raises(wb.WorkbenchError, match="SessionOptions of workbench"):
        ours.InferenceSession(path, oracle().SessionOptions())
