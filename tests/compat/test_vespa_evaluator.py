import json

import numpy as np
import onnx
import pytest
from ml_dtypes import bfloat16
from onnx import helper

from tests.support import declare, floats, make_proto, node
from workbench import WorkbenchError
from workbench.compat.vespa import OnnxEvaluator, Tensor, TensorType

PAIR = "tensor(d0[2]):[1,2]"


def identity(dtype, shape=(1,)):
    example = np.zeros(shape, dtype)
    proto = make_proto([node("Identity", ["x"], ["y"])], {"x": example}, [], free=1)
    proto.graph.output.append(declare("y", example, free=1))
    return proto


def difference(first="a/b:0", second="1é--$@"):
    nodes = [node("Sub", [first, second], ["out:0"]), node("Neg", [first], ["out/1"])]
    proto = make_proto(nodes, {first: floats(2), second: floats(2)}, [])
    proto.graph.output.extend(declare(name, floats(2)) for name in ("out:0", "out/1"))
    return OnnxEvaluator(proto.SerializeToString())


def parsed_types(specs):
    return {name: TensorType.parse(spec) for name, spec in specs.items()}


@pytest.mark.outside_data
def test_the_cases_of_vespa_itself(outside_data):
    folder = outside_data / "vespa"
    suite = json.loads((folder / "cases.json").read_text())
    for case in suite["load_cases"]:
        evaluator = OnnxEvaluator((folder / case["model"]).read_bytes())
        assert len(evaluator.input_info) == case["input_count"]
        assert len(evaluator.output_info) == case["output_count"]
    assert suite["cases"]
    for case in suite["cases"]:
        evaluator = OnnxEvaluator(folder / case["model"])
        assert evaluator.input_info == parsed_types(case["input_types"]), case["id"]
        assert evaluator.output_info == parsed_types(case["output_types"]), case["id"]
        inputs = {name: Tensor.parse(literal) for name, literal in case["inputs"].items()}
        expected = {name: Tensor.parse(literal) for name, literal in case["expected"].items()}
        results = evaluator.evaluate(inputs, case["output"])
        if case["output"]:
            results = dict.fromkeys(expected, results)
        assert results == expected, case["id"]
        for name in expected if case["check_cell_type"] else ():
            assert results[name].type.cell_type == expected[name].type.cell_type, case["id"]


def test_listings_use_normalised_names():
    evaluator, pair = difference(), TensorType.parse("tensor<float>(d0[2])")
    assert evaluator.input_info == {"a_b_0": pair, "1___$@": pair}
    assert evaluator.output_info == {"out_0": pair, "out_1": pair}
    assert evaluator.inputs["a/b:0"] == ("a_b_0", pair)
    assert evaluator.outputs["out/1"].id == "out_1"


@pytest.mark.parametrize(("first", "output"), [("a/b:0", "out_0"), ("a_b_0", "out:0")])
def test_either_spelling_of_a_name_works(first, output):
    inputs = {first: "tensor<int8>(other[2]):[5,9]", "1___$@": Tensor.parse(PAIR)}
    assert str(difference().evaluate(inputs, output)) == "tensor<float>(d0[2]):[4.0, 7.0]"
    assert list(difference().evaluate(inputs)) == ["out_0", "out_1"]


def test_a_free_dimension_is_unbound_in_the_listing_and_bound_in_the_result():
    evaluator = OnnxEvaluator(identity(np.float32, (1, 2)))
    assert str(evaluator.output_info["y"]) == "tensor<float>(d0[],d1[2])"
    result = evaluator.evaluate({"x": "tensor(b[2],a[3]):[[1,2,3],[4,5,6]]"}, "y")
    assert str(result) == "tensor<float>(d0[3],d1[2]):[[1.0, 4.0], [2.0, 5.0], [3.0, 6.0]]"


@pytest.mark.parametrize(
    ("dtype", "given", "cell_type", "expected"),
    [
        (np.float64, "0.1", "double", [0.1]),
        (np.float32, "0.1,1e99", "float", [np.float32(0.1), np.inf]),
        (np.float16, "0.1,1e9,1.00048828126", "float", [np.float16(0.1), np.inf, 1]),
        (bfloat16, "257,259", "bfloat16", [256, 260]),
        (np.int8, "128,-1.9,300.7,1e20,-1e20,NaN", "int8", [-128, -1, 44, -1, 0, 0]),
        (np.int16, "32768,Infinity", "double", [-32768, -1]),
        (np.int32, "2.9,1e20,-Infinity,NaN", "double", [2, 2**31 - 1, -(2**31), 0]),
        (np.int64, "5e9,1e20,-1e20", "double", [5e9, 2.0**63, -(2.0**63)]),
    ],
)
def test_the_type_of_the_model_decides_the_conversion(dtype, given, cell_type, expected):
    result = OnnxEvaluator(identity(dtype)).evaluate({"x": f"tensor(d0[]):[{given}]"}, "y")
    assert result.type.cell_type == cell_type
    assert result.numpy().tolist() == [float(value) for value in expected]


@pytest.mark.parametrize("dtype", [np.uint8, bool, object])
def test_types_that_vespa_cannot_convert_are_listed_but_refused(dtype):
    evaluator = OnnxEvaluator(identity(dtype))
    assert str(evaluator.input_info["x"]) == "tensor(d0[])"
    with pytest.raises(WorkbenchError, match=r"Input 'x' .* cannot convert"):
        evaluator.evaluate({"x": PAIR})


def test_a_boolean_output_is_refused():
    proto = make_proto([node("Cast", ["x"], ["y"], to=9)], {"x": floats(2)}, [("y", bool)])
    with pytest.raises(WorkbenchError, match="Output 'y' holds bool"):
        OnnxEvaluator(proto).evaluate({"x": PAIR})


def test_from_rank_eleven_cells_are_mislabelled_as_in_vespa_with_a_warning():
    proto = make_proto([node("Neg", ["x"], ["y"])], {"x": floats(*[1] * 9, 2, 3)}, ["y"])
    spec = ",".join(f"{name}[1]" for name in "abcdefghi")
    with pytest.warns(UserWarning, match="mislabelled"):
        result = OnnxEvaluator(proto).evaluate(
            {"x": f"tensor({spec},j[2],k[3]):[1,2,3,4,5,6]"}, "y"
        )
    assert result.numpy().squeeze().tolist() == [[-1, -2], [-3, -4], [-5, -6]]


@pytest.mark.parametrize(
    ("inputs", "output", "message"),
    [
        ({"a_b": PAIR}, None, "Did you mean 'a_b_0'"),
        ({"a_b_0": PAIR}, "out_1", "must be given"),
        ({"a_b_0": PAIR, "a/b:0": PAIR}, None, "pass only one"),
        ({"a_b_0": "{{x:a}:1}"}, None, "mapped dimensions"),
        ({"a_b_0": "tensor(x[1]):[1]", "1___$@": PAIR}, None, r"has shape \(1,\)"),
        ({}, "a_b_0", "no output named"),
    ],
)
def test_a_bad_evaluation_is_refused_with_its_cause(inputs, output, message):
    with pytest.raises(WorkbenchError, match=message):
        difference().evaluate(inputs, output)


def test_names_that_collide_are_refused_on_loading():
    with pytest.raises(WorkbenchError, match="'a/b' and 'a:b' are both 'a_b'"):
        difference("a/b", "a:b")


def test_a_sequence_is_refused_on_loading():
    proto = identity(np.float32)
    proto.graph.input.append(helper.make_tensor_sequence_value_info("many", 1, None))
    with pytest.raises(WorkbenchError, match="only tensors"):
        OnnxEvaluator(proto)


def test_external_data_is_found_from_a_path_but_not_from_bytes(tmp_path):
    weights = {"w": np.float32([10, 20])}
    proto = make_proto([node("Add", ["x", "w"], ["y"])], {"x": floats(2)}, ["y"], weights)
    onnx.save(proto, path := tmp_path / "model.onnx", save_as_external_data=True, size_threshold=0)
    assert OnnxEvaluator(path).evaluate({"x": PAIR}, "y").numpy().tolist() == [11, 22]
    with pytest.raises(WorkbenchError, match="folder"):
        OnnxEvaluator(path.read_bytes())
