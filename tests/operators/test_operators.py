import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import workbench as wb
from tests.operators.case import case
from tests.operators.cases import CASES
from tests.support import (
    assert_close,
    assert_gradients_match_differences,
    floats,
    run_onnxruntime,
)
from workbench.primitives import elementwise as ew

DIFFERENTIABLE = [c for c in CASES if np.float32 in c.outputs and c.build()[1]]


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.id)


def test_every_operator_that_the_specification_calls_differentiable_has_a_gradient_case():
    differentiable = onnx.defs.OpSchema.DifferentiationCategory.Differentiable
    wanted = {
        schema.name
        for schema in onnx.defs.get_all_schemas()
        if any(x.differentiation_category == differentiable for x in schema.inputs)
        and any(y.differentiation_category == differentiable for y in schema.outputs)
    }
    assert wanted - {case.operator for case in DIFFERENTIABLE} == set()


@each(CASES)
@pytest.mark.parametrize("engine", ["auto", "reference"])
def test_results_match_another_implementation(case, engine):
    proto, feeds = case.build()
    if case.oracle == "onnx":
        oracle = ReferenceEvaluator(proto)
        expected = dict(zip(oracle.output_names, oracle.run(None, feeds), strict=True))
    else:
        expected = run_onnxruntime(proto, feeds)
    assert_close(wb.load(proto, engine=engine).run(feeds), expected)


@each(DIFFERENTIABLE)
def test_gradients_match_finite_differences(case):
    # The specification defines these two by bodies that compute in float32, whatever they are fed.
    rounds = case.operator in ("CausalConvWithState", "LinearAttention")
    coarse = {"size": 2e-3, "tolerance": 2e-3} if rounds else {}
    assert_gradients_match_differences(*case.build(np.float64), **coarse)


@each(DIFFERENTIABLE)
def test_the_executable_gives_the_reference_gradients(case):
    proto, feeds = case.build()
    model, reference = wb.load(proto), wb.load(proto, engine="reference")
    outputs = reference.run(feeds).items()
    seeds = {name: floats(*y.shape, seed=5) for name, y in outputs if y.dtype == np.float32}
    assert_close(model.gradients(feeds, seeds), reference.gradients(feeds, seeds))


def test_the_gradient_check_notices_a_slightly_wrong_rule(monkeypatch):
    wrong = ew.Ufunc("tanh", np.tanh, lambda g, y, x: [1.0001 * g * (1 - y * y)])
    monkeypatch.setattr(ew, "tanh", wrong)
    with pytest.raises(AssertionError):
        assert_gradients_match_differences(*case("Tanh", floats(5)).build(np.float64))


@pytest.mark.parametrize("name", ["Elu", "Selu", "Softplus", "Mish", "Sigmoid", "Gelu", "Softmax"])
def test_activations_and_their_gradients_stay_finite_at_huge_inputs(name):
    proto, feeds = case(name, np.array([-1e4, -100, 0, 100, 1e4], np.float32)).build()
    model = wb.load(proto)
    assert np.isfinite(model.run(feeds)["y0"]).all()
    assert np.isfinite(model.gradients(feeds, np.ones(5))["x0"]).all()
