from contextlib import chdir

import onnx
from onnxruntime.training import api, artifacts, onnxblock

from benchmarks.engines import Feeds, Job, Step
from benchmarks.engines.ort_inference import best_options
from benchmarks.workloads import ADAMW


def trainer(job: Job) -> Step:
    model, folder = onnx.load(job.model), job.folder
    names = [tensor.name for tensor in model.graph.initializer]
    statistics = [name for name in names if name.endswith(("running_mean", "running_var"))]
    with chdir(folder):  # it leaves scratch files where it runs
        artifacts.generate_artifacts(
            model,
            requires_grad=[name for name in names if name not in statistics],
            frozen_params=statistics,
            loss=artifacts.LossType.CrossEntropyLoss,
            optimizer=onnxblock.optim.AdamW(**{k: v for k, v in ADAMW.items() if k != "lr"}),
            artifact_directory=folder,
        )
    state = api.CheckpointState.load_checkpoint(folder / "checkpoint")
    module = api.Module(
        folder / "training_model.onnx", state, session_options=best_options(job.threads)
    )
    optimizer = api.Optimizer(folder / "optimizer_model.onnx", module)
    optimizer.set_learning_rate(ADAMW["lr"])

    def step(feeds: Feeds) -> float:
        module.lazy_reset_grad()
        loss = module(feeds["input"], feeds["labels"])
        optimizer.step()
        return float(loss)

    return step
