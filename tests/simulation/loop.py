"""A virtual-time loop on which one process can be frozen while the others go on."""

from contextvars import Context, ContextVar
from heapq import heappop

from cluster.testing.virtual import VirtualLoop

_process = ContextVar("process", default=None)


class Process:
    """Owns every callback and task that starts from its context."""

    def __init__(self, loop):
        self.frozen = False
        self.stalled = []
        self._loop = loop
        self._context = Context()
        self._context.run(_process.set, self)

    def context(self):
        return self._context.copy()

    def thaw(self, rng):
        """A process that wakes may see its timers before its sockets, or after."""
        self.frozen = False
        stalled, self.stalled = self.stalled, []
        timers_first = rng.random() < 0.5
        stalled.sort(key=lambda handle: hasattr(handle, "when") != timers_first)
        self._loop._ready.extend(stalled)


class SimulatedLoop(VirtualLoop):
    MOST_TURNS = 100_000  # without time passing

    def __init__(self):
        super().__init__()
        self._turns = 0

    def _run_once(self):
        """asyncio's own, less the sockets, and holding back what a frozen process owns."""
        ready, timers = self._ready, self._scheduled
        self._turns += 1
        if self._turns == self.MOST_TURNS:
            raise RuntimeError(f"a busy loop at {self._now:.3f}: {list(ready)[:3]}")
        while not ready:
            timer = heappop(timers)
            timer._scheduled = False
            if not timer.cancelled():
                self._now, self._turns = max(self._now + 1e-9, timer.when()), 0
                ready.append(timer)
        for _ in range(len(ready)):
            handle = ready.popleft()
            if not handle._cancelled:
                process = handle._context.get(_process)
                if process and process.frozen:
                    process.stalled.append(handle)
                else:
                    handle._run()
