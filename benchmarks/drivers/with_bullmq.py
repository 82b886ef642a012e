"""BullMQ for Python: a worker if given a concurrency, else the producer."""

import asyncio
import json
import sys
from typing import Any

import uvloop
from bullmq import Job, Queue, Worker
from redis.asyncio import Redis

from benchmarks.drivers.base import STORE, Producer


async def noop(job: Job, token: str) -> int:
    return len(job.data["data"])


async def work(concurrency: int) -> None:
    worker = Worker("bench", noop, {"connection": STORE, "concurrency": concurrency})
    try:
        await asyncio.Event().wait()
    finally:
        await worker.close()


class BullMq(Producer):
    async def connect(self) -> None:
        self.queue = Queue("bench", {"connection": STORE})

    async def add(self, task: str, data: str) -> None:
        await self.queue.add(task, {"data": data})

    async def add_batch(self, task: str, data: str, numbers: range, **options: Any) -> None:
        await self.queue.addBulk([{"name": task, "data": {"data": data}} for _ in numbers])

    async def finished(self) -> int:
        return int(await self.queue.getCompletedCount())

    async def results(self) -> list[Any]:
        redis = Redis.from_url(STORE, decode_responses=True)
        reads = redis.pipeline(transaction=False)
        for id in await redis.zrange("bull:bench:completed", 0, -1):
            reads.hget(f"bull:bench:{id}", "returnvalue")
        return [json.loads(value) for value in await reads.execute()]


if __name__ == "__main__":
    if sys.argv[1:]:
        uvloop.run(work(int(sys.argv[1])))
    else:
        BullMq().serve()
