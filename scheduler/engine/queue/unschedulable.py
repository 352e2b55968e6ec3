"""Pods that did not fit, filed under what keeps them waiting."""

import math
from collections import Counter
from collections.abc import Hashable, Iterator

from scheduler.engine.queue.followers import Followers
from scheduler.framework.faults import FAULTS, log_fault
from scheduler.framework.filter import Filter
from scheduler.framework.queueing import EnqueueExtensions, QueueingHint, any_pod
from scheduler.model import limits
from scheduler.model.pod import Pod, PodSpec
from scheduler.state.changes import Change, NodeChange, PodChange


class _NoNodes(EnqueueExtensions):
    def queueing_hint(self, change: Change) -> QueueingHint | None:
        return any_pod if isinstance(change, NodeChange) else None


class _Time(EnqueueExtensions):
    def queueing_hint(self, change: Change) -> QueueingHint | None:
        return None


_NO_NODES: frozenset[EnqueueExtensions] = frozenset([_NoNodes()])
#: For a pod that no change to the cluster is to wake.
NOTHING_BUT_TIME: frozenset[EnqueueExtensions] = frozenset([_Time()])


class _LargePods:
    """How much work each namespace's large parked pods would be, if a change concerned them all."""

    def __init__(self) -> None:
        self._pods: dict[str, Pod] = {}
        self._replicas: Counter[tuple[str, PodSpec]] = Counter()
        self._work: Counter[str] = Counter()

    def admit(self, pod: Pod) -> bool:
        """Count the pod, unless its namespace is at the limit."""
        if self._work[pod.namespace] >= limits.UNSCHEDULABLE_SIZE:
            return False
        self._pods[pod.uid] = pod
        self._count(pod, +1)
        return True

    def discard(self, uid: str) -> None:
        if pod := self._pods.pop(uid, None):
            self._count(pod, -1)

    def _count(self, pod: Pod, sign: int) -> None:
        # Replicas are asked once between them, but each follows pods by itself.
        key = pod.namespace, pod.spec
        alone = self._replicas[key] == (sign < 0)
        self._replicas[key] += sign
        self._work[pod.namespace] += sign * (pod.spec.rule_count + alone * pod.spec.size)
        if not self._replicas[key]:
            del self._replicas[key]
        if not self._work[pod.namespace]:
            del self._work[pod.namespace]


class ParkedPods:
    """Pods that look alike to a cause are filed together, and a change is judged once for all."""

    def __init__(self) -> None:
        self._by_cause: dict[EnqueueExtensions, dict[Hashable, dict[str, Pod]]] = {}
        self._filed: dict[str, list[tuple[EnqueueExtensions, Hashable]]] = {}
        self._followers: Followers[tuple[EnqueueExtensions, Hashable, str]] = Followers()
        self._large = _LargePods()

    def __len__(self) -> int:
        return len(self._filed)

    def __contains__(self, uid: str) -> bool:
        return uid in self._filed

    def add(self, pod: Pod, causes: frozenset[EnqueueExtensions]) -> float:
        """Return the most seconds that it may stay: finite if a change may fail to wake it."""
        longest = math.inf
        large = pod.spec.size > limits.LARGE and causes != NOTHING_BUT_TIME
        if large and not self._large.admit(pod):
            causes, longest = NOTHING_BUT_TIME, limits.UNSCHEDULABLE_SECONDS
        self._filed[pod.uid] = filed = []
        for cause in causes or _NO_NODES:
            try:
                hash(concern := cause.signature(pod))
                events = list(cause.pod_events(pod))
            except FAULTS as error:
                log_fault(f"the queueing hints of {type(cause).__name__}", error)
                cause, concern, events = EnqueueExtensions(), None, []  # Any change wakes it.
            filed.append((cause, concern))
            self._by_cause.setdefault(cause, {}).setdefault(concern, {})[pod.uid] = pod
            follower = cause, concern, pod.uid
            if not self._followers.add(follower, pod.namespace, events):
                longest = limits.UNSCHEDULABLE_SECONDS
        return longest

    def discard(self, uid: str) -> None:
        if uid in self._filed:
            self._large.discard(uid)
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
            try:
                if hint := cause.queueing_hint(change):
                    for alike in groups.values():
                        if hint(next(iter(alike.values()))):
                            helped |= alike
            except FAULTS as error:
                log_fault(f"the queueing hints of {type(cause).__name__}", error)
                for alike in groups.values():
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
