"""One engine in a process of its own. It answers pickled calls of the methods of `Worker`."""

import gc
import os
import pickle
import re
import sys
from collections.abc import Callable, Iterable
from importlib import import_module
from itertools import chain, cycle, islice
from pathlib import Path
from time import perf_counter, process_time, sleep

import numpy as np

from benchmarks.engines import Feeds, Job, resized
from benchmarks.streams import Stream

_FEWEST_TIMED_STEPS = 3
_QUIET_SECONDS, _QUIET_ATTEMPTS = 0.01, 100


class Worker:
    def __init__(self, engine: str) -> None:
        self._engine = import_module(f"benchmarks.engines.{engine}")

    def start(self, job: Job, steps: int) -> np.ndarray:
        """Changes to this job, and returns the results of its first steps."""
        self._step = (self._engine.trainer if job.trains else self._engine.predictor)(job)
        self._batches = cycle(job.batches())
        return np.array([self._step(feeds) for feeds in islice(self._batches, steps)])

    def run(self, steps: int) -> None:
        for feeds in islice(self._batches, steps):
            self._step(feeds)

    def run_batch_sizes(self, sizes: Iterable[int]) -> None:
        for size in sizes:
            self._step(resized(next(self._batches), size))

    def time(self, seconds: float, average: Callable[[list[float]], float]) -> float:
        """One round. It ends when our threads have stopped spinning, to spare the next engine."""
        self.run(1)  # wakes the threads and fills the caches
        times, deadline = [], perf_counter() + seconds
        while perf_counter() < deadline or len(times) < _FEWEST_TIMED_STEPS:
            feeds = next(self._batches)
            started = perf_counter()
            self._step(feeds)
            times.append(perf_counter() - started)
        for _ in range(_QUIET_ATTEMPTS):
            if self.rest(_QUIET_SECONDS) < _QUIET_SECONDS / 10:
                break
        return average(times)

    def begin(self, stream: Stream) -> None:
        """Makes the stream's first call, without a warm-up."""
        next(stream.play(self._engine.runner(stream), warm_up=False))

    def play(self, stream: Stream, results: Path) -> list[float]:
        """The seconds of each call after the warm-up. Results go to a file, to take no memory."""
        run, times = self._engine.runner(stream), []

        def timed(feeds: Feeds) -> dict[str, np.ndarray]:
            started = perf_counter()
            outputs = run(feeds)
            times.append(perf_counter() - started)
            return outputs

        with results.open("wb") as file:
            for result in chain(stream.play(run, warm_up=True), stream.play(timed, warm_up=False)):
                np.save(file, result)
        return times

    def rest(self, seconds: float) -> float:
        """The processor time that the process uses meanwhile."""
        before = process_time()
        sleep(seconds)
        return process_time() - before

    def rest_after_a_step(self, periods: Iterable[float]) -> list[float]:
        self.run(1)
        return [self.rest(seconds) for seconds in periods]

    def memory(self) -> tuple[int, int]:
        """Resident bytes, now and at the most. getrusage would count the parent's peak too."""
        gc.collect()
        kibibytes = dict(re.findall(r"(\w+):\s+(\d+) kB", Path("/proc/self/status").read_text()))
        return 1024 * int(kibibytes["VmRSS"]), 1024 * int(kibibytes["VmHWM"])


def main(engine: str) -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # engines print
    worker = Worker(engine)
    while sys.stdin.buffer.peek():
        method, arguments = pickle.load(sys.stdin.buffer)
        try:
            reply = getattr(worker, method)(*arguments), None
        except Exception as error:
            reply = None, str(error) or repr(error)
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    main(sys.argv[1])
