"""The command line and the dashboard follow the choice of device."""

from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import workbench as wb
from tests.backends.gpu.support import on_gpu
from tests.support import small_batch, small_classifier
from workbench.cli import lab
from workbench.cli.app import app
from workbench.widgets.controls.panel import ControlsPanel

pytestmark = pytest.mark.gpu


def test_commands_take_a_device(gpu, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(lab, "start_jupyter", lambda arguments: None)
    small_classifier().save("model.onnx")
    x, labels = small_batch().values()
    np.savez("data.npz", x=x, y=labels)
    np.save("x.npy", x)
    runs, run = [], gpu.device.run
    monkeypatch.setattr(gpu.device, "run", lambda *work: runs.append(work) or run(*work))
    for line in "train model.onnx -d data.npz -o out.onnx", "run out.onnx -i x.npy":
        runs.clear()
        result = CliRunner().invoke(app, f"{line} --device gpu")
        assert result.exit_code == 0, result.output
        assert runs
    CliRunner().invoke(app, "lab model.onnx --folder mine --device gpu")
    assert 'device=\\"gpu\\"' in Path("mine/model.ipynb").read_text()


def test_the_dashboard_names_the_adapter(gpu):
    texts = []
    for model in small_classifier(), on_gpu(small_classifier()):
        bench = wb.Workbench(model)
        bench._workspace.settle()
        texts.append(bench._panels[ControlsPanel].content["device"])
        bench.close()
    assert texts[0] == ""
    assert gpu.adapter.name in texts[1]
    assert ("software" in texts[1]) == gpu.adapter.is_software
