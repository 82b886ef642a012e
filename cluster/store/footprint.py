"""The keys that changes touch, to tell which of them may share a txn."""

from bisect import bisect_left
from operator import itemgetter

from cluster.core.changes import Change

_key = itemgetter(0)


class Footprint:
    """Of one change or of several. The work for each key happens inside set operations."""

    __slots__ = ("_clears", "_ordered", "_touched", "_written")

    def __init__(self, change: Change) -> None:
        self._written = {*map(_key, change.puts), *change.deletes}
        # A prefix counts as touched, so that clearing a shorter one overlaps it.
        self._touched = self._written.union(map(_key, change.guards), change.clears)
        self._clears = list(change.clears)
        self._ordered: list[str] = []  # `_touched`, sorted only once a prefix is looked up

    def add(self, other: "Footprint") -> None:
        if self._ordered:
            self._ordered += other._touched
            self._ordered.sort()
        self._written |= other._written
        self._touched |= other._touched
        self._clears += other._clears

    def overlaps(self, other: "Footprint") -> bool:
        """Whether one writes or clears what the other guards or writes."""
        return self._disturbs(other) or other._disturbs(self)

    def _disturbs(self, other: "Footprint") -> bool:
        if not self._written.isdisjoint(other._touched):
            return True
        return bool(self._clears) and any(map(other._touches_under, self._clears))

    def _touches_under(self, prefix: str) -> bool:
        keys = self._ordered = self._ordered or sorted(self._touched)
        index = bisect_left(keys, prefix)
        return index < len(keys) and keys[index].startswith(prefix)
