"""Keeps pods off cordoned nodes."""

from collections.abc import Iterator

from scheduler.framework.filter import Filter, Rejection
from scheduler.framework.queueing import QueueingHint
from scheduler.model.pod import Pod
from scheduler.model.record import Record
from scheduler.model.taints import CORDON, tolerated
from scheduler.state.changes import Change, NodeChange


class Cordoned(Record, frozen=True):
    """The fact that a node is cordoned."""


class NodeUnschedulable(Filter):
    """A filter for `spec.unschedulable`."""

    points = ("filter",)
    fields = ("tolerations",)

    def filter(self, pod: Pod) -> Iterator[Rejection]:
        if not tolerated(CORDON, pod.spec.tolerations):
            cordoned = self.cluster.nodes.cordoned
            yield Rejection("node(s) were unschedulable", cordoned, None, Cordoned)

    def queueing_hint(self, change: Change) -> QueueingHint | None:
        match change:
            case NodeChange(old, new) if new and (not old or old.unschedulable):
                return self.passes_on(new.name)
        return None
