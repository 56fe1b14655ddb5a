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
        ((1, 28, 28), [nn.Dense(1)], "Put Flatten"),
        ((4,), [nn.ReLU], "not a layer"),
        ((4,), [nn.Dense(0)], "at least 1"),
        ((4,), [], "empty"),
        ((4,), nn.ReLU(), "Put it in brackets"),
        ((28, 28), [nn.Conv2d(4, 3)], r"'conv1' \(Conv2d\).*\(channels, height, width\)"),
        ((1, 4, 4), [nn.Conv2d(4, 3), nn.Conv2d(4, 3)], "'conv2'.*does not fit"),
        ((3, 4, 4), [nn.Conv2d(4, 3, groups=2)], "divides both"),
        ((3, 4, 4), [nn.Conv2d(4, (3, 3, 3))], "kernel_size"),
        ((3, 4, 4), [nn.Conv2d(4, 3, padding="full")], "Choose from"),
        ((3, 4), [nn.Conv1d(4, 3, padding=(0, 1))], "a pair"),
        ((3, 4), [nn.MaxPool1d(2, padding=2)], "only padding"),
        ((3,), [nn.GlobalAvgPool()], "channels, length"),
        ((3, 4), [nn.Upsample(1.5)], "scale_factor must be a whole number"),
        ((3, 4), [nn.Upsample(2, mode="bilinear")], "'linear'"),
        ((3, 4), [nn.LayerNorm(dim=0)], "0 is the batch"),
        ((3, 4), [nn.LayerNorm(dim=(2, -1))], "none twice"),
        ((3, 4), [nn.BatchNorm(eps=float("nan"))], "finite"),
        ((3, 4), [nn.Dropout(1)], "less than 1"),
        ((3, 4), [nn.Dropout(20)], "from 0 to 1"),
        ((3, 4), [nn.Dense(2), nn.Embedding(5, 2)], "first layer"),
        ((3,), [nn.LSTM(2)], r"\(steps, features\)"),
        ((3,), [nn.LSTMCell(2)], "2 outputs.*network"),
        ((3, 4), [nn.GRU(2, nonlinearity="gelu")], "'tanh'"),
        ((3, 4), [nn.MultiheadAttention(3)], "3 heads, which do not divide its 4 features"),
        ((3, 4), [nn.Reshape((5, -1))], "keep 12 elements"),
        ((1, 1), [nn.Reshape((-1, -1))], "at most once"),
        ((3, 4), [nn.Permute((1, 0))], r"as in \(0, 2, 1\)"),
        ((3, 4), [nn.Residual([nn.Dense(1)])], "'residual1'.*shortcut"),
        ((3, 4), [nn.Branches([[nn.Dense(1)], []])], "another dim"),
        ((3, 4), [nn.Concat()], "at least 2 inputs"),
    ],
)
def test_mistakes_are_explained(shape, layers, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        nn.sequential(shape, layers)
