"""The kinds of object that scheduling reads, and where an API server keeps them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

import msgspec

from scheduler.model import coscheduling
from scheduler.model.budgets import Budget, decode_budget
from scheduler.model.groups import GROUP_LABEL, OLD_GROUP_LABEL, GroupRecord
from scheduler.model.jobs import decode_job
from scheduler.model.node import Node, decode_node
from scheduler.model.pod import Pod, decode_pod
from scheduler.model.workloads import Namespace, Workload, decode_namespace, decode_workload
from scheduler.plugins.volumes import records as volumes

ClusterObject = Pod | Node | Namespace | Workload | Budget | GroupRecord | volumes.StorageObject
_Record_co = TypeVar("_Record_co", covariant=True)
# A label selector has no "or".
_OLD_MEMBERS = f"{OLD_GROUP_LABEL},!{GROUP_LABEL}"
_MEMBER_WATCHES = {GROUP_LABEL: "gang-members", _OLD_MEMBERS: "gang-members-by-old-label"}


@dataclass(frozen=True)
class Kind(Generic[_Record_co]):
    name: str
    api_version: str
    plural: str
    #: Turns one object's JSON into its record, or raises ValueError.
    decode: Callable[[bytes | msgspec.Raw], _Record_co]
    field_selector: str = ""
    label_selector: str = ""
    #: Whether Berth does without it where the API server lacks it, or forbids it.
    optional: bool = False

    @property
    def title(self) -> str:
        """What its watch is called in logs and metrics."""
        return _MEMBER_WATCHES.get(self.label_selector, self.plural)

    @property
    def path(self) -> str:
        """The collection across all namespaces."""
        root = "apis" if "/" in self.api_version else "api"
        return f"/{root}/{self.api_version}/{self.plural}"


def _workload(name: str, api_version: str) -> Kind[Workload]:
    return Kind(name, api_version, f"{name.lower()}s", partial(decode_workload, name))


_STORAGE = "storage.k8s.io/v1"

# A finished pod holds nothing, so it leaves the watch as if deleted.
POD = Kind("Pod", "v1", "pods", decode_pod, "status.phase!=Succeeded,status.phase!=Failed")
NODE = Kind("Node", "v1", "nodes", decode_node)
_GROUPS = "PodGroup", coscheduling.API_VERSION, "podgroups"
POD_GROUP = Kind(*_GROUPS, coscheduling.decode_pod_group, optional=True)
#: A running scheduler watches these two in its place, since it also keeps the groups' status.
STORED_GROUP = Kind(*_GROUPS, coscheduling.decode_stored_group, optional=True)
# In every phase, so that a member which finishes is never missing from its group's counts.
MEMBER = Kind("Pod", "v1", "pods", coscheduling.decode_member, label_selector=GROUP_LABEL)
OLD_MEMBER = Kind("Pod", "v1", "pods", coscheduling.decode_member, label_selector=_OLD_MEMBERS)
JOB = Kind("Job", "batch/v1", "jobs", decode_job, optional=True)

KINDS: dict[str, Kind[ClusterObject]] = {
    kind.name: kind
    for kind in (
        NODE,
        POD,
        Kind("Namespace", "v1", "namespaces", decode_namespace),
        _workload("Service", "v1"),
        _workload("ReplicationController", "v1"),
        _workload("ReplicaSet", "apps/v1"),
        _workload("StatefulSet", "apps/v1"),
        Kind("PodDisruptionBudget", "policy/v1", "poddisruptionbudgets", decode_budget),
        POD_GROUP,
        JOB,
        Kind("PersistentVolumeClaim", "v1", "persistentvolumeclaims", volumes.decode_claim),
        Kind("PersistentVolume", "v1", "persistentvolumes", volumes.decode_volume),
        Kind("StorageClass", _STORAGE, "storageclasses", volumes.decode_storage_class),
        Kind("CSINode", _STORAGE, "csinodes", volumes.decode_csi_node),
        Kind("CSIDriver", _STORAGE, "csidrivers", volumes.decode_csi_driver),
        Kind("CSIStorageCapacity", _STORAGE, "csistoragecapacities", volumes.decode_capacity),
        Kind("VolumeAttachment", _STORAGE, "volumeattachments", volumes.decode_attachment),
    )
}
