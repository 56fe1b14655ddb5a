"""What is timed. Every engine's process imports this, so it needs only the standard library."""

from dataclasses import dataclass

THREADS = 2
ADAMW = {"lr": 1e-3, "betas": (0.9, 0.999), "eps": 1e-8, "weight_decay": 1e-2}


@dataclass(frozen=True)
class Workload:
    """A training step of a dense classifier: forward, cross-entropy, backward and AdamW."""

    name: str
    widths: tuple[int, ...]
    activation: str
    batch_size: int


WORKLOADS = {
    workload.name: workload
    for workload in [
        Workload("train tiny", (2, 32, 32, 2), "tanh", batch_size=32),
        Workload("train MLP", (784, 500, 10), "relu", batch_size=64),
    ]
}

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
