from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnxruntime.training import api, artifacts, onnxblock

from benchmarks.engines import Step
from benchmarks.workloads import ADAMW, THREADS, Workload


def prepare(workload: Workload, folder: Path) -> Step:
    model = onnx.load(folder / "model.onnx")
    artifacts.generate_artifacts(
        model,
        requires_grad=[tensor.name for tensor in model.graph.initializer],
        loss=artifacts.LossType.CrossEntropyLoss,
        optimizer=onnxblock.optim.AdamW(**{k: v for k, v in ADAMW.items() if k != "lr"}),
        artifact_directory=folder,
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    state = api.CheckpointState.load_checkpoint(folder / "checkpoint")
    module = api.Module(folder / "training_model.onnx", state, session_options=options)
    optimizer = api.Optimizer(folder / "optimizer_model.onnx", module)
    optimizer.set_learning_rate(ADAMW["lr"])

    def step(x: np.ndarray, y: np.ndarray) -> float:
        module.lazy_reset_grad()
        loss = module(x, y)
        optimizer.step()
        return float(loss)

    return step
