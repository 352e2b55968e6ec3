"""Who waits for which pods to come or go. Found by label, so a Binding never asks them all."""

from collections.abc import Hashable, Iterable, Iterator
from typing import Generic, TypeVar

from scheduler.framework.queueing import PodEvent
from scheduler.state.changes import PodChange
from scheduler.state.owners import ByOwner, Owner
from scheduler.state.selector_index import SelectorIndex

_T = TypeVar("_T", bound=Hashable)
_Key = tuple[Owner, PodEvent]


class Followers(Generic[_T]):
    def __init__(self) -> None:
        self._followed: dict[_T, list[_Key]] = {}
        self._followers: dict[_Key, dict[_T, None]] = {}
        self._departures: ByOwner[SelectorIndex[PodEvent]] = ByOwner(SelectorIndex)
        self._arrivals: ByOwner[SelectorIndex[PodEvent]] = ByOwner(SelectorIndex)

    def add(self, follower: _T, namespace: str, followed: Iterable[PodEvent]) -> bool:
        """Return False if some were left out, since the namespace has too many like them."""
        for following in dict.fromkeys(followed):
            key = Owner.of(namespace, following.query.namespaces), following
            if key not in self._followers and not self._file(*key):
                return False
            self._followed.setdefault(follower, []).append(key)
            self._followers.setdefault(key, {})[follower] = None
        return True

    def remove(self, follower: _T) -> None:
        for key in self._followed.pop(follower, ()):
            del self._followers[key][follower]
            if not self._followers[key]:
                del self._followers[key]
                self._unfile(*key)

    def of(self, change: PodChange) -> Iterator[_T]:
        """Those for whom the pod has begun or ceased to count, or counts on another node."""
        old, new = change
        for indexes, pod, other in ((self._departures, old, new), (self._arrivals, new, old)):
            if pod is None:
                continue
            for owner, index in indexes.looking_at(pod.namespace):
                for following in index.matching(pod.namespace, pod.labels):
                    query = following.query
                    same = other and other.node_name == pod.node_name and query.matches(other)
                    if query.admits(pod) and not same:
                        yield from self._followers[owner, following]

    def _file(self, owner: Owner, following: PodEvent) -> bool:
        query, crowding = following.query, 0
        for indexes in self._indexes_of(following):
            indexes[owner].add(following, query.selector, query.namespaces)
            crowding = max(crowding, indexes[owner].cost_beside(following))
        if crowding > owner.least_allowance:
            self._unfile(owner, following)
        return crowding <= owner.least_allowance

    def _unfile(self, owner: Owner, following: PodEvent) -> None:
        for indexes in self._indexes_of(following):
            indexes[owner].remove(following)
            indexes.drop_if_empty(owner)

    def _indexes_of(self, following: PodEvent) -> list[ByOwner[SelectorIndex[PodEvent]]]:
        return [self._departures, self._arrivals] if following.arrivals else [self._departures]
