"""Packing jobs into requests: concurrent single enqueues, and long streams of them."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from cluster.client.background import CLOSED, Background, settle, unwrap
from cluster.client.port import Transport
from cluster.core import limits
from cluster.core.errors import ClusterError, InvalidInput, Unavailable
from cluster.core.requests import Enqueued, NewJob

BATCH_BYTES = limits.REQUEST_BYTES // 4
CALLS_IN_FLIGHT = 4
_YIELD_EVERY = 50  # jobs built between turns of the loop, which needs a few to send a batch

_pack = msgspec.msgpack.Encoder().encode


def size_of(job: NewJob) -> int:
    """About its bytes on the wire. Raises InvalidInput for a job that would spoil its whole request."""
    try:
        size = len(_pack(job))
    except UnicodeEncodeError:
        raise InvalidInput("the call holds text that is not valid Unicode: a lone surrogate") from None
    if size > BATCH_BYTES:
        raise InvalidInput(f"the call is {size:,} bytes; a payload may have {limits.PAYLOAD_BYTES:,}")
    return size


def _fits(count: int, size: int) -> bool:
    return count <= limits.BATCH_JOBS and size <= BATCH_BYTES


class SharedEnqueues:
    """Never waits for a batch to fill: a request takes whatever has gathered by the time it can go."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._queued: deque[tuple[NewJob, int, asyncio.Future[Enqueued | Exception]]] = deque()
        self._tasks = Background()
        self._senders = 0
        self._gathering = False

    async def enqueue(self, job: NewJob) -> Enqueued:
        future: asyncio.Future[Enqueued | Exception] = asyncio.get_running_loop().create_future()
        self._queued.append((job, size_of(job), future))
        self._add_sender()
        return unwrap(await future)

    async def close(self) -> None:
        self._fail_queued(ClusterError(CLOSED))
        await self._tasks.close()

    def _add_sender(self) -> None:
        if self._queued and not self._gathering and self._senders < CALLS_IN_FLIGHT:
            self._gathering = True
            self._senders += 1
            self._tasks.start(self._send_all())

    async def _send_all(self) -> None:
        self._gathering = False
        try:
            while self._queued:
                await self._send_one()
        finally:
            self._senders -= 1

    async def _send_one(self) -> None:
        jobs: list[NewJob] = []
        futures, size = [], 0
        while self._queued and _fits(len(jobs) + 1, size + self._queued[0][1]):
            job, job_size, future = self._queued.popleft()
            if not future.done():  # its caller gave up before it was sent
                jobs.append(job)
                futures.append(future)
                size += job_size
        self._add_sender()
        verdicts: Iterable[Enqueued | Exception] = ()
        try:
            verdicts = await self._transport.enqueue(jobs) if jobs else ()
        except asyncio.CancelledError:
            verdicts = [ClusterError(f"{CLOSED}; the job may or may not have been enqueued")] * len(jobs)
            raise
        except Exception as error:
            verdicts = [error] * len(jobs)
            if isinstance(error, Unavailable):  # or each batch behind would wait out a timeout of its own
                self._fail_queued(error)
        finally:
            for future, verdict in zip(futures, verdicts, strict=False):
                settle(future, verdict)

    def _fail_queued(self, error: Exception) -> None:
        while self._queued:
            settle(self._queued.popleft()[2], error)


class Bulk:
    """One `enqueue_many`. One request is in flight while the next is built, so jobs arrive in order.

    `prepare` gives a call's job and its result decoder; `handle` joins that decoder with the verdict.
    """

    def __init__(
        self,
        transport: Transport,
        prepare: Callable[[Any], tuple[NewJob, Any]],
        handle: Callable[[Any, Enqueued], Any],
        return_errors: bool,
    ) -> None:
        self._transport, self._prepare, self._handle = transport, prepare, handle
        self._return_errors = return_errors
        self._results: list[Any] = []
        self._jobs: list[NewJob] = []
        self._places: list[int] = []
        self._size = 0
        self._in_flight: asyncio.Task[None] | None = None

    async def add(self, calls: Iterable[Any]) -> None:
        results = self._results
        for call in calls:
            try:
                job, decode = self._prepare(call)
                size = size_of(job)
            except InvalidInput as error:
                results.append(self._refused(len(results), error))
                continue
            if not _fits(len(self._jobs) + 1, self._size + size):
                await self._send()
            self._jobs.append(job)
            self._places.append(len(results))
            self._size += size
            results.append(decode)  # until the verdict takes its place
            if len(results) % _YIELD_EVERY == 0:
                await asyncio.sleep(0)

    async def finish(self) -> list[Any]:
        await self._send()
        if self._in_flight:
            await self._in_flight
        return self._results

    async def abandon(self) -> None:
        if self._in_flight:
            self._in_flight.cancel()
            await asyncio.gather(self._in_flight, return_exceptions=True)

    async def _send(self) -> None:
        if self._in_flight:
            await self._in_flight
        if self._jobs:
            self._in_flight = asyncio.create_task(self._enqueue(self._jobs, self._places))
            self._jobs, self._places, self._size = [], [], 0
            await asyncio.sleep(0)

    async def _enqueue(self, jobs: list[NewJob], places: list[int]) -> None:
        results, handle = self._results, self._handle
        try:
            verdicts = await self._transport.enqueue(jobs)
        except ClusterError as error:
            error.add_note(f"The first {places[0]:,} calls had been answered.")
            raise
        for place, verdict in zip(places, verdicts, strict=True):
            if isinstance(verdict, Enqueued):
                results[place] = handle(results[place], verdict)
            else:
                results[place] = self._refused(place, verdict)

    def _refused(self, place: int, error: ClusterError) -> ClusterError:
        if self._return_errors:
            return error
        raise type(error)(f"the call at index {place:,}: {error}") from None
