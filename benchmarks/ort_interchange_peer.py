"""ONNX Runtime trains from the artifacts in each folder. Runs in the rivals' environment."""

import sys
from pathlib import Path

import numpy as np
import onnxruntime
from onnxruntime.training import api

from benchmarks.workloads import INTERCHANGE_LEARNING_RATE


def start(folder: Path, checkpoint: str) -> tuple[api.CheckpointState, api.Module, api.Optimizer]:
    state = api.CheckpointState.load_checkpoint(folder / checkpoint)
    module = api.Module(folder / "training_model.onnx", state, folder / "eval_model.onnx")
    optimizer = api.Optimizer(folder / "optimizer_model.onnx", module)
    optimizer.set_learning_rate(INTERCHANGE_LEARNING_RATE)
    return state, module, optimizer


def resume(folder: Path) -> None:
    """Records the loss after two steps from the checkpoint that we wrote."""
    (_, module, optimizer), batches = start(folder, "ours"), np.load(folder / "batches.npz")
    for _ in range(3):
        module.lazy_reset_grad()
        loss = module(batches["input0"], batches["labels0"])
        optimizer.step()
    np.save(folder / "resumed.npy", loss)


def train(folder: Path) -> None:
    """A step on each batch, of which the last is an eval step. Records each in `step<n>.npz`."""
    state, module, optimizer = start(folder, "checkpoint")
    batches = np.load(folder / "batches.npz")
    steps = len(batches) // 2
    for step in range(steps):
        record = {f"parameter/{name}": p.data.copy() for name, p in state.parameters}
        module.train(step < steps - 1)
        record["loss"] = module(batches[f"input{step}"], batches[f"labels{step}"])
        if module.training:
            trainable = [(name, p) for name, p in state.parameters if p.requires_grad]
            record |= {f"gradient/{name}": p.grad.copy() for name, p in trainable}
            optimizer.step()
            module.lazy_reset_grad()
        np.savez(folder / f"step{step}.npz", **record)


if __name__ == "__main__":
    onnxruntime.set_default_logger_severity(3)
    for argument in sys.argv[1:]:
        train(Path(argument))
        resume(Path(argument))
