"""The devices that are held for nominated pods.

What a nominee holds follows from its claims and its node as that is now, so a device that comes
free there is held at once, and a trial has nothing to undo.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import partial

from scheduler.model.errors import PluginError
from scheduler.model.pod import Pod
from scheduler.plugins.dynamic_resources.allocator import Allocator, Overlay, overlay_of
from scheduler.plugins.dynamic_resources.claims import Result
from scheduler.plugins.dynamic_resources.inventory import Inventory, Topology
from scheduler.plugins.dynamic_resources.matching import Checkpoint
from scheduler.plugins.dynamic_resources.pools import PoolPart, Usage
from scheduler.state.cluster import Cluster
from scheduler.state.lru import Lru

# More than the members of the largest gang.
_KEPT_NODES = 16_384


class NomineeHolds:
    """Works out the holds. `allocator_for` gives that of a pod's open claims on a row, if any."""

    def __init__(
        self,
        cluster: Cluster,
        inventory: Inventory,
        allocator_for: Callable[[Pod, int], Allocator | None],
    ) -> None:
        self._cluster, self._inventory, self._allocator_for = cluster, inventory, allocator_for
        self._topology: Topology | None = None
        self._known: Lru[Hashable, tuple[list[Result], Overlay]] = Lru(_KEPT_NODES)

    def against(self, pod: Pod, checkpoint: Checkpoint) -> Overlay:
        """Return the usage of the parts where devices are held against this pod.

        The holds that `checkpoint` leaves no time for are left out, and worked out next time.
        """
        by_row: dict[int, list[Allocator]] = {}
        standing = self._cluster.standing(pod)
        for nominee, its_own, *_ in self._cluster.nominations.by_uid.values():
            spec = nominee.spec
            wants = spec.resource_claims or spec.extended_requests
            if wants and its_own.holds_against(standing) and nominee.uid != pod.uid:
                row = self._cluster.nodes.rows.get(nominee.node_name)
                with suppress(PluginError):  # It could not be placed, so nothing is held for it.
                    if row is not None and (allocator := self._allocator_for(nominee, row)):
                        by_row.setdefault(row, []).append(allocator)
        return self._overlay(by_row, checkpoint) if by_row else {}

    def _overlay(self, by_row: dict[int, list[Allocator]], checkpoint: Checkpoint) -> Overlay:
        inventory = self._inventory
        if (topology := inventory.topology()) is not self._topology:
            self._topology = topology
            self._known.clear()
        overlay: dict[PoolPart, Usage] = {}
        touched: Counter[PoolPart] = Counter()
        results: list[Result] = []
        for row, allocators in by_row.items():
            key = row, *allocators, *(part.usage.key for part in topology.parts_on(row))
            work_out = partial(self._on_node, topology, row, allocators, checkpoint)
            with suppress(PluginError):
                held, own = self._known.get(key, work_out)
                overlay |= own
                touched.update(own.keys())
                results += held
        if len(touched) < touched.total():  # Nominees on several nodes draw on one pool.
            return overlay_of(results, inventory.offer, inventory.holders)
        return overlay

    def _on_node(
        self, topology: Topology, row: int, allocators: Sequence[Allocator], checkpoint: Checkpoint
    ) -> tuple[list[Result], Overlay]:
        held: list[Result] = []
        overlay: Overlay = {}
        for allocator in allocators:
            checkpoint()
            held += allocator.holds(allocator.node(topology, row, overlay, checkpoint))
            overlay = overlay_of(held, self._inventory.offer, self._inventory.holders)
        return held, overlay
