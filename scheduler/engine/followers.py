"""Who waits for which pods to come or go. Found by label, so a Binding never asks them all."""

from collections.abc import Hashable, Iterable, Iterator
from typing import Generic, TypeVar

from scheduler.plugins.plugin import Following
from scheduler.state.changes import PodChange
from scheduler.state.selector_index import SelectorIndex

_T = TypeVar("_T", bound=Hashable)


class Followers(Generic[_T]):
    def __init__(self) -> None:
        self._followed: dict[_T, list[Following]] = {}
        self._followers: dict[Following, dict[_T, None]] = {}
        self._departures: SelectorIndex[Following] = SelectorIndex()
        self._arrivals: SelectorIndex[Following] = SelectorIndex()

    def add(self, follower: _T, followed: Iterable[Following]) -> None:
        for following in dict.fromkeys(followed):
            self._followed.setdefault(follower, []).append(following)
            if following not in self._followers:
                for index in self._indexes_of(following):
                    index.add(following, following.query.selector, following.query.namespaces)
            self._followers.setdefault(following, {})[follower] = None

    def remove(self, follower: _T) -> None:
        for following in self._followed.pop(follower, ()):
            del self._followers[following][follower]
            if not self._followers[following]:
                del self._followers[following]
                for index in self._indexes_of(following):
                    index.remove(following)

    def of(self, change: PodChange) -> Iterator[_T]:
        """Those for whom the pod has begun or ceased to count, or counts on another node."""
        old, new = change
        for index, pod, other in ((self._departures, old, new), (self._arrivals, new, old)):
            if pod is None:
                continue
            for following in index.matching(pod.namespace, pod.labels):
                query = following.query
                same = other and other.node_name == pod.node_name and query.matches(other)
                if query.admits(pod) and not same:
                    yield from self._followers[following]

    def _indexes_of(self, following: Following) -> list[SelectorIndex[Following]]:
        return [self._departures, self._arrivals] if following.arrivals else [self._departures]
