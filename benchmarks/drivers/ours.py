"""Our producer: the async client."""

from typing import Any

from benchmarks.drivers.app import app
from benchmarks.drivers.base import STORE, Producer
from cluster import Call, Client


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
