"""A heap whose items may go stale in place."""

from collections.abc import Callable
from heapq import heapify, heappop, heappush
from typing import Any, Generic, TypeVar

T = TypeVar("T", bound=Any)


class LazyHeap(Generic[T]):
    __slots__ = ("_is_current", "_stale", "items")

    def __init__(self, is_current: Callable[[T], object]) -> None:
        self.items: list[T] = []
        self._is_current = is_current
        self._stale = 0

    def push(self, item: T) -> None:
        heappush(self.items, item)

    def peek(self) -> T | None:
        items = self.items
        while items:
            if self._is_current(items[0]):
                return items[0]
            heappop(items)
            self._stale -= 1
        return None

    def pop(self) -> T:
        """The item that `peek` has just shown."""
        return heappop(self.items)

    def one_went_stale(self) -> None:
        """Keeps a heap that is never popped from growing without bound."""
        self._stale = max(self._stale, 0) + 1
        if self._stale > 32 and 2 * self._stale > len(self.items):
            self.items = [item for item in self.items if self._is_current(item)]
            heapify(self.items)
            self._stale = 0
