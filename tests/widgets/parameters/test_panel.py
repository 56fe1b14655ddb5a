import numpy as np
import pytest

import workbench as wb
from tests.small_cnn import DATA, assert_holds, new_session, train
from tests.support import floats, make_proto, node
from workbench.widgets import ParametersPanel
from workbench.widgets.shared.charts.meters import meters


@pytest.fixture
def panel(opened):
    return opened(ParametersPanel(new_session(), DATA))


def test_the_selected_parameter_shows_each_quantity(panel):
    session, name = panel._workspace.session, "dense1.weight"
    start = session.parameters[name].value
    value = train(session, 2)[name]
    panel._perform("select", name=name)
    expected = {"values": value, "gradients": session.parameters[name].grad}
    expected["change"] = value - start
    expected["second_moment"] = session.snapshot().optimizer_state[f"second_moment/{name}"]
    for quantity, tensor in expected.items():
        panel._perform("show", quantity=quantity)
        assert panel.content["picture"]["statistics"]["maximum"] == tensor.max()

    session.freeze(name)
    panel._settle()
    assert "frozen" in panel.content["picture"]["absence"]
    assert list(panel.content["kinds"]) == [0, 0, 0, 0, 2, 2, 1, 0]
    session.optimizer = wb.SGD()
    panel._settle()
    assert panel.content["quantity"] == "values"

    panel._perform("view", view="updates")
    ratios = [[row.name, row.ratio] for row in wb.analysis.update_ratios(session)]
    assert [row[:2] for row in panel.content["rows"]] == ratios


def test_filters_fold_and_unfold(panel):
    assert panel.content["picture"]["heat_map"]["caption"] == "4 filters in RGB, 3 × 3 each"
    panel._perform("fold", folded=False)
    assert panel.content["picture"]["heat_map"]["shape"] == [4, 27]


def test_each_edit_echoes_a_line_that_does_the_same(panel):
    twin = type("Bench", (), {"session": new_session()})
    edits = {"prune": "30 %", "scale": "-2", "add_noise": "1e-2", "reinitialize": "", "fill": "3"}
    commands = [("edit", {"how": h, "name": "conv1.weight", "amount": x}) for h, x in edits.items()]
    for command, details in [*commands, ("undo", {})]:
        before = twin.session.get_contiguous_parameters()
        panel._perform(command, **details)
        exec(panel._workspace.echo, {"wb": wb, "bench": twin})
        assert (twin.session.get_contiguous_parameters() != before).any()
        assert_holds(panel._workspace.session.get_parameters(), twin.session.get_parameters())
    assert panel.content["undoable"] == ["reinitialised conv1.weight"]


def test_a_bad_amount_is_shown_and_changes_nothing(panel):
    for how, amount in [("fill", ""), ("fill", "nan"), ("scale", "50%"), ("prune", "101")]:
        panel._perform("edit", how=how, name="conv1.weight", amount=amount)
        assert panel.notice["error"]
        assert "Error" not in panel.notice["text"]
    assert_holds(panel._workspace.session.get_parameters(), new_session().get_parameters())


def test_dead_units_follow_an_edit(panel):
    panel._perform("view", view="units")
    assert panel.content["rows"] == [["relu1", 0, 0, 4]]
    panel._perform("edit", how="fill", name="batchnorm1.bias", amount="-99")
    assert panel.content["rows"] == [["relu1", 1, 4, 4]]


def test_a_large_tensor_at_rest_shows_its_one_nan(opened):
    session = wb.TrainingSession(wb.nn.sequential((1000,), [wb.nn.Dense(1000)]))
    weight = session.get_parameters()["dense1.weight"]
    weight[123, 456:458] = np.nan, 50
    session.load_parameters({"dense1.weight": weight})
    picture = opened(ParametersPanel(session)).content["picture"]
    assert (picture["statistics"]["not_finite"], picture["histogram"]["high"]) == (1, 50)


def test_what_cannot_be_shown_gets_a_hint(opened):
    panel = opened(ParametersPanel(new_session()))
    for view, hint in [("updates", "no gradients"), ("units", "data")]:
        panel._perform("view", view=view)
        assert hint in panel.content["hint"]
    bare = wb.load(make_proto([node("Relu", ["x"], ["y"])], {"x": floats(2)}, ["y"]))
    assert "no parameters" in opened(ParametersPanel(bare)).content["hint"]


def test_of_very_many_bars_the_longest_and_the_broken_stay_in_order():
    found = meters([("broken", np.nan), *((str(n), n) for n in range(1000))])
    assert [name for name, _ in found["rows"]] == ["broken", *map(str, range(701, 1000))]
    assert found["omitted"] == 701


def test_each_view_and_a_selected_input_or_output_has_a_line_that_runs(opened):
    model = wb.nn.sequential((2,), [wb.nn.Dense(4), wb.nn.ReLU(), wb.nn.Dense(2)])
    panel = opened(wb.widgets.ParametersPanel(model, wb.data.moons()))
    workspace, lines = panel._workspace, []
    workspace.runner.step(2)
    names = {"wb": wb, "bench": opened(wb.Workbench(workspace.session, workspace.data))}
    for command, details in [
        ("show", {"quantity": "gradients"}),
        ("view", {"view": "updates"}),
        ("view", {"view": "units"}),
    ]:
        panel._perform(command, **details)
        lines.append(workspace.echo)
    for value in ("input", "output"):
        workspace.select_value(value)
        lines.append(workspace.selection_code)
    assert len(set(lines)) == 5
    assert all(eval(line, names) is not None for line in lines)
