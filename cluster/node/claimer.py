"""Claiming jobs for free slots. An attempt starts only on an acknowledged claim, never from the mirror."""

import asyncio
from collections.abc import Sequence
from math import inf

from cluster.core import lifecycle, shares, writes
from cluster.core.admission import Ticket
from cluster.core.changes import Guard
from cluster.core.codec import encode
from cluster.core.limits import INLINE_BYTES
from cluster.core.records import Job
from cluster.core.writes import Write
from cluster.node.attempts import Attempts
from cluster.node.chores import Chores
from cluster.node.claim import Claim
from cluster.node.context import Context
from cluster.node.duty import STORE_RETRY
from cluster.node.lanes import READY, Entry
from cluster.node.picker import Round
from cluster.node.pool import SHARED, SOLO, Pool
from cluster.node.reader import Reader
from cluster.node.space import Space
from cluster.store.port import StoreError

_Plan = tuple[Write, list[tuple[Entry, Claim]]]


class Claimer:
    def __init__(
        self, ctx: Context, pool: Pool, attempts: Attempts, reader: Reader, space: Space, chores: Chores
    ) -> None:
        self.stopped = False
        self._ctx, self._pool, self._attempts, self._reader, self._space = ctx, pool, attempts, reader, space
        self._chores = chores
        self._rounds = 0
        self._alarm = ctx.background.alarm(self._round)
        ctx.wake_claimer = self._alarm.soon
        ctx.mirror.on_change.append(self._alarm.soon)
        ctx.mirror.gates.listeners.append(lambda key, old, new: ctx.backlog.ready.unpark(key))

    def may_claim(self) -> bool:
        ctx = self._ctx
        is_held = self.stopped or ctx.draining or self._space.holds_claims()
        return ctx.is_active() and ctx.knows_time.is_set() and not is_held

    def has_room_for_new(self) -> bool:
        """Whether `claim_new` is worth asking. A round that is due has the first pick of the slots."""
        return (
            (self._pool.free(SHARED) or self._pool.free(SOLO)) > 0
            and not self._alarm.is_ringing
            and self.may_claim()
        )

    def claim_new(self, key: str, job: Job) -> tuple[Claim, Write] | None:
        """Creates a job already claimed, which saves a commit, if it is sure to be the next to run."""
        ctx = self._ctx
        if job.due or job.order_key or len(job.payload) > INLINE_BYTES:
            return None
        group = ctx.backlog.group(job.queue, job.task)
        spec, gate_key = group.spec, group.queue.gate_key
        if not spec or group.is_gated or gate_key in ctx.mirror.gates or shares.rank(group.ranks, key):
            return None
        solo = spec.kind == "process"
        if not self._pool.free(solo) or self._pool.allowance < 1 or group.queue.count(READY):
            return None
        claim = Claim(key, lifecycle.claim(job, ctx.lease, ctx.config.name, job.created), spec, solo)
        self._pool.reserve(solo, 1)
        self._attempts.hold(claim)
        write = writes.create(key, claim.job)
        write.guards += [ctx.node_guard(), ctx.mirror.gates.guard(gate_key)]
        return claim, write

    def _round(self) -> None:
        ctx, pool = self._ctx, self._pool
        if not ctx.mirror.loaded:
            return
        now = ctx.advance()
        wake_at = ctx.backlog.next_deadline() if ctx.trusts_clock() else inf
        free = {SHARED: pool.free(SHARED), SOLO: pool.free(SOLO)}
        if (
            any(free[solo] and queues for solo, queues in ctx.backlog.ready.queues.items())
            and self.may_claim()
        ):
            self._rounds += 1
            choice = Round(ctx, self._rounds, free, pool.allowance, now)
            if tickets := choice.pick():
                for solo, left in free.items():
                    pool.reserve(solo, pool.free(solo) - left)
                busy = [gate for ticket in tickets for gate in ticket.swaps]
                ctx.busy_gates.update(busy)
                self._attempts.claiming += 1
                ctx.background.spawn(self._claim(tickets, busy, ctx.node_guard(), ctx.lease))
            wake_at = min(wake_at, choice.wake_at)
        self._chores.look()
        self._alarm.after(wake_at - now)

    async def _claim(self, tickets: list[Ticket[Entry]], busy: list[str], alive: Guard, lease: int) -> None:
        ctx = self._ctx
        entries = [entry for ticket in tickets for entry, _ in ticket.jobs]
        plans: list[_Plan] = []
        try:
            jobs = await self._reader.records_of(entries)
            plans = [plan for ticket in tickets for plan in self._plan(ticket, jobs, alive, lease)]
        except StoreError:
            jobs = {}
        unplanned = [entry for entry in entries if entry.key not in jobs]
        for entry in unplanned:
            self._pool.reserve(_is_solo(entry), -1)
        self._attempts.claiming -= 1
        verdicts = await ctx.writer.commit([write for write, _ in plans])

        won: list[Claim] = []
        failed: list[Entry] = []
        beaten: list[Guard] = []
        latest, is_unsure = 0, bool(unplanned)
        for (write, claims), verdict in zip(plans, verdicts, strict=True):
            if isinstance(verdict, int) and verdict:
                latest = max(latest, verdict)
                for _, claim in claims:
                    claim.revision = verdict
                    won.append(claim)
                continue
            failed += [entry for entry, _ in claims]
            self._attempts.drop([claim for _, claim in claims])
            if verdict:
                is_unsure = True
            else:
                beaten += write.guards
                ctx.stats.claim_conflicts += len(claims)
        ctx.stats.claims += len(won) + len(failed)
        self._attempts.start(won)
        if not (busy or failed or unplanned):
            return

        # Until the mirror shows what happened, trying these again would only fail again.
        if is_unsure:
            await asyncio.sleep(STORE_RETRY)
        if beaten:
            await ctx.mirror.caught_up(0, beaten)
        if busy and latest:
            await ctx.mirror.reached(latest)
        for entry in (*failed, *unplanned):
            ctx.backlog.restore(entry)
        ctx.release_gates(busy)

    def _plan(self, ticket: Ticket[Entry], jobs: dict[str, Job], alive: Guard, lease: int) -> Sequence[_Plan]:
        ctx = self._ctx
        now, name, hold = ctx.now(), ctx.config.name, self._attempts.hold
        shared = [alive, *ticket.guards.items()]
        plans: list[_Plan] = []
        for entry, holds in ticket.jobs:
            key, spec = entry.key, entry.group.spec
            if (job := jobs.get(key)) and spec:
                claimed = lifecycle.claim(job, lease, name, now, holds)
                claim = Claim(key, claimed, spec, _is_solo(entry), taken_over=bool(job.owner))
                hold(claim)
                guards = [(key, entry.revision), *shared, *writes.owner_is_gone(job)]
                plans.append((Write(guards, [(key, encode(claimed))]), [(entry, claim)]))
        if not ticket.swaps or not plans:
            return plans
        guards = list(dict.fromkeys(guard for write, _ in plans for guard in write.guards))
        puts = [write.puts[0] for write, _ in plans] + [
            (key, encode(gate)) for key, gate in ticket.swaps.items()
        ]
        return [(Write(guards, puts), [claims[0] for _, claims in plans])]


def _is_solo(entry: Entry) -> bool:
    spec = entry.group.spec
    return entry.traits.alone or bool(spec and spec.kind == "process")
