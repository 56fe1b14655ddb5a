"""The method: engines in their own processes agree on a job's results, then take turns at it."""

import subprocess
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.arithmetic import operations
from benchmarks.engines import Job
from benchmarks.environment import ROOT, peers_python
from benchmarks.processes import ORT, OURS, PYTORCH, BenchmarkError, Engine, Process
from benchmarks.streams import Stream
from benchmarks.workloads import MATMUL, THREADS, Workload

# For each checked step, relative to its largest value. Training a deep network magnifies rounding:
# at ResNet-20's second step, PyTorch in float32 is already 2e-4 away from PyTorch in float64.
LOSS_TOLERANCES, OUTPUT_TOLERANCES = (1e-5, 1e-3, 3e-3, 1e-2), (1e-4,)
_ROUND_SECONDS = 0.3


@dataclass(frozen=True)
class Race:
    seconds: dict[Engine, float]
    """For one step."""
    absent: dict[Engine, str]
    """Why a peer could not take part."""

    @property
    def ratio(self) -> float:
        """The fastest peer's time divided by ours."""
        return min(s for engine, s in self.seconds.items() if engine != OURS) / self.seconds[OURS]


class Bench:
    """What the parts of one run share: exported models, running engines and the measured peak."""

    def __init__(
        self,
        stack: ExitStack,
        scratch: Path,
        workloads: list[Workload],
        streams: list[Stream],
        rounds: int,
    ) -> None:
        self.scratch, self.workloads, self.streams, self.rounds = (
            scratch,
            workloads,
            streams,
            rounds,
        )
        self._stack = stack
        self._processes: dict[Engine, Process] = {}

    @property
    def few_rounds(self) -> int:
        """For what takes seconds each time."""
        return min(self.rounds, 3)

    def streams_among(self, streams: list[Stream]) -> list[Stream]:
        names = {stream.name for stream in streams}
        return [stream for stream in self.streams if stream.name in names]

    def job(self, workload: Workload) -> Job:
        folder = self._exports / workload.folder_name
        return Job(workload.name, folder, workload.trains, workload.network)

    def process(self, engine: Engine) -> Process:
        """Kept from job to job, since importing an engine can take longer than timing it."""
        if engine not in self._processes or not self._processes[engine].alive:
            self._processes[engine] = self._stack.enter_context(Process(engine))
        return self._processes[engine]

    def race(
        self,
        jobs: dict[Engine, Job],
        *,
        seconds: float = _ROUND_SECONDS,
        average: Callable[[list[float]], float] = median,
        rounds: int | None = None,
    ) -> Race:
        """The first two engines must run and agree. Others drop out if they do not."""
        results, absent = self._start(jobs)
        expected = next(iter(results.values()), None)
        for engine, result in results.items():
            if reason := disagreement(result, expected, _tolerances(jobs[engine])):
                absent[engine] = reason
        for engine in list(jobs)[:2]:
            if engine in absent:
                raise BenchmarkError(f"{engine.name} on {jobs[engine].name}: {absent[engine]}")
        present = [engine for engine in jobs if engine not in absent]
        return Race(
            self.take_turns(present, seconds=seconds, average=average, rounds=rounds), absent
        )

    def take_turns(
        self,
        engines: Iterable[Engine],
        *,
        seconds: float = _ROUND_SECONDS,
        average: Callable[[list[float]], float] = median,
        rounds: int | None = None,
    ) -> dict[Engine, float]:
        """Each engine's seconds for a step of its current job: the median of its rounds."""
        turns = {engine: [] for engine in engines}
        for _ in range(rounds or self.rounds):
            for engine, times in turns.items():
                times.append(self.process(engine).call("time", seconds, average))
        return {engine: median(times) for engine, times in turns.items()}

    @cached_property
    def peak(self) -> float:
        """Operations per second on all threads, at the best rate that any engine reaches on one."""
        job = replace(self.job(MATMUL), threads=1)
        jobs = dict.fromkeys([OURS, ORT, PYTORCH], job)
        # A shared host can be slow for many seconds on end.
        races = [self.race(jobs, average=min, rounds=1) for _ in range(2 * self.rounds)]
        return THREADS * operations(job) / min(min(race.seconds.values()) for race in races)

    def share_of_peak(self, job: Job, race: Race) -> float:
        return operations(job) / race.seconds[OURS] / self.peak

    @cached_property
    def _exports(self) -> Path:
        command = [peers_python(), "-m", "benchmarks.sources", self.scratch]
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
        if done.returncode:
            raise BenchmarkError(f"PyTorch could not export the workloads.\n{done.stderr}")
        return self.scratch

    def _start(self, jobs: dict[Engine, Job]) -> tuple[dict[Engine, np.ndarray], dict[Engine, str]]:
        """The engines' first results, or their errors. Nothing is timed yet, so all go at once."""
        with ThreadPoolExecutor(len(jobs)) as pool:
            calls = {
                engine: pool.submit(self.process(engine).call, "start", job, len(_tolerances(job)))
                for engine, job in jobs.items()
            }
        errors = {engine: str(c.exception()) for engine, c in calls.items() if c.exception()}
        return {engine: c.result() for engine, c in calls.items() if engine not in errors}, errors


def _tolerances(job: Job) -> tuple[float, ...]:
    return LOSS_TOLERANCES if job.trains else OUTPUT_TOLERANCES


def disagreement(
    results: Iterable[np.ndarray], expected: Iterable[np.ndarray], tolerances: Iterable[float]
) -> str:
    steps = zip(zip(results, expected, strict=True), tolerances, strict=False)
    for step, ((result, wanted), tolerance) in enumerate(steps, 1):
        if result.shape != wanted.shape:
            return f"its result {step} has shape {result.shape}, and the first's {wanted.shape}"
        error = np.max(abs(result - wanted)) / np.max(abs(wanted))
        if not error <= tolerance:
            return f"at step {step} it differs from the first engine by {error:.0e}"
    return ""
