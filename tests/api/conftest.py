import grpc
import pytest

from tests.support.listeners import served_node


@pytest.fixture
async def served():
    async with served_node() as served:
        yield served


@pytest.fixture
async def channel(served):
    async with grpc.aio.insecure_channel(served.address) as channel:
        yield channel
