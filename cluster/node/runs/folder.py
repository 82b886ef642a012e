"""Moving runs along. A run has a task here only while there is something to fold.

The node that folded a run last folds it again at once. The others wait their turn, and step in only if
the record has not changed by then. So a dead or slow node costs each of its runs one wait.
"""

import asyncio
from math import inf

import structlog
from msgspec.structs import replace

from cluster.core import keys, lifecycle, writes
from cluster.core.changes import ABSENT
from cluster.core.runs.census import census
from cluster.core.runs.draft import ROOM
from cluster.core.runs.fold import Folded, NeedsWork, News, fold, give_up
from cluster.core.runs.plan import Plan
from cluster.core.runs.start import LOAD_WITHIN
from cluster.core.runs.state import RunState, slot_of, state_of
from cluster.core.writes import Write
from cluster.node.context import Context
from cluster.node.duty import STORE_RETRY
from cluster.node.reader import Reader, readable
from cluster.node.runs.kits import Kit, Kits
from cluster.node.runs.sight import Glance, Sight
from cluster.node.runs.wide import WideWriter
from cluster.store.port import Rejected, StoreError

log = structlog.get_logger()

STAGGER = 0.5  # for each node that comes before this one
_LEAST_WINDOW = 1000
_LEAST_ROOM = 16 * 1024
_AFTER_A_FAULT = 5.0


class Folder:
    def __init__(self, ctx: Context, reader: Reader, kits: Kits) -> None:
        self._ctx, self._reader, self._kits = ctx, reader, kits
        self._sight = Sight(ctx, self._attend_to, kits.drop)
        self._writer = WideWriter(ctx)
        self._busy: set[str] = set()
        self._duty = ctx.background.duty("runs", self._attend_to_all)
        ctx.mirror.on_loaded.append(lambda went_back: kits.clear())

    async def _attend_to_all(self) -> float:
        """After a load, on joining, and when a run has waited too long for its lists."""
        for key in self._sight.all_keys():
            self._attend_to(key)
        return inf

    def _attend_to(self, key: str) -> None:
        if key not in self._busy and self._ctx.is_active():
            self._busy.add(key)
            self._ctx.background.spawn(self._attend(key))

    async def _attend(self, key: str) -> None:
        try:
            while self._ctx.is_active() and await self._try_move(key):
                pass
        finally:
            self._busy.remove(key)

    async def _try_move(self, key: str) -> bool:
        try:
            return await self._move(key)
        except StoreError as error:
            log.debug("a run will be folded again", key=key, error=str(error))
            await asyncio.sleep(STORE_RETRY)
        except Exception:  # one run's fault must not stop the others, on every node at once
            log.exception("cannot fold a run", key=key)
            await asyncio.sleep(_AFTER_A_FAULT)
        return True

    async def _move(self, key: str) -> bool:
        """False once nothing is due. It then has not yielded since it looked, so no news is missed."""
        seen = self._sight.glance(key)
        if not seen:
            self._kits.drop(key)
            return await self._drop_strays(key)
        self._declare_metrics(seen)
        if not self._is_due(seen):
            return False
        if wait := self._turn(key, seen.state):
            self._kits.drop(key)
            await asyncio.sleep(wait)
            revision, seen = seen.revision, self._sight.glance(key)
            if not seen or seen.revision != revision or not self._ctx.is_active():
                return True
        await self._fold(key, seen)
        return True

    def _is_due(self, seen: Glance) -> bool:
        state = seen.state
        if not state:
            return True
        if state.phase == "loading":
            left = seen.run.created + LOAD_WITHIN - self._ctx.now()
            self._duty.wake_in(left if left > 0 else inf)
            return seen.run.cancel or left <= 0
        is_cancelled = seen.run.cancel and state.phase == "running"
        return state.more or bool(seen.signals) or seen.is_in_doubt or is_cancelled

    def _turn(self, key: str, state: RunState | None) -> float:
        catalog, folder = self._ctx.catalog, state.folder if state else 0
        return 0 if folder == self._ctx.lease else STAGGER * (catalog.rank(key) + (folder in catalog.leases))

    async def _fold(self, key: str, seen: Glance) -> None:
        ctx, run, state = self._ctx, seen.run, seen.state
        kit = await self._kits.get(key, run, state) if state and state.phase != "loading" else None
        if not state or not kit:
            is_loading = state and state.phase == "loading"
            reason = (
                "its lists never arrived whole" if is_loading else "its graph or its state cannot be read"
            )
            await self._commit(key, seen, give_up(run, state, reason, ctx.now()))
            return
        slots = sum(member.concurrency + member.processes for member in ctx.catalog.members.values())
        news = News(ctx.now(), ctx.lease, ctx.catalog.tasks, max(_LEAST_WINDOW, 3 * slots), seen.signals)
        if seen.is_in_doubt or (state.phase == "stopping" and state.more):
            if not (counted := await self._with_census(key, seen, state, kit.plan, news)):
                return
            news = counted
        room = ROOM
        while folded := await self._plan(key, seen, state, kit, replace(news, room=room)):
            try:
                await self._commit(key, seen, await self._with_traceback(folded))
                return
            except Rejected:  # etcd's request limit is below its default
                if (room := room // 2) < _LEAST_ROOM:
                    raise

    async def _plan(self, key: str, seen: Glance, state: RunState, kit: Kit, news: News) -> Folded | None:
        while True:
            try:
                return fold(seen.run, state, kit.plan, replace(news, works=kit.works, now=self._ctx.now()))
            except NeedsWork as need:
                await self._kits.add_work(key, kit, seen.run, need.step, need.undo)

    async def _with_census(
        self, key: str, seen: Glance, state: RunState, plan: Plan, news: News
    ) -> News | None:
        """Counts the run's jobs, and cancels them if it is stopping. None if the run has moved on."""
        ctx = self._ctx
        await ctx.mirror.reached(seen.revision)
        entry, now_seen = ctx.backlog.runs.get(key), self._sight.glance(key)
        if not (ctx.mirror.loaded and now_seen and entry and entry.revision == seen.revision):
            return None
        signals = (signal for signals in now_seen.signals.values() for signal in signals)
        live, lost = census(plan, state, signals, ctx.backlog.entries)
        if not lost:
            self._sight.clear_doubt(key)
        stopped = state.phase == "stopping" and await self._cancel(live)
        return replace(news, signals=now_seen.signals, lost=lost, stopped=stopped)

    async def _cancel(self, job_keys: list[str]) -> bool:
        """False if some job moved on first. The mirror then shows where to."""
        ctx = self._ctx
        entries = [ctx.backlog.entries[key] for key in job_keys]
        jobs, now = await self._reader.records_of(entries), ctx.now()
        planned = [
            writes.update(
                entry.key,
                entry.revision,
                lifecycle.cancel(job, job.owner in ctx.catalog.leases, ctx.catalog.settings(job), now),
            )
            for entry in entries
            if (job := jobs.get(entry.key)) and not job.cancel
        ]
        revisions = await ctx.writer.commit_or_raise(planned)
        await ctx.mirror.reached(max(revisions, default=0))
        beaten = [write.guards[0] for write, revision in zip(planned, revisions, strict=True) if not revision]
        if beaten := beaten + [(entry.key, entry.revision) for entry in entries if entry.key not in jobs]:
            await ctx.mirror.caught_up(0, beaten)
        return not beaten

    async def _with_traceback(self, folded: Folded) -> Folded:
        """A failed run is kept longer than the job of its failed step."""
        run = folded.run
        if run.state != "failed" or not run.error or not folded.state.failed_job:
            return folded
        [item] = await self._reader.find([folded.state.failed_job])
        if not (stored := readable(item)) or not stored.record.error:
            return folded
        error = replace(run.error, traceback=stored.record.error.traceback)
        return replace(folded, run=replace(run, error=error))

    async def _commit(self, key: str, seen: Glance, folded: Folded) -> None:
        ctx, write = self._ctx, folded.write(key, seen.revision)
        was_unsure = False
        while True:
            try:
                verdict = await self._writer.commit(write)
                break
            except Rejected:
                raise
            except StoreError:
                was_unsure = True
                await asyncio.sleep(STORE_RETRY)
        if verdict:
            self._sight.committed(key, folded.run, verdict, folded.deletes)
            is_undo = folded.state.phase == "undoing"
            unexpanded = (fan.step for fan in folded.state.fans if fan.cursor < fan.total)
            self._kits.keep_works(key, (slot_of(step, is_undo) for step in unexpanded))
        else:
            await ctx.mirror.caught_up(0, write.guards)
        if verdict or (was_unsure and await self._was_mine(key, folded)):
            self._report(folded)

    async def _was_mine(self, key: str, folded: Folded) -> bool:
        stored = readable((await self._reader.find([key]))[0])
        return bool(stored and state_of(stored.record) == folded.state)

    async def _drop_strays(self, key: str) -> bool:
        if not (strays := self._sight.strays(key)):
            return False
        ctx = self._ctx
        results = Write([(key, ABSENT), (keys.kept(key), ABSENT)], [], (), [keys.all_blobs(key)])
        await ctx.writer.commit_or_raise([results])
        await ctx.writer.commit_or_raise([Write([], [], [stray]) for stray in strays])
        await asyncio.sleep(STORE_RETRY)
        return True

    def _declare_metrics(self, seen: Glance) -> None:
        """Prometheus sees a counter rise only from a value that it has scraped."""
        stats = self._ctx.stats
        if seen.state and seen.state.has_undos:
            stats.undos[stats.label("workflow", seen.run.task), "failed"] += 0
        stats.runs[stats.label("workflow", seen.run.task), "failed"] += 0

    def _report(self, folded: Folded) -> None:
        run, stats = folded.run, self._ctx.stats
        workflow = stats.label("workflow", run.task)
        for outcome, count in folded.undos.items():
            stats.undos[workflow, outcome] += count
        if run.state:
            stats.runs[workflow, run.state] += 1
            about = {"queue": run.queue, "run": run.id, "workflow": run.task}
            if run.error:
                (log.error if run.state == "failed" else log.info)(
                    f"run {run.state}", **about, reason=run.error.reason
                )
