import pytest

from workbench.backends.gpu.backend import open_gpu
from workbench.errors import DeviceError, MissingExtraError


@pytest.fixture(autouse=True)
def gpu(request):
    """The back end, for tests with the marker."""
    if not request.node.get_closest_marker("gpu"):
        return None
    try:
        return open_gpu()
    except (DeviceError, MissingExtraError) as error:
        pytest.skip(str(error))
