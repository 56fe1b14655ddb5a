from pathlib import Path

import numpy as np
import torch

from benchmarks.engines import Step
from benchmarks.sources import pytorch_model
from benchmarks.workloads import ADAMW, THREADS, Workload


def prepare(workload: Workload, folder: Path, *, compiled: bool = False) -> Step:
    torch.set_flush_denormal(True)
    torch.set_num_threads(THREADS)
    model = pytorch_model(workload)
    optimizer = torch.optim.AdamW(model.parameters(), **ADAMW, fused=True)

    def loss_of(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.cross_entropy(model(x), y)

    forward = torch.compile(loss_of) if compiled else loss_of

    def step(x: np.ndarray, y: np.ndarray) -> float:
        optimizer.zero_grad()
        loss = forward(torch.from_numpy(x), torch.from_numpy(y))
        loss.backward()
        optimizer.step()
        return loss.item()

    return step
