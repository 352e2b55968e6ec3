"""What each node has for a pod when it is empty, whether it counts that or publishes devices."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from scheduler.framework.filter import PLENTY
from scheduler.framework.runner import Framework
from scheduler.model.errors import PluginError
from scheduler.model.pod import Pod
from scheduler.plugins.dynamic_resources.inventory import Keys
from scheduler.plugins.dynamic_resources.kinds import SLICES
from scheduler.plugins.dynamic_resources.matching import Criteria, Failure, Mismatch, Verdict
from scheduler.plugins.dynamic_resources.plugin import DynamicResources
from scheduler.plugins.dynamic_resources.table import DeviceTable
from scheduler.state.cluster import Cluster
from scheduler.state.vectors import Mask, Vector


def unhurried() -> None:
    """Do nothing. It is the `Checkpoint` of work that is bounded in another way."""


def digests(table: DeviceTable, criteria: Criteria) -> Keys:
    """Return for each part of a pool a number that is equal where the verdicts are."""
    return table.matcher.digests(criteria, table.inventory.topology(), unhurried)


def matching_devices(table: DeviceTable, criteria: Criteria) -> Vector:
    """Return how many devices each node reaches that match, whether tainted or in use or not."""
    topology = table.inventory.topology()
    _, firsts, places = np.unique(digests(table, criteria), return_index=True, return_inverse=True)
    parts = (topology.parts[position] for position in firsts.tolist())
    counts = [_matches(table.matcher.verdicts(criteria, p, topology, unhurried)) for p in parts]
    return topology.sum_by_node(np.array(counts, np.int64)[places]).astype(np.float64)


def _matches(verdicts: Sequence[Verdict]) -> int:
    others = sum(isinstance(each, Failure | Mismatch) for each in verdicts)
    return len(verdicts) - others + sum(each is Mismatch.TAINT for each in verdicts)


def served_on(cluster: Cluster, resource: str) -> Mask:
    """Return a mask of the nodes on which a DeviceClass serves a resource."""
    is_served = resource in cluster.table(DeviceTable).serving
    return (cluster.resources[resource].allocatable <= 0) & is_served


def offered(cluster: Cluster, resource: str) -> Vector:
    """Return at most how much of a resource each node has, with the devices that serve it."""
    table, counted = cluster.table(DeviceTable), cluster.resources[resource].allocatable
    if (name := table.serving.get(resource)) is None:
        return counted
    if SLICES in cluster.unlisted:
        return np.where(counted > 0, counted, PLENTY)
    devices = matching_devices(table, Criteria(table.classes[name].selectors))
    return np.where(counted > 0, counted, devices)


def resource_names(cluster: Cluster) -> set[str]:
    """Return the names of the resources that some node counts, or that some DeviceClass serves."""
    return {*cluster.resources.names, *cluster.table(DeviceTable).serving}


def most_by_devices(framework: Framework, pod: Pod) -> Vector:
    """Return for at most how many such pods each empty node has devices. In doubt, for plenty."""
    if DynamicResources.name in framework.profile.filters:
        with suppress(PluginError):
            most = framework.plugin(DynamicResources).capacity(pod, emptied=True)
            if most is not None:
                return most
    return np.full(framework.cluster.nodes.size, PLENTY)
