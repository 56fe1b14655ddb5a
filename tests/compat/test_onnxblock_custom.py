import numpy as np
import onnx
import pytest
from onnx import helper

import workbench.compat.onnxruntime as ort
from tests.compat.test_generate_support import generated_gradients, run_generated
from tests.support import assert_close, floats, ints, make_proto, node
from workbench.compat.onnxruntime.training import api, artifacts, onnxblock
from workbench.compat.onnxruntime.training.onnxblock import blocks, loss
from workbench.errors import ArgumentError

X, W = floats(4, 2), floats(2, 3, seed=1)
FIRST, SECOND, LABELS = floats(4, 3, seed=2), floats(4, 3, seed=3), ints(0, 2, 1, 2)


def model():
    nodes = [node("MatMul", ["x", "w"], ["y"]), node("Tanh", ["y"], ["z"])]
    return onnx.shape_inference.infer_shapes(make_proto(nodes, {"x": X}, ["y", "z"], {"w": W}))


def block(build):
    return type("Custom", (onnxblock.Block,), {"build": build})()


class Weighted(onnxblock.Block):
    def __init__(self):
        self.squared, self.absolute, self.share = (
            loss.MSELoss(),
            loss.L1Loss(),
            blocks.Constant(0.4),
        )

    def build(self, y, z):
        first = blocks.Mul()(self.share(), self.squared(y, target_name="first"))
        return blocks.Add()(first, self.absolute(z, "second"))


class Decayed(onnxblock.Block):
    """Finds the weights in the base, and adds a node itself."""

    def build(self, y, z):
        graph = self.base.graph
        (weight,) = graph.initializer
        surprise = loss.CrossEntropyLoss()(y)
        graph.node.append(helper.make_node("Exp", [weight.name], ["grown"]))
        return blocks.Add()(surprise, blocks.ReduceSum(False)("grown")), surprise


class Halved(loss.MSELoss):
    def build(self, y, z):
        return blocks.Div()(super().build(y, "first"), blocks.Constant(2)())


class Spelled(onnxblock.Block):
    def build(self, y, z):
        gap = blocks.Abs()(blocks.Sub()(blocks.InputLike(y)("first"), blocks.Clip(clip_max=0.5)(y)))
        logs = blocks.Neg()(blocks.Log()(blocks.Sigmoid()(blocks.Cast(1)(gap))))
        return blocks.ReduceMean(False)(blocks.Pow(3)(logs))


def surprise(y):
    return np.mean(np.logaddexp.reduce(y, axis=1) - y[range(4), LABELS])


@pytest.mark.parametrize(
    ("custom", "feeds", "formula"),
    [
        (
            Weighted(),
            {"first": FIRST, "second": SECOND},
            lambda w: 0.4 * np.mean((X @ w - FIRST) ** 2) + np.mean(abs(np.tanh(X @ w) - SECOND)),
        ),
        (Decayed(), {"labels": LABELS}, lambda w: surprise(X @ w) + np.exp(w).sum()),
        (Halved(), {"first": FIRST}, lambda w: np.mean((X @ w - FIRST) ** 2) / 2),
        (
            Spelled(),
            {"first": FIRST},
            lambda w: np.mean(np.logaddexp(0, -abs(FIRST - np.minimum(X @ w, 0.5))) ** 3),
        ),
    ],
)
def test_a_custom_loss_and_its_gradient_follow_the_formula(tmp_path, custom, feeds, formula):
    source = model()
    artifacts.generate_artifacts(source, ["w"], loss=custom, artifact_directory=tmp_path)
    assert source == model()
    feeds = {"x": X, **feeds}
    inputs = onnx.load(tmp_path / "eval_model.onnx").graph.input
    assert [value.name for value in inputs] == [*feeds, "w"]
    assert run_generated(tmp_path, "eval", feeds)[0].item() == pytest.approx(formula(W), rel=1e-5)
    steps = 1e-6 * np.eye(W.size).reshape(-1, *W.shape)
    slopes = [(formula(W + step) - formula(W - step)) / 2e-6 for step in steps]
    assert_close(generated_gradients(tmp_path, feeds), {"w": np.float32(slopes).reshape(W.shape)})


def test_a_module_gives_all_results_of_a_block_and_answers_ortvalues_in_kind(tmp_path):
    onnx.save(model(), path := tmp_path / "model.onnx")
    artifacts.generate_artifacts(
        path, ["w"], loss=Decayed(), artifact_directory=tmp_path, additional_output_names=["y"]
    )
    state = api.CheckpointState.load_checkpoint(tmp_path / "checkpoint")
    module = api.Module(tmp_path / "training_model.onnx", state)
    _, part, y = module(*map(ort.OrtValue.ortvalue_from_numpy, [X, LABELS]))
    assert part.numpy() == pytest.approx(surprise(X @ W), rel=1e-5)
    assert_close({"y": y.numpy()}, {"y": X @ W})


def test_a_training_block_and_an_optimizer_make_the_same_artifacts(tmp_path):
    class Training(onnxblock.TrainingBlock):
        def build(self, y):
            return loss.CrossEntropyLoss()(y)

    training, optimizer = Training(), onnxblock.optim.AdamW()
    training.requires_grad("w")
    with onnxblock.base(model()):
        training("y")
    with onnxblock.empty_base():
        optimizer(training.parameters())
    onnxblock.save_checkpoint(training.parameters(), tmp_path / "own")
    own = (
        "own",
        *(x.SerializeToString() for x in [*training.to_model_proto(), optimizer.to_model_proto()]),
    )
    kinds = artifacts.LossType.CrossEntropyLoss, artifacts.OptimType.AdamW
    artifacts.generate_artifacts(model(), ["w"], None, *kinds, tmp_path, loss_input_names=["y"])
    generated = (
        "checkpoint",
        *(tmp_path / f"{x}_model.onnx" for x in ("training", "eval", "optimizer")),
    )

    def losses(checkpoint, train_graph, eval_graph, optimizer_graph):
        state = api.CheckpointState.load_checkpoint(tmp_path / checkpoint)
        module = api.Module(train_graph, state, eval_graph)
        before = module(X, LABELS)
        api.Optimizer(optimizer_graph, module).step()
        return before.item(), module.eval()(X, LABELS).item()

    before, after = losses(*own)
    assert after < before
    assert (before, after) == losses(*generated)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda self, y, z: None, "must return the name"),
        (lambda self, y, z: "q", "no value in the graph named 'q'"),
        (lambda self, y, z: loss.MSELoss()("q"), "no value in the graph named 'q'"),
        (lambda self, y, z: blocks.InputLike("q")(), "no input or output named 'q'"),
    ],
)
def test_a_faulty_block_is_refused_and_writes_nothing(tmp_path, build, message):
    with pytest.raises(ArgumentError, match=message):
        artifacts.generate_artifacts(model(), ["w"], None, block(build), None, tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_block_needs_a_base():
    with pytest.raises(ArgumentError, match="no model to add to"):
        blocks.Constant(1)()
