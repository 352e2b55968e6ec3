"""The plugins that a profile can name."""

from scheduler.framework.plugin import Plugin
from scheduler.plugins.accelerator_packing.plugin import AcceleratorPacking
from scheduler.plugins.balanced_allocation import NodeResourcesBalancedAllocation
from scheduler.plugins.image_locality import ImageLocality
from scheduler.plugins.inter_pod_affinity import InterPodAffinity
from scheduler.plugins.kubelet_rejections.plugin import KubeletRejections
from scheduler.plugins.node_affinity import NodeAffinity
from scheduler.plugins.node_name import NodeName
from scheduler.plugins.node_ports import NodePorts
from scheduler.plugins.node_resources_fit import NodeResourcesFit
from scheduler.plugins.node_unschedulable import NodeUnschedulable
from scheduler.plugins.pod_topology_spread import PodTopologySpread
from scheduler.plugins.taint_toleration import TaintToleration
from scheduler.plugins.volumes.binding import VolumeBinding
from scheduler.plugins.volumes.limits import NodeVolumeLimits
from scheduler.plugins.volumes.restrictions import VolumeRestrictions
from scheduler.plugins.volumes.storage_capacity import StorageCapacity
from scheduler.plugins.volumes.zone import VolumeZone

_ALL: tuple[type[Plugin], ...] = (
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
    NodeResourcesBalancedAllocation,
    ImageLocality,
    KubeletRejections,
    StorageCapacity,
    AcceleratorPacking,
)
PLUGINS = {plugin.name: plugin for plugin in _ALL}
