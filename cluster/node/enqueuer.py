"""Turning requests into stored jobs, with a verdict each."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from math import inf

from cluster.core import intake, keys, lifecycle, limits, space, writes
from cluster.core.changes import Item
from cluster.core.errors import ClusterError, ClusterFull, InvalidInput, Unavailable, WrongState
from cluster.core.records import Job, State
from cluster.core.requests import Enqueued, NewJob
from cluster.core.writes import Write
from cluster.node.attempts import Attempts
from cluster.node.claim import Claim
from cluster.node.claimer import Claimer
from cluster.node.context import Context
from cluster.node.reader import Reader, readable
from cluster.node.space import Space
from cluster.store.port import Rejected, StoreError, StoreFull

Verdict = Enqueued | ClusterError
_Pending = tuple[int, str, Job, bool]  # place in the request, key, record, whether it may replace
_TICK = 1e-6


class Enqueuer:
    def __init__(
        self, ctx: Context, claimer: Claimer, attempts: Attempts, reader: Reader, space: Space
    ) -> None:
        self._ctx, self._claimer, self._attempts, self._reader, self._space = (
            ctx,
            claimer,
            attempts,
            reader,
            space,
        )
        self._last_created = 0.0
        # Jobs that the mirror may not show yet: they count toward caps, and nothing may overtake them.
        self._unseen: Counter[str] = Counter()
        self._unseen_total = 0

    def next_time(self) -> float:
        """Never the same twice, so that one node's jobs keep their order."""
        now = self._ctx.now()
        self._last_created = (
            now if now > self._last_created or now < self._last_created - 1 else self._last_created + _TICK
        )
        return self._last_created

    async def enqueue(self, requests: Sequence[NewJob]) -> list[Verdict]:
        if len(requests) > limits.BATCH_JOBS:
            raise InvalidInput(f"one request may hold {limits.BATCH_JOBS:,} jobs, not {len(requests):,}")
        ctx = self._ctx
        verdicts: dict[int, Verdict] = {}
        pending: list[_Pending] = []
        tasks = ctx.catalog.tasks
        for index, request in enumerate(requests):
            try:
                job = intake.new_job(request, tasks, request.token or ctx.new_id(), self.next_time())
                pending.append((index, keys.job(job.queue, job.id), job, request.replace))
            except InvalidInput as error:
                verdicts[index] = error
        verdicts.update(await self._store_all(pending))
        return [verdicts[index] for index in range(len(requests))]

    async def add(self, job: Job) -> Enqueued:
        """Stores a record that is already made, under the same rules."""
        verdict = (await self._store_all([(0, keys.job(job.queue, job.id), job, False)]))[0]
        if isinstance(verdict, ClusterError):
            raise verdict
        return verdict

    async def _store_all(self, pending: list[_Pending]) -> dict[int, Verdict]:
        # In a task of its own: a caller that gives up must not abandon claims half made.
        return await asyncio.shield(self._ctx.background.spawn(self._settle(pending)))

    async def _settle(self, pending: list[_Pending]) -> dict[int, Verdict]:
        """Most ids are new, so the first round writes without reading."""
        verdicts: dict[int, Verdict] = {}
        jobs = {index: job for index, _, job, _ in pending}
        found: list[Item | None] | None = None
        try:
            await self._space.measured()
            while pending := await self._round(pending, found, verdicts):
                found = await self._reader.find([key for _, key, _, _ in pending])
        except StoreError as error:
            verdicts = dict.fromkeys(jobs, _explained(error)) | verdicts
        stats = self._ctx.stats
        for (queue, word), count in Counter(
            (jobs[i].queue, _word_for(v)) for i, v in verdicts.items()
        ).items():
            stats.enqueued[stats.label("queue", queue), word] += count
        return verdicts

    async def _round(
        self, pending: list[_Pending], found: list[Item | None] | None, verdicts: dict[int, Verdict]
    ) -> list[_Pending]:
        """Gives verdicts where it can, and returns the rest."""
        ctx = self._ctx
        later: list[_Pending] = []
        planned: dict[str, tuple[_Pending, Write, Claim | None, bool]] = {}
        unseen: Counter[str] = Counter()
        admitted_before = self._space.admitted
        top = max((job.priority for _, _, job, _ in pending), default=0)
        may_claim = found is None and not self._unseen_total and self._claimer.has_room_for_new()
        for position, one in enumerate(pending):
            index, key, job, may_replace = one
            item = found[position] if found else None
            plan = self._against(item, key, job, may_replace) if item else None
            if isinstance(plan, Enqueued | ClusterError):
                verdicts[index] = plan
            elif key in planned:
                later.append(one)
            elif refusal := self.refusal(job, adds_one=not (item and item.key == key)):
                if found is None:  # a duplicate is still told that it is one
                    later.append(one)
                else:
                    verdicts[index] = ClusterFull(refusal)
            elif may_claim and job.priority == top and (claimed := self._claimer.claim_new(key, job)):
                planned[key] = (one, claimed[1], claimed[0], False)
            else:
                may_claim = may_claim and self._claimer.has_room_for_new()
                replaces = bool(item and item.key == key)
                planned[key] = (one, plan or writes.create(key, job), None, replaces)
                unseen[job.queue] += 1
                self._unseen[job.queue] += 1
                self._unseen_total += 1

        in_order = any(job.order_key for _, _, job, _ in pending)
        commit = ctx.writer.commit_in_order if in_order else ctx.writer.commit
        with self._space.committing(self._space.admitted - admitted_before):
            results = await commit([write for _, write, _, _ in planned.values()])
        won: list[Claim] = []
        latest = 0
        for (one, _, claim, replaces), result in zip(planned.values(), results, strict=True):
            index, _, job, _ = one
            if isinstance(result, StoreError):
                verdicts[index] = _explained(result)
            elif not result:
                later.append(one)
            else:
                verdicts[index] = Enqueued(job.queue, job.id, _first_state(job), False, replaces)
                latest = max(latest, result)
                if claim:
                    claim.revision = result
                    won.append(claim)
            if claim and not claim.revision:
                self._attempts.drop([claim])
        self._attempts.start(won)
        if latest > ctx.mirror.revision and unseen:
            ctx.background.spawn(self._forget_once_seen(unseen, latest))
        else:
            self._forget(unseen)
        return sorted(later, key=lambda one: one[0])

    def _against(self, item: Item, key: str, job: Job, may_replace: bool) -> Write | Verdict:
        """What to do when the id has a record."""
        stored = readable(item)
        if not stored:
            return WrongState(f"the id {job.id!r} has a record that cannot be read: delete that job first")
        old = stored.record
        unstarted = not (old.state or old.attempt or old.run or old.parent or job.run)
        gives_way = lifecycle.is_expired(old, self._ctx.now()) or (may_replace and unstarted)
        if gives_way and old.uid != job.uid:  # a resend has found its own job
            if not old.state and job.order_key not in ("", old.order_key):
                # It would keep its old place in line, ahead of a job that another node may be claiming.
                return WrongState(
                    f"replace cannot give the job {job.id!r} another ordering key: delete it first"
                )
            return writes.create_over(key, job, old, stored.revision)
        return Enqueued(job.queue, job.id, self._ctx.state_of(old), duplicate=old.uid != job.uid)

    def refusal(self, job: Job, adds_one: bool = True) -> str:
        """Why there is no room for a job, or nothing. One that replaces another is under every cap."""
        ctx = self._ctx
        if (
            adds_one
            and ctx.mirror.gates
            and (gate := ctx.mirror.gates.record(keys.queue_gate(job.queue)))
            and gate.max_backlog
        ):
            queue = ctx.backlog.queues.get(job.queue)
            if (queue.size() if queue else 0) + self._unseen[job.queue] >= gate.max_backlog:
                return (
                    f"the queue {job.queue!r} is at its cap of {gate.max_backlog:,} unfinished jobs: "
                    "try again once some have finished, or raise the cap with `jobcluster limit`"
                )
        return self._space.admit(space.cost(len(job.payload)), self._unseen_total if adds_one else -inf)

    async def _forget_once_seen(self, unseen: Counter[str], revision: int) -> None:
        await self._ctx.mirror.reached(revision, timeout=60)
        self._forget(unseen)

    def _forget(self, unseen: Counter[str]) -> None:
        self._unseen -= unseen
        self._unseen_total -= unseen.total()


def _first_state(job: Job) -> State:
    return "running" if job.run else "delayed" if job.due else "waiting"


def _word_for(verdict: Verdict) -> str:
    if isinstance(verdict, Enqueued):
        return "duplicate" if verdict.duplicate else "accepted"
    return "refused" if isinstance(verdict, ClusterFull) else "error"


def _explained(error: StoreError) -> ClusterError:
    if isinstance(error, StoreFull):
        return ClusterFull(f"{error}: run `jobcluster doctor --repair`")
    return (
        ClusterError(f"etcd refused the job: {error}")
        if isinstance(error, Rejected)
        else Unavailable(str(error))
    )
