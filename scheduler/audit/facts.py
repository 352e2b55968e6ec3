"""Where each workload could run in the long term, as the engine's filters and columns tell it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from scheduler.audit.conventions import NODE_GROUP_LABELS, dedicates, is_gpu
from scheduler.audit.wording import some
from scheduler.audit.workloads import WorkloadInfo
from scheduler.diagnosis.devices.errors import open_claims
from scheduler.diagnosis.devices.supply import (
    matching_devices,
    most_by_devices,
    offered,
)
from scheduler.diagnosis.holds import active_schedulers, intended_scheduler
from scheduler.framework.filter import PLENTY
from scheduler.model.pod import Pod
from scheduler.model.resources import PODS, is_extended
from scheduler.model.taints import Taints, Tolerations, marks_a_condition
from scheduler.model.wire import Taint, Toleration
from scheduler.model.words import counted
from scheduler.plugins.dynamic_resources.claims import Request
from scheduler.plugins.dynamic_resources.matching import Criteria
from scheduler.plugins.dynamic_resources.table import DeviceTable
from scheduler.plugins.node_affinity import NodeAffinity
from scheduler.plugins.node_name import NodeName
from scheduler.plugins.node_resources_fit import NodeResourcesFit
from scheduler.plugins.volumes.table import VolumeTable
from scheduler.snapshot.installed import DEFAULT_SCHEDULER, OPT_OUT, ROUTE_TO
from scheduler.snapshot.view import ClusterView
from scheduler.state.trial import Trial
from scheduler.state.vectors import Indexes, Mask, Vector

# Arbitrary. An autoscaler gives up on a new node after as long, by default.
_SCALE_UP_SECONDS = 15 * 60


class NodeFit(NamedTuple):
    """The nodes that a workload could run on, leaving aside cordons, readiness and other pods."""

    #: The nodes that its selector and required node affinity allow.
    selected: Mask
    #: Those of them that are large enough when empty, and have the labels that it spreads over.
    suitable: Mask
    #: Those of them whose taints it tolerates.
    eligible: Mask
    #: Its own, and one for each condition of a node.
    tolerations: Tolerations


class ClusterFacts:
    """What the checks ask about a cluster's nodes and workloads, mostly as masks of nodes."""

    def __init__(
        self,
        view: ClusterView,
        workloads: Sequence[WorkloadInfo],
        now: float,
        *,
        whole_cluster: bool,
    ) -> None:
        self.view = view
        #: Whether a class that the snapshot lacks is one that the cluster lacks.
        self.whole_cluster = whole_cluster
        self.cluster = view.cluster
        self.nodes = view.cluster.nodes
        #: All that are known, whether audited or not.
        self.workloads = workloads
        self.now = now
        rows: defaultdict[Taint, list[int]] = defaultdict(list)
        self._taint_sets: dict[int, Taints] = {}
        for row, node in self.nodes.by_row.items():
            self._taint_sets[int(self.nodes.taints.domains[row])] = node.taints
            for taint in node.taints:
                rows[taint].append(row)
        self.taint_rows: dict[Taint, Indexes] = {t: np.array(r, np.intp) for t, r in rows.items()}
        conditions = sorted({taint.key for taint in rows if marks_a_condition(taint)})
        self._condition_tolerations = tuple(Toleration(key, "Exists") for key in conditions)
        #: The nodes that take new pods now.
        self.in_service = self.nodes.present & ~self.nodes.cordoned
        self.in_service &= ~self.tainted_with(marks_a_condition)
        self.dedicated = self.tainted_with(dedicates)
        self._fits: dict[WorkloadInfo, NodeFit] = {}
        #: Returns at most how much of a resource each node has.
        self.offered = cache(partial(offered, self.cluster))

    def has_waited(self, pods: Iterable[Pod]) -> bool:
        """Return whether a pod has waited for longer than new nodes or other pods take to come."""
        return any(self.now - pod.created > _SCALE_UP_SECONDS for pod in pods)

    @cached_property
    def unsized(self) -> Mask:
        """The nodes that have no status, and so may be of any size."""
        return self.nodes.present & ~self.offering(PODS)

    def tainted_with(self, wanted: Callable[[Taint], bool]) -> Mask:
        """Return a mask of the nodes that have a taint for which `wanted` is true."""
        return self.with_taints(filter(wanted, self.taint_rows))

    def with_taints(self, taints: Iterable[Taint]) -> Mask:
        """Return a mask of the nodes that have any of these taints."""
        mask = np.zeros(self.nodes.size, np.bool_)
        for taint in taints:
            mask[self.taint_rows[taint]] = True
        return mask

    def taints_on(self, nodes: Mask) -> Taints:
        """Return the taints of these nodes, each once."""
        sets = np.flatnonzero(self.nodes.taints.totals(nodes)).tolist()
        return tuple(dict.fromkeys(taint for each in sets for taint in self._taint_sets[each]))

    def count_values(self, key: str, nodes: Mask) -> int:
        """Return how many values a label has on these nodes."""
        column = self.nodes.label(key)
        return int(np.count_nonzero(column.totals(nodes & column.filled)))

    def values_of(self, key: str) -> set[str]:
        """Return the values that a label has on any node."""
        column = self.nodes.label(key)
        _, firsts = np.unique(column.domains, return_index=True)
        return {self.nodes.by_row[row].labels[key] for row in firsts.tolist() if column.filled[row]}

    @cached_property
    def label_keys(self) -> list[str]:
        """The keys of all the nodes' labels, sorted."""
        return sorted({key for node in self.nodes.by_row.values() for key in node.labels})

    def intended_scheduler(self, name: str) -> str | None:
        """Return the scheduler whose name this one is a misspelling of, if it is."""
        return intended_scheduler(name, self.view, self._schedulers)

    @cached_property
    def _schedulers(self) -> set[str]:
        return active_schedulers(self.view)

    def as_routed(self, pod: Pod, workload: WorkloadInfo) -> Pod:
        """Return a workload's pod with the scheduler that Berth's webhook would give it."""
        if not (workload.predicted and pod.spec.scheduler_name == DEFAULT_SCHEDULER):
            return pod
        profile = self.cluster.namespaces.labels(pod.namespace).get(ROUTE_TO)
        if not profile or pod.labels.get(OPT_OUT) == "false" or pod.spec.unsupported:
            return pod
        return replace(pod, spec=replace(pod.spec, scheduler_name=profile))

    def name_of(self, row: int) -> str:
        """Return the name of the node in a row."""
        return self.nodes.by_row[int(row)].name

    def spell_nodes(self, nodes: Mask, noun: str = "node") -> str:
        """Return the nodes in words, as `node a` or `5 nodes (a, b, ...)`."""
        rows = np.flatnonzero(nodes)
        names = [self.name_of(row) for row in rows[:3]]
        if len(rows) == 1:
            return f"{noun} {names[0]}"
        shown = some(names) if len(rows) <= 3 else f"{names[0]}, {names[1]}, ..."
        return f"{counted(len(rows), noun)} ({shown})"

    def rows_of(self, pods: Iterable[Pod]) -> Indexes:
        """Return the row of each pod's node. Pods whose node is gone are left out."""
        rows = self.nodes.rows
        return np.array([rows[p.node_name] for p in pods if p.node_name in rows], np.intp)

    def offering(self, resource: str) -> Mask:
        """Return a mask of the nodes that have some of the resource."""
        return self.offered(resource) > 0

    @cached_property
    def with_gpus(self) -> Mask:
        """A mask of the nodes that have GPUs."""
        offers = {node.allocatable for node in self.nodes.by_row.values()}
        mask = np.zeros(self.nodes.size, np.bool_)
        for name in {name for offer in offers for name, _ in offer if is_gpu(name)}:
            mask |= self.offering(name)
        topology = self.cluster.table(DeviceTable).inventory.topology()
        local = topology.on_their_nodes(self.nodes.present)
        for driver, parts in topology.of_driver.items():
            if "gpu" in driver:
                mask |= topology.sum_by_node((parts & local).astype(np.int64)) > 0
        return mask

    def has_device_for(self, request: Request) -> bool:
        """Return whether some node has a device that a request matches, even if it is tainted."""
        table = self.cluster.table(DeviceTable)
        found = table.classes.get(request.device_class)
        return bool(found and matching_devices(table, Criteria.of(request, found)).any())

    def most_by_claims(self, pod: Pod) -> Vector:
        """Return for at most how many new pods like this one each empty node has devices.

        A request that matches no device at all is a finding of its claim's, and sets no bound.
        """
        with Trial(self.cluster) as trial:
            if pod.spec.resource_claims:
                fresh = self.view.replica_of(pod, 0, trial)
                claims = open_claims(self.cluster.table(DeviceTable), fresh)
                requests = (options for each in claims for options in each.spec.requests)
                if all(any(map(self.has_device_for, options)) for options in requests):
                    most = most_by_devices(self.view.framework_for(pod), fresh)
                    # Replicas share a claim that is not from a template.
                    return (
                        most if all(c.controller_uid for c in claims) else most.clip(0, 1) * PLENTY
                    )
        return np.full(self.nodes.size, PLENTY)

    @cached_property
    def has_node_groups(self) -> bool:
        """Whether nodes come in a cloud's groups, some of which may be empty just now."""
        return any(self.nodes.label(key).filled.any() for key in NODE_GROUP_LABELS)

    def near_volumes(self, pod: Pod) -> Mask:
        """Return a mask of the nodes that can mount all of the pod's bound volumes."""
        volumes, mask = self.cluster.table(VolumeTable), self.nodes.present
        for claim in volumes.claims_of(pod):
            if volume := volumes.volumes.get(claim.volume_name):
                mask = mask & volumes.reaching(volume)
        return mask

    def fit(self, workload: WorkloadInfo) -> NodeFit:
        """Return the nodes that the workload could run on."""
        if workload not in self._fits:
            self._fits[workload] = self._fit_of(workload)
        return self._fits[workload]

    def _fit_of(self, workload: WorkloadInfo) -> NodeFit:
        pod = workload.pod
        selected = self.nodes.present
        for rejection in self.view.framework_for(pod).rejections_by(pod, NodeName, NodeAffinity):
            if rejection.mask is not None:
                selected = selected & ~rejection.mask
        suitable = selected & (self.most_by_claims(pod) >= 1)
        for short in self.shortages(pod).values():
            suitable = suitable & ~short
        for key in (c.topology_key for c in pod.spec.spread if c.hard):
            suitable = suitable & self.nodes.label(key).filled
        tolerations = (*pod.spec.tolerations, *self._condition_tolerations)
        if pod.node_name:
            # It passes no scheduler, and a kubelet minds only NoExecute.
            tolerations = (*tolerations, Toleration(operator="Exists", effect="NoSchedule"))
        return NodeFit(
            selected, suitable, suitable & ~self.nodes.repelling(tolerations), tolerations
        )

    def shortages(self, pod: Pod) -> dict[str, Mask]:
        """Return, by resource, the nodes too small for the pod. One with no status is not."""
        sized = self.offering(PODS)
        return {name: sized & (self.offered(name) < amount) for name, amount in self.needs(pod)}

    def most_copies(self, pod: Pod, nodes: Mask) -> int:
        """Return how many such pods these nodes hold at most, if nothing else runs on them."""
        room = np.minimum(
            self.offered(PODS), 1 if pod.spec.host_ports else self.most_by_claims(pod)
        )
        for name, amount in self.needs(pod):
            if amount:
                room = np.minimum(room, self.offered(name) // amount)
        return int(room[nodes].sum())

    def with_room_for(self, pod: Pod) -> Mask:
        """Return a mask of the nodes that have room for the pod beside their present ones."""
        mask, scarce = self.nodes.present, self.view.framework_for(pod).scarce
        for name, amount in self.needs(pod):
            mask = mask & (scarce.free(name) >= amount)
        return mask

    def needs(self, pod: Pod) -> Iterable[tuple[str, int]]:
        """Return the requests that its scheduler holds against a node's room."""
        filters = self.view.framework_for(pod).filters
        found = next((plugin for plugin in filters if isinstance(plugin, NodeResourcesFit)), None)
        return found.needs(pod) if found else ()


def extended_requests(pod: Pod) -> list[str]:
    """Return the names of the extended resources that the pod requests."""
    return [name for name, _ in pod.spec.requests.actual if is_extended(name)]
