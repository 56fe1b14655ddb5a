from collections.abc import Callable

import numpy as np
import torch

from benchmarks.engines import Feeds, Job, Step
from benchmarks.networks import network
from benchmarks.workloads import ADAMW

Compiler = Callable[[Callable], Callable]


def _model(job: Job) -> torch.nn.Module:
    torch.set_flush_denormal(True)
    torch.set_num_threads(job.threads)
    return network(job.network).train(job.trains).to(memory_format=torch.channels_last)


def _input(feeds: Feeds) -> torch.Tensor:
    x = torch.from_numpy(feeds["input"])
    return x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x


def trainer(job: Job, *, compiler: Compiler = lambda eager: eager) -> Step:
    model = _model(job)
    optimizer = torch.optim.AdamW(model.parameters(), **ADAMW, fused=True)
    loss_of = compiler(lambda x, y: torch.nn.functional.cross_entropy(model(x), y))

    def step(feeds: Feeds) -> float:
        optimizer.zero_grad()
        loss = loss_of(_input(feeds), torch.from_numpy(feeds["labels"]))
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def predictor(job: Job, *, compiler: Compiler = lambda eager: eager) -> Step:
    forward = compiler(_model(job))

    def step(feeds: Feeds) -> np.ndarray:
        with torch.inference_mode():
            return forward(_input(feeds)).numpy()

    return step
