"""Reads a large range at one revision.

For every page, etcd walks the rest of the range to count it, so plain paging takes quadratic time.
The range is first cut into pieces of about a page, by counting between guessed boundaries.
"""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator
from itertools import pairwise
from typing import Any, NamedTuple

from aetcd import rpc

from cluster.core.changes import TXN_OPS
from cluster.store.etcd.members import Members, abandon

FIRST_PAGE_KEYS = 500  # most loads end here; for the others it shows how large values are
PAGE_KEYS = 10_000
PAGE_BYTES = 4 * 1024 * 1024
READ_AHEAD = 3  # etcd prepares the next pages while the caller works on one
SLOW = 2.0  # these reads are heavy, so a second member is asked late


class Piece(NamedTuple):
    start: bytes  # its first key, where known
    end: bytes
    keys: int


async def read_pages(members: Members, start: bytes, end: bytes) -> AsyncGenerator[tuple[int, Any]]:
    """Gives the revision and each page's key-value pairs, in key order."""
    first = await members.ask("Range", rpc.RangeRequest(key=start, range_end=end, limit=FIRST_PAGE_KEYS))
    revision = first.header.revision
    yield revision, first.kvs
    if not first.more:
        return
    page = max(1, min(PAGE_KEYS, PAGE_BYTES * len(first.kvs) // first.ByteSize()))
    rest = Piece(first.kvs[-1].key + b"\0", end, first.count - len(first.kvs))
    pieces = deque(await _plan(members, rest, revision, page))
    reading: deque[asyncio.Task[Any]] = deque()
    try:
        while pieces or reading:
            while pieces and len(reading) < READ_AHEAD:
                piece = pieces.popleft()
                request = rpc.RangeRequest(key=piece.start, range_end=piece.end, revision=revision)
                reading.append(asyncio.create_task(members.ask("Range", request, hedge=SLOW)))
            yield revision, (await reading.popleft()).kvs
    finally:
        for task in reading:
            abandon(task)


async def _plan(members: Members, whole: Piece, revision: int, page: int) -> list[Piece]:
    """Pieces of at most `page` keys that hold all of `whole`, in order."""
    planned: list[Piece] = []
    todo = [whole]
    while todo:
        piece = todo.pop()
        if piece.keys > page and (cuts := boundaries(piece.start, piece.end)):
            todo += reversed(await _count(members, piece, cuts, revision))
        elif planned and planned[-1].keys + piece.keys <= page:
            planned[-1] = Piece(planned[-1].start, piece.end, planned[-1].keys + piece.keys)
        else:
            planned.append(piece)
    return planned


def boundaries(key: bytes, end: bytes) -> list[bytes]:
    """Places to cut (key, end), in order, knowing only that `key` is at the start of it.

    Seen as a trie, there is a cut after each of the key's ancestors, which finds the level that has the
    bulk however long a prefix the keys share. At the top level there is one after every character.
    """
    path = key.rstrip(b"\0") + b"\x1f"  # the children of the key itself are a level too
    cuts: list[bytes] = []
    for depth, byte in enumerate(path):
        following = range(byte + 1, 0x80)
        level = [path[:depth] + bytes([other]) for other in (following[:1] if cuts else following)]
        cuts += [cut for cut in level if key < cut < end]
    return sorted(cuts)


async def _count(members: Members, whole: Piece, cuts: list[bytes], revision: int) -> list[Piece]:
    """The pieces between the cuts that have any keys."""
    spans = list(pairwise([whole.start, *cuts, whole.end]))
    pieces = []
    for index in range(0, len(spans), TXN_OPS):
        batch = spans[index : index + TXN_OPS]
        txn = rpc.TxnRequest()
        for start, end in batch:
            read = rpc.RangeRequest(key=start, range_end=end, revision=revision, limit=1, keys_only=True)
            txn.success.add(request_range=read)
        answer = await members.ask("Txn", txn, hedge=SLOW)
        for (_, end), response in zip(batch, answer.responses, strict=True):
            if pairs := response.response_range.kvs:
                pieces.append(Piece(pairs[0].key, end, response.response_range.count))
    return pieces
