"""An event loop whose clock jumps to the next timer whenever nothing else can happen."""

import asyncio
import math
import selectors
import time
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")

EPOCH = 1_767_225_600.0  # 2026-01-01 00:00 UTC
SMALLEST_STEP = 1e-6  # a Unix time cannot show much less, and a wait for less would spin

Ready = list[tuple[selectors.SelectorKey, int]]


class _Selector(selectors.DefaultSelector):
    """Hands over to `idle` where the loop would go to sleep."""

    def __init__(self, idle: Callable[[float | None], Ready]) -> None:
        super().__init__()
        self._idle = idle

    def select(self, timeout: float | None = None) -> Ready:
        return self.wait(0) or ([] if timeout == 0 else self._idle(timeout))

    def wait(self, timeout: float | None) -> Ready:
        return super().select(timeout)


class VirtualLoop(asyncio.SelectorEventLoop):
    """Deterministic while no thread or socket is at work. While one is, the clock runs at real speed."""

    def __init__(self, epoch: float = EPOCH) -> None:
        self.epoch = epoch
        self._now = 0.0
        self._threads: set[asyncio.Future[Any]] = set()
        self._real = _Selector(self._idle)
        super().__init__(self._real)

    def time(self) -> float:
        return self._now

    def wall(self) -> float:
        """Unix time, for a node's `clock`."""
        return self.epoch + self._now

    def run_in_executor(self, executor: Any, func: Callable[..., T], *args: Any) -> asyncio.Future[T]:  # type: ignore[override]
        return self._in_a_thread(super().run_in_executor(executor, func, *args))

    async def shutdown_default_executor(self, *args: Any) -> None:
        await self._in_a_thread(self.create_task(super().shutdown_default_executor(*args)))

    def _in_a_thread(self, future: asyncio.Future[T]) -> asyncio.Future[T]:
        self._threads.add(future)
        future.add_done_callback(self._threads.discard)
        return future

    def _waits_for_the_world(self) -> bool:
        return bool(self._threads) or len(self._real.get_map()) > 1  # one is the loop's own wake-up pipe

    def _idle(self, timeout: float | None) -> Ready:
        """Nothing is ready, and the next timer is `timeout` away."""
        if self._waits_for_the_world():
            return self._wait_in_real_time(timeout)
        if timeout is None:
            raise RuntimeError("deadlock: every task waits, and no timer is set")
        self._move(timeout)
        return []

    def _wait_in_real_time(self, timeout: float | None) -> Ready:
        began = time.monotonic()
        ready = self._real.wait(timeout)
        self._move(min(time.monotonic() - began, timeout or 0))
        return ready

    def _move(self, seconds: float) -> None:
        self._now += max(seconds, SMALLEST_STEP)
        # asyncio fires what is due before now + resolution, and that sum must not round back to now.
        self._clock_resolution = max(1e-9, 2 * math.ulp(self._now))


def run(main: Coroutine[Any, Any, T]) -> T:
    """`asyncio.run` in virtual time."""
    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        return runner.run(main)
