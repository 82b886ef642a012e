"""Jobs that need a write other than a claim, and claims that nothing here is running."""

from itertools import islice
from math import inf

from cluster.core import intake, lifecycle, writes
from cluster.core.checks import arguments_of
from cluster.core.errors import InvalidInput
from cluster.core.records import Job
from cluster.node.attempts import Attempts
from cluster.node.backlog import Chore
from cluster.node.context import Context
from cluster.node.lanes import RUNNING, Entry
from cluster.node.reader import Reader
from cluster.node.recorder import Recorder

_BATCH = 500
_STRAY_WAIT = 0.25


class Chores:
    def __init__(self, ctx: Context, attempts: Attempts, reader: Reader, recorder: Recorder) -> None:
        self._ctx, self._attempts, self._reader, self._recorder = ctx, attempts, reader, recorder
        self._duty = ctx.background.duty("chores", self._do_chores)
        self._strays = ctx.background.duty("stray claims", self._release_old_strays)
        self._suspects: dict[str, tuple[int, float]] = {}
        ctx.mirror.on_change.append(self._mind_own_claims)

    def look(self) -> None:
        if any(self._ctx.backlog.chores.values()):
            self._duty.wake()

    async def release_strays(self) -> None:
        """A claim whose answer was lost may have committed all the same, even much later."""
        await self._commit(
            [(entry, job, self._unclaimed(job)) for entry in self._stray_entries() if (job := entry.job)]
        )

    def _mind_own_claims(self) -> None:
        if self._ctx.lease in self._ctx.backlog.owned:
            self._strays.wake_in(_STRAY_WAIT)

    def _stray_entries(self) -> list[Entry]:
        owned = self._ctx.backlog.owned.get(self._ctx.lease, {})
        return [entry for key, entry in owned.items() if key not in self._attempts.held]

    async def _release_old_strays(self) -> float:
        """Most that look stray have just finished, and the mirror does not show it yet."""
        ctx = self._ctx
        if not ctx.is_active():
            return inf
        now, before, self._suspects = ctx.loop.time(), self._suspects, {}
        changes = []
        for entry in self._stray_entries():
            revision, since = before.get(entry.key, (0, now))
            self._suspects[entry.key] = (entry.revision, since if revision == entry.revision else now)
            if entry.job and revision == entry.revision and now - since >= _STRAY_WAIT:
                changes.append((entry, entry.job, self._unclaimed(entry.job)))
        await self._commit(changes)
        return 2 * _STRAY_WAIT if ctx.lease in ctx.backlog.owned else inf

    def _unclaimed(self, job: Job) -> Job:
        return lifecycle.unclaim(job, self._ctx.catalog.settings(job), self._ctx.now())

    async def _do_chores(self) -> float:
        ctx = self._ctx
        if not ctx.is_active():
            return inf
        chores = [
            (chore, entry)
            for chore, entries in ctx.backlog.chores.items()
            if chore != "expired" or not ctx.catalog.rank(chore)  # the one chore that every node sees
            for entry in islice(entries.values(), _BATCH)
        ]
        if not chores:
            return inf
        jobs = await self._reader.records_of([entry for _, entry in chores])
        changes = [
            (entry, job, await self._plan(chore, entry, job))
            for chore, entry in chores
            if (job := jobs.get(entry.key))
        ]
        await self._commit(changes)
        await ctx.mirror.changed.until(
            lambda: all(ctx.backlog.entries.get(e.key) is not e for _, e in chores), 1
        )
        return 0

    async def _plan(self, chore: Chore, entry: Entry, job: Job) -> Job:
        settings, now, spec = self._ctx.catalog.settings(job), self._ctx.now(), entry.group.spec
        if chore == "expired":
            return lifecycle.finish(job, "cancelled", lifecycle.EXPIRED, settings, now)
        if chore == "lost":
            return lifecycle.after_owner_died(job, settings, now)
        assert spec
        if chore == "breaker":
            assert spec.breaker
            return lifecycle.refuse(
                job, spec.breaker.name, spec.breaker.when_open == "fallback", settings, now
            )
        try:
            arguments = arguments_of(await self._reader.whole_payload(job))
        except InvalidInput:  # its attempt will say so
            arguments = {}
        return intake.stamp(job, spec, arguments)

    async def _commit(self, changes: list[tuple[Entry, Job, Job]]) -> None:
        planned = [writes.update(entry.key, entry.revision, after) for entry, _, after in changes]
        for (entry, before, _), write in zip(changes, planned, strict=True):
            if entry.place != RUNNING:  # else it is this node's own stray claim
                write.guards += writes.owner_is_gone(before)
        await self._recorder.add_hooks(planned)
        for (_, before, after), revision in zip(
            changes, await self._ctx.writer.commit_or_raise(planned), strict=True
        ):
            if revision:
                self._recorder.report(before, after)
