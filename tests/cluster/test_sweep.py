import os
import pickle
import signal
import subprocess
import sys
import threading
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import workbench as wb
from tests.cluster.support import die, first_time, network, samples
from tests.support import (
    floats,
    interrupt_in_a_finaliser,
    make_proto,
    node,
    small_classifier,
    state_of,
)
from workbench.cluster import tournament
from workbench.operators.registry import OPERATORS

VALIDATION = samples(16, seed=1)


def sweep(client, settings, model=None, **options):
    options = {"data": samples(), "epochs": 3, "validation": VALIDATION, **options}
    model = model or network()
    return wb.cluster.sweep(model, settings=settings, client=client, progress=False, **options)


def alone(epochs=3, batch_size=8, **arguments):
    session = wb.TrainingSession(network(), **arguments)
    options = {"validation": VALIDATION, "progress": False}
    session.fit(samples(), epochs=epochs, batch_size=batch_size, **options)
    return session


def test_a_sweep_gives_the_bits_of_the_same_runs_one_after_another(client):
    optimizers = [wb.SGD(momentum=0.9), wb.AdamW()]
    space = {"optimizer": optimizers, "learning_rate": [0.1, 0.01], "batch_size": 8, "seed": [0, 1]}
    results = sweep(client, space)
    assert isinstance(results, pd.DataFrame)
    assert results.val_loss.is_monotonic_increasing
    assert results.val_loss.nunique() == 8
    for run, row in results.iterrows():
        optimizer = optimizers[row.optimizer == "AdamW"]
        expected = alone(optimizer=replace(optimizer, lr=row.learning_rate), seed=row.seed)
        assert state_of(results.session(run)) == state_of(expected)
        assert (row.status, row.epochs, row.steps) == ("finished", 3, 15)
        assert row.val_accuracy == expected.history.metrics[-1]["val_accuracy"]


def test_a_run_opens_from_any_view_of_the_table_and_in_the_dashboard(client):
    space = {"seed": [0, 1, 2], "batch_size": 8, "trainable": "*bias"}
    results = pickle.loads(pickle.dumps(sweep(client, space)))
    expected = state_of(alone(seed=2, trainable="*bias"))
    views = [results.sort_values("seed", ascending=False), results.query("seed == 2").reset_index()]
    for view in views:
        assert state_of(view.session()) == expected
    assert list(views[1].histories) == ["2: seed 2"]
    bench = wb.Workbench(results.session(2), samples())
    bench.runner.step(1)
    bench.close()
    assert bench.runner.batch_size == 8
    assert (bench.session.step_count, results.session(2).step_count) == (16, 15)
    with pytest.raises(wb.WorkbenchError, match="lost the runs' numbers"):
        results.reset_index(drop=True).session()
    with pytest.raises(wb.WorkbenchError, match="from 0 to 2"):
        results.session(3)


def test_weak_runs_stop_at_the_rungs_and_the_others_are_not_disturbed(client):
    rates = [1e-5, 0.1, 1e-4, 0.03, 1e-3]
    results = sweep(client, {"learning_rate": rates, "batch_size": 8}, epochs=4, rungs=[1, 2])
    whole = [alone(4, optimizer=wb.AdamW(lr=rate)) for rate in rates]
    alive, epochs = range(5), dict.fromkeys(range(5), 4)
    for rung, kept in [(1, 3), (2, 2)]:
        ranked = sorted(alive, key=lambda run: whole[run].history.metrics[rung - 1]["val_loss"])
        alive, epochs = ranked[:kept], epochs | dict.fromkeys(ranked[kept:], rung)
    assert results.epochs.to_dict() == epochs
    assert list(results.status) == ["finished"] * 2 + ["stopped"] * 3
    for run in range(5):
        session = results.session(run)
        if epochs[run] < 4:
            options = {"batch_size": 8, "validation": VALIDATION, "progress": False}
            session.fit(samples(), epochs=4 - epochs[run], **options)
        assert state_of(session) == state_of(whole[run])


def test_diverging_and_failing_runs_are_reported_and_the_others_finish(client):
    runs = [{"lr": 1e30}, {"schedule": lambda step: 1 / (2 - step)}, {}]
    results = sweep(client, [{**run, "batch_size": 8} for run in runs])
    assert results.status.to_dict() == {2: "finished", 0: "diverged", 1: "failed"}
    assert "the step was not taken" in results.message[0]
    assert results.message[1] == "ZeroDivisionError: division by zero"
    assert results.session(1).step_count == 2
    assert state_of(results.session()) == state_of(alone())


def test_a_killed_worker_loses_no_finished_work_and_the_data_travels_once(
    client, tmp_path, monkeypatch
):
    monkeypatch.setattr(tournament, "STRETCH_SECONDS", 0)  # so each step is finished work

    class Tracked(dict):
        def __reduce__(self):
            note("sent")
            return arrived, (dict(self),)

    def note(what):
        with (tmp_path / what).open("a") as file:
            file.write(f"{os.getpid()} ")

    def arrived(arrays):
        note("arrived")
        return arrays

    def schedule(step):
        note(f"step {step}")
        if step == 3 and first_time(tmp_path / "killed"):
            die()
        return 1

    before = set(client.run(os.getpid).values())
    data = Tracked(input=samples().x, labels=samples().y)
    space = {"seed": [0, 1, 2], "schedule": schedule, "batch_size": 8}
    results = sweep(client, space, data=data, epochs=1)
    counts = {path.name: path.read_text().split() for path in tmp_path.iterdir()}
    assert before <= set(map(int, counts["step 0"]))
    assert len(counts["step 0"]) <= 3 + 1  # the dead worker may have had one more in hand
    assert len(counts["sent"]) == 1
    assert len(counts["arrived"]) == len(set(counts["arrived"]))
    client.wait_for_workers(2)
    assert len(before & set(client.run(os.getpid).values())) == 1
    for seed in range(3):
        expected = state_of(alone(1, seed=seed, schedule=schedule), schema=False)
        assert state_of(results.session(seed)) == expected


def test_ctrl_c_keeps_finished_and_unfinished_runs_and_frees_the_cluster(client, tmp_path):
    caller, pause = os.getpid(), threading.Event

    def slow(step):
        if step == 2 and first_time(tmp_path / "sent"):
            while not (tmp_path / "done").exists():
                pause().wait(0.01)
            os.kill(caller, signal.SIGINT)
        pause().wait(0.1 if step >= 2 and os.getpid() != caller else 0)
        return 1

    def quick(step):
        (tmp_path / ("done" if step == 199 else "begun")).touch()
        return 1

    runs = [{"schedule": quick, "batch_size": 40}, {"schedule": slow, "batch_size": 8}]
    with pytest.warns(UserWarning, match="Ctrl-C ended the sweep"):
        results = sweep(client, runs, epochs=200)
    assert results.status.to_dict() == {0: "finished", 1: "interrupted"}
    assert 2 < results.steps[1] < 1000
    session = results.session(1)
    options = {"batch_size": 8, "validation": VALIDATION, "progress": False}
    session.fit(samples(), epochs=200 - results.epochs[1], **options)
    assert state_of(session) == state_of(alone(200, schedule=slow))
    assert not any(client.processing().values())
    plugins = client.run(lambda dask_worker: list(dask_worker.plugins))
    assert "sweep" not in str(plugins)


def test_a_ctrl_c_that_python_discards_still_ends_the_sweep(client, monkeypatch):
    def submit_then_interrupt(*arguments):
        submit(*arguments)
        interrupt_in_a_finaliser()

    submit = tournament.Tournament._submit
    monkeypatch.setattr(tournament.Tournament, "_submit", submit_then_interrupt)
    with pytest.warns(UserWarning, match="Ctrl-C ended the sweep"):
        results = sweep(client, {}, epochs=10**4)
    assert results.status.to_list() == ["interrupted"]


def test_a_ctrl_c_after_the_last_run_does_not_cost_the_result(client, monkeypatch):
    def play_then_interrupt(*arguments):
        play(*arguments)
        interrupt_in_a_finaliser()

    play = tournament.Tournament.play
    monkeypatch.setattr(tournament.Tournament, "play", play_then_interrupt)
    assert sweep(client, {}).status.to_list() == ["finished"]


def test_users_operators_losses_and_metrics_reach_the_workers(client, monkeypatch):
    monkeypatch.setitem(OPERATORS, ("", "Twice"), {})
    wb.register_operator("Twice")(lambda x: 2 * x)
    nodes = [node("MatMul", ["x", "w"], ["h"]), node("Twice", ["h"], ["y"])]
    model = wb.load(make_proto(nodes, {"x": floats(8, 6)}, ["y"], {"w": floats(6, 1)}, free=1))
    data = floats(8, 6), floats(8, 1)
    options = {
        "data": data,
        "validation": data,
        "metrics": {"worst": lambda y, t: abs(y - t).max()},
    }
    space = {"loss": lambda y, t: wb.ops.abs(y - t), "learning_rate": [0.1, 0.0]}
    results = sweep(client, space, model, monitor="val_worst", mode="max", **options)
    assert list(results.index) == [1, 0]
    untrained = abs(2 * data[0] @ floats(6, 1) - data[1])
    np.testing.assert_allclose(
        results.loc[1, ["loss", "val_worst"]].tolist(), [untrained.mean(), untrained.max()], 1e-5
    )
    with pytest.raises(wb.WorkbenchError, match="Did you mean 'val_accuracy'"):
        sweep(client, {}, small_classifier(), monitor="val_top_accuracy")


SCRIPT = """
import os, signal, psutil, workbench as wb
print("started", flush=True)
group = os.getpid()

def schedule(step):
    if step == 5:
        family = [psutil.Process(group), *psutil.Process(group).children()]
        ports = [c.laddr.ip for p in family for c in p.net_connections() if c.status == "LISTEN"]
        print(*ports, flush=True)
        os.killpg(group, signal.SIGINT)
    return 1

model = wb.nn.sequential((2,), [wb.nn.Dense(2)])
results = wb.cluster.sweep(model, wb.data.moons(), {"schedule": schedule}, epochs=10**6)
print(results.status[0], results.session().step_count > 5)
"""


def test_a_plain_script_gets_a_cluster_on_loopback_a_bar_and_its_result_after_ctrl_c(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, tmp_path / "script.py"]
    done = subprocess.run(command, capture_output=True, text=True, start_new_session=True)
    # Those are the ports of the scheduler, the worker and its nanny.
    expected = ["started", "127.0.0.1 127.0.0.1 127.0.0.1", "interrupted True"]
    assert done.stdout.splitlines() == expected, done.stderr
    assert "Sweep:" in done.stderr
    assert "Traceback" not in done.stderr
