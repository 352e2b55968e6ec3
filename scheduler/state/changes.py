"""A difference that an update made to the cluster. None is an object that does not exist."""

from typing import NamedTuple, Protocol

from scheduler.model.budgets import Budget
from scheduler.model.groups import GroupRecord
from scheduler.model.kind import CustomObject
from scheduler.model.node import Node
from scheduler.model.pod import Pod
from scheduler.model.record import ClusterObject
from scheduler.model.workloads import Namespace, Workload


class Change(Protocol):
    """What one update did to one object."""

    @property
    def old(self) -> ClusterObject | None:
        """The record before, or None for an object that was added."""

    @property
    def new(self) -> ClusterObject | None:
        """The record after, or None for an object that was deleted."""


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


class CustomObjectChange(NamedTuple):
    """A change to an object of a kind that a third-party plugin watches."""

    old: CustomObject | None
    new: CustomObject | None

    @property
    def kind(self) -> str:
        return next(each.kind.name for each in self if each)


_KINDS: dict[type, str] = {
    PodChange: "AssignedPod",
    BudgetChange: "PodDisruptionBudget",
    GroupChange: "PodGroup",
}


def event_name(change: Change) -> str:
    """Return a name such as `NodeAdd` or `AssignedPodDelete`, as in kube-scheduler's metrics."""
    verb = "Add" if change.old is None else "Delete" if change.new is None else "Update"
    kind = getattr(change, "kind", None) or _KINDS.get(type(change))
    return f"{kind or type(change).__name__.removesuffix('Change')}{verb}"
