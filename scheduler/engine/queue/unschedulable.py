"""Pods that did not fit, indexed by their rejectors: the plugins or hints that keep them there."""

import math
from collections import Counter
from collections.abc import Hashable, Iterator

from scheduler.engine.queue.pod_events import PodEventIndex
from scheduler.framework.faults import log_fault
from scheduler.framework.filter import Filter
from scheduler.framework.queueing import EnqueueExtensions, QueueingHint, any_pod
from scheduler.model import limits
from scheduler.model.pod import Pod, PodSpec
from scheduler.state.changes import Change, NodeChange, PodChange
from scheduler.state.cleanup import count_down, remove_nested


class _NoNodes(EnqueueExtensions):
    """The rejector of a pod in a cluster that has no nodes."""

    def queueing_hint(self, change: Change) -> QueueingHint | None:
        return any_pod if isinstance(change, NodeChange) else None


class _TimerOnly(EnqueueExtensions):
    """The rejector of a pod that only its timer wakes."""

    def queueing_hint(self, change: Change) -> QueueingHint | None:
        return None


_NO_NODES: frozenset[EnqueueExtensions] = frozenset([_NoNodes()])
#: For a pod that no change to the cluster is to wake.
TIMER_ONLY: frozenset[EnqueueExtensions] = frozenset([_TimerOnly()])


class _LargePods:
    """How much work each namespace's large pods would be, if a change concerned them all."""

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
        # Replicas share each run of a hint, but each subscribes to pod events by itself.
        key = pod.namespace, pod.spec
        alone = self._replicas[key] == (sign < 0)
        count_down(self._replicas, key, -sign)
        count_down(self._work, pod.namespace, -sign * (pod.spec.rule_count + alone * pod.spec.size))


class UnschedulablePods:
    """The unschedulable pods. Those with the same signature share each run of a queueing hint."""

    def __init__(self) -> None:
        self._by_rejector: dict[EnqueueExtensions, dict[Hashable, dict[str, Pod]]] = {}
        self._entries_by_uid: dict[str, list[tuple[EnqueueExtensions, Hashable]]] = {}
        self._subscribers: PodEventIndex[tuple[EnqueueExtensions, Hashable, str]] = PodEventIndex()
        self._large = _LargePods()

    def __len__(self) -> int:
        return len(self._entries_by_uid)

    def __contains__(self, uid: str) -> bool:
        return uid in self._entries_by_uid

    def add(self, pod: Pod, rejectors: frozenset[EnqueueExtensions]) -> float:
        """Add a pod. Return the most seconds it may stay: finite if a change may not wake it."""
        longest = math.inf
        large = pod.spec.size > limits.LARGE and rejectors != TIMER_ONLY
        if large and not self._large.admit(pod):
            rejectors, longest = TIMER_ONLY, limits.UNSCHEDULABLE_SECONDS
        self._entries_by_uid[pod.uid] = entries = []
        for rejector in rejectors or _NO_NODES:
            try:
                hash(signature := rejector.signature(pod))
                events = list(rejector.pod_events(pod))
            except Exception as error:
                log_fault(f"the queueing hints of {type(rejector).__name__}", error)
                rejector, signature, events = EnqueueExtensions(), None, []  # Any change wakes it.
            entries.append((rejector, signature))
            self._by_rejector.setdefault(rejector, {}).setdefault(signature, {})[pod.uid] = pod
            subscriber = rejector, signature, pod.uid
            if not self._subscribers.add(subscriber, pod.namespace, events):
                longest = limits.UNSCHEDULABLE_SECONDS
        return longest

    def discard(self, uid: str) -> None:
        """Remove a pod, if it is here."""
        if uid in self._entries_by_uid:
            self._large.discard(uid)
        for rejector, signature in self._entries_by_uid.pop(uid, ()):
            self._subscribers.remove((rejector, signature, uid))
            remove_nested(self._by_rejector, rejector, signature, uid)

    def rejectors_of(self, uid: str) -> list[EnqueueExtensions]:
        """Return what keeps a pod here, which is nothing if it is not here."""
        return [rejector for rejector, _ in self._entries_by_uid.get(uid, ())]

    def helped_by(self, change: Change) -> dict[str, Pod]:
        """Return the pods that a change may help, by UID."""
        helped: dict[str, Pod] = {}
        for rejector, groups in self._by_rejector.items():
            try:
                if hint := rejector.queueing_hint(change):
                    for alike in groups.values():
                        if hint(next(iter(alike.values()))):
                            helped |= alike
            except Exception as error:
                log_fault(f"the queueing hints of {type(rejector).__name__}", error)
                for alike in groups.values():
                    helped |= alike
        if isinstance(change, PodChange):
            for rejector, signature, uid in self._subscribers.of(change):
                if not rejector.dormant:
                    helped[uid] = self._by_rejector[rejector][signature][uid]
        return helped

    def counts(self) -> Iterator[tuple[Filter, int]]:
        """Yield each filter with the number of pods that it keeps unschedulable."""
        for rejector, groups in self._by_rejector.items():
            if isinstance(rejector, Filter):
                yield rejector, sum(map(len, groups.values()))
