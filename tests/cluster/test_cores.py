import logging

import pytest
from dask.system import CPU_COUNT
from distributed import Client
from threadpoolctl import threadpool_info

import workbench as wb
from tests.cluster.support import samples
from tests.support import small_classifier
from workbench.backends.cpu.runtime import threads as pool
from workbench.cluster import cores


def counts():
    blas = [each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"]
    return pool._threads or pool.default_thread_count(), max(blas, default=1)


def counts_in_a_run(client):
    metrics = {"own": lambda *_: counts()[0], "blas": lambda *_: counts()[1]}
    options = {"validation": samples(), "metrics": metrics, "progress": False}
    results = wb.cluster.sweep(small_classifier(), samples(), {}, client=client, **options)
    return results.val_own[0], results.val_blas[0]


@pytest.mark.parametrize(("cpus", "slots", "share"), [(8, 2, 4), (8, 3, 2), (2, 5, 1), (64, 2, 16)])
def test_a_machines_cores_are_divided_among_its_slots(monkeypatch, cpus, slots, share):
    monkeypatch.setattr(cores, "CPU_COUNT", cpus)
    monkeypatch.setattr(cores, "default_thread_count", lambda: min(cpus, 16))
    assert cores.fair_share(slots) == share


def test_two_workers_on_one_host_each_take_half_of_its_cores(client):
    own, blas = counts_in_a_run(client.scheduler.address)
    assert own == min(max(CPU_COUNT // 2, 1), 16)
    assert blas <= own


def test_workers_in_the_users_process_give_its_thread_counts_back(threads):
    threads(CPU_COUNT + 1)
    options = {"n_workers": 1, "threads_per_worker": CPU_COUNT, "silence_logs": logging.ERROR}
    options |= {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with Client(processes=False, protocol="tcp", host="127.0.0.1", **options) as client:
        before = counts()
        assert counts_in_a_run(client) == (1, 1)
        session = wb.TrainingSession(small_classifier())
        wb.cluster.fit(session, samples(), client=client, progress=False)
        assert counts() == before
