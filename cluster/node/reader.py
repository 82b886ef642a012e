"""Reading jobs, and what is stored beside them, from the store."""

import asyncio
from collections.abc import Sequence
from contextlib import aclosing
from urllib.parse import unquote

from msgspec.structs import replace

from cluster.core import keys, limits, refs, words
from cluster.core.changes import Item, Stored
from cluster.core.codec import BadRecord, decode
from cluster.core.errors import InvalidInput, WrongState
from cluster.core.policy import Ref
from cluster.core.records import Job
from cluster.core.runs import outcomes
from cluster.node.context import Context
from cluster.node.duty import all_of
from cluster.node.lanes import Entry
from cluster.store.port import StoreError


class Reader:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._asked: dict[str, list[asyncio.Future[Item | None]]] = {}

    async def find(self, job_keys: Sequence[str]) -> list[Item | None]:
        """Each job's record, unfinished or kept. Its two keys are read at one revision."""
        items = await self._ctx.store.get([key for live in job_keys for key in (live, keys.kept(live))])
        return [live or kept for live, kept in zip(items[::2], items[1::2], strict=True)]

    async def live(self, key: str) -> Stored[Job] | None:
        return readable(await self.item(key))

    async def records_of(self, entries: Sequence[Entry]) -> dict[str, Job]:
        """By key, leaving out jobs that have changed since their entry's revision."""
        jobs = {entry.key: entry.job for entry in entries if entry.job}
        if len(jobs) < len(entries):
            cold = [entry for entry in entries if not entry.job]
            for entry, item in zip(
                cold, await self._ctx.store.get([entry.key for entry in cold]), strict=True
            ):
                if item and item.revision == entry.revision:
                    jobs[entry.key] = decode(item.value, Job)
        return jobs

    def item(self, key: str) -> asyncio.Future[Item | None]:
        """Reads that are asked for in one turn of the loop share a call."""
        if not self._asked:
            self._ctx.background.spawn(self._read_asked())
        future = self._ctx.loop.create_future()
        self._asked.setdefault(key, []).append(future)
        return future

    async def text(self, key: str) -> str:
        """Empty if there is no such key."""
        item = await self.item(key)
        return item.value.decode() if item else ""

    async def payload(self, job: Job) -> str:
        """As enqueued. Empty if the job has been removed meanwhile."""
        return job.payload or await self.text(keys.payload_of(job))

    async def result(self, job: Job) -> str:
        """Empty if there is none, or the job has been removed meanwhile."""
        if job.result or job.state != "succeeded":
            return job.result
        if job.run:
            return await self._result_of_run(job)
        item = await self.item(keys.result_of(job))
        return outcomes.value_of(item.value).decode() if item else ""

    async def with_payload_of(self, follow_up: Job, job: Job) -> Job:
        return (
            follow_up
            if follow_up.payload
            else replace(follow_up, payload=await self.text(keys.payload_of(job)) or "{}")
        )

    async def whole_payload(self, job: Job) -> str:
        """With the results that it refers to. Raises InvalidInput if it cannot be put together."""
        payload = await self.payload(job)
        if not payload:
            raise InvalidInput("the job's payload is missing from the store")
        if not job.refs:
            return payload
        values = await all_of(map(self.referred, job.refs))
        _check_joined(sum(map(len, values)))
        try:
            return refs.fill(payload, zip((ref.path for ref in job.refs), values, strict=True))
        except (BadRecord, LookupError, TypeError) as error:
            raise InvalidInput(f"an earlier step's result does not fit into the payload: {error!r}") from None

    async def referred(self, ref: Ref) -> bytes:
        unpack = outcomes.as_json if ref.outcome else outcomes.value_of
        if ref.many:
            return refs.json_list(unpack(item.value) for item in await self._all_under(ref.key))
        item = await self.item(ref.key)
        if ref.outcome:
            return outcomes.as_json(item.value if item else None)
        if not item:
            raise InvalidInput("an earlier step's result is gone, with its run")
        return unpack(item.value)

    async def checkpoints(self, job: Job) -> dict[str, str]:
        prefix = keys.checkpoints(job)
        items = await self._all_under(prefix) if job.checkpointed else []
        return {unquote(item.key[len(prefix) :]): item.value.decode() for item in items}

    async def _result_of_run(self, run: Job) -> str:
        """It is the result of one of its steps. A map that is gone would read as an empty one."""
        try:
            result = (await self.referred(run.refs[0])).decode()
        except InvalidInput as error:
            raise WrongState(f"the result of the run {run.id!r} cannot be given: {error}") from None
        is_gone = result == "[]" and not await self.item(keys.kept(keys.job(run.queue, run.id)))
        return "" if is_gone else result

    async def _all_under(self, prefix: str) -> list[Item]:
        found: list[Item] = []
        size = 0
        async with aclosing(self._ctx.store.load(prefix)) as pages:
            async for _, items in pages:
                size += sum(len(item.value) for item in items)
                _check_joined(size)
                found += items
        return found

    async def _read_asked(self) -> None:
        asked, self._asked = self._asked, {}
        answers: Sequence[Item | StoreError | None]
        try:
            answers = await self._ctx.store.get(list(asked))
        except StoreError as error:
            answers = [error] * len(asked)
        for futures, answer in zip(asked.values(), answers, strict=True):
            for future in futures:
                if future.done():
                    continue
                if isinstance(answer, StoreError):
                    future.set_exception(answer)
                else:
                    future.set_result(answer)


def readable(item: Item | None) -> Stored[Job] | None:
    try:
        return Stored(decode(item.value, Job), item.revision) if item else None
    except BadRecord:
        return None


def _check_joined(size: int) -> None:
    if size > limits.JOINED_BYTES:
        raise InvalidInput(
            f"the results that it takes are over the limit of {words.size(limits.JOINED_BYTES)}"
        )
