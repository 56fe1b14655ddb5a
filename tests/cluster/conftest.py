import os

import pytest

from workbench.cluster.connection import local_client


@pytest.fixture(scope="session")
def shared_client():
    with local_client(2) as client:
        yield client


@pytest.fixture
def client(shared_client):
    """Two worker processes, of which a test may kill one."""
    shared_client.wait_for_workers(2)
    assert len({os.getpid(), *shared_client.run(os.getpid).values()}) == 3
    return shared_client
