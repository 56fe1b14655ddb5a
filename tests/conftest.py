import gc
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import workbench as wb
from workbench.backends.cpu.runtime.threads import default_thread_count

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

_MAY_SKIP_LOCALLY = ("browser", "gpu", "outside_data")
# Each of these folders shares one JupyterLab or one cluster.
_KEPT_TOGETHER = ("tests/browser", "tests/cluster")
_SLOWEST_FIRST = (
    "tests/browser",
    "tests/backends/cpu/test_targets.py",
    "tests/compat/test_onnx_backend.py",
    "tests/cluster",
    "tests/graph/io/test_tensors.py",
    "tests/test_docs.py",
    "tests/model/test_real_networks.py",
    "notebooks",
    "tests/robustness",
)


def pytest_addoption(parser):
    parser.addoption(
        "--no-skips",
        action="store_true",
        help="fail, rather than skip, a test that needs a browser, a GPU adapter or outside data",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Deals the tests out by whole files, and begins with the slowest so that none ends last."""

    def place(item):
        return [not item.nodeid.startswith(folder) for folder in _SLOWEST_FIRST]

    items.sort(key=place)
    for item in items:
        file = item.nodeid.partition("::")[0]
        group = next(filter(file.startswith, _KEPT_TOGETHER), file)
        item.add_marker(pytest.mark.xdist_group(group))


def pytest_collection_finish():
    """Or else the collector would look through all modules and tests again and again."""
    gc.set_threshold(50_000)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    needs_more = any(item.get_closest_marker(marker) for marker in _MAY_SKIP_LOCALLY)
    if report.skipped and needs_more and item.config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", f"Must not be skipped: {report.longrepr[2]}"
    return report


@pytest.fixture
def outside_data():
    """A folder of test sets that other projects made, beside the repository."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the outside test sets are not beside this repository")
    return folder


@pytest.fixture
def threads():
    """Sets the number of threads for one test."""
    yield wb.set_num_threads
    wb.set_num_threads(default_thread_count())
