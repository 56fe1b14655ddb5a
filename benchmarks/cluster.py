"""Times a sweep on one and on two one-thread workers, and what a round of `cluster.fit` costs.

python -m benchmarks.cluster
"""

import argparse
import time
from functools import partial

import numpy as np
from distributed import Client

import workbench as wb
from benchmarks.tables import best_of
from workbench.cluster.connection import local_client
from workbench.cluster.participants import get_shared
from workbench.training.optimizers import Optimizer
from workbench.training.step.trainer import trainer_of

RUNS = {"learning_rate": [3e-4, 1e-3, 3e-3, 1e-2], "seed": [0, 1]}
BATCH_SIZE, LOCAL_STEPS = 64, 16


def mlp(*widths: int) -> wb.Model:
    hidden = [layer for width in widths for layer in (wb.nn.Dense(width), wb.nn.ReLU())]
    return wb.nn.sequential((784,), [*hidden, wb.nn.Dense(10)])


def sweeps(one: Client, two: Client, data: wb.data.Dataset, epochs: int, repeats: int) -> None:
    model = mlp(500)
    sweep = partial(wb.cluster.sweep, model, data, RUNS, progress=False)

    def in_turn(epochs: int) -> None:
        for rate in RUNS["learning_rate"]:
            for seed in RUNS["seed"]:
                session = wb.TrainingSession(model, optimizer=wb.AdamW(lr=rate), seed=seed)
                session.fit(data, epochs=epochs, progress=False)

    ways = {
        "A loop, without a cluster": in_turn,
        "One worker": partial(sweep, client=one),
        "Two workers": partial(sweep, client=two),
    }
    for way in ways.values():
        way(epochs=1)  # loads the kernels
    seconds = best_of([partial(way, epochs=epochs) for way in ways.values()], repeats)
    print(f"| 8 runs of {epochs} epochs | Time | Against one worker |\n|---|--:|--:|")
    for name, taken in zip(ways, seconds, strict=True):
        print(f"| {name} | {taken:.1f} s | {seconds[1] / taken:.2f} |")


class Stopwatch(wb.Callback):
    def __init__(self) -> None:
        self._times: list[float] = []

    def on_step(self, session: wb.TrainingSession, loss: float) -> None:
        self._times.append(time.perf_counter())

    def typical(self) -> float:
        """The median leaves out the first step, which compiles, and an epoch's short last one."""
        return float(np.median(np.diff(self._times)))


def round_costs(
    client: Client, model: wb.Model, optimizer: Optimizer, data: wb.data.Dataset, epochs: int
) -> list[str]:
    session = wb.TrainingSession(model, optimizer=optimizer)
    alone, shared = Stopwatch(), Stopwatch()
    session.fit(data, batch_size=BATCH_SIZE, callbacks=[alone], progress=False)
    options = {"batch_size": BATCH_SIZE, "local_steps": LOCAL_STEPS, "epochs": epochs}
    wb.cluster.fit(session, data, callbacks=[shared], client=client, progress=False, **options)
    step, round_ = alone.typical(), shared.typical()
    overhead = round_ - LOCAL_STEPS * step
    size = get_shared(trainer_of(session)).nbytes
    return [
        f"{session.parameters_size():,}",
        type(optimizer).__name__,
        f"{2 * size:,}",
        *(f"{1e3 * seconds:.2f} ms" for seconds in (step, overhead, overhead / LOCAL_STEPS)),
        f"{2 * LOCAL_STEPS * step / round_:.2f}",
    ]


def rounds(client: Client, data: wb.data.Dataset, epochs: int) -> None:
    print(
        "| Parameters | Optimizer | Bytes per round and participant | Step | Overhead per round "
        f"| Two pay from a step of | Speed-up |\n|--:|---|{'--:|' * 5}"
    )
    for model in (mlp(16), mlp(500), mlp(2000, 1000)):
        for optimizer in (wb.SGD(lr=0.01), wb.AdamW()):
            print(f"| {' | '.join(round_costs(client, model, optimizer, data, epochs))} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=10, help="of each run in the sweep")
    parser.add_argument("--repeats", type=int, default=2)
    arguments = parser.parse_args()
    train = wb.data.fashion_mnist()[0]
    data = wb.data.Dataset(train.x.reshape(len(train), -1), train.y)
    wb.set_num_threads(1)
    with local_client(1) as one, local_client(2) as two:
        for client in (one, two):
            client.run(wb.set_num_threads, 1)
        sweeps(one, two, data, arguments.epochs, arguments.repeats)
        print()
        rounds(two, data, 3 * arguments.repeats)


if __name__ == "__main__":
    main()
