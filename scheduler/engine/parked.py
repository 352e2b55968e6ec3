"""Pods that did not fit, filed under what keeps them waiting."""

from collections.abc import Iterator
from typing import Protocol

from scheduler.model.pod import Pod, PodSpec
from scheduler.plugins.plugin import Filter, Hint, any_pod
from scheduler.state.changes import Change, NodeChange

#: Everything about a pod that a filter can see.
_Shape = tuple[str, frozenset[tuple[str, str]], PodSpec]


class Cause(Protocol):
    """Something that keeps a pod waiting, and can tell when that may be over. Filters are."""

    def hint(self, change: Change) -> Hint | None: ...


class _NoNodes:
    def hint(self, change: Change) -> Hint | None:
        return any_pod if isinstance(change, NodeChange) else None


_NO_NODES: frozenset[Cause] = frozenset([_NoNodes()])


class ParkedPods:
    """Replicas are filed together, so that a change is judged once for all of them."""

    def __init__(self) -> None:
        self._by_cause: dict[Cause, dict[_Shape, dict[str, Pod]]] = {}
        self._filed: dict[str, tuple[_Shape, frozenset[Cause]]] = {}

    def __len__(self) -> int:
        return len(self._filed)

    def __contains__(self, uid: str) -> bool:
        return uid in self._filed

    def add(self, pod: Pod, causes: frozenset[Cause]) -> None:
        shape = (pod.namespace, frozenset(pod.labels.items()), pod.spec)
        causes = causes or _NO_NODES
        self._filed[pod.uid] = shape, causes
        for cause in causes:
            self._by_cause.setdefault(cause, {}).setdefault(shape, {})[pod.uid] = pod

    def discard(self, uid: str) -> None:
        if uid not in self._filed:
            return
        shape, causes = self._filed.pop(uid)
        for cause in causes:
            shapes = self._by_cause[cause]
            del shapes[shape][uid]
            if not shapes[shape]:
                del shapes[shape]
            if not shapes:
                del self._by_cause[cause]

    def helped_by(self, change: Change) -> dict[str, Pod]:
        helped: dict[str, Pod] = {}
        for cause, shapes in self._by_cause.items():
            if hint := cause.hint(change):
                for replicas in shapes.values():
                    if hint(next(iter(replicas.values()))):
                        helped |= replicas
        return helped

    def counts(self) -> Iterator[tuple[Filter, int]]:
        for cause, shapes in self._by_cause.items():
            if isinstance(cause, Filter):
                yield cause, sum(map(len, shapes.values()))
