"""Rates and weight decay by pattern."""

import pickle

import numpy as np
import pytest
import safetensors

import workbench as wb
from tests.support import small_batch, small_classifier, state_of
from workbench.backends.cpu.backend import CpuBackend

GROUPS = {"*.bias": {"weight_decay": 0, "lr_scale": 3}, "dense1.*": {"lr_scale": 0.5}}


def grouped(kind=wb.AdamW, **options):
    optimizer = kind(lr=0.1, weight_decay=0.5)
    return wb.TrainingSession(
        small_classifier(), optimizer=optimizer, parameter_groups=GROUPS, **options
    )


@pytest.mark.parametrize("kind", [wb.AdamW, wb.SGD])
def test_each_parameter_moves_as_under_an_optimizer_with_its_settings(kind):
    session = grouped(kind)
    start = {name: x + 1 for name, x in session.get_parameters().items()}
    session.load_parameters(start)
    session.train_step(small_batch())
    foreseen = {row.name: row.update for row in wb.analysis.update_ratios(session)}
    session.step(small_batch())
    alone = wb.TrainingSession(small_classifier())
    alone.load_parameters(start)
    fresh = alone.snapshot()
    for name, lr, decay in [
        ("dense1.weight", 0.05, 0.5),
        ("dense1.bias", 0.05, 0),
        ("dense2.weight", 0.1, 0.5),
        ("dense2.bias", 0.3, 0),
    ]:
        alone.restore(fresh)
        alone.optimizer = kind(lr=lr, weight_decay=decay)
        alone.step(small_batch())
        value = session.parameters[name].value
        np.testing.assert_allclose(value, alone.parameters[name].value, atol=1e-6)
        assert foreseen[name] == pytest.approx(np.mean((value - start[name]) ** 2) ** 0.5, 1e-3)


def test_a_new_rate_compiles_nothing_and_moves_every_group(monkeypatch):
    session = grouped()
    session.step(small_batch())
    monkeypatch.delattr(CpuBackend, "compile")
    session.learning_rate, before = 0, state_of(session)["parameters"]
    session.step(small_batch())
    assert state_of(session)["parameters"] == before


def test_checkpoints_and_pickles_keep_the_groups(tmp_path):
    session, loaded = grouped(), wb.TrainingSession(small_classifier())
    session.step(small_batch())
    session.save_checkpoint(tmp_path / "run")
    loaded.load_checkpoint(tmp_path / "run")
    copies = [session, loaded, pickle.loads(pickle.dumps(session))]
    for each in copies:
        each.step(small_batch())
    assert state_of(copies[0]) == state_of(copies[1]) == state_of(copies[2])
    assert safetensors.safe_open(tmp_path / "run", "np").metadata()["version"] == "3"
    assert "dense1.*: lr_scale=0.5" in loaded._repr_html_()


@pytest.mark.parametrize(
    ("groups", "words"),
    [
        ({"dense9.*": {"lr_scale": 1}}, "dense9"),
        ({"*": {"lr": 1e-3}}, "as a factor"),
        ({"*": {"weight_decy": 0}}, "weight_decay"),
        ({"*": {"lr_scale": -1}}, "at least 0"),
        ({"*": 0.1}, "a dict of settings"),
    ],
)
def test_wrong_groups_are_explained(groups, words):
    with pytest.raises(wb.WorkbenchError, match=words):
        wb.TrainingSession(small_classifier(), parameter_groups=groups)
