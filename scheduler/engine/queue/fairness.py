"""Sharing the engine's time between namespaces, so that one cannot keep the others waiting."""

from collections.abc import Hashable, Iterator
from typing import Generic, TypeVar

from scheduler.engine.queue.heap import Heap, Rank

_T = TypeVar("_T", bound=Hashable)

#: A namespace may have the engine to itself for this many seconds while pods of the same priority
#: wait in others, and for longer while less important pods do, unless it gets pods placed.
_BEFORE_EQUALS, _BEFORE_ALL = 1.0, 2.0
#: Past that, it has this part of the time for as long as others want the rest.
_SHARE = 0.1


class _LeakyBuckets:
    """A leaky bucket of seconds for each namespace."""

    def __init__(self, seconds: float) -> None:
        self._depth = seconds / _SHARE
        #: When each bucket will be empty.
        self._empty_at: dict[str, float] = {}
        self._prune_at = 64

    def spend(self, namespace: str, seconds: float, now: float) -> bool:
        """Add seconds to a namespace's bucket, and return whether it overflows."""
        empty_at = max(self._empty_at.get(namespace, now), now) + seconds / _SHARE
        # Time that nobody else wanted is not held against it for long.
        self._empty_at[namespace] = min(empty_at, now + 1.5 * self._depth)
        if len(self._empty_at) > self._prune_at:
            self._empty_at = {name: at for name, at in self._empty_at.items() if at > now}
            self._prune_at = 64 + 2 * len(self._empty_at)
        return empty_at - now > self._depth

    def excess(self, namespace: str, now: float) -> float:
        """Return for how many more seconds a namespace's bucket overflows."""
        return max(0.0, self._empty_at.get(namespace, now) - now - self._depth)


class TimeShares:
    """How much of the engine's time each namespace has had lately."""

    def __init__(self) -> None:
        #: Namespaces whose pods are not to be decided at all.
        self.held_back: frozenset[str] = frozenset()
        #: The namespaces that are held back, or may have had more than their share.
        self.behind: set[str] = set()
        self._spent, self._wasted = _LeakyBuckets(_BEFORE_EQUALS), _LeakyBuckets(_BEFORE_ALL)

    def spend(self, namespace: str, seconds: float, now: float, *, placed: bool) -> None:
        """Charge a namespace for the seconds of a decision, which may have `placed` a pod."""
        over = self._spent.spend(namespace, seconds, now)
        over |= not placed and self._wasted.spend(namespace, seconds, now)
        if over and namespace not in self.behind:
            self.drop_recovered(now)
            self.behind.add(namespace)

    def hold_back(self, namespaces: frozenset[str]) -> None:
        """Set the namespaces whose pods are not to be decided at all."""
        self.held_back = namespaces
        self.behind |= namespaces

    def wasteful(self, namespace: str, now: float) -> bool:
        """Return whether a namespace spent so long on unplaced pods that it yields to anyone."""
        return namespace in self.behind and self._wasted.excess(namespace, now) > 0

    def demoted(self, namespace: str, rank: Rank, now: float) -> Rank:
        """Return the rank among other namespaces' pods of a pod that has this one in its own."""
        wasted = self._wasted.excess(namespace, now)
        return wasted, rank[0], self._spent.excess(namespace, now), *rank[1:]

    def drop_recovered(self, now: float) -> None:
        """Remove from `behind` the namespaces that are within their share again."""
        self.behind = {
            name
            for name in self.behind
            if name in self.held_back
            or self._spent.excess(name, now)
            or self._wasted.excess(name, now)
        }


class FairHeap(Generic[_T]):
    """A `Heap` whose order between namespaces heeds `TimeShares`. A rank starts with priority."""

    def __init__(self, shares: TimeShares) -> None:
        self._shares = shares
        self._members: dict[_T, tuple[str, Rank]] = {}
        self._heaps: dict[str, Heap[_T]] = {}
        #: Each namespace, at a rank no worse than that of its first member.
        self._namespaces: Heap[str] = Heap()
        self._listed: dict[str, Rank] = {}

    def __len__(self) -> int:
        return len(self._members)

    def __iter__(self) -> Iterator[_T]:
        return iter(self._members)

    def __contains__(self, item: _T) -> bool:
        return item in self._members

    def push(self, item: _T, namespace: str, rank: Rank) -> None:
        """Add an item, or give it a new rank."""
        if self._members.get(item) == (namespace, rank):
            return  # It keeps its place among its equals.
        self._members[item] = namespace, rank
        if namespace not in self._heaps:
            self._heaps[namespace] = Heap()
        self._heaps[namespace].push(item, rank)
        if namespace not in self._listed or rank < self._listed[namespace]:
            self._list(namespace, rank)

    def rank_of(self, item: _T) -> Rank:
        """Return a member's rank."""
        return self._members[item][1]

    def discard(self, item: _T) -> None:
        """Remove an item, if it is here."""
        if entry := self._members.pop(item, None):
            heap = self._heaps[namespace := entry[0]]
            heap.discard(item)
            if not heap:
                del self._heaps[namespace], self._listed[namespace]
                self._namespaces.discard(namespace)

    @property
    def ready(self) -> bool:
        """Whether `first` has an answer."""
        return not self._shares.held_back.issuperset(self._heaps)

    def first(self, now: float) -> _T | None:
        """Return the first item that is not held back, without removing it, or None."""
        shares = self._shares
        if len(self._heaps) < 2:
            return self._head(next(iter(self._heaps)))[0] if self.ready else None
        passed: list[str] = []
        while (namespace := self._first_namespace()) is not None:
            if namespace not in shares.behind:
                break  # It stays listed, or its equals would come first in turn.
            passed.append(namespace)
            self._namespaces.discard(namespace)
        if namespace is not None and not passed:
            return self._head(namespace)[0]
        for name in passed:
            self._list(name, self._listed[name])
        if namespace is not None:
            passed.append(namespace)
        shares.drop_recovered(now)
        best = min(
            (name for name in passed if name not in shares.held_back),
            key=lambda name: shares.demoted(name, self._listed[name], now),
            default=None,
        )
        return None if best is None else self._head(best)[0]

    def _first_namespace(self) -> str | None:
        while (namespace := self._namespaces.first()) is not None:
            if (rank := self._head(namespace)[1]) == self._listed[namespace]:
                break
            self._list(namespace, rank)
        return namespace

    def _head(self, namespace: str) -> tuple[_T, Rank]:
        item = self._heaps[namespace].first()
        assert item is not None
        return item, self._members[item][1]

    def _list(self, namespace: str, rank: Rank) -> None:
        self._listed[namespace] = rank
        self._namespaces.push(namespace, rank)
