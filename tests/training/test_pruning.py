"""A pruning's mask lasts until it is lifted."""

import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors

import workbench as wb
from tests.support import assert_close, small_batch, small_classifier, state_of
from workbench.analysis import Edits

WEIGHT = "dense1.weight"


def zeros(session):
    return session.parameters[WEIGHT].value == 0


def trained(session, steps=2):
    for seed in range(steps):
        session.step(small_batch(seed=seed))
    return session


def pruned(**options):
    """With moments from before."""
    session = trained(wb.TrainingSession(small_classifier(), **options))
    Edits(session).prune(WEIGHT, 0.5)
    return session


@pytest.mark.parametrize(
    "options",
    [
        {"optimizer": wb.AdamW(weight_decay=0.5), "clip_norm": 0.1},
        {"optimizer": wb.SGD(momentum=0.9, weight_decay=0.1), "accumulate": 2},
        {"optimizer": wb.RMSprop(momentum=0.5), "parameter_groups": {WEIGHT: {"lr_scale": 2}}},
    ],
)
def test_only_the_other_values_train(options):
    session = pruned(**options)
    before = session.parameters[WEIGHT].value
    trained(session).reset_grad()
    session.train_step(small_batch())
    session.optimizer_step()
    assert (before == 0).mean() == 0.5
    np.testing.assert_array_equal(session.parameters[WEIGHT].value == before, before == 0)
    np.testing.assert_array_equal(session.parameters[WEIGHT].grad == 0, before == 0)
    assert not session.profile(small_batch()).numpy_steps


def test_it_holds_against_other_changes_until_it_is_lifted(tmp_path):
    session = pruned()
    held, edits = zeros(session), Edits(session)
    small_classifier(seed=1).save(tmp_path / "dense.onnx")
    for change in (
        lambda: edits.fill(WEIGHT, 1),
        lambda: session.load_parameters_buffer(np.ones(session.parameters_size())),
        lambda: session.load_checkpoint(tmp_path / "dense.onnx"),
        lambda: (session.freeze(WEIGHT), trained(session).unfreeze(WEIGHT), trained(session)),
        lambda: edits.prune(WEIGHT, 0.1),
    ):
        change()
        np.testing.assert_array_equal(zeros(session), held)
    edits.prune(WEIGHT, 2 / 3)
    assert edits.pruned == {WEIGHT: 2 / 3}
    assert zeros(trained(session))[held].all()
    assert edits.unprune() == f"lifted the pruning of {WEIGHT}"
    assert not zeros(trained(session)).any()
    with pytest.raises(wb.WorkbenchError, match="nothing to lift"):
        edits.unprune()


def test_checkpoints_and_pickles_go_on_bit_for_bit(tmp_path):
    session, loaded, path = pruned(), wb.TrainingSession(small_classifier()), tmp_path / "run"
    session.save_checkpoint(path)
    loaded.load_checkpoint(path)
    copies = [pickle.loads(pickle.dumps(session)), loaded, session]
    assert state_of(trained(copies[0])) == state_of(trained(loaded)) == state_of(trained(session))
    assert zeros(loaded).mean() == 0.5
    assert safetensors.safe_open(path, "np").metadata()["version"] == "3"
    with pytest.warns(UserWarning, match="cannot hold pruning masks"):
        session.save_checkpoint(tmp_path / "theirs", format="ort")
    with pytest.raises(wb.WorkbenchError, match="masks do not fit"):
        session.restore(replace(session.snapshot(), masks={WEIGHT: np.ones(3, bool)}))

    Edits(session).unprune()
    session.save_checkpoint(path)
    assert safetensors.safe_open(path, "np").metadata()["version"] == "1"
    loaded.load_checkpoint(path)
    assert not zeros(trained(loaded)).any()


def test_undo_takes_back_a_pruning_and_its_lifting():
    session = pruned()
    edits = Edits(session)
    edits.unprune()
    edits.undo()
    assert edits.pruned == {WEIGHT: 0.5}
    edits.undo()
    assert (edits.pruned, zeros(session).any()) == ({}, False)


def test_each_branch_has_its_own_masks():
    session = wb.TrainingSession(small_classifier())
    timeline, edits = wb.Timeline(session), Edits(trained(session))
    edits.prune(WEIGHT, 0.5)
    trained(session)
    edits.unprune()  # which no step follows, and so must not replace the end of the branch
    timeline.rewind(0)
    assert not zeros(trained(session, 3)).any()
    timeline.rewind(4, branch="main")
    assert zeros(trained(session)).mean() == 0.5


def test_a_stored_checkpoint_of_format_version_3_opens_and_continues():
    session = wb.TrainingSession(small_classifier())
    session.load_checkpoint(Path(__file__).parents[1] / "checkpoints/version_3.safetensors")
    assert (zeros(trained(session)).mean(), session.step_count) == (0.5, 3)
    assert "*.bias: lr_scale=2, weight_decay=0" in session._repr_html_()


def test_an_export_with_adapters_keeps_the_zeros(tmp_path):
    session = wb.TrainingSession(small_classifier().with_lora(2), optimizer=wb.AdamW(lr=0.1))
    Edits(session).prune(WEIGHT, 0.5)
    trained(session).export(path := tmp_path / "sparse.onnx")
    model = wb.load(path)
    np.testing.assert_array_equal(model.parameters[WEIGHT].value == 0, zeros(session))
    assert [name for name in model.parameters if "lora" in name] == [
        "dense1.lora_A",
        "dense1.lora_B",
    ]
    x = small_batch()["input"]
    assert_close(model.run(x), session.predict(x), 1e-5)
