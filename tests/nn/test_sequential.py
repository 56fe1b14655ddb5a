import onnx
import pytest

import workbench as wb
from tests.support import assert_close, floats, run_onnxruntime, small_classifier
from workbench import nn


def test_layers_build_standard_onnx(tmp_path):
    layers = [nn.Flatten(), nn.Dense(7), nn.GELU(), nn.Dense(5, bias=False), nn.ReLU(), nn.Tanh()]
    model = nn.sequential((2, 3), [*layers, nn.Sigmoid(), nn.Softmax()])
    model.save(tmp_path / "model.onnx")
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
    feeds = {"input": floats(4, 2, 3)}
    assert_close(model.run(feeds), run_onnxruntime(tmp_path / "model.onnx", feeds))


def test_the_seed_decides_the_weights():
    a, b, c = (small_classifier(seed).parameters["dense1.weight"].value for seed in (1, 1, 2))
    assert (a == b).all()
    assert (a != c).all()


@pytest.mark.parametrize(
    ("shape", "layers", "message"),
    [
        (784, [nn.Dense(1)], r"such as \(784,\)"),
        ((28, 28), [nn.Dense(1)], "Put Flatten"),
        ((4,), [nn.ReLU], "not a layer"),
        ((4,), [nn.Dense(0)], "at least 1"),
        ((4,), [], "empty"),
    ],
)
def test_mistakes_are_explained(shape, layers, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        nn.sequential(shape, layers)
