"""The network domains, such as racks and zones, that might hold a whole gang."""

from collections.abc import Iterator, Sequence

import numpy as np

from scheduler.engine.gangs.layout import Placer, Work
from scheduler.engine.gangs.peers import peer_rows, preferred_nodes, topology_keys
from scheduler.engine.gangs.roles import Role, capacity
from scheduler.framework.reserve import Reserve
from scheduler.model.groups import GroupKey
from scheduler.model.node import HOSTNAME
from scheduler.model.pod import Pod
from scheduler.state.column import MISSING, Column
from scheduler.state.vectors import Indexes, Mask, Vector

#: Arbitrary. The estimate is exact for like members, so the first is nearly always the one.
_TRIED_PER_KEY = 4


def domains_for(placer: Placer, key: GroupKey, roles: Sequence[Role]) -> Work[list[Mask]]:
    """Return masks of the domains to try, by key and then fullest first, saving the roomy ones."""
    cluster, samples = placer.cluster, [role.members[0] for role in roles]
    peers = peer_rows(cluster, key)
    # Members that must stay together go wherever the first does, so it must choose for them all.
    binding = [term.topology_key for pod in samples for term in pod.spec.pod_affinity.required]
    keys = dict.fromkeys([*topology_keys(placer.framework_for(samples[0]), samples), *binding])
    columns = [column for column in map(cluster.nodes.label, keys) if column.filled.any()]
    if not columns or len(peers) + sum(len(role.members) for role in roles) < 2:
        return []
    capacities = []
    for role in roles:
        yield
        capacities.append(_capacity(placer, role))
    return [mask for column in columns for mask in _roomy_domains(column, roles, capacities, peers)]


def _capacity(placer: Placer, role: Role) -> Vector:
    """Return how many of the role each node holds, counting only the nodes that it prefers."""
    first = role.members[0]
    pod = placer.framework_for(first).relaxed(first, Reserve)
    if not len((evaluation := placer.filter(pod)).rows):
        evaluation = placer.filter(pod := role.relaxed)
    nodes = np.zeros_like(placer.cluster.nodes.present)
    nodes[preferred_nodes(placer.framework_for(pod), pod, evaluation)] = True
    most = capacity(placer, role, nodes)
    return np.minimum(most, 1) if _one_a_node(first) else most


def _one_a_node(pod: Pod) -> bool:
    return bool(pod.spec.host_ports) or any(
        term.topology_key == HOSTNAME and term.selector.matches(pod.labels)
        for term in pod.spec.pod_affinity.forbidden
    )


def _roomy_domains(
    column: Column[str], roles: Sequence[Role], capacities: Sequence[Vector], peers: Indexes
) -> Iterator[Mask]:
    enough, load = np.ones(column.width, np.bool_), np.zeros(column.width)
    for role, per_node in zip(roles, capacities, strict=True):
        totals = column.totals(per_node)
        enough &= totals >= len(role.members)
        load += len(role.members) / np.maximum(totals, 1)
    enough[MISSING] = False
    if len(peers):
        enough &= np.bincount(column.domains[peers], minlength=column.width) == len(peers)
    domains = np.flatnonzero(enough)
    # A load over 1 is too much if the roles use the same nodes, so those come last.
    order = np.lexsort([np.abs(1 - load[domains]), load[domains] > 1])
    return (column.domains == domain for domain in domains[order[:_TRIED_PER_KEY]])
