"""One engine in a process of its own. It reports its first losses, then times a round per line."""

import json
import os
import sys
from importlib import import_module
from itertools import cycle
from pathlib import Path
from statistics import median
from time import perf_counter

import numpy as np

from benchmarks.workloads import WORKLOADS

_CHECKED_STEPS = 8


def main(engine: str, workload: str, folder: str) -> None:
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # engines print
    step = import_module(f"benchmarks.engines.{engine}").prepare(WORKLOADS[workload], Path(folder))
    data = np.load(Path(folder) / "data.npz")
    batches = cycle(list(zip(data["x"], data["y"], strict=True)))
    print(json.dumps([step(*next(batches)) for _ in range(_CHECKED_STEPS)]), file=replies)

    for request in sys.stdin:
        times, deadline = [], perf_counter() + float(request)
        while (started := perf_counter()) < deadline:
            step(*next(batches))
            times.append(perf_counter() - started)
        print(json.dumps(median(times)), file=replies)


if __name__ == "__main__":
    main(*sys.argv[1:])
