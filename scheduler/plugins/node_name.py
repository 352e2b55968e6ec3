"""Holds a pod to the node that it names."""

from collections.abc import Hashable, Iterator

from scheduler.framework.filter import Filter, Rejection
from scheduler.framework.queueing import QueueingHint
from scheduler.model.pod import Pod
from scheduler.model.record import Record
from scheduler.state.changes import Change, NodeChange


class NotNodeName(Record, frozen=True):
    """The fact that a node is not the one in the pod's `spec.nodeName`."""


class NodeName(Filter):
    """A filter for `spec.nodeName`."""

    points = ("filter",)

    def filter(self, pod: Pod) -> Iterator[Rejection]:
        if pod.node_name:
            others = ~self.cluster.nodes.named([pod.node_name])
            yield Rejection(
                "node(s) didn't match the requested node name", others, None, NotNodeName
            )

    def signature(self, pod: Pod) -> Hashable:
        return pod.node_name

    def queueing_hint(self, change: Change) -> QueueingHint | None:
        match change:
            case NodeChange(None, new) if new:
                return self.passes_on(new.name)
        return None
