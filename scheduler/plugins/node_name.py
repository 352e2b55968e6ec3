"""Holds a pod to the node that it names."""

from collections.abc import Hashable, Iterator

from scheduler.framework.plugin import Filter, Hint, Rejection
from scheduler.model.pod import Pod
from scheduler.state.changes import Change, NodeChange


class NodeName(Filter):
    name = "NodeName"

    def filter(self, pod: Pod) -> Iterator[Rejection]:
        if pod.node_name:
            others = ~self.cluster.nodes.named([pod.node_name])
            yield Rejection("node(s) didn't match the requested node name", others)

    def concerns(self, pod: Pod) -> Hashable:
        return pod.node_name

    def hint(self, change: Change) -> Hint | None:
        match change:
            case NodeChange(None, new) if new:
                return self.passes_on(new.name)
        return None
