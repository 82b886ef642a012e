"""taskiq on Redis streams, its only Redis broker that acknowledges."""

import json
from typing import Any

from redis.asyncio import Redis
from taskiq.serializers import ORJSONSerializer
from taskiq_redis import RedisAsyncResultBackend, RedisStreamBroker

from benchmarks.drivers.base import STORE, Producer

RESULTS = f"{STORE}/1"  # a database of their own, so that its size counts them

backend = RedisAsyncResultBackend(RESULTS, serializer=ORJSONSerializer(), max_connection_pool_size=1000)
broker = RedisStreamBroker(STORE, consumer_id="0", max_connection_pool_size=1000)
broker = broker.with_serializer(ORJSONSerializer()).with_result_backend(backend)


@broker.task("noop")
async def noop(data: str) -> int:
    return len(data)


class Taskiq(Producer):
    async def connect(self) -> None:
        self.redis = Redis.from_url(RESULTS, decode_responses=True)
        await broker.startup()

    async def add(self, task: str, data: str) -> None:
        await noop.kiq(data)

    async def finished(self) -> int:
        return int(await self.redis.dbsize())

    async def results(self) -> list[Any]:
        stored = map(json.loads, await self.redis.mget(await self.redis.keys()))
        return [result["return_value"] for result in stored if not result["is_err"]]


if __name__ == "__main__":
    Taskiq().serve()
