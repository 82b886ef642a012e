"""Examines etcd, and repairs one that is full. Nothing here needs a lease or a put."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import aclosing
from functools import partial
from typing import Any

from aetcd import rpc
from msgspec import Struct

from cluster.store.etcd.endpoints import EtcdTls
from cluster.store.etcd.member import Member
from cluster.store.etcd.members import Members
from cluster.store.etcd.status import TIMEOUT, needs_root, read_quota, read_status
from cluster.store.etcd.store import compact
from cluster.store.etcd.wire import Keyspace
from cluster.store.port import HistoryLost, StoreDenied, StoreError, StoreFull

REPAIR_SECONDS = 600.0  # for each step: compaction takes about 10 s for a million keys


class MemberReport(Struct, frozen=True):
    endpoint: str
    error: str = ""  # if set, what could not be read is left at its default
    version: str = ""
    size: int = 0  # of the file, which is what the quota is tested against
    in_use: int = 0
    quota: int = 0  # 0 when the member does not say
    leader: bool = False
    alarms: tuple[str, ...] = ()  # the cluster's: "NOSPACE", "CORRUPT"
    latency: float = 0.0  # seconds for a linearizable read
    revision: int = 0
    compacted: int = 0  # history starts here; 0 if it has never been compacted


class Maintenance:
    def __init__(
        self,
        endpoints: str | Sequence[str],
        namespace: str = "jobcluster",
        *,
        tls: EtcdTls | None = None,
        user: str = "",
        password: str = "",
    ) -> None:
        self._key = Keyspace(namespace).root  # one that the user may read
        self._connect = partial(Members, endpoints, self._key, tls, user, password)

    async def examine(self) -> list[MemberReport]:
        """One report for each endpoint, whether or not it answers."""
        async with aclosing(self._connect(TIMEOUT)) as members:
            return await asyncio.gather(*map(self._examine, members.all))

    async def repair(self, say: Callable[[str], None] = lambda step: None) -> None:
        """Drops all history, shrinks each member's file, and lifts the space alarm. `say` gets each step."""
        async with aclosing(self._connect(REPAIR_SECONDS)) as members:
            # This fails before anything is changed if a member is away.
            statuses = await asyncio.gather(*map(read_status, members.all))
            revision = max(status.header.revision for status in statuses)
            say(f"compacting history up to revision {revision}")
            await compact(members, revision)
            # One at a time, since it blocks the member, and the leader last.
            for member, _ in sorted(zip(members.all, statuses, strict=True), key=lambda m: _leads(m[1])):
                say(f"defragmenting {member.address}")
                await _shrink(member)
            for alarm in await _alarms(members.current):
                if alarm.alarm == rpc.NOSPACE:
                    say(f"lifting the space alarm of member {alarm.memberID:x}")
                    action = rpc.AlarmRequest.DEACTIVATE
                    request = rpc.AlarmRequest(action=action, memberID=alarm.memberID, alarm=alarm.alarm)
                    await members.tell("Alarm", request)

    async def _examine(self, member: Member) -> MemberReport:
        clock = asyncio.get_running_loop().time
        facts: dict[str, Any] = {}
        try:
            status = await read_status(member)
            facts.update(version=status.version, size=status.dbSize, in_use=status.dbSizeInUse)
            facts.update(
                leader=_leads(status), revision=status.header.revision, quota=await read_quota(member)
            )
            started = clock()
            await member.call("Range", rpc.RangeRequest(key=self._key), TIMEOUT)
            facts["latency"] = clock() - started
            facts["alarms"] = tuple(sorted({rpc.AlarmType.Name(a.alarm) for a in await _alarms(member)}))
            facts["compacted"] = await self._oldest_revision(member, status.header.revision)
        except StoreError as error:
            facts["error"] = str(error)
        return MemberReport(member.address, **facts)

    async def _oldest_revision(self, member: Member, newest: int) -> int:
        """By bisection, which unlike hashing the store is cheap and open to any user."""
        low, high = 1, newest
        while low < high:
            middle = (low + high) // 2
            try:
                request = rpc.RangeRequest(key=self._key, revision=middle, serializable=True)
                await member.call("Range", request, TIMEOUT)
                high = middle
            except HistoryLost:
                low = middle + 1
        return low if low > 1 else 0


def _leads(status: Any) -> bool:
    return bool(status.leader == status.header.member_id)


async def _alarms(member: Member) -> Any:
    return (await member.call("Alarm", rpc.AlarmRequest(action=rpc.AlarmRequest.GET), TIMEOUT)).alarms


async def _shrink(member: Member) -> None:
    try:
        await member.call("Defragment", rpc.DefragmentRequest(), REPAIR_SECONDS, needs_leader=False)
    except StoreDenied as error:
        raise needs_root(error, "defragment") from None
    size, quota = (await read_status(member)).dbSize, await read_quota(member)
    if quota and size >= quota:
        raise StoreFull(
            f"etcd at {member.address}: {size} bytes are still in use, of a quota of {quota}; "
            "delete keys, or raise --quota-backend-bytes"
        )
