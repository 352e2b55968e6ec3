"""Keeps two pods from using the same host port."""

from collections.abc import Iterator
from functools import partial

from scheduler.framework.filter import Facts, Filter, Rejection, taken_by
from scheduler.framework.queueing import QueueingHint
from scheduler.model.pod import ANY_ADDRESS, HostPort, Pod
from scheduler.model.record import Record
from scheduler.state.changes import Change, NodeChange, PodChange
from scheduler.state.index_keys import IndexKey, PortInUse

_REASON = "node(s) didn't have free ports for the requested pod ports"


class HostPortTaken(Record, frozen=True):
    """The fact that a pod on the node uses one of the pod's host ports."""

    port: HostPort
    #: What such a pod is indexed under.
    conflicts: tuple[IndexKey, ...]


class NodePorts(Filter):
    """A filter for host ports that are in use."""

    fields = ("host_ports",)
    rechecked = True

    def filter(self, pod: Pod) -> Iterator[Rejection]:
        if pod.spec.host_ports:
            conflicts = [conflict for port in pod.spec.host_ports for conflict in _conflicts(port)]
            yield taken_by(self.cluster.pods, conflicts, _REASON, partial(self._facts, pod))

    def _facts(self, pod: Pod) -> Facts:
        pods = self.cluster.pods
        for port in pod.spec.host_ports:
            if held := tuple(filter(pods.any_with, _conflicts(port))):
                yield HostPortTaken(port, held), pods.weigh((key, 1) for key in held) > 0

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
