"""The built-in plugins."""

from scheduler.framework.configuration import kinds_for
from scheduler.framework.gang_args import GangArgs
from scheduler.framework.plugin import Plugin
from scheduler.model.kind import Kind
from scheduler.model.record import ClusterObject
from scheduler.plugins.accelerator_packing.plugin import AcceleratorPacking
from scheduler.plugins.balanced_allocation import NodeResourcesBalancedAllocation
from scheduler.plugins.default_preemption import DefaultPreemption
from scheduler.plugins.dynamic_resources.plugin import DynamicResources
from scheduler.plugins.gang_mark import GangMark
from scheduler.plugins.gang_topology import GangTopology
from scheduler.plugins.image_locality import ImageLocality
from scheduler.plugins.inter_pod_affinity import InterPodAffinity
from scheduler.plugins.kubelet_rejections.plugin import KubeletRejections
from scheduler.plugins.node_affinity import NodeAffinity
from scheduler.plugins.node_declared_features import NodeDeclaredFeatures
from scheduler.plugins.node_name import NodeName
from scheduler.plugins.node_ports import NodePorts
from scheduler.plugins.node_resources_fit import NodeResourcesFit
from scheduler.plugins.node_unschedulable import NodeUnschedulable
from scheduler.plugins.pod_topology_spread import PodTopologySpread
from scheduler.plugins.queueing import PrioritySort, SchedulingGates
from scheduler.plugins.quota.plugin import QueueQuota
from scheduler.plugins.taint_toleration import TaintToleration
from scheduler.plugins.unevaluated import UnevaluatedFields
from scheduler.plugins.volumes.binding import VolumeBinding
from scheduler.plugins.volumes.limits import NodeVolumeLimits
from scheduler.plugins.volumes.restrictions import VolumeRestrictions
from scheduler.plugins.volumes.storage_capacity import StorageCapacity
from scheduler.plugins.volumes.zone import VolumeZone


class GangScheduling(Plugin):
    """The name under which a profile's args configure the engine's placing of gangs.

    kube-scheduler has a plugin of this name for its own gangs, so disabling it changes nothing.
    """

    Args = GangArgs
    points = ("permit",)
    upstream = False


class DefaultBinder(Plugin):
    """The name by which a profile knows the sending of Bindings."""

    points = ("bind",)
    essential = True


#: In the order in which they run by default.
BUILT_IN: tuple[type[Plugin], ...] = (
    UnevaluatedFields,
    GangMark,
    GangTopology,
    SchedulingGates,
    PrioritySort,
    NodeUnschedulable,
    NodeName,
    TaintToleration,
    NodeAffinity,
    NodePorts,
    NodeResourcesFit,
    VolumeRestrictions,
    NodeVolumeLimits,
    VolumeBinding,
    VolumeZone,
    PodTopologySpread,
    InterPodAffinity,
    DynamicResources,
    DefaultPreemption,
    NodeResourcesBalancedAllocation,
    ImageLocality,
    NodeDeclaredFeatures,
    KubeletRejections,
    StorageCapacity,
    AcceleratorPacking,
    QueueQuota,
    GangScheduling,
    DefaultBinder,
)

#: Those that a profile can name.
PLUGINS = {plugin.name: plugin for plugin in BUILT_IN if plugin.points}
#: By `Kind.key`, the kinds that the engine and these plugins read.
KINDS: dict[str, Kind[ClusterObject]] = {kind.key: kind for kind in kinds_for(BUILT_IN)}


def kind_key(api_version: str, name: str) -> str:
    """Return the `Kind.key` for an object's `apiVersion` and `kind`, if Berth reads that kind."""
    qualified = f"{name}.{api_version.rpartition('/')[0]}"
    return qualified if qualified in KINDS else name
