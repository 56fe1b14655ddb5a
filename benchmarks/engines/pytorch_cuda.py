"""In strict float32. Like ours, each step takes its batch from the host and waits for a result."""

import numpy as np
import torch

from benchmarks.engines import Feeds, Job, Step
from benchmarks.networks import network
from benchmarks.workloads import ADAMW


def _model(job: Job) -> torch.nn.Module:
    if not torch.cuda.is_available():
        raise RuntimeError("it finds no CUDA device")
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    return network(job.network).train(job.trains).cuda()


def trainer(job: Job) -> Step:
    model = _model(job)
    optimizer = torch.optim.AdamW(model.parameters(), **ADAMW, fused=True)

    def step(feeds: Feeds) -> float:
        x, labels = (torch.from_numpy(feeds[name]).cuda() for name in ("input", "labels"))
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(x), labels)
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def predictor(job: Job) -> Step:
    model = _model(job)

    def step(feeds: Feeds) -> np.ndarray:
        with torch.inference_mode():
            return model(torch.from_numpy(feeds["input"]).cuda()).cpu().numpy()

    return step
