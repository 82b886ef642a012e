"""Our producer: the async client."""

import asyncio
import time
from typing import Any

from benchmarks.drivers.app import app, chain, fan_out, noop
from benchmarks.drivers.base import BATCH_JOBS, STORE, Producer, payload
from cluster import Call, Client, ClusterError

FLOOD_BACKLOG = 10_000


class Ours(Producer):
    def __init__(self) -> None:
        self.client = Client(STORE.split(","), timeout=120)

    async def add(self, task: str, data: str) -> None:
        await self.client.enqueue(app.tasks[task].bind(data))

    async def add_batch(
        self, task: str, data: str, numbers: range, keys: int = 0, queues: int = 0, **options: Any
    ) -> None:
        """`keys` and `queues` spread the jobs over that many. The rest are a call's options."""
        bind = app.tasks[task].bind

        def call(number: int) -> Call[Any]:
            bound = bind(data, number % keys) if keys else bind(data)
            if queues:
                return bound.options(queue=f"queue-{number % queues}", **options)
            return bound.options(**options) if options else bound

        await self.client.enqueue_many(map(call, numbers))

    async def flood(self, seconds: float) -> dict[str, int]:
        """Enqueues for so long, as fast as a bounded backlog allows."""
        end, data = time.monotonic() + seconds, payload(100)
        sent = refused = 0
        while time.monotonic() < end:
            if (await self.client.counts("flood"))["waiting"] >= FLOOD_BACKLOG:
                await asyncio.sleep(0.05)
                continue
            calls = (noop.bind(data).options(queue="flood") for _ in range(BATCH_JOBS))
            verdicts = await self.client.enqueue_many(calls, return_errors=True)
            sent += len(verdicts)
            if errors := sum(isinstance(verdict, ClusterError) for verdict in verdicts):
                refused += errors
                await asyncio.sleep(0.1)
        return {"accepted": sent - refused, "refused": refused}

    async def fan_out(self, width: int) -> int:
        return await (await self.client.start(fan_out(width, payload(100)))).result()

    async def chain(self, length: int) -> int:
        return await (await self.client.start(chain(length))).result()

    async def finished(self) -> int:
        return sum(queue.succeeded for queue in await self.client.queues())

    async def waiting(self) -> int:
        return sum(queue.waiting for queue in await self.client.queues())

    async def results(self) -> list[Any]:
        results, token = [], ""
        while True:
            page = await self.client.list_jobs(state="succeeded", limit=1000, page=token)
            results += [job.result for job in page.jobs]
            if not (token := page.next_page):
                return results


if __name__ == "__main__":
    Ours().serve()
