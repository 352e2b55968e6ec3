"""The guarantees of all Queues side by side, on the nodes that their quotas select.

Two Queues' pools may overlap in any way. Guarantees cannot all be met if those that lie wholly
within some set of nodes exceed what the set has. The sets that are tried are each pool, and each
group of pools that overlap: that is exact where pools are equal, nested or apart, and never wrong.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from scheduler.diagnosis.devices.supply import offered
from scheduler.model.resources import PODS
from scheduler.plugins.dynamic_resources.table import DeviceTable
from scheduler.plugins.quota.table import QueueTable
from scheduler.state.cluster import Cluster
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

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._table = cluster, cluster.table(QueueTable)
        # A node that has no status may be of any size.
        self._unsized = cluster.nodes.present & ~(offered(cluster, PODS) > 0)
        self.by_resource: dict[str, list[Guarantee]] = {}
        for team in self._table.teams.values():
            for pool in team.pools.possible:
                for name, amount in team.guarantees[pool].items():
                    has = (self._table.supply.allocatable(name) > 0) | self._unsized
                    if amount and (nodes := team.pools.nodes_in([pool]) & has).any():
                        guarantee = Guarantee(team.name, amount, nodes)
                        self.by_resource.setdefault(name, []).append(guarantee)

    def others_on(self, node_name: str, resource: str, queue: str) -> list[str]:
        """Return the Queues, other than this one, that are guaranteed a resource on a node."""
        row = self._cluster.nodes.rows.get(node_name)
        found = self.by_resource.get(resource, ()) if row is not None else ()
        return [each.queue for each in found if each.queue != queue and each.nodes[row]]

    @cached_property
    def regions(self) -> list[Region]:
        """The sets of nodes to try, each before any that contains it."""
        return [
            region
            for resource in sorted(filter(self.is_counted, self.by_resource))
            for region in self._regions_of(resource)
            if not self._unsized[region.nodes].any()
        ]

    def overcommitted(self) -> Iterator[Region]:
        """Yield the sets of nodes that lack more than the smaller sets within them explain."""
        told: list[Region] = []
        for region in self.regions:
            inner = [each for each in told if _is_within(each, region)]
            outermost = (
                r for r in inner if not any(r is not o and _is_within(r, o) for o in inner)
            )
            if region.promised - region.capacity > sum(r.promised - r.capacity for r in outermost):
                told.append(region)
                # One guarantee that is too large is among its Queue's own problems.
                if len(region.guarantees) > 1:
                    yield region

    def is_counted(self, resource: str) -> bool:
        """Return False if some of a resource's devices may be unlisted, or on no one node."""
        cluster = self._cluster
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


def _is_within(inner: Region, outer: Region) -> bool:
    return inner.resource == outer.resource and not (inner.nodes & ~outer.nodes).any()
