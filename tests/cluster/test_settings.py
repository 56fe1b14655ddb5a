import sys

import numpy as np
import pytest

import workbench as wb
from tests.cluster.support import network, samples
from workbench.cluster.settings import labels_of, runs_of, session_arguments


def test_a_grid_has_every_combination_and_labels_name_what_differs():
    space = {"seed": range(2), "lr": np.array([0.5, 0.25]), "loss": "mse", "betas": (0.8, 0.9)}
    runs = runs_of(space, None, 0)
    assert runs[1] == {"seed": 0, "lr": 0.25, "loss": "mse", "betas": (0.8, 0.9)}
    assert labels_of(runs) == [f"seed {s}, lr {r}" for s in (0, 1) for r in (0.5, 0.25)]
    assert session_arguments(runs[1])["optimizer"] == wb.AdamW(lr=0.25, betas=(0.8, 0.9))


def test_a_sample_of_a_grid_follows_the_seed_and_repeats_no_run():
    space = {"seed": range(10**6), "batch_size": range(1, 10**6)}
    assert runs_of(space, 5, 1) == runs_of(space, 5, 1) != runs_of(space, 5, 2)
    assert sorted(run["seed"] for run in runs_of({"seed": range(6)}, 9, 0)) == [*range(6)]


def test_ranges_are_drawn_evenly():
    space = {"lr": wb.cluster.LogUniform(1e-4, 1), "momentum": wb.cluster.Uniform(0.5, 0.9)}
    rates, momenta = np.array([[*run.values()] for run in runs_of(space, 2000, 0)]).T
    shares = np.linspace(0, 1, 5)
    np.testing.assert_allclose(np.quantile(np.log10(rates), shares), [-4, -3, -2, -1, 0], atol=0.15)
    np.testing.assert_allclose(np.quantile(momenta, shares), 0.5 + 0.4 * shares, atol=0.02)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"settings": {"lerning_rate": [1]}}, "Did you mean 'learning_rate'"),
        ({"settings": {"momentum": [0.9]}}, "with AdamW named 'momentum'"),
        ({"settings": {"lr": 1, "learning_rate": 1}}, "same setting"),
        ({"settings": {"learning_rate": [0.1, -1]}}, "not -1"),
        ({"settings": {"batch_size": [8, 0]}}, "batch_size must"),
        ({"settings": {"loss": ["cross_entropy", "msee"]}}, "Did you mean 'mse'"),
        ({"settings": {"optimizer": ["adam"]}}, "no optimizer"),
        ({"settings": {"seed": []}}, "no choice"),
        ({"settings": {"seed": {1, 2}}}, "no order"),
        ({"settings": {"seed": range(10**6)}}, "Draw some"),
        ({"settings": {"lr": wb.cluster.Uniform(0, 1)}}, "how many runs"),
        ({"settings": 3}, "must be a dict"),
        ({"rungs": [1]}, "stop nothing"),
        ({"keep": 0}, "keep must"),
        ({"monitor": "val_accuracy"}, "pass validation data"),
        ({"data": iter([])}, "generator"),
        ({"data": (np.zeros((4, 5)), [0] * 4)}, "shape"),
        ({"settings": {"schedule": lambda _, held=(x for x in ()): 1}}, "cannot be sent"),
        ({"model": "model.onnx"}, "workbench.load"),
        ({"client": 3}, "client must"),
        ({"workers": 0}, "workers must"),
    ],
)
def test_a_bad_sweep_is_refused_before_a_cluster_starts(changes, words, monkeypatch):
    monkeypatch.delattr("workbench.cluster.connection.LocalCluster")
    with pytest.raises(wb.WorkbenchError, match=words):
        wb.cluster.sweep(**{"model": network(), "data": samples(), "settings": {}} | changes)


def test_without_dask_the_message_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    monkeypatch.delitem(vars(wb.cluster), "sweep", raising=False)  # as before its first use
    with pytest.raises(wb.WorkbenchError, match=r'pip install "\.\[cluster\]"'):
        wb.cluster.sweep(network(), samples(), {})
