"""The event stream, one event at a time."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Callable
from typing import Self

from cluster.core.views import Event


class Events:
    """Subscribes when entered with `async with`, or else when first read."""

    def __init__(self, subscribe: Callable[[], AsyncGenerator[list[Event]]]) -> None:
        self._subscribe = subscribe
        self._batches: AsyncGenerator[list[Event]] | None = None
        self._ready: deque[Event] = deque()
        self._reading = asyncio.Lock()

    async def __aenter__(self) -> Self:
        async with self._reading:
            await self._subscribed()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        while not self._ready:
            self._ready += await self.next_batch()
        return self._ready.popleft()

    async def next_batch(self) -> list[Event]:
        """Every event that has arrived, waiting for one if need be."""
        batch, self._ready = list(self._ready), deque()
        async with self._reading:
            return batch or await anext(await self._subscribed())

    async def aclose(self) -> None:
        # After Ctrl-C in a blocking reader, its cancelled read may still be on its way out.
        async with self._reading:
            if self._batches:
                await self._batches.aclose()

    async def _subscribed(self) -> AsyncGenerator[list[Event]]:
        if self._batches is None:
            self._batches = self._subscribe()
            self._ready += await anext(self._batches)
        return self._batches
