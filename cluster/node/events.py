"""The cluster's events, as this node's watch shows them. They cost nothing while nobody reads."""

import asyncio
from collections.abc import AsyncGenerator

from cluster.core import gates, keys, limits
from cluster.core.changes import Item
from cluster.core.records import Gate, Job, Ledger
from cluster.core.views import Event
from cluster.node.context import Context
from cluster.node.lanes import Entry

_BATCH = 1000


class _Subscriber:
    def __init__(self, queue: str, task: str, id: str) -> None:
        self.queue, self.task, self.id = queue, task, id
        self.events: list[Event] = []
        self.missed = 0
        self.has_news = asyncio.Event()

    def offer(self, event: Event) -> None:
        if event.kind != "fell_behind" and not (
            self.queue in ("", event.queue) and self.task in ("", event.task) and self.id in ("", event.id)
        ):
            return
        if self.missed or len(self.events) >= limits.EVENT_BUFFER:
            self.missed += 1
        else:
            self.events.append(event)
        self.has_news.set()


class Events:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._subscribers: list[_Subscriber] = []
        ctx.mirror.ledgers.listeners.append(self._jobs_finished)
        ctx.mirror.gates.listeners.append(self._gate_changed)
        ctx.mirror.on_loaded.append(lambda _: self._publish(Event("fell_behind", ctx.now())))

    async def follow(self, queue: str, task: str, id: str) -> AsyncGenerator[list[Event]]:
        subscriber = _Subscriber(queue, task, id)
        listeners = self._ctx.mirror.job_listeners
        if not self._subscribers:
            listeners.append(self._job_changed)
        self._subscribers.append(subscriber)
        try:
            yield []
            while True:
                await subscriber.has_news.wait()
                events, subscriber.events = subscriber.events[:_BATCH], subscriber.events[_BATCH:]
                if not subscriber.events:
                    subscriber.has_news.clear()
                    if subscriber.missed:
                        events.append(Event("fell_behind", self._ctx.now(), missed=subscriber.missed))
                        subscriber.missed = 0
                yield events
        finally:
            self._subscribers.remove(subscriber)
            if not self._subscribers:
                listeners.remove(self._job_changed)

    def _publish(self, event: Event) -> None:
        for subscriber in self._subscribers:
            subscriber.offer(event)

    def _job_changed(self, item: Item, old: Entry | None, job: Job | None) -> None:
        if not job:
            return
        before = old.job if old and old.job and old.job.owner else None
        is_new_attempt = bool(job.owner) and not (
            before and (before.owner, before.attempt) == (job.owner, job.attempt)
        )
        if before and job.progress and job.progress != before.progress:
            self._publish(
                Event(
                    "progress",
                    self._ctx.now(),
                    job.queue,
                    job.id,
                    job.task,
                    job.attempt,
                    job.node,
                    job.progress,
                )
            )
        past = job.history[-1] if job.history else None
        if (
            before
            and past
            and past.attempt == before.attempt
            and past.outcome != "released"
            and (is_new_attempt or not job.owner)
        ):
            self._publish(
                Event(
                    "retrying",
                    past.ended,
                    job.queue,
                    job.id,
                    before.task,
                    past.attempt,
                    past.node,
                    past.reason,
                    job.due,
                )
            )
        if is_new_attempt:
            self._publish(Event("started", job.started, job.queue, job.id, job.task, job.attempt, job.node))

    def _jobs_finished(self, key: str, old: Ledger | None, ledger: Ledger | None) -> None:
        if ledger and self._subscribers and self._ctx.mirror.loaded:
            for batch in ledger.batches:
                for id in batch.ids:
                    self._publish(
                        Event(
                            batch.state,
                            batch.finished,
                            batch.queue,
                            id,
                            batch.task,
                            batch.attempt,
                            detail=batch.reason,
                        )
                    )

    def _gate_changed(self, key: str, old: Gate | None, new: Gate | None) -> None:
        if self._subscribers and self._ctx.mirror.loaded and (turn := gates.breaker_turn(old, new)):
            _, name, value = keys.split(keys.GATE, key)
            self._publish(Event(turn, self._ctx.now(), id=value, detail=name))
