import pytest

from tests.support import download
from workbench.cli.compile import compile_kernels

DOWNLOADS = {"11_minilm.ipynb": ["onnx/model.onnx", "tokenizer.json"]}


def pytest_itemcollected(item):
    if item.path.name in DOWNLOADS:
        item.add_marker("download")


def pytest_runtest_setup(item):
    if item.cell_num == 0:
        _prepare(item.parent)


def _prepare(notebook):
    """Compiling and downloading both print, which the saved outputs do not expect."""
    try:
        for name in DOWNLOADS.get(notebook.path.name, []):
            download(name)
    except pytest.skip.Exception as skip:
        notebook.add_marker(pytest.mark.skip(reason=skip.msg))  # for the other cells
        raise
    compile_kernels()
