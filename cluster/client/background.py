"""Tasks that serve several callers at once."""

import asyncio
import contextvars
from collections.abc import Coroutine
from copy import copy
from typing import Any, TypeVar

from cluster.core.errors import ClusterError

T = TypeVar("T")

CLOSED = "the client is closed"


class Background:
    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def __len__(self) -> int:
        return len(self._tasks)

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        # Shared work belongs to no caller, so it keeps no caller's context alive.
        task = asyncio.create_task(work, context=contextvars.Context())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)


def settle(future: "asyncio.Future[T | Exception]", outcome: T | Exception) -> None:
    if not future.done():
        future.set_result(outcome)


def unwrap(outcome: T | Exception) -> T:
    if not isinstance(outcome, Exception):
        return outcome
    # A copy for each caller, or one shared error would collect all of their tracebacks.
    raise copy(outcome) if isinstance(outcome, ClusterError) else outcome
