"""Pings: they show nodes each other's clocks, and show a node that its mirror is up to date."""

import asyncio
from collections import deque
from math import inf

import structlog

from cluster.core import keys, words
from cluster.core.changes import Change
from cluster.core.clocks import skew
from cluster.core.codec import encode
from cluster.core.errors import Unavailable
from cluster.core.limits import CLOCK_SKEW
from cluster.core.records import Ping
from cluster.node.context import Context
from cluster.store.port import StoreFull

log = structlog.get_logger()

_INTERVAL = 30.0
_INTERVAL_IN_DOUBT = 2.0
_FIRST_ANSWERS = 0.5  # how long a joining node waits for peers that may be dead


class Clocks:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        # Each peer's clock minus `loop.time()`, so that a step of our own clock shows at once.
        # A late ping reads too low, so the highest of the last few is the best.
        self._readings: dict[int, deque[float]] = {}
        self._asked_as = 0
        self._listen_until = inf
        self._next_ping = 0.0
        self._must_answer = False
        self._duty = ctx.background.duty("clocks", self._step)
        ctx.trusts_clock = self._is_trusted
        ctx.mirror.pings.listeners.append(self._hear)
        ctx.mirror.on_members.append(self._forget_the_dead)

    def offset_of(self, lease: int) -> float:
        """A peer's clock minus this node's; 0 if unknown."""
        readings = self._readings.get(lease)
        return max(readings) + self._ctx.loop.time() - self._ctx.wall_clock() if readings else 0.0

    def problem(self) -> str:
        if not (ahead := self._ctx.skew):
            return ""
        return (
            f"the clock of the node {self._ctx.config.name!r} is {words.span(abs(ahead))} "
            f"{'ahead of' if ahead > 0 else 'behind'} its peers' (the bound is {CLOCK_SKEW:g}s), "
            "so it leaves delays, schedules and retention to them"
        )

    def forget(self) -> None:
        """Every node's clock has been moved."""
        self._readings.clear()
        self._next_ping = 0.0

    async def sync_mirror(self) -> None:
        """Waits until the mirror shows all that was committed before this call."""
        try:
            revision = await self._ping(ask=False)
        except StoreFull:  # nothing can change either, and an operator needs to look
            return
        if not await self._ctx.mirror.reached(revision):
            raise Unavailable("this node's view of etcd lags behind; try again, or try another node")

    def _ping(self, ask: bool) -> asyncio.Future[int]:
        ping = Ping(self._ctx.lease, self._ctx.wall_clock(), ask)
        return self._ctx.writer.change(Change(puts=[(keys.PING, encode(ping))]))

    async def _step(self) -> float:
        ctx = self._ctx
        if not ctx.is_active():
            return inf
        is_new, in_doubt = self._asked_as != ctx.lease, bool(ctx.skew)
        if len(ctx.catalog.members) > 1 and (
            is_new or self._must_answer or ctx.loop.time() >= self._next_ping
        ):
            ask = is_new or (in_doubt and not self._must_answer)
            self._must_answer = False
            await self._ping(ask)
            self._next_ping = ctx.loop.time() + (_INTERVAL_IN_DOUBT if in_doubt else _INTERVAL)
        if is_new:
            self._asked_as, self._listen_until = ctx.lease, ctx.loop.time() + _FIRST_ANSWERS
        if self._listen_until > ctx.loop.time():
            return self._listen_until - ctx.loop.time()
        if self._listen_until:
            self._listen_until = 0.0
            ctx.background.wake_all()
        return self._next_ping - ctx.loop.time() if len(ctx.catalog.members) > 1 else inf

    def _hear(self, key: str, old: Ping | None, ping: Ping | None) -> None:
        ctx = self._ctx
        if ping and ctx.mirror.loaded and ping.lease and ping.lease != ctx.lease:
            self._readings.setdefault(ping.lease, deque(maxlen=2)).append(ping.time - ctx.loop.time())
            self._is_trusted()
            if ping.ask:
                self._must_answer = True
                self._duty.wake()

    def _forget_the_dead(self) -> None:
        self._readings = {
            lease: r for lease, r in self._readings.items() if lease in self._ctx.catalog.leases
        }
        self._duty.wake()

    def _is_trusted(self) -> bool:
        ctx = self._ctx
        was_skewed = bool(ctx.skew)
        ctx.skew = skew(map(self.offset_of, self._readings)) if self._readings else 0.0
        if bool(ctx.skew) != was_skewed:
            log.warning(self.problem() or "this node's clock agrees with its peers' again")
            self._next_ping = 0.0
            ctx.background.wake_all()
        heard_all = len(self._readings) >= len(ctx.catalog.members) - 1
        return not ctx.skew and (heard_all or not self._listen_until)
