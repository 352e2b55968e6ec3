"""Holds back what Berth cannot judge: a pod, or a node that runs one. It cannot be turned off."""

from collections.abc import Iterator

from scheduler.framework.faults import PodError
from scheduler.framework.filter import Filter, Rejection
from scheduler.framework.queueing import QueueingHint, any_pod
from scheduler.model.pod import Pod
from scheduler.model.record import Record
from scheduler.plugins.dynamic_resources.plugin import DynamicResources
from scheduler.state.changes import Change, NodeChange, PodChange
from scheduler.state.index_keys import UNREADABLE

_REASON = "node(s) had a pod whose spec Berth cannot read"


class Unevaluated(Record, frozen=True):
    """The fact that Berth cannot judge the pod, or one on the node. The reason says all of it."""


class UnevaluatedFields(Filter):
    """A filter for pods that Berth cannot judge, and for the nodes that run an unreadable one."""

    points = ()
    upstream = False

    def pre_filter(self, pod: Pod) -> Rejection | None:
        if pod.spec.refusal:
            return Rejection(pod.spec.refusal.removesuffix("."), None, None, Unevaluated)
        if pod.spec.resource_claims and DynamicResources.name not in self.profile.filters:
            why = f"the profile disables {DynamicResources.name}, so its claims get no devices"
            raise PodError(pod, why)
        if not pod.spec.unevaluated:
            return None
        fields = ", ".join(pod.spec.unevaluated)
        reason = f"Berth does not evaluate {fields}; use another scheduler for this pod"
        if self.cluster.features.newer_than_known:
            reason += ", or if a new field has no bearing on placement, add it to acceptedPodFields"
        return Rejection(reason, None, None, Unevaluated)

    def filter(self, pod: Pod) -> Iterator[Rejection]:
        # Nobody knows what such a pod holds, so nobody knows what is left.
        if self.cluster.pods.any_unreadable:
            yield Rejection(
                _REASON, self.cluster.pods.count_with(UNREADABLE) > 0, None, Unevaluated
            )

    def queueing_hint(self, change: Change) -> QueueingHint | None:
        match change:
            case PodChange(old, _) if old and old.spec.unreadable:
                return any_pod
            case NodeChange(None, _) if self.cluster.pods.any_unreadable:
                return any_pod
        return None
