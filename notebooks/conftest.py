from functools import cache

import onnx
import pytest

from tests.support import download
from tests.text_models import decoder
from workbench.cli.compile import compile_kernels

_RESNET = "06_fine_tune_resnet_needs_download.ipynb"
_SMOLLM, _SMOLLM_HOME = "13_smollm2_needs_download.ipynb", "HuggingFaceTB/SmolLM2-135M-Instruct"
_DOWNLOADS = {
    _RESNET: [("model.safetensors", "timm/resnet18.a1_in1k")],
    "11_minilm_needs_download.ipynb": [("onnx/model.onnx",), ("tokenizer.json",)],
    _SMOLLM: [("tokenizer.json", _SMOLLM_HOME)],
}
# What a notebook says, and the smaller job that its test does in its place.
_STAND_INS = {
    _RESNET: {"SIDE, EACH = 224, 100": "SIDE, EACH = 64, 10", 'block in "01"': 'block in "0"'},
    _SMOLLM: {f"hf://{_SMOLLM_HOME}/onnx/model.onnx": "small_decoder.onnx"},
}
_compile_once = cache(compile_kernels)


def pytest_itemcollected(item):
    if item.path.name in _DOWNLOADS:
        item.add_marker("download")
    for whole, small in _STAND_INS.get(item.path.name, {}).items():
        item.cell.source = item.cell.source.replace(whole, small)


def pytest_runtest_setup(item):
    if item.cell_num == 0:
        _download_or_skip(item.parent)
        if item.path.name == _SMOLLM:
            small = decoder(positions=128, vocabulary=49152)
            onnx.save(small, item.path.with_name("small_decoder.onnx"))
        _compile_once()  # or a cell would announce it, which its saved output does not expect


def _download_or_skip(notebook):
    try:
        for file in _DOWNLOADS.get(notebook.path.name, []):
            download(*file)
        if notebook.path.name in _DOWNLOADS:
            pytest.importorskip("onnxruntime")
    except pytest.skip.Exception as skip:
        notebook.add_marker(pytest.mark.skip(reason=skip.msg))  # for its other cells
        raise
