"""Times each workload on every engine, in alternating rounds, and prints a table."""

import argparse
import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any

import numpy as np

from benchmarks.environment import ROOT, peers_python
from benchmarks.workloads import THREADS, WORKLOADS

OURS = "Workbench"
ENGINES = {
    OURS: "ours",
    "PyTorch": "pytorch",
    "torch.compile": "pytorch_compiled",
    "JAX": "jax_jit",
    "ONNX Runtime": "ort_training",
}
_ROUND_SECONDS = 0.5
_REST_SECONDS = 0.25  # until the last engine's threads have stopped spinning
_LOSS_TOLERANCE = 1e-3


class Process:
    """A module of this package, running. Its chatter is shown only if it fails."""

    def __init__(self, stack: ExitStack, python: Path | str, module: str, *arguments: str) -> None:
        self._log = stack.enter_context(TemporaryFile("w+"))  # noqa: SIM115
        self._process = stack.enter_context(
            subprocess.Popen(
                [python, "-m", f"benchmarks.{module}", *arguments],
                cwd=ROOT,
                env={k: v for k, v in os.environ.items() if not k.startswith("OPENBLAS_")},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                text=True,
            )
        )

    def ask(self, request: object = None) -> Any:
        if request is not None:
            print(request, file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline() or self.finish())

    def finish(self) -> None:
        self._process.communicate()
        if self._process.returncode:
            self._log.seek(0)
            sys.exit(f"{self._log.read()}\n{self._process.args} failed.")


def measure(workload: str, rounds: int) -> dict[str, float]:
    """Each engine's seconds per step: the median of its rounds' medians."""
    with ExitStack() as stack:
        folder = stack.enter_context(TemporaryDirectory())
        Process(stack, peers_python(), "sources", workload, folder).finish()
        workers, losses = {}, {}
        for engine, module in ENGINES.items():
            python = sys.executable if engine == OURS else peers_python()
            workers[engine] = Process(stack, python, "worker", module, workload, folder)
            losses[engine] = workers[engine].ask()
            if not np.allclose(losses[engine], losses[OURS], rtol=_LOSS_TOLERANCE):
                sys.exit(f"The engines do not train alike on {workload!r}. Losses: {losses}")

        seconds = {engine: [] for engine in workers}
        for _ in range(rounds):
            for engine, worker in workers.items():
                time.sleep(_REST_SECONDS)
                seconds[engine].append(worker.ask(_ROUND_SECONDS))
    return {engine: median(times) for engine, times in seconds.items()}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"any of {list(WORKLOADS)}; default: all")
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"there is no workload {unknown}; choose from {list(WORKLOADS)}")
    if hasattr(os, "sched_setaffinity"):  # JAX has no setting for its thread count
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:THREADS])

    print(f"| Workload (ms per step) | {' | '.join(ENGINES)} | Fastest peer ÷ {OURS} |")
    print("|---" + "|--:" * (len(ENGINES) + 1) + "|", flush=True)
    for workload in arguments.workloads or WORKLOADS:
        seconds = measure(workload, arguments.rounds)
        ratio = min(s for engine, s in seconds.items() if engine != OURS) / seconds[OURS]
        cells = " | ".join(f"{s * 1e3:#.3g}" for s in seconds.values())
        print(f"| {workload} | {cells} | {ratio:.2f}× |", flush=True)


if __name__ == "__main__":
    main()
