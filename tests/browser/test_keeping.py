"""No trained work is lost to a rewind, a swap, an edit, a divergence or a cell that runs again."""

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.browser

DASHBOARD = """
train, test = wb.data.fashion_mnist()
model = wb.nn.sequential((784,), [wb.nn.Dense(64), wb.nn.ReLU(), wb.nn.Dense(10)])
bench = wb.Workbench(model, train, test)
weights = lambda: bench.session.get_contiguous_parameters().tobytes()
bench"""


def trained(notebook, steps):
    notebook.show(DASHBOARD)
    notebook.run(f"bench.runner.step({steps}); end = weights()")


def go_left(notebook):
    notebook.control("slider", "Moment").press("ArrowLeft")
    notebook.settle()


def choose(notebook, branch):
    notebook.control("combobox", "Branch").select_option(branch)
    notebook.settle()


def test_an_end_outlasts_the_budget_until_its_branch_is_deleted(notebook):
    trained(notebook, 100)
    notebook.enter("Budget in MiB", "0.1")
    go_left(notebook)
    assert 0 < notebook.number("Step") < 100
    notebook.run("bench.runner.step(20);")
    choose(notebook, "main")
    assert notebook.ask("(bench.session.step_count, weights() == end)") == [100, True]
    expect(notebook.dashboard.locator(".wb-timeline")).to_contain_text("on disk")

    choose(notebook, "branch 1")
    notebook.press("Delete branch")
    notebook.screenshot("timeline_deleting")
    assert notebook.ask("len(bench.timeline.branches)") == 2
    notebook.press("Delete branch 1?")
    assert notebook.ask("(len(bench.timeline.branches), weights() == end)") == [1, True]


def test_a_swap_and_an_edit_are_moments(notebook):
    trained(notebook, 54)
    notebook.run("wb.analysis.Buffers(bench.session).swap_in('initial');")
    expect(notebook.dashboard.locator(".wb-timeline")).to_contain_text("Swapped in initial")
    go_left(notebook)
    assert notebook.ask("(bench.session.step_count, weights() == end)") == [54, True]
    choose(notebook, "main")

    notebook.open_tab("Parameters")
    notebook.press("Apply")
    assert not notebook.ask("weights() == end")
    notebook.control("slider", "Moment").press("Home")
    expect(notebook.reading("Step")).to_have_text("0")
    expect(notebook.control("button", "Undo")).to_be_disabled()
    choose(notebook, "main")
    assert notebook.ask("weights() == end")

    notebook.press("Apply")
    notebook.run("bench.runner.step(30); later = weights()")
    notebook.screenshot("timeline_changes")
    notebook.press("Back to step 54")
    assert notebook.ask("weights() == end")
    notebook.control("slider", "Moment").press("End")
    expect(notebook.reading("Step")).to_have_text("84")
    assert notebook.ask("weights() == later")


def test_running_the_cell_again_leaves_the_old_parameters_as_a_buffer(notebook):
    trained(notebook, 30)
    notebook.show(DASHBOARD)
    expect(notebook.notice("controls")).to_contain_text("previous run, step 30")
    notebook.screenshot("replaced_run")
    notebook.run("wb.analysis.Buffers(bench.session).swap_in('previous run, step 30');")
    assert notebook.ask("weights() == end")


def test_a_divergence_is_shown_and_the_way_back_restores_the_rate(notebook):
    trained(notebook, 300)
    good, card = notebook.reading("Validation accuracy").inner_text(), ".wb-divergence"
    expect(notebook.dashboard.locator(card)).to_be_hidden()
    notebook.enter("Learning rate", "10")
    notebook.press("Train")
    expect(notebook.dashboard.locator(".wb-state")).to_have_text("Diverging")
    notebook.screenshot("diverging")
    notebook.press("Go back to step 300, with a rate of 0.001")
    expect(notebook.reading("Validation accuracy")).to_have_text(good)
    expect(notebook.control("textbox", "Learning rate")).to_have_value("0.001")
    expect(notebook.dashboard.locator(card)).to_be_hidden()
