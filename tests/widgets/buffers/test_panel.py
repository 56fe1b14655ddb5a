from itertools import islice

import numpy as np
import pytest

import workbench as wb
from tests.small_cnn import DATA, assert_holds, loss_of, new_session, train
from tests.support import floats, make_proto, node
from workbench.widgets import BuffersPanel


@pytest.fixture
def session():
    return new_session()


@pytest.fixture
def panel(opened, session):
    return opened(BuffersPanel(session, DATA))


def rows(panel):
    return {row["name"]: row for row in panel.content["buffers"]}


def test_a_swap_tells_its_effect_and_which_buffer_is_in_use(panel, session):
    start, trained = loss_of(session.get_parameters()), loss_of(train(session, 3))
    for name, before, after in [("initial", trained, start), ("step 3", start, trained)]:
        panel._perform("swap", name=name)
        assert f"Loss {before:#.4g} → {after:#.4g}" in panel.notice["text"]
        assert panel.content["current"][1][0] == rows(panel)[name]["score"][0] == after
        assert [name for name, row in rows(panel).items() if row["in_use"]] == [name]
    assert list(rows(panel)) == ["initial", "step 3"]


def test_no_buffer_is_overwritten_and_cells_and_panels_share_them(opened, panel, session):
    for name in ("", " ", "mine"):
        panel._perform("keep", name=name)
    for command, details in [
        ("keep", {"name": "mine"}),
        ("keep", {"name": "", "path": " "}),
        ("keep", {"name": "", "path": "missing.npz"}),
        ("keep", {"name": "", "moment": "step 5 of main"}),
        ("remove", {"name": "initial"}),
        ("swap", {"name": "unknown"}),
        ("swap", {"name": "mine", "layers": []}),
    ]:
        panel._perform(command, **details)
        assert panel.notice["error"]
        assert "Error" not in panel.notice["text"]
    panel._perform("choose", role="first", name="step 0")
    wb.analysis.Buffers(session).remove("step 0")
    panel._perform("view", view="difference")
    assert (panel.notice, panel.content["choices"]["first"]) == ({}, "")
    assert list(rows(opened(BuffersPanel(session)))) == ["initial", "step 0 (2)", "mine"]


def test_each_control_echoes_a_line_that_does_the_same(opened, panel, session, tmp_path):
    twin = type("Bench", (), {"session": new_session()})
    opened(BuffersPanel(twin.session))
    train(session, 12), train(twin.session, 12)
    np.savez(path := tmp_path / "it's.npz", **{"dense1.bias": [1, 2]})
    panel._perform("slide", share=0.25)
    for command, details in [
        ("keep", {"name": "it's"}),
        ("keep", {"name": "", "moment": "step 10 of main"}),
        ("keep", {"name": "", "path": str(path), "fit": True}),
        ("swap", {"name": "step 10", "layers": ["batchnorm1"]}),
        ("apply", {}),
        ("swap", {"name": "it's.npz"}),
        ("remove", {"name": "it's"}),
    ]:
        panel._perform(command, **details)
        assert not panel.notice["error"], panel.notice
        if command == "apply":  # which has first given the current parameters a name
            wb.analysis.Buffers(twin.session).keep()
        exec(panel._workspace.echo, {"wb": wb, "bench": twin})
        assert_holds(session.get_parameters(), twin.session.get_parameters())
    assert list(rows(panel)) == list(wb.analysis.Buffers(twin.session))
    assert list(rows(panel)) == ["initial", "step 10", "it's.npz", "step 12", "step 12 (2)"]


def test_the_views_show_what_the_functions_measure_and_leave_the_session_alone(panel, session):
    train(session, 2)
    panel._perform("keep", name="early")
    trained = train(session, 5)
    panel._perform("view", view="blend")
    panel._perform("slide", share=0.1)
    line = wb.analysis.blend_losses(session, "initial", None, DATA)
    assert [loss for _, loss, _ in panel.content["points"]] == line.loss.tolist()
    previewed = panel.content["here"][0]

    panel._perform("view", view="difference")
    layers = wb.analysis.buffer_difference(session, "initial", None)
    assert [row[:2] for row in panel.content["rows"]] == [[x.layer, x.relative] for x in layers]

    panel._perform("span", through_three=True)
    panel._perform("view", view="landscape")
    found = wb.analysis.loss_landscape(session, DATA, through=["initial", None, "early"])
    assert (panel.content["losses"], panel.content["progress"]) == (found.loss.ravel().tolist(), 1)
    panel._perform("choose", role="third", name="initial")
    assert "one line" in panel.content["hint"]
    assert_holds(session.get_parameters(), trained)
    assert session.history.marks == []

    panel._perform("view", view="blend")
    panel._perform("apply")
    assert session.evaluate(DATA)["loss"] == previewed
    assert [loss for _, loss, _ in panel.content["points"]] == line.loss.tolist()


def test_a_landscape_that_is_given_up_goes_on_where_it_was_and_shows_coarse_grids_first(panel):
    landscape, sizes = panel._comparisons.landscape, []
    next(draft for draft in landscape() if draft and "losses" in draft)  # the plane is laid
    steps = len(panel._session.parameters) + 2  # of each point
    for _ in range(2):
        list(islice(landscape(), 1 + 20 * steps))
        draft = next(landscape())
        sizes.append((len(draft["losses"]), round(draft["progress"] * 17**2)))
    assert sizes == [(9, 20), (25, 40)]


def test_while_training_a_view_stays_with_its_copy_and_says_so(panel, session):
    runner = panel._workspace.runner
    runner.start()
    panel._perform("view", view="blend")
    first = panel.content
    train(session, 1)
    panel._perform("slide", share=0.9)
    assert (panel.content["points"], panel.content["copied_at"]) == (
        first["points"],
        first["copied_at"],
    )
    runner.pause()
    panel._settle()
    assert panel.content["points"][-1][1] == session.evaluate(DATA)["loss"]
    assert panel.content["copied_at"] is None


def test_without_data_it_still_swaps_and_without_a_session_it_says_why(opened, session):
    panel, start = opened(BuffersPanel(session)), session.get_parameters()
    wb.analysis.Edits(session).fill("*", 1)
    panel._perform("swap", name="initial")
    assert_holds(session.get_parameters(), start)
    for view in ("blend", "landscape"):
        panel._perform("view", view=view)
        assert "data" in panel.content["hint"]
    bare = wb.load(make_proto([node("Relu", ["x"], ["y"])], {"x": floats(2)}, ["y"]))
    assert "nothing to train" in opened(BuffersPanel(bare)).content["hint"]
