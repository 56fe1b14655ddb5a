import numpy as np
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

import workbench as wb
from tests.support import assert_close, floats, make_proto, node
from workbench.errors import ModelError

DOMAIN = "ai.onnx.preview.training"
MOMENTUM = {"alpha": 0.9, "beta": 0.5, "norm_coefficient": 0.1}


def step_model(name, tensors, outputs, step, **attributes):
    feeds = {"rate": np.array(0.1, np.float32), "step": np.array(step)}
    feeds |= {f"x{i}": floats(3, low=0.1, high=1, seed=i) for i in range(tensors)}
    names = [f"y{i}" for i in range(outputs)]
    proto = make_proto([node(name, feeds, names, domain=DOMAIN, **attributes)], feeds, names)
    proto.opset_import.append(helper.make_opsetid(DOMAIN, 1))
    return proto, feeds


@pytest.mark.parametrize("step", [0, 3])
@pytest.mark.parametrize(
    ("name", "kinds", "attributes"),
    [
        ("Adagrad", 3, {"decay_factor": 0.2, "epsilon": 0.01, "norm_coefficient": 0.1}),
        ("Adam", 4, {"beta": 0.9, "norm_coefficient": 0.1, "norm_coefficient_post": 0.2}),
        ("Momentum", 3, {**MOMENTUM, "mode": "standard"}),
        ("Momentum", 3, {**MOMENTUM, "mode": "nesterov"}),
    ],
)
def test_a_step_of_two_parameters_matches_the_reference(name, kinds, attributes, step):
    proto, feeds = step_model(name, 2 * kinds, 2 * (kinds - 1), step, **attributes)
    expected = ReferenceEvaluator(proto).run(None, feeds)
    for ours, theirs in zip(wb.load(proto).run(feeds).values(), expected, strict=True):
        assert_close(ours, theirs.astype(np.float32))


def test_a_missing_state_tensor_is_refused():
    proto, feeds = step_model("Adam", 7, 3, 0)
    with pytest.raises(ModelError, match="4 tensors for each parameter, but has 7"):
        wb.load(proto).run(feeds)
