import asyncio

from cluster.core.changes import Change
from cluster.store.committer import Committer
from cluster.store.port import StoreError
from tests.support.wait import until_async


async def put(store, key, value=b"v", **options):
    [revision] = await store.commit([Change(puts=[(key, value)], **options)])
    return revision


async def put_eventually(store, key):
    """For while a cluster recovers, when a write may end with an unknown outcome."""

    async def attempt():
        try:
            return await put(store, key)
        except StoreError:
            return 0

    return await until_async(attempt)


async def put_all(store, keys, value=b"v"):
    committer = Committer(store)
    runs = [keys[start : start + 100] for start in range(0, len(keys), 100)]
    return max(await asyncio.gather(*(committer.submit(Change(puts=[(k, value) for k in r])) for r in runs)))


async def values(store, *keys):
    return [item and item.value for item in await store.get(keys)]


async def load(store, prefix=""):
    return [item async for _, page in store.load(prefix) for item in page]


async def take(watch, count):
    """At least `count` events."""
    events = []
    async with asyncio.timeout(30):
        while len(events) < count:
            events += await anext(watch)
    return events


async def take_until(watch, key):
    events = []
    while key not in [event.key for event in events]:
        events += await take(watch, 1)
    return events
