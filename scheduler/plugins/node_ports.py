"""Keeps two pods from using the same host port."""

from collections.abc import Hashable, Iterator

from scheduler.framework.plugin import Filter, Hint, Rejection, taken_by
from scheduler.model.pod import ANY_ADDRESS, HostPort, Pod
from scheduler.state.changes import Change, NodeChange, PodChange
from scheduler.state.traits import PortInUse, Trait

_REASON = "node(s) didn't have free ports for the requested pod ports"


class NodePorts(Filter):
    name = "NodePorts"

    def filter(self, pod: Pod) -> Iterator[Rejection]:
        if pod.spec.host_ports:
            rivals = [rival for port in pod.spec.host_ports for rival in _rivals(port)]
            yield taken_by(self.cluster.pods, rivals, _REASON)

    def minds(self, pod: Pod) -> Hint | None:
        return (lambda other: bool(other.spec.host_ports)) if pod.spec.host_ports else None

    def concerns(self, pod: Pod) -> Hashable:
        return pod.spec.host_ports

    def hint(self, change: Change) -> Hint | None:
        match change:
            case NodeChange(None, new) if new:
                return self.passes_on(new.name)
            case PodChange(departed=pod) if pod and pod.spec.host_ports:
                return self.passes_on(pod.node_name)
        return None


def _rivals(port: HostPort) -> tuple[Trait, ...]:
    if port.address == ANY_ADDRESS:
        return (PortInUse(port.protocol, port.port),)
    return port, HostPort(port.protocol, port.port, ANY_ADDRESS)
