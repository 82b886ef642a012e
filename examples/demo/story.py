"""What happens, in order."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from rich.live import Live

from cluster import Client, Job, JobInfo
from examples.demo import journal
from examples.demo.nodes import LEASE_TTL, Node
from examples.demo.screen import Screen, picture
from examples.demo.shop import QUEUE, Order, fulfil
from examples.demo.tally import Check, cut_short, restarts, tally

T = TypeVar("T")

ORDERS = [
    Order(n, items=5 + n * 7 % 6, card="stolen" if n == 36 else "slow" if n % 12 == 8 else "good")
    for n in range(1, 151)
]
SENT_TWICE = ORDERS[19]
ORDERS_A_SECOND = 10
KILL_AFTER_ORDERS = 70


class Story:
    def __init__(self, client: Client, nodes: Sequence[Node], folder: Path, screen: Screen) -> None:
        self._client, self._nodes, self._folder, self._screen = client, nodes, folder, screen
        self._say = screen.say
        self._jobs: Sequence[JobInfo] = ()

    async def tell(self) -> list[Check]:
        with Live(console=self._screen.console, auto_refresh=False) as live:
            async with asyncio.TaskGroup() as group:
                watching = group.create_task(self._watch(live))
                group.create_task(self._sell())
                group.create_task(self._remark_on_a_retry())
                group.create_task(self._remark_on_a_failure())
                victim = await self._kill_a_node()
                await self._until(lambda: len(self._in("succeeded", "failed")) >= len(ORDERS))
                watching.cancel()
            self._say(f"All {len(ORDERS)} orders have finished.")
        return tally(ORDERS, self._jobs, journal.read(self._folder), victim, SENT_TWICE.id)

    async def _sell(self) -> None:
        self._say(f"{len(ORDERS)} orders come in. Each is a job: charge the card, pack, ship.")
        for order in ORDERS:
            await self._enqueue(order)
            await asyncio.sleep(1 / ORDERS_A_SECOND)
            if order is SENT_TWICE:
                again = await self._enqueue(order)
                self._say(
                    f"A double click sends {order.id} again. The reply: duplicate={again.duplicate}.", "blue"
                )

    async def _enqueue(self, order: Order) -> Job[str]:
        return await self._client.enqueue(fulfil.bind(order).options(id=order.id))

    async def _remark_on_a_retry(self) -> None:
        job, *_ = await self._until(lambda: [job for job in self._jobs if job.error])
        self._say(f"{job.id} will be retried. {_reason(job)}.", "yellow")
        done = await self._client.wait(job.id, QUEUE)
        self._say(f"{job.id} {done.state} at attempt {done.attempt}.", "green")

    async def _remark_on_a_failure(self) -> None:
        stolen = next(order.id for order in ORDERS if order.card == "stolen")
        await self._until(lambda: any(job.id == stolen for job in self._jobs))
        job = await self._client.wait(stolen, QUEUE)
        self._say(f"{job.id} {job.state} for good. {_reason(job)}.", "yellow")

    async def _kill_a_node(self) -> str:
        await self._until(lambda: len(self._jobs) >= KILL_AFTER_ORDERS and self._in("running"))
        load = Counter(job.node for job in self._in("running"))
        victim = max(self._nodes, key=lambda node: load[node.name])
        victim.process.kill()
        killed = time.time()
        self._say(f"kill -9 {victim.process.pid}: {victim.name} dies in the middle of its jobs.", "bold red")
        self._say(f"Orders keep coming. Its jobs stay claimed until its {LEASE_TTL} s lease runs out.")

        def all_restarted() -> list[journal.Entry]:
            if any(job.node == victim.name for job in self._in("running")):
                return []
            entries = journal.read(self._folder)
            found = restarts(entries, victim.name)
            return list(found.values()) if found.keys() == cut_short(entries, victim.name) else []

        starts = await self._until(all_restarted)
        shares = sorted(Counter(start.node for start in starts).items())
        seconds = max(start.time for start in starts) - killed
        who = " and ".join(f"{count} on {node}" for node, count in shares)
        self._say(f"Taken over {seconds:.1f} s after the kill: {who}.", "bold magenta")
        return victim.name

    async def _watch(self, live: Live) -> None:
        while True:
            page, leased = await asyncio.gather(
                self._client.list_jobs(QUEUE, limit=1000), self._client.nodes()
            )
            self._jobs = page.jobs
            if live.console.is_terminal:
                ids, names = [order.id for order in ORDERS], {node.name for node in leased}
                live.update(picture(ids, self._jobs, self._nodes, names), refresh=True)
            await asyncio.sleep(0.1)

    def _in(self, *states: str) -> list[JobInfo]:
        return [job for job in self._jobs if job.state in states]

    async def _until(self, condition: Callable[[], T]) -> T:
        while not (value := condition()):
            await asyncio.sleep(0.05)
        return value


def _reason(job: JobInfo) -> str:
    return job.error.reason if job.error else "It has no error"
