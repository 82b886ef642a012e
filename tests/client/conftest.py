import os

import pytest

from cluster import Client
from tests.support.listeners import served_node


@pytest.fixture(autouse=True)
def no_settings_from_the_developer(monkeypatch):
    for name in [name for name in os.environ if name.startswith("JOBCLUSTER_")]:
        monkeypatch.delenv(name)


@pytest.fixture
async def served():
    async with served_node() as served:
        yield served


@pytest.fixture
async def client(served):
    async with Client(served.address) as client:
        yield client
