"""Pods that wait for their victims to go. Their room is kept from less important pods."""

from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from scheduler.model.pod import Pod
from scheduler.model.resources import PODS
from scheduler.state.changes import Change, NodeChange, PodChange
from scheduler.state.vectors import Vector, padded

#: In `PodSpec.size`, how much of one namespace's nominated pods every decision looks at.
_MOST_SIZE = 1000


class NominationTable:
    """Each pod is stored as it would be on its node. Their requests are kept as columns, so that
    a decision does not cost more for every pod that is nominated."""

    def __init__(self) -> None:
        self._size = 0
        self._by_uid: dict[str, Pod] = {}
        #: Those that count with their labels, rules, ports and volumes. Others only hold requests.
        self.in_full: dict[str, Pod] = {}
        #: By the UID of such a pod, the names of the free volumes that its claims would get.
        self.volumes: dict[str, tuple[str, ...]] = {}
        self._sizes: Counter[str] = Counter()
        self._by_node: dict[str, dict[str, Pod]] = {}
        #: By resource, then by priority.
        self._held: dict[str, dict[int, Vector]] = {}
        self._holders: Counter[tuple[str, int]] = Counter()

    def __len__(self) -> int:
        return len(self._by_uid)

    def __iter__(self) -> Iterator[Pod]:
        return iter(self._by_uid.values())

    def get(self, uid: str) -> Pod | None:
        return self._by_uid.get(uid)

    def node_of(self, uid: str) -> str:
        nominee = self._by_uid.get(uid)
        return nominee.node_name if nominee else ""

    def on_node(self, node_name: str) -> Iterable[Pod]:
        return self._by_node.get(node_name, {}).values()

    def grow(self, size: int) -> None:
        self._size = size
        for columns in self._held.values():
            columns.update({priority: padded(held, size) for priority, held in columns.items()})

    def add(self, pod: Pod, row: int) -> None:
        self._by_uid[pod.uid] = self._by_node.setdefault(pod.node_name, {})[pod.uid] = pod
        if self._sizes[pod.namespace] < _MOST_SIZE:
            self.in_full[pod.uid] = pod
            self._sizes[pod.namespace] += pod.spec.size
        priority = pod.spec.priority
        for name, amount in ((PODS, 1), *pod.spec.requests.actual):
            columns = self._held.setdefault(name, {})
            if priority not in columns:
                columns[priority] = np.zeros(self._size)
            columns[priority][row] += amount
            self._holders[name, priority] += 1

    def remove(self, pod: Pod, row: int) -> None:
        del self._by_uid[pod.uid], self._by_node[pod.node_name][pod.uid]
        if not self._by_node[pod.node_name]:
            del self._by_node[pod.node_name]
        self.volumes.pop(pod.uid, None)
        if self.in_full.pop(pod.uid, None):
            self._sizes[pod.namespace] -= pod.spec.size
            if not self._sizes[pod.namespace]:
                del self._sizes[pod.namespace]
        priority = pod.spec.priority
        for name, amount in ((PODS, 1), *pod.spec.requests.actual):
            self._held[name][priority][row] -= amount
            self._holders[name, priority] -= 1
            if not self._holders[name, priority]:
                del self._holders[name, priority], self._held[name][priority]
            if not self._held[name]:
                del self._held[name]

    def held_against(self, priority: int, name: str) -> Iterator[Vector]:
        """What each node keeps of a resource for pods of at least this priority, in parts."""
        return (held for level, held in self._held.get(name, {}).items() if level >= priority)

    def volumes_kept_from(self, pod: Pod) -> frozenset[str]:
        """The names of the free volumes that are kept for other pods of at least its priority."""
        return frozenset(
            name
            for uid, names in self.volumes.items()
            if uid != pod.uid and self._by_uid[uid].spec.priority >= pod.spec.priority
            for name in names
        )

    def touched_by(self, change: Change) -> Iterable[str]:
        """The UIDs of the pods whose plan this change may have ended, or fulfilled."""
        if not self._by_uid:
            return ()
        match change:
            case NodeChange(old, new):
                names, cause = {node.name for node in (old, new) if node}, None
            case PodChange(was, now) if was and now and now.terminating > was.terminating:
                return ()  # It holds its room until it is gone.
            case PodChange(was, now):
                names = {pod.node_name for pod in (was, now) if pod}
                cause = next(pod.uid for pod in (was, now) if pod)
            case _:
                return ()
        return [uid for name in names for uid in self._by_node.get(name, ()) if uid != cause]
