"""Several reads in one call, at one revision."""

import asyncio
from collections.abc import Sequence
from typing import Any

from aetcd import rpc

from cluster.core.changes import TXN_OPS, Item
from cluster.store.etcd.members import Members
from cluster.store.etcd.wire import Keyspace
from cluster.store.port import StoreFull


async def read_keys(
    members: Members, keyspace: Keyspace, keys: Sequence[str], revision: int = 0
) -> list[Item | None]:
    """At most TXN_OPS keys, and at least one. Revision 0 is the newest."""
    return keyspace.found(await _read(members, keyspace.reads(keys, revision)))


class SharedRanges:
    """Ranges that are asked for in one turn of the loop share a call, which costs more than a short range."""

    def __init__(self, members: Members) -> None:
        self._members = members
        self._open: tuple[Any, asyncio.Task[list[Any]]] | None = None  # a txn that is not sent yet

    async def read(self, request: Any) -> Any:
        if not self._open or len(self._open[0].success) == TXN_OPS:
            txn = rpc.TxnRequest()
            self._open = txn, asyncio.create_task(self._send(txn))
            self._open[1].add_done_callback(lambda task: task.cancelled() or task.exception())
        txn, sending = self._open
        index = len(txn.success)
        txn.success.add(request_range=request)
        return (await asyncio.shield(sending))[index]

    async def _send(self, txn: Any) -> list[Any]:
        self._open = None
        return await _read(self._members, txn)


async def _read(members: Members, txn: Any) -> list[Any]:
    try:
        return [response.response_range for response in (await members.ask("Txn", txn)).responses]
    except StoreFull:
        # A full etcd 3.4 refuses even a txn that only reads, but still answers each read alone.
        first, *rest = (operation.request_range for operation in txn.success)
        answer = await members.ask("Range", first)
        for read in rest:
            read.revision = first.revision or answer.header.revision
        return [answer, *await asyncio.gather(*(members.ask("Range", read) for read in rest))]
