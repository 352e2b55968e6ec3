"""The guarantees of all Queues side by side, on the nodes that their quotas select.

Two Queues' pools may overlap in any way. Guarantees cannot all be met if those that lie wholly
within some set of nodes exceed what the set has. The sets that are tried are each pool, and each
group of pools that overlap: that is exact where pools are equal, nested or apart, and never wrong.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from scheduler.audit.facts import ClusterFacts
from scheduler.plugins.dynamic_resources.table import DeviceTable
from scheduler.plugins.quota.table import QueueTable
from scheduler.state.vectors import Mask


class Guarantee(NamedTuple):
    """What one quota guarantees of one resource."""

    queue: str
    amount: int
    #: The nodes of its pool that have the resource.
    nodes: Mask


class Region(NamedTuple):
    """Some nodes, and the guarantees of one resource that can be met only there."""

    resource: str
    nodes: Mask
    guarantees: list[Guarantee]
    #: What the nodes have.
    capacity: int

    @property
    def promised(self) -> int:
        """The sum of the guarantees."""
        return sum(each.amount for each in self.guarantees)

    @property
    def queues(self) -> list[str]:
        """The names of their Queues."""
        return sorted({each.queue for each in self.guarantees})


class Guarantees:
    """Every guarantee that has a node, by resource."""

    def __init__(self, facts: ClusterFacts) -> None:
        self._facts, self._table = facts, facts.cluster.table(QueueTable)
        self.by_resource: dict[str, list[Guarantee]] = {}
        for team in self._table.teams.values():
            for pool in team.pools.possible:
                for name, amount in team.guarantees[pool].items():
                    has = (self._table.supply.allocatable(name) > 0) | facts.unsized
                    if amount and (nodes := team.pools.nodes_in([pool]) & has).any():
                        guarantee = Guarantee(team.name, amount, nodes)
                        self.by_resource.setdefault(name, []).append(guarantee)

    def others_on(self, node_name: str, resource: str, queue: str) -> list[str]:
        """Return the Queues, other than this one, that are guaranteed a resource on a node."""
        row = self._facts.nodes.rows.get(node_name)
        found = self.by_resource.get(resource, ()) if row is not None else ()
        return [each.queue for each in found if each.queue != queue and each.nodes[row]]

    @cached_property
    def regions(self) -> list[Region]:
        """The sets of nodes to try, each before any that contains it."""
        return [
            region
            for resource in sorted(filter(self.is_counted, self.by_resource))
            for region in self._regions_of(resource)
            if not self._facts.unsized[region.nodes].any()
        ]

    def is_counted(self, resource: str) -> bool:
        """Return False if some of a resource's devices may be unlisted, or on no one node."""
        cluster = self._facts.cluster
        if cluster.unlisted and not cluster.resources.is_offered(resource):
            return False
        if not self._table.is_served(resource):
            return True
        topology = cluster.table(DeviceTable).inventory.topology()
        return bool(topology.on_their_nodes(cluster.nodes.present).all())

    def _regions_of(self, resource: str) -> Iterator[Region]:
        by_nodes: dict[int, list[Guarantee]] = {}
        for each in self.by_resource[resource]:
            by_nodes.setdefault(int.from_bytes(np.packbits(each.nodes).tobytes()), []).append(each)
        joined: list[int] = []
        for bits in by_nodes:
            # Those that are joined already have no node in common.
            whole = bits | sum(other for other in joined if other & bits)
            joined = [*(other for other in joined if not other & bits), whole]
        has = self._table.supply.allocatable(resource)
        for bits in sorted({*by_nodes, *joined}, key=lambda bits: (bits.bit_count(), -bits)):
            inside = [each for own, alike in by_nodes.items() if not own & ~bits for each in alike]
            nodes = np.logical_or.reduce([each.nodes for each in inside])
            yield Region(resource, nodes, inside, int(has[nodes].sum()))
