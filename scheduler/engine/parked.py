"""Pods that did not fit, filed under what keeps them waiting."""

from collections.abc import Hashable, Iterator

from scheduler.engine.followers import Followers
from scheduler.model.pod import Pod
from scheduler.plugins.plugin import Cause, Filter, Hint, any_pod
from scheduler.state.changes import Change, NodeChange, PodChange


class _NoNodes(Cause):
    def hint(self, change: Change) -> Hint | None:
        return any_pod if isinstance(change, NodeChange) else None

    def concerns(self, pod: Pod) -> Hashable:
        return None


class _Time(Cause):
    def hint(self, change: Change) -> Hint | None:
        return None

    def concerns(self, pod: Pod) -> Hashable:
        return None


_NO_NODES: frozenset[Cause] = frozenset([_NoNodes()])
#: For a pod that no change to the cluster is to wake.
NOTHING_BUT_TIME: frozenset[Cause] = frozenset([_Time()])


class ParkedPods:
    """Pods that look alike to a cause are filed together, and a change is judged once for all."""

    def __init__(self) -> None:
        self._by_cause: dict[Cause, dict[Hashable, dict[str, Pod]]] = {}
        self._filed: dict[str, list[tuple[Cause, Hashable]]] = {}
        self._followers: Followers[tuple[Cause, Hashable, str]] = Followers()

    def __len__(self) -> int:
        return len(self._filed)

    def __contains__(self, uid: str) -> bool:
        return uid in self._filed

    def add(self, pod: Pod, causes: frozenset[Cause]) -> None:
        self._filed[pod.uid] = [(cause, cause.concerns(pod)) for cause in causes or _NO_NODES]
        for cause, concern in self._filed[pod.uid]:
            self._by_cause.setdefault(cause, {}).setdefault(concern, {})[pod.uid] = pod
            self._followers.add((cause, concern, pod.uid), cause.follows(pod))

    def discard(self, uid: str) -> None:
        for cause, concern in self._filed.pop(uid, ()):
            self._followers.remove((cause, concern, uid))
            groups = self._by_cause[cause]
            del groups[concern][uid]
            if not groups[concern]:
                del groups[concern]
            if not groups:
                del self._by_cause[cause]

    def helped_by(self, change: Change) -> dict[str, Pod]:
        helped: dict[str, Pod] = {}
        for cause, groups in self._by_cause.items():
            if hint := cause.hint(change):
                for alike in groups.values():
                    if hint(next(iter(alike.values()))):
                        helped |= alike
        if isinstance(change, PodChange):
            for cause, concern, uid in self._followers.of(change):
                if not cause.dormant:
                    helped[uid] = self._by_cause[cause][concern][uid]
        return helped

    def counts(self) -> Iterator[tuple[Filter, int]]:
        for cause, groups in self._by_cause.items():
            if isinstance(cause, Filter):
                yield cause, sum(map(len, groups.values()))
