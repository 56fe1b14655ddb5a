"""What the dashboard's benchmark shows. The notebook's kernel imports this."""

import time
from dataclasses import replace
from timeit import timeit

import numpy as np

import workbench as wb
from workbench import nn

_MOMENT_SECONDS = 0.5
_step_ends: list[float] = []


def clock_steps(runner: wb.Runner) -> None:
    step = runner._epochs.step

    def clocked() -> None:
        step()
        _step_ends.append(time.perf_counter())

    _step_ends.clear()
    runner._epochs.step = clocked


def pace(runner: wb.Runner) -> tuple[float, float]:
    """Since `clock_steps`. In each half second, the lower quartile is an undisturbed step."""
    del runner._epochs.step
    ends = np.array(_step_ends)
    steps, moments = np.diff(ends), (ends[1:] - ends[0]) // _MOMENT_SECONDS
    undisturbed = sum(
        np.quantile(steps[moments == moment], 0.25) * np.count_nonzero(moments == moment)
        for moment in np.unique(moments)
    )
    return float(len(steps) / steps.sum()), float(undisturbed / steps.sum())


def in_turns(runners: list[wb.Runner], seconds: float) -> list[float]:
    """The median time of a step of each."""
    times, end = [], time.perf_counter() + seconds
    while time.perf_counter() < end:
        times.append([timeit(runner.step, number=1) for runner in runners])
    return np.median(times, axis=0).tolist()


def mlp() -> tuple[wb.TrainingSession, wb.data.Dataset, wb.data.Dataset]:
    return wb.TrainingSession(wb.load("../assets/fashion_mlp.onnx")), *wb.data.fashion_mnist()


def cnn() -> tuple[wb.TrainingSession, wb.data.Dataset, wb.data.Dataset]:
    blocks = [x for size in (16, 32) for x in (nn.Conv2d(size, 3), nn.ReLU(), nn.MaxPool2d(2))]
    model = nn.sequential((1, 28, 28), [*blocks, nn.Flatten(), nn.Dense(10)])
    parts = (wb.data.Dataset(d.x.reshape(-1, 1, 28, 28), d.y) for d in wb.data.fashion_mnist())
    return wb.TrainingSession(model), *parts


def deep(nodes: int) -> wb.Model:
    return nn.sequential((8,), [nn.Dense(8), nn.ReLU()] * (nodes // 2))


def wide(parameters: int) -> tuple[wb.TrainingSession, wb.data.Dataset, wb.data.Dataset]:
    """Four square matrices hold nearly all of the parameters."""
    layers = [nn.Dense(round((parameters / 4) ** 0.5)), nn.ReLU()] * 5
    model = nn.sequential((2,), [*layers, nn.Dense(3)])
    return wb.TrainingSession(model, optimizer=wb.SGD(lr=1e-3)), *wb.data.spirals().split(0.9)


def long(steps: int) -> tuple[wb.TrainingSession, wb.data.Dataset, wb.data.Dataset]:
    """The sample, with a made-up past of this many steps."""
    session, *data = mlp()
    noise = np.random.default_rng(0).lognormal(0, 0.2, steps)
    losses = (2 * noise / np.linspace(1, 50, steps) ** 0.5).astype(np.float32)
    rates = np.full(steps, session.learning_rate, np.float32)
    session.restore(replace(session.snapshot(), losses=losses, rates=rates))
    return session, *data
