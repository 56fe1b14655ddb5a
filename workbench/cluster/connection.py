"""The cluster that a call runs on: the user's, or one of its own on this machine."""

import logging
import signal
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib import import_module
from importlib.machinery import ModuleSpec
from typing import TypeAlias

import dask
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster, Worker, WorkerPlugin
from distributed.deploy.cluster import Cluster

from workbench.errors import ArgumentError, ClusterError, whole_number
from workbench.interrupts import recovering_interrupts

ClientChoice: TypeAlias = Client | Cluster | str | None

_LOOPBACK = "127.0.0.1"
# Data and parameters travel inside tasks on purpose: unlike scattered data, that outlives a worker.
_LARGE_TASKS_ARE_MEANT = {"distributed.admin.large-graph-warning-threshold": "1 PB"}
# Dask would stop restarting a worker that is not back in 15 s, and the job would wait for ever.
_NEVER_GIVE_UP_A_WORKER = {"distributed.deploy.lost-worker-timeout": "365 days"}


def local_workers(choice: ClientChoice, workers: int | None, useful: int | None) -> int:
    """How many processes a cluster of our own would have."""
    if not isinstance(choice, Client | Cluster | str | None):
        raise ArgumentError(
            "client must be a dask.distributed Client, a cluster, or a scheduler's address, not a "
            f"{type(choice).__name__}."
        )
    if workers is None:
        return min(CPU_COUNT, useful or CPU_COUNT)
    if choice is not None:
        raise ArgumentError("workers is the size of a new local cluster. Pass it or client.")
    return whole_number("workers", workers, minimum=1)


@contextmanager
def connected(choice: ClientChoice, workers: int) -> Iterator[Client]:
    """What the user opened stays open."""
    with (
        dask.config.set(_LARGE_TASKS_ARE_MEANT),
        recovering_interrupts(),
        _client(choice, workers) as client,
    ):
        if client.status != "running":
            raise ClusterError(f"The client is {client.status}. Connect a new one.")
        if choice is not None:
            _require_package(client)
        yield client


def _client(choice: ClientChoice, workers: int) -> AbstractContextManager[Client]:
    if isinstance(choice, Client):
        return nullcontext(choice)
    if choice is None:
        return local_client(workers)
    try:
        return Client(choice, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise ClusterError(
            f"Cannot connect to {choice!r}: {error}. Give the address that the scheduler printed, "
            "such as 'tcp://scheduler:8786'."
        ) from None


def _require_package(client: Client) -> None:
    def import_package() -> None:  # a nested function travels by value, so it needs no package
        import_module("workbench.cluster.cores")

    try:
        client.run_on_scheduler(import_package)
        for outcome in client.run(import_package, on_error="return").values():
            if isinstance(outcome, ImportError):  # a worker that has just died is no obstacle
                raise outcome
    except ImportError as error:
        raise ClusterError(
            f"A machine of the cluster lacks a package ({error}). On the scheduler and on every "
            'worker, run this in a clone of the project: pip install ".[cluster]"'
        ) from None


class _Local(WorkerPlugin):
    def setup(self, worker: Worker) -> None:
        # Ctrl-C reaches the whole process group, but the client must be the one to act on it.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        worker.http_server.stop()


@contextmanager
def local_client(workers: int) -> Iterator[Client]:
    """One process for each worker, on loopback, without Dask's web pages."""
    with (
        _without_rerunning_the_script(),
        dask.config.set(_NEVER_GIVE_UP_A_WORKER),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host=_LOOPBACK,
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": f"{_LOOPBACK}:0"},
            memory_limit=0,  # or else Dask kills a worker that needs more than an equal share
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.http_server.stop())
        client.register_plugin(_Local())
        yield client


@contextmanager
def _without_rerunning_the_script() -> Iterator[None]:
    """A spawned process imports the user's script, unless that goes by the name `__main__`.

    So a script needs no `if __name__ == "__main__"`. Its functions travel by value anyway.
    """
    main = sys.modules["__main__"]
    before, main.__spec__ = getattr(main, "__spec__", None), ModuleSpec("__main__", None)
    try:
        yield
    finally:
        main.__spec__ = before
