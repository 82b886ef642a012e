"""Looking up single jobs, and waiting for them to finish."""

import asyncio
from collections.abc import Sequence

from cluster.core import keys, lifecycle, limits
from cluster.core.changes import Item, Stored
from cluster.core.checks import check_count, check_name
from cluster.core.errors import ClusterError, InvalidInput, NotFound, Unavailable, WrongState
from cluster.core.records import Job
from cluster.core.views import JobInfo, info_of
from cluster.node.context import Context
from cluster.node.lanes import Entry
from cluster.node.reader import Reader, readable

_HEALTH_INTERVAL = 5.0
_REPLY_BYTES = 3 * limits.MIB
_WHY_MISSING = "it was never enqueued, or it was deleted, or its retention has ended"


class Jobs:
    def __init__(self, ctx: Context, reader: Reader) -> None:
        self._ctx, self._reader = ctx, reader
        self._waiters: dict[str, dict[asyncio.Event, None]] = {}
        ctx.mirror.on_loaded.append(self._wake_all)

    async def key_of(self, queue: str, id: str) -> str:
        """With no queue named, it looks in every queue that has jobs."""
        check_name("a job's id", id)
        if queue:
            check_name("a queue's name", queue)
            return keys.job(queue, id)
        queues = sorted(self.queue_names())
        items = await self._reader.find([keys.job(queue, id) for queue in queues])
        found = [
            queue for queue, item in zip(queues, items, strict=True) if item and not self._has_expired(item)
        ]
        if len(found) > 1:
            raise InvalidInput(f"the id {id!r} is in several queues ({', '.join(found[:10])}): name one")
        if not found:
            raise NotFound(f"no queue has a job {id!r}; {_WHY_MISSING}")
        return keys.job(found[0], id)

    def queue_names(self) -> set[str]:
        """Those that have jobs or settings, or that a live task names."""
        ctx = self._ctx
        names = {name for name, queue in ctx.backlog.queues.items() if queue.size()}
        names.update(spec.queue for versions in ctx.catalog.tasks.values() for spec in versions)
        names.update(keys.split(keys.TALLY, key)[0] for key in ctx.mirror.tallies)
        names.update(batch.queue for stored in ctx.mirror.ledgers.values() for batch in stored.record.batches)
        names.update(
            keys.split(keys.JOB, key)[0] for key in ctx.mirror.unreadable if key.startswith(keys.JOB)
        )
        names.update(
            keys.split(keys.QUEUE_GATE, key)[0] for key in ctx.mirror.gates if key.startswith(keys.QUEUE_GATE)
        )
        return names

    async def load(self, key: str) -> Stored[Job]:
        [item] = await self._reader.find([key])
        return self.checked(key, item)

    def checked(self, key: str, item: Item | None) -> Stored[Job]:
        """Raises NotFound, also for a job that is past its retention and not yet swept."""
        stored = readable(item)
        if stored and not lifecycle.is_expired(stored.record, self._ctx.now()):
            return stored
        queue, id = keys.split(keys.JOB, key)
        if item and not stored:
            raise WrongState(f"the record of the job {id!r} cannot be read; it can only be deleted")
        raise NotFound(f"the queue {queue!r} has no job {id!r}; {_WHY_MISSING}")

    def brief(self, job: Job) -> JobInfo:
        """Without what is stored beside the record."""
        return info_of(job, self._ctx.state_of(job), self._ctx.catalog.settings(job), job.payload, job.result)

    async def whole(self, job: Job) -> JobInfo:
        payload, result = await self._reader.payload(job), await self._reader.result(job)
        if job.state == "succeeded" and not result:
            raise NotFound(f"the result of the job {job.id!r} is no longer kept")
        return info_of(job, self._ctx.state_of(job), self._ctx.catalog.settings(job), payload, result)

    async def wait_any(self, job_keys: Sequence[str]) -> list[tuple[int, JobInfo | ClusterError]]:
        check_count("the number of jobs to wait for", len(job_keys), 1, limits.BATCH_JOBS)
        ctx, woken = self._ctx, asyncio.Event()
        if not self._waiters:
            ctx.mirror.job_listeners.append(self._job_changed)
        for key in job_keys:
            self._waiters.setdefault(key, {})[woken] = None
        try:
            while True:
                woken.clear()
                # While the mirror shows a job, its end is still to come on the watch.
                gone = [index for index, key in enumerate(job_keys) if key not in ctx.backlog.entries]
                if settled := await self._settled(job_keys, gone):
                    return settled
                while not woken.is_set():
                    try:
                        async with asyncio.timeout(_HEALTH_INTERVAL):
                            await woken.wait()
                    except TimeoutError:
                        if not ctx.is_active():
                            raise Unavailable("this node has lost touch with etcd") from None
        finally:
            for key in dict.fromkeys(job_keys):
                del self._waiters[key][woken]
                if not self._waiters[key]:
                    del self._waiters[key]
            if not self._waiters:
                ctx.mirror.job_listeners.remove(self._job_changed)

    async def _settled(
        self, job_keys: Sequence[str], indexes: list[int]
    ) -> list[tuple[int, JobInfo | ClusterError]]:
        settled: list[tuple[int, JobInfo | ClusterError]] = []
        size = 0
        items = await self._reader.find([job_keys[index] for index in indexes]) if indexes else []
        for index, item in zip(indexes, items, strict=True):
            try:
                job = self.checked(job_keys[index], item).record
                if job.state:
                    info = await self.whole(job)
                    settled.append((index, info))
                    size += len(info.payload) + len(info.result) + (len(item.value) if item else 0)
            except (NotFound, WrongState) as error:
                settled.append((index, error))
            if size > _REPLY_BYTES:
                break
        return settled

    def _has_expired(self, item: Item) -> bool:
        stored = readable(item)
        return bool(stored and lifecycle.is_expired(stored.record, self._ctx.now()))

    def _job_changed(self, item: Item, old: Entry | None, job: Job | None) -> None:
        if job is None and item.key in self._waiters:
            for woken in self._waiters[item.key]:
                woken.set()

    def _wake_all(self, went_back: bool) -> None:
        for waiters in self._waiters.values():
            for woken in waiters:
                woken.set()
