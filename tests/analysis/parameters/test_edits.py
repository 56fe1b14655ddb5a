import numpy as np
import pytest

import workbench as wb
from tests.small_cnn import assert_holds, new_session
from tests.support import floats, make_proto, node
from workbench.analysis import Edits

WEIGHT = "conv1.weight"


@pytest.mark.parametrize(
    ("method", "amount", "expected", "label"),
    [
        ("fill", -2, lambda x: np.full_like(x, -2), "filled conv1.weight with -2"),
        ("scale", 0.5, lambda x: x / 2, "scaled conv1.weight by 0.5"),
        (
            "prune",
            0.25,
            lambda x: x * (abs(x) > np.quantile(abs(x), 0.25)),
            "pruned 25% of conv1.weight",
        ),
    ],
)
def test_an_edit_changes_one_tensor_marks_the_run_and_is_undone(method, amount, expected, label):
    session = new_session()
    before = session.get_parameters()
    assert getattr(Edits(session), method)(WEIGHT, amount) == label
    assert_holds(session.get_parameters(), before | {WEIGHT: expected(before[WEIGHT])})
    assert [(m.kind, m.label) for m in session.history.marks] == [("parameters", label)]
    assert Edits(session).undo() == session.history.marks[-1].label == f"undone: {label}"
    assert_holds(session.get_parameters(), before)


def test_pruning_takes_its_exact_share_of_equal_values_in_each_tensor():
    session = new_session()
    Edits(session).fill(["conv1.bias", "dense1.weight"], 1)
    assert Edits(session).prune(["conv1.bias", "dense1.w*"], 0.5) == "pruned 50% of 2 tensors"
    assert [session.parameters[n].value.sum() for n in ("conv1.bias", "dense1.weight")] == [2, 16]


def test_noise_has_its_deviation_and_follows_its_seed():
    session, name = wb.TrainingSession(wb.nn.sequential((99,), [wb.nn.Dense(99)])), "dense1.weight"
    before, noises = session.parameters[name].value, []
    for seed in (0, 0, 1):
        Edits(session).add_noise(name, 0.2, seed=seed)
        noises.append(session.parameters[name].value - before)
        Edits(session).undo()
    assert (noises[0].mean(), noises[0].std()) == pytest.approx((0, 0.2), abs=0.01)
    assert [np.array_equal(noises[0], other) for other in noises[1:]] == [True, False]


def test_fresh_values_suit_the_operator_that_reads_them():
    session = new_session()
    Edits(session).fill("*", 7)
    Edits(session).reinitialize("*")
    values = session.get_parameters()
    for name, inputs in [(WEIGHT, 27), ("dense1.weight", 16)]:
        assert 0.8 < abs(values.pop(name)).max() * inputs**0.5 <= 1
    ones = {"batchnorm1.weight", "batchnorm1.running_var"}
    assert {name: {*x} for name, x in values.items()} == {n: {n in ones} for n in values}


@pytest.mark.parametrize("turned", [False, True])
def test_a_matmul_counts_its_inputs_along_the_right_axis(turned):
    nodes = [node("Transpose" if turned else "Identity", ["w{}"], ["v"])]
    nodes.append(node("MatMul", ["x", "v"], ["y"]))
    weight = floats(4, 100) if turned else floats(100, 4)
    model = wb.load(make_proto(nodes, {"x": floats(1, 100)}, ["y"], {"w{}": weight}, free=1))
    session = wb.TrainingSession(model)
    assert Edits(session).reinitialize("w{}") == "reinitialised w{}"
    assert abs(session.parameters["w{}"].value).max() == pytest.approx(0.1, rel=0.05)


def test_edits_are_undone_in_turn_whatever_the_budget():
    session = new_session()
    wb.Timeline(session, budget=0)
    for value in range(30):
        Edits(session).fill(WEIGHT, value)
    assert Edits(session).labels == [f"filled conv1.weight with {value}" for value in range(30)]
    for value in reversed(range(29)):
        Edits(session).undo()
        assert session.parameters[WEIGHT].value.mean() == value


@pytest.mark.parametrize(
    ("method", "arguments", "advice"),
    [
        ("fill", (WEIGHT, float("nan")), "finite"),
        ("fill", (WEIGHT, 1e39), "float32"),
        ("scale", (WEIGHT, "2"), "number"),
        ("scale", ("*", 3e38), "too large"),
        ("add_noise", (WEIGHT, -1), "at least 0"),
        ("prune", (WEIGHT, 50), "from 0 to 1"),
        ("reinitialize", ("conv1.wieght",), "Did you mean"),
        ("reinitialize", ([],), "empty"),
        ("undo", (), "no edit"),
    ],
)
def test_a_refused_edit_changes_nothing(method, arguments, advice):
    session = new_session()
    session.load_parameters({"dense1.bias": [2, 2]})
    before = session.get_parameters()
    with pytest.raises(wb.WorkbenchError, match=advice):
        getattr(Edits(session), method)(*arguments)
    assert_holds(session.get_parameters(), before)
    assert Edits(session).labels == []
