"""A priority queue that can also drop any member."""

import heapq
import math
from collections.abc import Hashable, Iterator
from itertools import count
from typing import Generic, TypeVar

_T = TypeVar("_T", bound=Hashable)
Rank = tuple[float, ...]


class Heap(Generic[_T]):
    """Lowest rank first, and first in among equals."""

    def __init__(self) -> None:
        self._heap: list[tuple[Rank, int, _T]] = []
        #: Each member's ticket. A heap entry with another ticket is dead, and is skipped.
        self._tickets: dict[_T, int] = {}
        self._next_ticket = count()

    def __len__(self) -> int:
        return len(self._tickets)

    def __contains__(self, item: _T) -> bool:
        return item in self._tickets

    def push(self, item: _T, rank: Rank) -> None:
        ticket = self._tickets[item] = next(self._next_ticket)
        heapq.heappush(self._heap, (rank, ticket, item))
        self._compact()

    def discard(self, item: _T) -> None:
        if self._tickets.pop(item, None) is not None:
            self._compact()

    def first(self) -> _T | None:
        while self._heap and not self._is_live(self._heap[0]):
            heapq.heappop(self._heap)
        return self._heap[0][2] if self._heap else None

    def _compact(self) -> None:
        if len(self._heap) > 2 * len(self._tickets) + 64:
            self._heap = [entry for entry in self._heap if self._is_live(entry)]
            heapq.heapify(self._heap)

    def _is_live(self, entry: tuple[Rank, int, _T]) -> bool:
        return self._tickets.get(entry[2]) == entry[1]


class Timers(Generic[_T]):
    """Things that are each due at some time."""

    def __init__(self) -> None:
        self._heap: Heap[_T] = Heap()
        self._times: dict[_T, float] = {}

    def __len__(self) -> int:
        return len(self._times)

    def __contains__(self, item: _T) -> bool:
        return item in self._times

    @property
    def due(self) -> float:
        """When the first is. Infinite if there is none."""
        first = self._heap.first() if self._times else None
        return math.inf if first is None else self._times[first]

    def set(self, item: _T, due: float) -> None:
        self._times[item] = due
        self._heap.push(item, (due,))

    def bring_forward(self, item: _T, due: float) -> None:
        """Make it due by then, if it is due at all."""
        if due < self._times.get(item, due):
            self.set(item, due)

    def discard(self, item: _T) -> None:
        if self._times.pop(item, None) is not None:
            self._heap.discard(item)

    def expired(self, now: float) -> Iterator[_T]:
        """Take out those that are due, one at a time."""
        while (first := self._heap.first()) is not None and self._times[first] <= now:
            self.discard(first)
            yield first
