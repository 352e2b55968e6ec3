"""Who waits for which pods to come or go, indexed by label so that no Binding asks them all."""

from collections.abc import Hashable, Iterable, Iterator
from typing import Generic, TypeVar

from scheduler.framework.queueing import PodEvent
from scheduler.state.changes import PodChange
from scheduler.state.cleanup import remove_nested
from scheduler.state.owners import ByOwner, SelectorOwner
from scheduler.state.selector_index import SelectorIndex

_T = TypeVar("_T", bound=Hashable)
_Key = tuple[SelectorOwner, PodEvent]


class PodEventIndex(Generic[_T]):
    """The subscribers to `PodEvent`s, found by the labels of a pod that changed."""

    def __init__(self) -> None:
        self._subscriptions: dict[_T, list[_Key]] = {}
        self._subscribers: dict[_Key, dict[_T, None]] = {}
        self._departures: ByOwner[SelectorIndex[PodEvent]] = ByOwner(SelectorIndex)
        self._arrivals: ByOwner[SelectorIndex[PodEvent]] = ByOwner(SelectorIndex)

    def add(self, subscriber: _T, namespace: str, events: Iterable[PodEvent]) -> bool:
        """Subscribe to events. Return False if some are left out, past the namespace's limit."""
        for event in dict.fromkeys(events):
            key = SelectorOwner.of(namespace, event.query.namespaces), event
            if key not in self._subscribers and not self._index(*key):
                return False
            self._subscriptions.setdefault(subscriber, []).append(key)
            self._subscribers.setdefault(key, {})[subscriber] = None
        return True

    def remove(self, subscriber: _T) -> None:
        """End all of a subscriber's subscriptions."""
        for key in self._subscriptions.pop(subscriber, ()):
            remove_nested(self._subscribers, key, subscriber)
            if key not in self._subscribers:
                self._unindex(*key)

    def of(self, change: PodChange) -> Iterator[_T]:
        """Yield the subscribers for which a pod has begun or ceased to match, or has moved."""
        old, new = change
        for indexes, pod, other in ((self._departures, old, new), (self._arrivals, new, old)):
            if pod is None:
                continue
            for owner, index in indexes.looking_at(pod.namespace):
                for event in index.matching(pod.namespace, pod.labels):
                    query = event.query
                    same = other and other.node_name == pod.node_name and query.matches(other)
                    if query.admits(pod) and not same:
                        yield from self._subscribers[owner, event]

    def _index(self, owner: SelectorOwner, event: PodEvent) -> bool:
        query, crowding = event.query, 0
        for indexes in self._indexes_of(event):
            indexes[owner].add(event, query.selector, query.namespaces)
            crowding = max(crowding, indexes[owner].cost_beside(event))
        if crowding > owner.least_allowance:
            self._unindex(owner, event)
        return crowding <= owner.least_allowance

    def _unindex(self, owner: SelectorOwner, event: PodEvent) -> None:
        for indexes in self._indexes_of(event):
            indexes[owner].remove(event)
            indexes.drop_if_empty(owner)

    def _indexes_of(self, event: PodEvent) -> list[ByOwner[SelectorIndex[PodEvent]]]:
        return [self._departures, self._arrivals] if event.arrivals else [self._departures]
