"""In-tree cloud disks, which CSI drivers now serve and kube-scheduler judges as CSI volumes."""

from typing import NamedTuple

from scheduler.model import wire
from scheduler.model.node import ZONE
from scheduler.model.record import HashedRecord, Labels
from scheduler.model.selectors import Requirement, Selector, Topology

REGION = "topology.kubernetes.io/region"
BETA_ZONE = "failure-domain.beta.kubernetes.io/zone"
BETA_REGION = "failure-domain.beta.kubernetes.io/region"
#: Between the zones in the label of a volume that is in several.
ZONE_SEPARATOR = "__"


class Attachable(HashedRecord, frozen=True):
    """A volume as a CSI driver knows it. It counts against the driver's limit on a node."""

    driver: str
    handle: str


class InTreePlugin(NamedTuple):
    """An in-tree volume plugin, and the CSI driver that replaces it."""

    name: str
    driver: str
    #: The node label in which the driver looks for the zone, if it has its own.
    zone_label: str = ""


_EBS = InTreePlugin("kubernetes.io/aws-ebs", "ebs.csi.aws.com", "topology.ebs.csi.aws.com/zone")
_GCE = InTreePlugin("kubernetes.io/gce-pd", "pd.csi.storage.gke.io", "topology.gke.io/zone")
_CINDER = InTreePlugin(
    "kubernetes.io/cinder", "cinder.csi.openstack.org", "topology.cinder.csi.openstack.org/zone"
)
_AZURE = InTreePlugin("kubernetes.io/azure-disk", "disk.csi.azure.com")
_PORTWORX = InTreePlugin("kubernetes.io/portworx-volume", "pxd.portworx.com")

#: By in-tree provisioner. kube-scheduler leaves Azure File and vSphere untranslated.
DRIVERS = {plugin.name: plugin.driver for plugin in (_EBS, _GCE, _CINDER, _AZURE, _PORTWORX)}


def translate(source: wire.CloudDisks, labels: Labels) -> tuple[InTreePlugin, Attachable] | None:
    """Return an in-tree disk's plugin and its CSI form, or None for any other source."""
    if ebs := source.aws_elastic_block_store:
        plugin, handle = _EBS, ebs.volume_id
        if handle.startswith("aws://"):
            handle = handle.rstrip("/").rpartition("/")[2]
    elif gce := source.gce_persistent_disk:
        plugin, handle = _GCE, f"projects/UNSPECIFIED/{_gce_location(labels)}/disks/{gce.pd_name}"
    elif source.cinder:
        plugin, handle = _CINDER, source.cinder.volume_id
    elif source.azure_disk:
        plugin, handle = _AZURE, source.azure_disk.disk_uri
    elif source.portworx_volume:
        plugin, handle = _PORTWORX, source.portworx_volume.volume_id
    else:
        return None
    return plugin, Attachable(plugin.driver, handle)


def _gce_location(labels: Labels) -> str:
    zone, *others = (labels.get(BETA_ZONE) or labels.get(ZONE, "")).split(ZONE_SEPARATOR)
    return f"regions/{zone.rpartition('-')[0]}" if others else f"zones/{zone or 'UNSPECIFIED'}"


def translate_topology(topology: Topology, labels: Labels, plugin: InTreePlugin) -> Topology:
    """Return where an in-tree disk can be reached, with its zone under the driver's label."""
    if not plugin.zone_label:
        return topology
    keys = {requirement.key for term in topology for requirement in term.requirements}
    old = next((key for known in (keys, labels) for key in (ZONE, BETA_ZONE) if key in known), ZONE)
    renamed = {BETA_REGION: REGION} if old == BETA_ZONE else {}
    added = set()
    if any(r.key == old and r.values for term in topology for r in term.requirements):
        renamed[old] = plugin.zone_label
    elif zones := frozenset(labels.get(old, "").split(ZONE_SEPARATOR)) - {""}:
        added.add(Requirement(plugin.zone_label, "In", zones))

    def rename(requirement: Requirement) -> Requirement:
        key = renamed.get(requirement.key, requirement.key)
        return Requirement(key, requirement.operator, requirement.values)

    return tuple(Selector(frozenset(map(rename, term.requirements)) | added) for term in topology)
