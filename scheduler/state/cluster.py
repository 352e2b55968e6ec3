"""Everything that the plugins read, and the only way to change it."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
from msgspec.structs import replace

from scheduler.model.budgets import Budget
from scheduler.model.groups import FinishedMember, Job, PodGroup
from scheduler.model.kinds import ClusterObject
from scheduler.model.mounts import NO_MOUNTS
from scheduler.model.node import Node
from scheduler.model.pod import Pod
from scheduler.model.workloads import Namespace, Workload
from scheduler.plugins.accelerator_packing.demand import DemandTable
from scheduler.plugins.kubelet_rejections.table import RejectionTable
from scheduler.plugins.volumes.offers import NO_VOLUME
from scheduler.plugins.volumes.records import Attachment, CSINode
from scheduler.plugins.volumes.table import VolumeTable
from scheduler.state.budgets import BudgetTable
from scheduler.state.changes import (
    BudgetChange,
    Change,
    GroupChange,
    NamespaceChange,
    NodeChange,
    PodChange,
    StorageChange,
    WorkloadChange,
)
from scheduler.state.groups import GroupTable
from scheduler.state.images import ImageTable
from scheduler.state.nodes import NodeTable
from scheduler.state.nominations import NominationTable
from scheduler.state.numbering import Numbering
from scheduler.state.pods import PodTable
from scheduler.state.resources import ResourceTable
from scheduler.state.workloads import NamespaceTable, WorkloadTable


class Cluster:
    def __init__(self, clock: Callable[[], float] = lambda: 0.0) -> None:
        self.clock = clock
        self.nodes = NodeTable()
        self.resources = ResourceTable()
        self.images = ImageTable()
        self.pods = PodTable(self.resources.is_offered)
        self.demand = DemandTable()
        self.nominations = NominationTable()
        self.budgets = BudgetTable(self.pods)
        self.groups = GroupTable(self.pods)
        self.volumes = VolumeTable(self.nodes, self.pods)
        self.rejections = RejectionTable()
        self.namespaces = NamespaceTable(self.pods.namespaces)
        self.workloads = WorkloadTable()
        # A node and each of its pods hold the row, since watches are not ordered with each
        # other: a pod may arrive before its node, and outlive it.
        self._rows: Numbering[str] = Numbering()

    def update(self, record: ClusterObject) -> Change | None:
        """Add or replace an object. Return None if that changes nothing for scheduling."""
        return self._set(record, exists=True)

    def delete(self, record: ClusterObject) -> Change | None:
        return self._set(record, exists=False)

    def expect(self, pod: Pod) -> None:
        """The pod waits for a node, so packing keeps room for its shape. It may be placed too."""
        self.demand.set_expected(pod.uid, pod)

    def stop_expecting(self, uid: str) -> None:
        self.demand.set_expected(uid, None)

    def nominate(self, pod: Pod, node_name: str) -> PodChange | None:
        """An empty name clears the nomination. To other pods it is like a pod coming or going."""
        old = self.nominations.get(pod.uid)
        new = replace(pod, node_name=node_name) if node_name else None
        if old is new or (old and new and old.weighs_the_same_as(new)):
            return None
        if old:
            row = self._rows.numbers[old.node_name]
            self.nominations.remove(old, row)
            self._rows.release(row)
        if new:
            self.nominations.add(new, self._hold_row(node_name))
        return PodChange(old, new)

    def keep_volumes(self, uid: str) -> None:
        """Keep for a nominated pod the free volumes that it would get on its node as things are."""
        pod = self.nominations.in_full.get(uid)
        if pod is None or not pod.spec.mounts.claims:
            return
        row, kept = self._rows.numbers[pod.node_name], self.nominations.volumes_kept_from(pod)
        slots = [int(dealt[row]) for dealt in self.volumes.deal(pod, kept).values()]
        names = tuple(self.volumes.free.at(slot).name for slot in slots if slot != NO_VOLUME)
        if names:
            self.nominations.volumes[uid] = names
        else:
            self.nominations.volumes.pop(uid, None)

    def orphans(self, but_for: Iterable[str]) -> Iterator[Pod]:
        """The pods whose node does not exist, leaving out those of the named schedulers."""
        columns = self.pods.columns
        orphaned = (columns.priority < np.inf) & ~self.nodes.present[columns.rows]
        orphaned &= ~np.isin(columns.scheduler, [hash(name) for name in but_for])
        return (self.pods.at(int(slot)) for slot in np.flatnonzero(orphaned))

    def _set(self, record: ClusterObject, *, exists: bool) -> Change | None:
        change: Change
        match record:
            case Pod():
                return self._set_pod(record.uid, record if exists else None)
            case Node():
                return self._set_node(record.name, record if exists else None)
            case Namespace():
                namespace = record if exists else None
                change = NamespaceChange(self.namespaces.set(record.key, namespace), namespace)
            case Workload():
                workload = replace(record, coming=None) if exists else None
                change = WorkloadChange(self.workloads.set(record.key, workload), workload)
            case Budget():
                budget = record if exists else None
                change = BudgetChange(self.budgets.set(record.key, budget), budget)
            case PodGroup() | FinishedMember() | Job():
                before = self.groups.set(record, exists=exists)
                change = GroupChange(before, record if exists else None)
            case CSINode() | Attachment():
                change = self._set_node_storage(record, exists=exists)
            case _:
                change = self.volumes.set(record, exists=exists)
        return None if change.old == change.new else change

    def _set_node(self, name: str, new: Node | None) -> NodeChange | None:
        old = self.nodes.get(name)
        if old == new:
            return None
        row = self._rows.numbers[name] if old else self._hold_row(name)
        self.images.set(row, old.images if old else {}, new.images if new else {})
        if old and new and replace(old, images=new.images) == new:
            self.nodes.refresh(row, new)
            return None  # Images only sway a score, so they can help no pod that waits.
        self.nodes.set(row, new)
        self.resources.set_allocatable(row, new.allocatable if new else ())
        if not (old and new) or old.labels != new.labels:
            self.volumes.relabel(row, new)
        if not new:
            self.rejections.clear(row)
            self._rows.release(row)
        return NodeChange(old, new)

    def _set_pod(self, uid: str, new: Pod | None) -> PodChange | None:
        old = self.pods.get(uid)
        if old and new and old.weighs_the_same_as(new):
            self.pods.refresh(new)
            return None
        if old:
            row = self._rows.numbers[old.node_name]
            slot = self.pods.remove(uid, row)
            self.budgets.remove_pod(slot)
            if old.spec.group:
                self.groups.remove_pod(old.spec.group.key, slot)
            if old.spec.mounts is not NO_MOUNTS:
                self.volumes.count_pod(old, slot, row, -1)
            self.resources.count(row, old.spec.requests, -1)
            self._rows.release(row)
        if new:
            row = self._hold_row(new.node_name)
            slot = self.pods.add(new, row)
            self.budgets.add_pod(new, slot)
            if new.spec.group:
                self.groups.add_pod(new.spec.group.key, slot)
            if new.spec.mounts is not NO_MOUNTS:
                self.volumes.count_pod(new, slot, row, +1)
            self.resources.count(row, new.spec.requests, +1)
        self.demand.set_placed(uid, new)
        return PodChange(old, new) if old or new else None

    def _set_node_storage(self, record: CSINode | Attachment, *, exists: bool) -> StorageChange:
        """These hold their node's row, as pods do."""
        old = self.volumes.on_nodes.get((type(record), record.key))
        if old:
            row = self._rows.numbers[old.node_name]
            self.volumes.count_on_node(old, row, -1)
            self._rows.release(row)
        if exists:
            self.volumes.count_on_node(record, self._hold_row(record.node_name), +1)
        return StorageChange(old, record if exists else None)

    def _hold_row(self, node_name: str) -> int:
        row = self._rows.acquire(node_name)
        if row == self.nodes.size:
            # Every decision pays for the spare rows, so grow in small steps.
            size = row + max(8, row // 16)
            tables = self.nodes, self.resources, self.images, self.pods
            for table in (*tables, self.nominations, self.rejections, self.volumes):
                table.grow(size)
        return row
