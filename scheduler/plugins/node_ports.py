"""Keeps two pods from using the same host port."""

from collections.abc import Iterator

from scheduler.framework.filter import Filter, Rejection, taken_by
from scheduler.framework.queueing import QueueingHint
from scheduler.model.pod import ANY_ADDRESS, HostPort, Pod
from scheduler.state.changes import Change, NodeChange, PodChange
from scheduler.state.index_keys import IndexKey, PortInUse

_REASON = "node(s) didn't have free ports for the requested pod ports"


class NodePorts(Filter):
    """A filter for host ports that are in use."""

    fields = ("host_ports",)
    rechecked = True

    def filter(self, pod: Pod) -> Iterator[Rejection]:
        if pod.spec.host_ports:
            conflicts = [conflict for port in pod.spec.host_ports for conflict in _conflicts(port)]
            yield taken_by(self.cluster.pods, conflicts, _REASON)

    def affected_by_nominated(self, pod: Pod) -> QueueingHint | None:
        return (lambda other: bool(other.spec.host_ports)) if pod.spec.host_ports else None

    def queueing_hint(self, change: Change) -> QueueingHint | None:
        match change:
            case NodeChange(None, new) if new:
                return self.passes_on(new.name)
            case PodChange(departed=pod) if pod and pod.spec.host_ports:
                return self.passes_on(pod.node_name)
        return None


def _conflicts(port: HostPort) -> tuple[IndexKey, ...]:
    if port.address == ANY_ADDRESS:
        return (PortInUse(port.protocol, port.port),)
    return port, HostPort(port.protocol, port.port, ANY_ADDRESS)
