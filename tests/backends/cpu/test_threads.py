import multiprocessing
import os
import sys
import threading
import time

import numpy as np
import pytest

import workbench as wb
from tests.support import floats, state_of
from workbench.backends.cpu.runtime.threads import default_thread_count


def trained():
    model = wb.nn.sequential((300,), [wb.nn.Dense(257), wb.nn.GELU(), wb.nn.Dense(130)])
    session = wb.TrainingSession(model)
    for seed in range(5):
        session.step({"input": floats(333, 300, seed=seed), "labels": np.arange(333) % 130})
    return state_of(session)


def workers():
    return [t for t in threading.enumerate() if t.name.removeprefix("workbench-").isdigit()]


def test_training_gives_the_same_bits_at_any_thread_count(threads):
    results = []
    for count in (1, 2, 5):
        threads(count)
        results.append(trained())
        assert len(workers()) == count - 1
    assert results[0] == results[1] == results[2]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_trains_with_threads_of_its_own(threads):
    threads(2)
    expected = trained()
    with multiprocessing.get_context("fork").Pool(1) as children:
        assert children.apply_async(trained).get(timeout=120) == expected


def test_idle_workers_go_to_sleep(threads):
    threads(3)
    trained()

    def asleep():
        frames = sys._current_frames()
        return all(frames[worker.ident].f_code.co_name == "wait" for worker in workers())

    deadline = time.monotonic() + 60
    while not asleep() and time.monotonic() < deadline:
        time.sleep(0.01)
    assert asleep()


@pytest.mark.parametrize(
    ("files", "limit"),
    [
        ({"cpu.max": "100000 100000"}, 1),
        ({"cpu.max": "50000 100000"}, 1),
        ({"cpu.max": "350000 100000"}, 3),
        ({"cpu.max": "max 100000"}, 8),
        ({"cpu/cpu.cfs_quota_us": "200000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 2),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 8),
        ({"user/job/cpu.max": "200000 100000", "other/cpu.max": "100000 100000"}, 2),
        ({"user/job/cpu.max": "max 100000", "user/cpu.max": "400000 100000"}, 4),
        ({"cpu/job/cpu.cfs_quota_us": "300000\n", "cpu/job/cpu.cfs_period_us": "100000\n"}, 3),
        ({}, 8),
    ],
)
def test_the_default_respects_affinity_and_quota(tmp_path, monkeypatch, files, limit):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    stated = {f"sys/fs/cgroup/{name}": content for name, content in files.items()}
    for name, content in (
        stated | {"proc/self/cgroup": "3:cpu,cpuacct:/job\n0::/user/job\n"}
    ).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    assert default_thread_count(tmp_path) == limit


@pytest.mark.parametrize("count", [0, -1, 1.5, "2", 10**6])
def test_a_senseless_thread_count_is_refused(count):
    with pytest.raises(wb.WorkbenchError, match="number of threads"):
        wb.set_num_threads(count)
