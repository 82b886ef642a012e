"""The app that the nodes run. An order is charged, packed item by item, and shipped."""

import asyncio
from dataclasses import dataclass
from typing import Literal

from cluster import App, Retry, Unrecoverable, current_job
from examples.demo import journal

QUEUE = "orders"
SECONDS_AN_ITEM = 0.25

app = App()


@dataclass(frozen=True)
class Order:
    number: int
    items: int
    card: Literal["good", "slow", "stolen"] = "good"

    @property
    def id(self) -> str:
        return f"order-{self.number}"


@app.task(queue=QUEUE, retry=Retry(attempts=4, initial=0.5), timeout=60)
async def fulfil(order: Order) -> str:
    job = current_job()
    journal.write("started")
    # The checkpoint spares a later attempt the call. The key covers a death before it is recorded.
    await job.checkpoint("charge", charge, order, job.idempotency_key("charge"))
    for _ in range(order.items):
        await asyncio.sleep(SECONDS_AN_ITEM)
        journal.write("packed")
    journal.write("shipped")
    return f"shipped by {job.node}"


async def charge(order: Order, idempotency_key: str) -> None:
    """Stands in for a payment provider, which takes money once for each key."""
    await asyncio.sleep(0.1)
    if order.card == "stolen":
        journal.write("declined")
        raise Unrecoverable("the card is reported stolen")
    if order.card == "slow" and current_job().attempt <= 2:
        journal.write("timed_out")
        raise ConnectionError("the bank did not answer")
    journal.write("charged", idempotency_key)
