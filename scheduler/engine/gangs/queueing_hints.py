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


def rejectors_for(
    cache: SchedulerCache, gang: Gang, result: GangDoesNotFit
) -> Iterator[frozenset[EnqueueExtensions]]:
    """Yield for each of `gang.waiting` what keeps it unschedulable, whose hints can wake it."""
    priority, first = gang.priority, result.tried.waiting[0]
    closer = CloserToRoom(cache.cluster, frozenset(result.reservation.values()))
    for pod in gang.waiting:
        framework, diagnosis = cache.framework_for(pod), result.diagnosis_of(pod)
        rejectors: set[EnqueueExtensions] = {AnyFilter(framework)}
        rejectors.update(diagnosis.plugins if diagnosis else [AnyRoom()])
        if pod.uid in gang.followers:
            rejectors.add(AnyRoom())
        if result.reservation:
            rejectors.add(closer)
        if framework.profile.preemption and not isinstance(result.plan, GangPlan):
            standing = cache.cluster.standing(first, min(priority, pod.spec.priority))
            rejectors.add(ChanceToPreempt(framework, standing))
        yield frozenset(rejectors)


@dataclass(frozen=True)
class AnyRoom(EnqueueExtensions):
    """The hint for a gang that lacks room for members to come, which any node may have."""

    def queueing_hint(self, change: Change) -> QueueingHint | None:
        match change:
            case PodChange(old, new) if old and (new is None or old.spec != new.spec):
                return any_pod
            case NodeChange() | GroupChange():
                return any_pod
        return None


@dataclass(frozen=True)
class CloserToRoom(EnqueueExtensions):
    """The hint for a reservation's holder, which moves to wherever it would fit soonest.

    Most pods that come and go on its nodes have no bearing on that, and a decision is dear.
    """

    cluster: Cluster
    reserved: frozenset[str]

    def signature(self, pod: Pod) -> Hashable:
        return pod.spec.requests.actual, self.cluster.standing(pod)

    def queueing_hint(self, change: Change) -> QueueingHint | None:
        match change:
            case PodChange(None, new) if new and new.node_name in self.reserved:
                # A placed pod does not say whether it was entitled.
                other = self.cluster.standing(new)._replace(entitled=True)
                return lambda pod: not self.cluster.standing(pod).holds_against(other)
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
            if (
                freed
                and self.cluster.room_on(row, name, self.cluster.standing(pod)) - freed < amount
            ):
                return True
        return False
