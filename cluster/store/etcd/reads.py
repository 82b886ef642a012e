"""Reads several keys at one revision."""

import asyncio
from collections.abc import Sequence

from cluster.core.changes import Item
from cluster.store.etcd.members import Members
from cluster.store.etcd.wire import Keyspace
from cluster.store.port import StoreFull


async def read_keys(
    members: Members, keyspace: Keyspace, keys: Sequence[str], revision: int = 0
) -> list[Item | None]:
    """At most TXN_OPS keys, and at least one. Revision 0 is the newest."""
    txn = keyspace.reads(keys, revision)
    try:
        answer = await members.ask("Txn", txn)
        return keyspace.found([response.response_range for response in answer.responses])
    except StoreFull:
        # A full etcd 3.4 refuses even a txn that only reads, but still answers each read alone.
        first, *rest = (operation.request_range for operation in txn.success)
        answer = await members.ask("Range", first)
        for read in rest:
            read.revision = revision or answer.header.revision
        return keyspace.found([answer, *await asyncio.gather(*(members.ask("Range", read) for read in rest))])
