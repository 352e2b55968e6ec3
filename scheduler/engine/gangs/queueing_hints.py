"""What wakes a gang that does not fit."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import partial

from scheduler.engine.cache import SchedulerCache
from scheduler.engine.gangs.cycle import GangDoesNotFit
from scheduler.engine.gangs.gang import Gang
from scheduler.engine.gangs.preemption import GangPlan
from scheduler.engine.preemption.queueing_hints import AnyFilter, ChanceToPreempt
from scheduler.framework.queueing import EnqueueExtensions, QueueingHint, any_pod
from scheduler.model.pod import Pod
from scheduler.model.resources import PODS
from scheduler.state.changes import Change, GroupChange, NodeChange, PodChange
from scheduler.state.cluster import Cluster

#: The event under which the queue counts a member that its own gang wakes.
MEMBER_EVENT = "GangMemberUpdate"


def causes_for(
    cache: SchedulerCache, gang: Gang, verdict: GangDoesNotFit
) -> Iterator[frozenset[EnqueueExtensions]]:
    """For each of `gang.waiting`."""
    priority = gang.priority
    closer = CloserToRoom(cache.cluster, frozenset(verdict.reservation.values()))
    for pod in gang.waiting:
        framework, diagnosis = cache.framework_for(pod), verdict.diagnosis_of(pod)
        causes: set[EnqueueExtensions] = {
            AnyFilter(framework),
            *(diagnosis.plugins if diagnosis else ()),
        }
        if diagnosis is None:
            causes.add(AnyRoom())
        if verdict.reservation:
            causes.add(closer)
        if framework.profile.preemption and not isinstance(verdict.plan, GangPlan):
            causes.add(ChanceToPreempt(framework, min(priority, pod.spec.priority)))
        yield frozenset(causes)


@dataclass(frozen=True)
class AnyRoom(EnqueueExtensions):
    """`minResources` is a sum."""

    def queueing_hint(self, change: Change) -> QueueingHint | None:
        match change:
            case PodChange(old, new) if old and (new is None or old.spec != new.spec):
                return any_pod
            case NodeChange() | GroupChange():
                return any_pod
        return None


@dataclass(frozen=True)
class CloserToRoom(EnqueueExtensions):
    """A reservation moves to wherever the gang would fit soonest.

    Most pods that come and go on its nodes have no bearing on that, and a decision is dear.
    """

    cluster: Cluster
    reserved: frozenset[str]

    def signature(self, pod: Pod) -> Hashable:
        return pod.spec.requests.actual, pod.spec.priority

    def queueing_hint(self, change: Change) -> QueueingHint | None:
        match change:
            case PodChange(None, new) if new and new.node_name in self.reserved:
                priority = new.spec.priority
                return lambda pod: priority > pod.spec.priority
            case PodChange(old, new) if old and (change.departed or (new and old.spec != new.spec)):
                return partial(self._was_short_of_what_it_had, old)
            case NodeChange():
                return any_pod
        return None

    def _was_short_of_what_it_had(self, gone: Pod, pod: Pod) -> bool:
        row, needs = self.cluster.nodes.rows.get(gone.node_name), pod.spec.requests.actual
        if row is None:
            return False
        for name, amount in ((PODS, 1), *needs):
            freed = gone.spec.requests.of_resource(name)
            if freed and self.cluster.room_on(row, name, pod.spec.priority) - freed < amount:
                return True
        return False
