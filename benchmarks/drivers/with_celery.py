"""Celery on Redis, acknowledging after the task as the others do."""

import asyncio
import json
from typing import Any

from celery import Celery
from redis.asyncio import Redis

from benchmarks.drivers.base import STORE, Producer

RESULTS = f"{STORE}/1"  # a database of their own, so that its size counts them
THREADS = 4  # Celery's producer blocks, and one thread would wait out each fsync alone

app = Celery(broker=STORE, backend=RESULTS)
app.conf.update(task_acks_late=True, task_reject_on_worker_lost=True, worker_disable_rate_limits=True)


@app.task(name="plain")
def plain(data: str) -> int:
    return len(data)


class CeleryProducer(Producer):
    async def connect(self) -> None:
        self.redis = Redis.from_url(RESULTS)
        self.sender = Celery(broker=STORE)  # with no backend, it does not subscribe to each job's result

    async def add(self, task: str, data: str) -> None:
        await asyncio.to_thread(self._send, data, range(1))

    async def add_batch(self, task: str, data: str, numbers: range, **options: Any) -> None:
        shares = (numbers[first::THREADS] for first in range(THREADS))
        await asyncio.gather(*(asyncio.to_thread(self._send, data, share) for share in shares))

    async def finished(self) -> int:
        return int(await self.redis.dbsize())

    async def results(self) -> list[Any]:
        stored = map(json.loads, await self.redis.mget(await self.redis.keys()))
        return [result["result"] for result in stored if result["status"] == "SUCCESS"]

    def _send(self, data: str, numbers: range) -> None:
        with self.sender.producer_or_acquire() as producer:
            for _ in numbers:
                self.sender.send_task("plain", (data,), producer=producer)


if __name__ == "__main__":
    CeleryProducer().serve()
