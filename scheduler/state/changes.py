"""What an update did to the cluster: an object's old and new record, None where it is absent."""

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
    """A node was added, changed or deleted."""

    old: Node | None
    new: Node | None

    @property
    def relabelled(self) -> bool:
        """Whether its labels changed, or it was added or deleted."""
        return not (self.old and self.new) or self.old.labels != self.new.labels

    @property
    def retainted(self) -> bool:
        """Whether its taints changed, or it was added or deleted."""
        return not (self.old and self.new) or self.old.taints != self.new.taints


class PodChange(NamedTuple):
    """A pod was placed on a node, changed there or left it. Nominated pods count too."""

    old: Pod | None
    new: Pod | None

    @property
    def departed(self) -> Pod | None:
        """The pod, if it is no longer on the node where it was."""
        old, new = self
        return None if old and new and old.node_name == new.node_name else old


class NamespaceChange(NamedTuple):
    """A namespace was added, changed or deleted."""

    old: Namespace | None
    new: Namespace | None


class WorkloadChange(NamedTuple):
    """A Service or a controller was added, changed or deleted."""

    old: Workload | None
    new: Workload | None


class BudgetChange(NamedTuple):
    """A PodDisruptionBudget was added, changed or deleted."""

    old: Budget | None
    new: Budget | None


class GroupChange(NamedTuple):
    """A PodGroup, a Job or a gang's finished member was added, changed or deleted."""

    old: GroupRecord | None
    new: GroupRecord | None


class CustomObjectChange(NamedTuple):
    """A change to an object of a kind that a third-party plugin watches."""

    old: CustomObject | None
    new: CustomObject | None

    @property
    def kind(self) -> str:
        """The name of the object's kind."""
        return next(each.kind.name for each in self if each)


#: The kinds that kube-scheduler's events call otherwise than these classes do.
_KINDS = {"Pod": "AssignedPod", "Budget": "PodDisruptionBudget", "Group": "PodGroup"}


def event_name(change: Change) -> str:
    """Return a name such as `NodeAdd` or `AssignedPodDelete`, as in kube-scheduler's metrics."""
    verb = "Add" if change.old is None else "Delete" if change.new is None else "Update"
    name = type(change).__name__.removesuffix("Change")
    return f"{getattr(change, 'kind', None) or _KINDS.get(name, name)}{verb}"
