"""Exports workloads for all engines to read: `python -m benchmarks.sources FOLDER [WORKLOAD...]`.

Runs in the rivals' environment. Each workload gets a folder with model.onnx and data.npz.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import torch

from benchmarks.networks import network
from benchmarks.workloads import DENSE_NETWORKS, MATMUL, WORKLOADS, Workload

_TRAINING_BATCHES = 16


def write(workload: Workload, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    model, random = network(workload.network), np.random.default_rng(0)
    shape = (_TRAINING_BATCHES if workload.trains else 1, *workload.input_shape)
    if workload.vocabulary:
        x = random.integers(workload.vocabulary, size=shape)
    else:
        x = random.standard_normal(shape, np.float32)
    example, data = torch.from_numpy(x[0]), {"input": x}
    if workload.trains:
        data["labels"] = random.integers(model.eval()(example).shape[-1], size=shape[:2])
    np.savez(folder / "data.npz", **data)
    if workload.network in DENSE_NETWORKS:
        np.savez(folder / "weights.npz", **{k: v.numpy() for k, v in model.state_dict().items()})

    unfolded = workload.trains and any(isinstance(m, torch.nn.BatchNorm2d) for m in model.modules())
    torch.onnx.export(
        model,
        (example,),
        folder / "model.onnx",
        input_names=["input"],
        output_names=["output"],
        # Inference has a fixed shape, which lets onnxruntime fold the most.
        dynamic_axes={"input": {0: "batch"}, "output": {0: "batch"}} if workload.trains else None,
        training=torch.onnx.TrainingMode.TRAINING if unfolded else torch.onnx.TrainingMode.EVAL,
        do_constant_folding=not unfolded,
        opset_version=17,
        dynamo=False,
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for workload in [WORKLOADS[name] for name in sys.argv[2:]] or [*WORKLOADS.values(), MATMUL]:
        write(workload, Path(sys.argv[1]) / workload.folder_name)
