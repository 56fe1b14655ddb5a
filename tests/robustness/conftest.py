import faulthandler
import multiprocessing
import resource
import warnings
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import pytest

import workbench as wb

_ROOM = 1 << 30
_SECONDS = 120  # only against a hang: it has to cover compiling kernels on a busy machine


def _cap_memory():
    wb.set_num_threads(2)
    warnings.simplefilter("error", RuntimeWarning)
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + _ROOM, used + _ROOM))
    faulthandler.enable()


def _call_in_time(function, arguments):
    faulthandler.dump_traceback_later(_SECONDS, exit=True)
    try:
        return function(*arguments)
    finally:
        faulthandler.cancel_dump_traceback_later()


class _Worker:
    """One process for all tests, which is replaced if one of them kills it."""

    def __init__(self):
        self._start()

    def _start(self):
        self.pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _cap_memory)

    def __call__(self, function, *arguments):
        try:
            return self.pool.submit(_call_in_time, function, arguments).result()
        except BrokenProcessPool:
            self._start()
            pytest.fail(f"The process crashed or hung on {arguments}.", pytrace=False)


@pytest.fixture(scope="session")
def capped():
    """Calls a module's function in another process, under a cap on memory and time."""
    if not Path("/proc/self/statm").exists():
        pytest.skip("only Linux enforces a cap on memory")
    worker = _Worker()
    yield worker
    worker.pool.shutdown()
