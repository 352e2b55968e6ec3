"""Giving up a host port that is taken."""

from collections.abc import Iterator
from functools import partial

from scheduler.explain.fixes.change import Change, Cost
from scheduler.explain.fixes.context import Candidate
from scheduler.plugins.node_ports import HostPortTaken
from scheduler.snapshot.objects import Json
from scheduler.state.index_keys import PortInUse


def propose(candidate: Candidate) -> Iterator[Change]:
    """Yield changes that remove host ports which other pods have taken."""
    # On the host's network, every port that a container names is a host port.
    if candidate.spec.get("hostNetwork") or not candidate.rejected_for(HostPortTaken).any():
        return
    wanted = (PortInUse(port.protocol, port.port) for port in candidate.pod.spec.host_ports)
    taken = sorted({port.port for port in wanted if candidate.cluster.pods.any_with(port)})
    for ports in [[port] for port in taken[:4]] + [taken] * (len(taken) > 1):
        summary = f"remove hostPort {', '.join(map(str, ports))} and reach the pod by a Service"
        yield Change(summary, Cost.RELAX + len(ports), partial(_release, ports))


def _release(numbers: list[int], spec: Json) -> None:
    for container in (*(spec.get("initContainers") or ()), *spec["containers"]):
        for port in container.get("ports") or ():
            if port.get("hostPort") in numbers:
                del port["hostPort"]
                port.pop("hostIP", None)
