"""What all parts of a node share."""

import asyncio
import random
from collections import Counter
from collections.abc import Callable

from cluster.core import keys
from cluster.core.changes import EXISTS, Change, Guard
from cluster.core.ids import ID_RANDOM_BITS, make_id
from cluster.core.lifecycle import state_of
from cluster.core.records import Job, State
from cluster.node.catalog import Catalog
from cluster.node.config import NodeConfig
from cluster.node.duty import Background
from cluster.node.mirror import Mirror
from cluster.node.stats import Stats
from cluster.node.writer import Writer
from cluster.store.committer import Committer
from cluster.store.port import Store


class Context:
    def __init__(
        self, config: NodeConfig, store: Store, clock: Callable[[], float], rng: random.Random
    ) -> None:
        self.config = config
        self.store = store
        self.rng = rng
        self.wall_clock = clock
        self.loop = asyncio.get_running_loop()
        self.background = Background()
        self.stats = Stats()
        self.committer = Committer(store, on_commit=self.stats.count_commit)
        self.writer = Writer(self.committer, self.new_id)
        self.catalog = Catalog(config.queues)
        self.mirror = Mirror(store, self.catalog, lambda: self.lease)
        self.backlog = self.mirror.backlog
        self.busy_gates: Counter[str] = Counter()  # this node is writing them

        # Set by Membership. No attempt may run from the deadline on, a `loop.time()`.
        self.lease = 0
        self.deadline = 0.0
        self.joined = asyncio.Event()
        self.draining = False

        # Set by Claimer.
        self.wake_claimer: Callable[[], None] = lambda: None

        # Set by Clocks.
        self.skew = 0.0
        self.knows_time = asyncio.Event()  # it has compared its clock with its peers'
        self.trusts_clock: Callable[[], bool] = lambda: True

    def now(self) -> float:
        """The cluster's time: this node's own, unless that is far from its peers'."""
        return self.wall_clock() - self.skew

    def new_id(self) -> str:
        return make_id(self.wall_clock(), self.rng.getrandbits(ID_RANDOM_BITS))

    def holds_lease(self) -> bool:
        return self.joined.is_set() and self.loop.time() < self.deadline

    def is_active(self) -> bool:
        """Whether duties should plan from the mirror."""
        return self.mirror.loaded and self.holds_lease()

    def node_guard(self) -> Guard:
        return keys.node(self.lease), EXISTS

    def state_of(self, job: Job) -> State:
        return state_of(job, job.owner in self.catalog.leases, self.now())

    def advance(self) -> float:
        """Brings the backlog up to the present, which it returns."""
        trusted = self.trusts_clock()
        now = self.now()
        if trusted and self.mirror.loaded:  # half loaded, it would take live owners for dead
            self.backlog.advance(now)
        return now

    def release_gates(self, gates: list[str]) -> None:
        for gate in gates:
            self.busy_gates[gate] -= 1
            if not self.busy_gates[gate]:
                del self.busy_gates[gate]
                self.backlog.ready.unpark(gate)
        self.wake_claimer()

    async def apply(self, change: Change) -> int:
        """Commits a change that was planned from the mirror, and lets the mirror catch up."""
        revision = await self.writer.change(change)
        await self.mirror.caught_up(revision, change.guards)
        return revision
