"""What the store reads and writes. Keys are ASCII, and relative to the namespace."""

from collections.abc import Sequence
from typing import Generic, TypeVar

from msgspec import Struct

ABSENT = 0  # the revision of a key that does not exist
EXISTS = -1  # in a guard: any revision

# etcd's default limits. A txn holds n changes if n + the widest one's width <= TXN_OPS.
TXN_OPS = 128
TXN_BYTES = 1_400_000

Guard = tuple[str, int]
Put = tuple[str, bytes]
R = TypeVar("R")


class Item(Struct, gc=False):
    key: str
    value: bytes  # empty in a watch event for a deleted key; no stored value is empty
    revision: int
    created: int = 0  # the revision at which the key last came into being


class Stored(Struct, Generic[R], frozen=True, gc=False):
    """A decoded record, with the revision to guard when changing it."""

    record: R
    revision: int


class Change(Struct, gc=False):
    """Writes that happen together, and only if every guarded key is at the given revision."""

    guards: Sequence[Guard] = ()
    puts: Sequence[Put] = ()
    deletes: Sequence[str] = ()
    clears: Sequence[str] = ()  # prefixes to delete
    lease: int = 0  # the puts last only as long as this lease

    @property
    def width(self) -> int:
        return max(len(self.guards), len(self.puts) + len(self.deletes) + len(self.clears))

    @property
    def size(self) -> int:
        """Bytes of keys and values, without the store's own overhead for each operation."""
        size = 0
        for key, value in self.puts:
            size += len(key) + len(value)
        for key, _ in self.guards:
            size += len(key)
        return size + sum(map(len, self.deletes)) + 2 * sum(map(len, self.clears))


def prefix_end(prefix: str) -> str:
    """The first key after all that start with `prefix`."""
    return prefix[:-1] + chr(ord(prefix[-1]) + 1) if prefix else "\x7f"
