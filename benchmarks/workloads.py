"""What is timed. Every engine's process imports this, so it needs only the standard library."""

from dataclasses import dataclass
from typing import Literal

THREADS = 2
VOCABULARY = 1000
ADAMW = {"lr": 1e-3, "betas": (0.9, 0.999), "eps": 1e-8, "weight_decay": 1e-2}


@dataclass(frozen=True)
class Workload:
    """A network on one batch. To train is forward, cross-entropy, backward and AdamW.

    `wanted` is the fastest peer's time divided by ours. An input holds floats, or tokens if
    there is a `vocabulary`.
    """

    task: Literal["train", "infer"]
    network: str
    input_shape: tuple[int, ...]
    wanted: float
    vocabulary: int | None = None

    @property
    def name(self) -> str:
        return f"{self.task} {self.network}"

    @property
    def trains(self) -> bool:
        return self.task == "train"

    @property
    def large(self) -> bool:
        return self.network not in DENSE_NETWORKS

    @property
    def folder_name(self) -> str:
        return self.name.replace(" ", "_")


# The widths of the layers, and the activation between them.
DENSE_NETWORKS = {"tiny": ((2, 32, 32, 2), "tanh"), "MLP": ((784, 500, 10), "relu")}

WORKLOADS = {
    workload.name: workload
    for workload in [
        Workload("train", "tiny", (32, 2), wanted=1.2),
        Workload("train", "MLP", (64, 784), wanted=1.5),
        Workload("train", "CNN", (64, 1, 28, 28), wanted=2),
        Workload("train", "ResNet-20", (32, 3, 32, 32), wanted=1.5),
        Workload("train", "transformer", (16, 64), wanted=1.8, vocabulary=VOCABULARY),
        Workload("train", "depthwise", (32, 3, 32, 32), wanted=1),
        Workload("train", "LSTM", (32, 64), wanted=1, vocabulary=VOCABULARY),
        Workload("infer", "MLP", (1, 784), wanted=1),
        Workload("infer", "ResNet-18", (1, 3, 224, 224), wanted=1),
        Workload("infer", "encoder", (1, 128), wanted=1.1, vocabulary=VOCABULARY),
    ]
}

# Measures the processor's peak.
MATMUL = Workload("infer", "matmul", (768, 768), wanted=1)

# For the comparison of results with PyTorch's.
AGREEMENT_STEPS = 20
AGREEMENT_OPTIMIZERS = {
    "SGD": {"lr": 1e-3, "momentum": 0.9, "nesterov": True},
    "Adam": {"lr": 3e-4, "weight_decay": 0.01},
    "AdamW": {"lr": 3e-4},
    "RMSprop": {"lr": 1e-4},
    "Adagrad": {"lr": 1e-3},
}

# For the exchange of files with ONNX Runtime's training.
INTERCHANGE_LEARNING_RATE = 0.01
