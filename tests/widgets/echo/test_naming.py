import pytest

import workbench as wb
from tests.small_cnn import DATA, new_session
from workbench.widgets import BuffersPanel, FilesPanel, ParametersPanel
from workbench.widgets.echo.panel import Names

BENCH = object()
LINE = "wb.f(bench.session, 'é bench.x wb', x.bench); bench.g()"


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"wb": wb, "other": BENCH, "bench": BENCH}, LINE),
        (
            {"workbench": wb, "_": BENCH, "bench": 1, "mine": BENCH},
            "workbench.f(mine.session, 'é bench.x wb', x.bench); mine.g()",
        ),
        (
            {"wb": wb, "_3": BENCH},
            "wb.f(wb.Workbench.opened(2).session, 'é bench.x wb', x.bench); "
            "wb.Workbench.opened(2).g()",
        ),
        ({"bench": BENCH}, f"import workbench as wb\n{LINE}"),
        (
            {"wb": BENCH},
            "import workbench as onnx_workbench\n"
            "onnx_workbench.f(wb.session, 'é bench.x wb', x.bench); wb.g()",
        ),
    ],
)
def test_a_line_gets_the_notebooks_names_but_its_texts_stay(variables, expected):
    assert Names.of(BENCH, 2, variables).put_into(LINE) == expected


def test_code_that_makes_a_dashboard_gives_it_a_name():
    code = "model = wb.load('bench.onnx')\nbench = wb.Workbench(model)"
    assert Names.of(BENCH, 2, {"wb": wb}).put_into(code) == code


def test_the_line_of_a_nameless_dashboard_reaches_that_one(opened):
    first, second = (opened(wb.Workbench(new_session(), DATA)) for _ in range(2))
    first._workspace.echo = "bench.runner.step()"
    first._workspace.settle()
    exec(line := first._echo.content["line"], {})
    assert (first.session.step_count, second.session.step_count) == (1, 0)
    assert wb.Workbench.opened() is second
    first.close()
    with pytest.raises(wb.WorkbenchError, match="is not open"):
        exec(line, {})


def test_a_selection_gets_a_line_that_gives_it_even_without_data(opened):
    bench = opened(wb.Workbench(new_session()))
    panel, workspace = bench._panels[ParametersPanel], bench._workspace
    panel._perform("select", name="dense1.bias")
    assert workspace.selection_code == "bench.session.parameters['dense1.bias'].value"
    workspace.show("Parameters")
    panel._perform("select", name="dense1.weight")
    assert eval(workspace.echo).axes[0].get_title() == "dense1.weight"


def test_a_control_without_a_line_marks_the_old_one_but_a_download_keeps_its_own(opened):
    bench = opened(wb.Workbench(new_session()))
    files, workspace = bench._panels[FilesPanel], bench._workspace
    files._perform("download", kind="model")
    files._perform("fetch", index=0, offset=0)
    files._perform("downloaded", whole=True)
    assert "export" in workspace.echo
    assert bench._echo.content["latest"]
    bench._panels[BuffersPanel]._perform("view", view="blend")  # which has no data to measure on
    assert not bench._echo.content["latest"]
