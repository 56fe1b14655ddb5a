from pathlib import Path

import nbformat
import pytest

from workbench.cli import lab

ROOT = Path(__file__).parents[2]


@pytest.fixture
def started(monkeypatch):
    monkeypatch.setattr(lab, "start_jupyter", (calls := []).append)
    return calls


def test_the_notebooks_are_copied_but_never_over_edits(workbench, started):
    workbench("lab --folder mine")
    notebook = Path("mine/notebooks/01_quick_start.ipynb")
    assert notebook.read_bytes() == (ROOT / "notebooks" / notebook.name).read_bytes()
    assert Path("mine/assets/fashion_mlp.onnx").is_file()
    assert f"--LabApp.default_url=/lab/tree/notebooks/{notebook.name}" in started[0]
    notebook.write_text("edited")
    workbench("lab --folder mine")
    assert notebook.read_text() == "edited"


def test_a_model_gets_a_notebook_whose_cell_opens_the_dashboard(workbench, started, monkeypatch):
    name = "it's a model #1.onnx"
    Path("model.onnx").rename(name)
    for _ in range(2):
        workbench("lab --folder mine --data trees.csv --label kind", name)
    workbench("lab --folder mine", name)
    assert [call[1].rpartition("%23")[2] for call in started] == ["1.ipynb"] * 2 + ["1-2.ipynb"]

    monkeypatch.chdir("mine")
    *setup, last = nbformat.read("it's a model #1.ipynb", 4).cells[-1].source.splitlines()
    exec("\n".join(setup), names := {})
    dashboard = eval(last, names)
    assert dashboard.runner is not None
    dashboard.close()


@pytest.mark.parametrize(
    ("line", "code"), [("none.onnx", 1), ("model.onnx -d none.csv", 1), ("-d trees.csv", 2)]
)
def test_a_mistake_shows_before_jupyter_starts(workbench, started, line, code):
    workbench(f"lab --folder mine {line}", code=code)
    assert not started
    assert not Path("mine").exists()
