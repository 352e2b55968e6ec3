"""A gang's members in groups that ask for the same, and how many of each a node could take."""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from scheduler.engine.gangs.layout import Placer, Work
from scheduler.model.affinity import PodAffinity
from scheduler.model.mounts import NO_MOUNTS
from scheduler.model.pod import Pod
from scheduler.plugins.node_resources_fit import NodeResourcesFit
from scheduler.state.vectors import Indexes, Mask, Vector

#: What a node holds where no filter counts its resources.
_PLENTY = 1e6


class Role(NamedTuple):
    members: list[Pod]
    #: A member without its volumes and its rules about other pods. Where any fits, so does this.
    outline: Pod


def roles_of(placer: Placer, members: Sequence[Pod]) -> Work[list[Role]]:
    """The hardest to place come first, except that those who need company come last."""
    alike: dict[Hashable, list[Pod]] = {}
    for pod in members:
        spec = pod.spec
        rules = spec.tolerations, spec.node_selector, spec.node_affinity, spec.pod_affinity
        key = spec.scheduler_name, spec.priority, spec.requests, spec.host_ports, *rules
        alike.setdefault(key, []).append(pod)
    ranked = []
    for pods in alike.values():
        yield
        spec = pods[0].spec
        bare = replace(spec, mounts=NO_MOUNTS, pod_affinity=PodAffinity(), spread=())
        role = Role(pods, replace(pods[0], spec=bare))
        nodes = len(placer.filter(role.outline).rows)
        size = max((_share(placer, *each) for each in spec.requests.actual), default=0)
        ranked.append(((-spec.priority, bool(spec.pod_affinity.required), nodes, -size), role))
    return [role for _, role in sorted(ranked, key=lambda pair: pair[0])]


def _share(placer: Placer, name: str, amount: int) -> float:
    return amount / float(placer.cluster.resources[name].allocatable.max(initial=1))


def capacity(placer: Placer, role: Role, nodes: Mask, gone: Indexes | None = None) -> Vector:
    """At most how many of the role each of these nodes holds, once the pods in `gone` are."""
    cluster, pod = placer.cluster, role.outline
    most: Vector = np.where(nodes, _PLENTY, 0.0)
    fits = (p for p in placer.framework_for(pod).filters if isinstance(p, NodeResourcesFit))
    for name, amount in (need for fit in fits for need in fit.needs(pod)):
        free = cluster.resources[name].free
        for held in cluster.nominations.held_against(pod.spec.priority, name):
            free = free - held
        if gone is not None:
            columns = cluster.pods.columns
            free = free + np.bincount(columns.rows[gone], columns.requests(name)[gone], len(free))
        most = np.minimum(most, np.floor(free / amount).clip(0))
    return most


def most_that_fit(placer: Placer, roles: Sequence[Role], gone: Callable[[], Indexes]) -> Work[int]:
    """A bound that spares a search member by member, where that could only fail."""
    total = 0
    for role in roles:
        yield
        nodes = placer.framework_for(role.outline).filter(role.outline).within_reach()
        total += min(len(role.members), int(capacity(placer, role, nodes, gone()).sum()))
    return total
