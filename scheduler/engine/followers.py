"""Who waits for which pods to come or go. Found by label, so a Binding never asks them all."""

from collections.abc import Hashable, Iterable
from typing import Generic, TypeVar

from scheduler.plugins.plugin import Following
from scheduler.state.changes import PodChange
from scheduler.state.owners import ByOwner, Owner
from scheduler.state.selector_index import SelectorIndex

_T = TypeVar("_T", bound=Hashable)
_Key = tuple[Owner, Following]


class Followers(Generic[_T]):
    def __init__(self) -> None:
        self._followed: dict[_T, list[_Key]] = {}
        self._followers: dict[_Key, dict[_T, None]] = {}
        self._departures: ByOwner[SelectorIndex[Following]] = ByOwner(SelectorIndex)
        self._arrivals: ByOwner[SelectorIndex[Following]] = ByOwner(SelectorIndex)

    def add(self, follower: _T, namespace: str, followed: Iterable[Following]) -> None:
        for following in dict.fromkeys(followed):
            query = following.query
            key = owner, _ = Owner.of(namespace, query.namespaces), following
            self._followed.setdefault(follower, []).append(key)
            if key not in self._followers:
                for indexes in self._indexes_of(following):
                    indexes[owner].add(following, query.selector, query.namespaces)
            self._followers.setdefault(key, {})[follower] = None

    def remove(self, follower: _T) -> None:
        for key in self._followed.pop(follower, ()):
            del self._followers[key][follower]
            if not self._followers[key]:
                del self._followers[key]
                owner, following = key
                for indexes in self._indexes_of(following):
                    indexes[owner].remove(following)
                    indexes.drop_if_empty(owner)

    def of(self, change: PodChange) -> Iterable[_T]:
        """Those for whom the pod has begun or ceased to count, or counts on another node.

        Where a namespace's selectors are too many to try, all that might match are taken to.
        """
        old, new = change
        found: dict[_T, None] = {}
        for indexes, pod, other in ((self._departures, old, new), (self._arrivals, new, old)):
            if pod is None:
                continue
            stays = other if other and other.node_name == pod.node_name else None
            for owner, index in indexes.looking_at(pod.namespace):
                if index.cost(pod.namespace, pod.labels) > owner.allowance(pod.namespace):
                    followed = index.candidates(pod.namespace, pod.labels)
                else:
                    followed = [
                        each
                        for each in index.matching(pod.namespace, pod.labels)
                        if each.query.admits(pod) and not (stays and each.query.matches(stays))
                    ]
                for following in followed:
                    found |= self._followers[owner, following]
        return found

    def _indexes_of(self, following: Following) -> list[ByOwner[SelectorIndex[Following]]]:
        return [self._departures, self._arrivals] if following.arrivals else [self._departures]
