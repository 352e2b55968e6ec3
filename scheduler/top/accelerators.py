"""What has become of the accelerators of each model."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from scheduler.model.node import Node
from scheduler.plugins.accelerator_packing.plugin import AcceleratorPacking
from scheduler.plugins.dynamic_resources.pools import Offer
from scheduler.plugins.dynamic_resources.table import DeviceTable
from scheduler.plugins.quota.table import QueueTable
from scheduler.state.cluster import Cluster
from scheduler.state.vectors import Vector
from scheduler.top.models import model_of, model_on

_DOWN = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


@dataclass
class ModelUsage:
    """The accelerators of one model and resource. Each is used, reserved, offline or free."""

    #: Empty if nothing tells it.
    model: str
    resource: str
    used: int = 0
    #: Idle, and kept for a pod that waits.
    reserved: int = 0
    #: Idle, and tainted or on a node that is cordoned or not ready.
    offline: int = 0
    free: int = 0
    #: The part of `free` that the cluster's typical pod cannot use.
    stranded: float = 0.0
    #: Nodes on which every accelerator of this resource is free.
    free_nodes: int = 0

    @property
    def total(self) -> int:
        """All of them."""
        return self.used + self.reserved + self.offline + self.free


class _Lot(NamedTuple):
    """Some accelerators of one model in one place."""

    model: str
    used: int
    tainted: int
    idle: int


def is_offline(node: Node) -> bool:
    """Return whether a node is cordoned or not ready."""
    return node.unschedulable or any(taint.key in _DOWN for taint in node.taints)


def usage_by_model(cluster: Cluster, packing: AcceleratorPacking, kind: str) -> list[ModelUsage]:
    """Return the usage of each model of one kind of accelerator."""
    held: dict[str, Vector] = defaultdict(lambda: np.zeros(cluster.nodes.size))
    for pod in cluster.nominations:
        if (row := cluster.nodes.rows.get(pod.node_name)) is not None:
            for name, amount in packing.requests(pod):
                held[name][row] += amount
    stranded = packing.stranding.by_node(kind, lambda name: packing.free(name) - held[name])

    found: dict[str, ModelUsage] = {}
    for row, lots in _lots_by_node(cluster, kind).items():
        node = None if row is None else cluster.nodes.by_row[row]
        wanted = 0 if row is None else int(held[kind][row])
        idle = sum(lot.idle for lot in lots)
        free = 0 if node and is_offline(node) else max(0, idle - wanted)
        whole = node and free and free == sum(lot.used + lot.tainted + lot.idle for lot in lots)
        for lot in lots:
            usage = found.setdefault(lot.model, ModelUsage(lot.model, kind))
            usage.used += lot.used
            usage.offline += lot.tainted
            if node and is_offline(node):
                usage.offline += lot.idle
                continue
            reserved = min(wanted, lot.idle)
            wanted -= reserved
            usage.reserved += reserved
            usage.free += lot.idle - reserved
            usage.free_nodes += bool(whole)
            if free and row is not None:
                usage.stranded += min(1.0, float(stranded[row]) / free) * (lot.idle - reserved)
    return list(found.values())


def _lots_by_node(cluster: Cluster, kind: str) -> dict[int | None, list[_Lot]]:
    """Return a kind's accelerators by their node's row. Those of no one node are under None."""
    nodes, counted = cluster.nodes, cluster.resources[kind]
    devices: dict[int | None, dict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
    for node_name, model, state in _devices(cluster, kind):
        if not node_name or node_name in nodes.rows:
            model = model or model_on(nodes.get(node_name), kind)
            devices[nodes.rows.get(node_name)][model][state] += 1
    lots = {
        row: [_Lot(model, n["used"], n["tainted"], n["idle"]) for model, n in models.items()]
        for row, models in devices.items()
    }
    # A node that both counts and publishes them goes by the count, as it does for packing.
    for row in np.flatnonzero(counted.allocatable > 0).tolist():
        total, idle = int(counted.allocatable[row]), max(0, int(counted.free[row]))
        lots[row] = [_Lot(model_on(nodes.by_row[row], kind), total - idle, 0, idle)]
    return lots


def _devices(cluster: Cluster, kind: str) -> Iterator[tuple[str, str, str]]:
    """Yield the node, model and state of each whole device. Its partitions count as that one."""
    driver = cluster.table(QueueTable).supply.drivers.get(kind)
    parts = cluster.table(DeviceTable).inventory.topology().parts if driver else ()
    for part in (part for part in parts if part.pool.id[0] == driver):
        wholes: dict[Hashable, list[Offer]] = defaultdict(list)
        for offer in part.offers:
            wholes[offer if offer.parent is None else offer.parent].append(offer)
        for offers in wholes.values():
            model = next(filter(None, (model_of(offer.device) for offer in offers)), "")
            if not all(map(part.usage.is_untouched, offers)):
                yield part.access.name, model, "used"
            else:
                yield (
                    part.access.name,
                    model,
                    "tainted" if all(o.taints for o in offers) else "idle",
                )
