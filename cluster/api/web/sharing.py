"""Lets the viewers of one page share the work of refreshing it."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from typing import Any, Generic, TypeVar

T = TypeVar("T")

# A result serves for 200 times the CPU time that it took, so that one page takes about 0.5% of the node.
_TIMES_ITS_COST = 200
_SHORTEST, _LONGEST = 1.0, 10.0
_MOST = 32


class Shared(Generic[T]):
    def __init__(self) -> None:
        self._latest: dict[str, asyncio.Task[T]] = {}

    async def get(self, key: str, make: Callable[[], Coroutine[Any, Any, T]], fresh: bool) -> T:
        """A `fresh` result is made now, and replaces the shared one: no viewer goes back in time."""
        if fresh or key not in self._latest:
            self._start(key, make(), fresh)
        return await asyncio.shield(self._latest[key])

    def forget(self) -> None:
        self._latest.clear()

    def _start(self, key: str, work: Coroutine[Any, Any, T], fresh: bool) -> None:
        loop = asyncio.get_running_loop()
        began = time.thread_time()  # a busy node's own work counts too, so it refreshes less

        def expire_later(task: asyncio.Task[T]) -> None:
            failed = task.cancelled() or task.exception()
            # A visit may have had to load the templates, which says nothing of a refresh's cost.
            seconds = 0 if failed or fresh else (time.thread_time() - began) * _TIMES_ITS_COST
            loop.call_later(min(max(seconds, _SHORTEST), _LONGEST), self._expire, key, id(task))

        self._latest.pop(key, None)
        if len(self._latest) >= _MOST:
            del self._latest[next(iter(self._latest))]
        self._latest[key] = loop.create_task(work)
        self._latest[key].add_done_callback(expire_later)

    def _expire(self, key: str, identity: int) -> None:
        """By identity, so that a timer does not keep a replaced page in memory."""
        if id(self._latest.get(key)) == identity:
            del self._latest[key]
