from functools import cache

import pytest

from tests.support import download
from workbench.cli.compile import compile_kernels

_DOWNLOADS = {"11_minilm_needs_download.ipynb": ["onnx/model.onnx", "tokenizer.json"]}
_compile_once = cache(compile_kernels)


def pytest_itemcollected(item):
    if item.path.name in _DOWNLOADS:
        item.add_marker("download")


def pytest_runtest_setup(item):
    if item.cell_num == 0:
        _download_or_skip(item.parent)
        _compile_once()  # or a cell would announce it, which its saved output does not expect


def _download_or_skip(notebook):
    try:
        for name in _DOWNLOADS.get(notebook.path.name, []):
            download(name)
    except pytest.skip.Exception as skip:
        notebook.add_marker(pytest.mark.skip(reason=skip.msg))  # for its other cells
        raise
