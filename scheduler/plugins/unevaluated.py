"""Holds back what Berth cannot judge: a pod, or a node that runs one. It cannot be turned off."""

from collections.abc import Hashable, Iterator

from scheduler.framework.plugin import Filter, Hint, Rejection, any_pod
from scheduler.model.pod import Pod
from scheduler.state.changes import Change, NodeChange, PodChange
from scheduler.state.traits import UNREADABLE

_REASON = "node(s) had a pod whose spec Berth cannot read"


class UnevaluatedFields(Filter):
    name = "UnevaluatedFields"

    def pre_filter(self, pod: Pod) -> Rejection | None:
        if pod.spec.refusal:
            return Rejection(pod.spec.refusal.removesuffix("."), None)
        if not pod.spec.unevaluated:
            return None
        fields = ", ".join(pod.spec.unevaluated)
        return Rejection(
            f"Berth does not evaluate {fields}; use another scheduler for this pod", None
        )

    def filter(self, pod: Pod) -> Iterator[Rejection]:
        # Nobody knows what such a pod holds, so nobody knows what is left.
        if self.cluster.pods.any_unreadable:
            yield Rejection(_REASON, self.cluster.pods.count_with(UNREADABLE) > 0)

    def concerns(self, pod: Pod) -> Hashable:
        return None

    def hint(self, change: Change) -> Hint | None:
        match change:
            case PodChange(old, _) if old and old.spec.unreadable:
                return any_pod
            case NodeChange(None, _) if self.cluster.pods.any_unreadable:
                return any_pod
        return None
