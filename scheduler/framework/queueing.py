"""The extension points of the scheduling queue: who enters it, in what order, and who is woken."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple

from scheduler.framework.plugin import Plugin
from scheduler.model.pod import Pod
from scheduler.state.changes import Change
from scheduler.state.label_index import PodQuery

#: A test of whether a change to the cluster may have helped a given unschedulable pod.
QueueingHint = Callable[[Pod], bool]


class PreEnqueue(Plugin, ABC):
    """A plugin that keeps pods out of the active queue, with no attempt and no event."""

    @abstractmethod
    def is_gated(self, pod: Pod) -> bool:
        """Return whether the pod must wait. It is asked again when the pod changes."""


class QueueSort(Plugin, ABC):
    """A plugin that orders the active queue. All profiles share the first one's."""

    @abstractmethod
    def sort_key(self, pod: Pod, *, urgent: bool) -> tuple[float, ...]:
        """Return a key that is lowest for the pod to try first, and starts with minus its priority.

        An `urgent` pod, such as the missing member of a running gang, goes before its equals.
        """


class PodEvent(NamedTuple):
    """Placed pods whose going may help an unschedulable pod."""

    query: PodQuery
    #: Whether their coming may help too.
    arrivals: bool = True


class EnqueueExtensions:
    """Something that keeps a pod unschedulable, and can tell which changes may end that.

    `queueing_hint` and `pod_events` may wake a pod in vain, but together must never miss one.
    """

    def queueing_hint(self, change: Change) -> QueueingHint | None:
        """Return a test for the pods that a change, already applied, may help. None is no pod."""
        return any_pod

    def pod_events(self, pod: Pod) -> Iterable[PodEvent]:
        """Return the placed pods that the pod waits for. Unlike hints, these are indexed."""
        return ()

    def signature(self, pod: Pod) -> Hashable:
        """Return all that hints read of a pod that has just failed. Equal pods are asked once."""
        return None

    @property
    def dormant(self) -> bool:
        """Whether its `pod_events` make no difference for now."""
        return False


def any_pod(pod: Pod) -> bool:
    """Return True: the hint that wakes every pod."""
    return True


def any_of(hints: Iterable[QueueingHint | None]) -> QueueingHint | None:
    """Return the hint that wakes a pod if any of these does."""
    found = [hint for hint in hints if hint]
    if len(found) < 2:
        return found[0] if found else None
    return lambda pod: any(hint(pod) for hint in found)
