"""A difference that an update made to the cluster. None is an object that does not exist."""

from typing import NamedTuple

from scheduler.model.budgets import Budget
from scheduler.model.groups import GroupRecord
from scheduler.model.node import Node
from scheduler.model.pod import Pod
from scheduler.model.workloads import Namespace, Workload
from scheduler.plugins.volumes.records import Attachment, Capacity, Claim, StorageObject, Volume


class NodeChange(NamedTuple):
    old: Node | None
    new: Node | None

    @property
    def relabelled(self) -> bool:
        """Also true of a node that came or went."""
        return not (self.old and self.new) or self.old.labels != self.new.labels

    @property
    def retainted(self) -> bool:
        """Also true of a node that came or went."""
        return not (self.old and self.new) or self.old.taints != self.new.taints


class PodChange(NamedTuple):
    """Only placed pods are part of the cluster."""

    old: Pod | None
    new: Pod | None

    @property
    def departed(self) -> Pod | None:
        """The pod, if it is no longer on the node where it was."""
        old, new = self
        return None if old and new and old.node_name == new.node_name else old


class NamespaceChange(NamedTuple):
    old: Namespace | None
    new: Namespace | None


class WorkloadChange(NamedTuple):
    old: Workload | None
    new: Workload | None


class BudgetChange(NamedTuple):
    old: Budget | None
    new: Budget | None


class GroupChange(NamedTuple):
    old: GroupRecord | None
    new: GroupRecord | None


class StorageChange(NamedTuple):
    old: StorageObject | None
    new: StorageObject | None
    #: Whether a volume that is on some node now counts differently against its limits.
    recounted: bool = False

    @property
    def subject(self) -> StorageObject | None:
        return self.new or self.old


Change = (
    NodeChange
    | PodChange
    | NamespaceChange
    | WorkloadChange
    | BudgetChange
    | GroupChange
    | StorageChange
)

_SUBJECTS: dict[type, str] = {
    NodeChange: "Node",
    PodChange: "AssignedPod",
    NamespaceChange: "Namespace",
    WorkloadChange: "Workload",
    BudgetChange: "PodDisruptionBudget",
    GroupChange: "PodGroup",
    Claim: "PersistentVolumeClaim",
    Volume: "PersistentVolume",
    Capacity: "CSIStorageCapacity",
    Attachment: "VolumeAttachment",
}


def event_name(change: Change) -> str:
    """Such as `NodeAdd` or `AssignedPodDelete`, as in kube-scheduler's metrics."""
    verb = "Add" if change.old is None else "Delete" if change.new is None else "Update"
    subject = type(change.subject if isinstance(change, StorageChange) else change)
    return _SUBJECTS.get(subject, subject.__name__) + verb
