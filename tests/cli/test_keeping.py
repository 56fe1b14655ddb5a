"""The commands leave other work as it is."""

from pathlib import Path

import pytest

TRAIN = "train model.onnx --data trees.csv --label kind"


def test_training_again_keeps_the_longer_runs_checkpoint_and_names_it(workbench):
    workbench(f"{TRAIN} --out out.onnx --epochs 3")
    longer = Path("out.checkpoint.safetensors").read_bytes()
    result = workbench(f"{TRAIN} --out out.onnx")
    assert "It is kept as 'out.checkpoint.step-6.safetensors'" in result.stderr
    assert Path("out.checkpoint.step-6.safetensors").read_bytes() == longer


@pytest.mark.parametrize(
    "line",
    [
        f"{TRAIN} --out mine.npz",
        f"{TRAIN} --out out.onnx --checkpoint mine.npz",
        "run model.onnx --input trees.csv --label kind --out mine.npz",
    ],
)
def test_another_kind_of_file_is_refused_before_the_work(workbench, line):
    Path("mine.npz").write_text("notes")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert "another kind of file (text)" in workbench(line, code=1).stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
