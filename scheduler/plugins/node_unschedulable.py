"""Keeps pods off cordoned nodes."""

from collections.abc import Hashable, Iterator

from scheduler.framework.plugin import Filter, Hint, Rejection
from scheduler.model.pod import Pod
from scheduler.model.taints import CORDON, tolerated
from scheduler.state.changes import Change, NodeChange


class NodeUnschedulable(Filter):
    name = "NodeUnschedulable"

    def filter(self, pod: Pod) -> Iterator[Rejection]:
        if not tolerated(CORDON, pod.spec.tolerations):
            yield Rejection("node(s) were unschedulable", self.cluster.nodes.cordoned)

    def concerns(self, pod: Pod) -> Hashable:
        return pod.spec.tolerations

    def hint(self, change: Change) -> Hint | None:
        match change:
            case NodeChange(old, new) if new and (not old or old.unschedulable):
                return self.passes_on(new.name)
        return None
