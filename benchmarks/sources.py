"""Writes a workload's PyTorch model as ONNX, with its weights and data, for all engines to read."""

import sys
import warnings
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch

from benchmarks.workloads import WORKLOADS, Workload

_BATCHES = 16


def pytorch_model(workload: Workload) -> torch.nn.Module:
    torch.manual_seed(0)
    activation = {"tanh": torch.nn.Tanh, "relu": torch.nn.ReLU}[workload.activation]
    layers = [
        layer
        for features, units in pairwise(workload.widths)
        for layer in (torch.nn.Linear(features, units), activation())
    ]
    return torch.nn.Sequential(*layers[:-1])


def write(workload: Workload, folder: Path) -> None:
    random = np.random.default_rng(0)
    x = random.standard_normal((_BATCHES, workload.batch_size, workload.widths[0]), np.float32)
    np.savez(folder / "data.npz", x=x, y=random.integers(workload.widths[-1], size=x.shape[:2]))
    model = pytorch_model(workload)
    np.savez(folder / "weights.npz", **{k: v.numpy() for k, v in model.state_dict().items()})
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        torch.onnx.export(
            model,
            (torch.from_numpy(x[0]),),
            folder / "model.onnx",
            input_names=["input"],
            output_names=["output"],
            dynamic_axes={"input": {0: "batch"}, "output": {0: "batch"}},
            opset_version=17,
            dynamo=False,
        )


if __name__ == "__main__":
    write(WORKLOADS[sys.argv[1]], Path(sys.argv[2]))
