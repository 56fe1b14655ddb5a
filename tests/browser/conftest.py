import pytest

from tests.browser.lab import find_chromium, scratch_notebook


@pytest.fixture(scope="package")
def opened(tmp_path_factory):
    if find_chromium() is None:
        pytest.skip("There is no Chromium on PATH.")
    with scratch_notebook(tmp_path_factory.mktemp("lab")) as notebook:
        yield notebook


@pytest.fixture
def notebook(opened):
    """The test fails on an error of our scripts, or on a request to another host."""
    yield opened
    faults, opened.faults = opened.faults, []
    assert not faults
