import re
import subprocess
import sys
from pathlib import Path

import pytest

import workbench as wb

ROOT = Path(__file__).parents[1]

# Every later release has to keep these working. Add to the list with care, and never remove.
PUBLIC = {
    wb: "AdamW History Model Runner SGD TensorType TrainingSession Workbench WorkbenchError data "
    "load nn set_num_threads",
    wb.data: "Dataset fashion_mnist",
    wb.nn: "Dense Flatten GELU ReLU Sigmoid Softmax Tanh sequential",
}


@pytest.mark.parametrize("module", PUBLIC, ids=lambda module: module.__name__)
def test_the_public_names(module):
    assert sorted(module.__all__) == PUBLIC[module].split()
    assert all(getattr(module, name) for name in module.__all__)


def test_training_loads_no_notebook_plotting_or_oracle_module():
    program = """
import sys, workbench as wb
wb.TrainingSession(wb.nn.sequential((1,), [wb.nn.Dense(2)])).step({"input": [[1]], "labels": [0]})
print(*sys.modules)
"""
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    unwanted = {"IPython", "ipywidgets", "matplotlib", "pandas", "onnxruntime", "onnx.reference"}
    assert "numba" in loaded
    assert not loaded & unwanted


PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = {page.name: re.findall(r"```python\n(.*?)```", page.read_text(), re.S) for page in PAGES}


@pytest.mark.parametrize("page", [name for name, blocks in EXAMPLES.items() if blocks])
def test_the_code_in_the_docs_runs(page, tmp_path, monkeypatch):
    (tmp_path / "assets").symlink_to(ROOT / "assets")
    monkeypatch.chdir(tmp_path)
    exec("\n".join(EXAMPLES[page]), {})
