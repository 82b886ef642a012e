"""Commits many independent writes as few changes, with a verdict each."""

import asyncio
from collections.abc import Callable, Sequence

from cluster.core.changes import Change
from cluster.core.writes import Write, chunks, merge
from cluster.store.committer import Committer
from cluster.store.port import Rejected, StoreError

# The new revision; 0 if a guard failed; or an error, after which the write may still commit.
Verdict = int | StoreError


class Writer:
    def __init__(self, committer: Committer, new_id: Callable[[], str]) -> None:
        self._committer = committer
        self._new_id = new_id

    def change(self, change: Change) -> asyncio.Future[int]:
        return self._committer.submit(change)

    async def commit(self, writes: Sequence[Write]) -> list[Verdict]:
        """Conflicts are rare and one change is cheaper than many, so writes go alone only after one."""
        parts = list(chunks(writes))
        verdicts = await self._send(parts)
        doubtful = {
            index: len(part)
            for index, (part, verdict) in enumerate(zip(parts, verdicts, strict=True))
            if len(part) > 1 and (not verdict or isinstance(verdict, Rejected))
        }
        alone = iter(await self._send([[write] for index in doubtful for write in parts[index]]))
        results: list[Verdict] = []
        for index, (part, verdict) in enumerate(zip(parts, verdicts, strict=True)):
            results += [next(alone) for _ in part] if index in doubtful else [verdict] * len(part)
        return results

    async def commit_in_order(self, writes: Sequence[Write]) -> list[Verdict]:
        """No write commits before an earlier one: a failure is also the verdict of all that follow."""
        results: list[Verdict] = []
        for part in chunks(writes):
            [verdict] = await self._send([part])
            if not verdict or isinstance(verdict, StoreError):
                return results + [verdict] * (len(writes) - len(results))
            results += [verdict] * len(part)
        return results

    async def commit_or_raise(self, writes: Sequence[Write]) -> list[int]:
        return [revision_of(verdict) for verdict in await self.commit(writes)]

    async def _send(self, parts: Sequence[Sequence[Write]]) -> list[Verdict]:
        futures = [self._committer.submit(merge(part, self._new_id())) for part in parts]
        verdicts: list[Verdict] = []
        try:
            for future in futures:
                try:
                    verdicts.append(await future)
                except StoreError as error:
                    verdicts.append(error)
        finally:
            for future in futures[len(verdicts) :]:
                if not future.cancel() and not future.cancelled():
                    future.exception()  # nobody is left to hear of it
        return verdicts


def revision_of(verdict: Verdict) -> int:
    if isinstance(verdict, StoreError):
        raise verdict
    return verdict
