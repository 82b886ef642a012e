from contextlib import AsyncExitStack

import pytest

from tests.support.etcd import Etcd


@pytest.fixture
async def closing():
    """Closes stores and watches when the test ends."""
    async with AsyncExitStack() as stack:

        def close_later(thing):
            stack.push_async_callback(getattr(thing, "aclose", None) or thing.close)
            return thing

        yield close_later


@pytest.fixture
def own_etcd(tmp_path):
    """One that the test may stop, fill or compact."""
    with Etcd(tmp_path) as etcd:
        yield etcd
