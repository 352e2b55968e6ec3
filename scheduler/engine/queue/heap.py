"""A priority queue that can also drop any member, and timers that are built on it."""

import heapq
import math
from collections.abc import Hashable, Iterator
from itertools import count
from typing import Generic, TypeVar

_T = TypeVar("_T", bound=Hashable)
Rank = tuple[float, ...]


class Heap(Generic[_T]):
    """A priority queue: the lowest rank comes first, and among equals the earliest pushed."""

    def __init__(self) -> None:
        self._heap: list[tuple[Rank, int, _T]] = []
        #: Each member's latest entry. Any other in the heap is stale, and is skipped.
        self._entries: dict[_T, tuple[Rank, int, _T]] = {}
        self._serials = count()

    def __len__(self) -> int:
        return len(self._entries)

    def __contains__(self, item: _T) -> bool:
        return item in self._entries

    def push(self, item: _T, rank: Rank) -> None:
        """Add an item, or give it a new rank."""
        entry = self._entries[item] = rank, next(self._serials), item
        heapq.heappush(self._heap, entry)
        self._compact()

    def discard(self, item: _T) -> None:
        """Remove an item, if it is here."""
        if self._entries.pop(item, None):
            self._compact()

    def first(self) -> _T | None:
        """Return the first item without removing it, or None."""
        while self._heap and self._entries.get(self._heap[0][2]) is not self._heap[0]:
            heapq.heappop(self._heap)
        return self._heap[0][2] if self._heap else None

    def _compact(self) -> None:
        if len(self._heap) > 2 * len(self._entries) + 64:
            self._heap = sorted(self._entries.values())


class Timers(Heap[_T]):
    """A set of items that are each due at some time."""

    @property
    def due(self) -> float:
        """The earliest time. Infinite if there is none."""
        first = self.first() if self._entries else None
        return math.inf if first is None else self._entries[first][0][0]

    def set(self, item: _T, due: float) -> None:
        """Add an item, or give it a new time."""
        self.push(item, (due,))

    def bring_forward(self, item: _T, due: float) -> None:
        """Make an item due by that time at the latest, if it is here."""
        if item in self._entries and (due,) < self._entries[item][0]:
            self.set(item, due)

    def expired(self, now: float) -> Iterator[_T]:
        """Remove and yield the items that are due, one at a time."""
        while (first := self.first()) is not None and self._entries[first][0][0] <= now:
            self.discard(first)
            yield first
