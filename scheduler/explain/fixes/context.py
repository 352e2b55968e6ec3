"""What changes are proposed from: the cluster's facts, and a changed pod that does not fit."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import TypeVar

import numpy as np

from scheduler.diagnosis.devices.supply import most_by_devices
from scheduler.explain.fixes.change import Change, Cost
from scheduler.framework.evaluation import Evaluation
from scheduler.framework.filter import Filter
from scheduler.model.node import Node
from scheduler.model.pod import Pod
from scheduler.model.record import Labels
from scheduler.model.wire import Taint
from scheduler.plugins.dynamic_resources.table import DeviceTable
from scheduler.snapshot.objects import Json, Ref
from scheduler.snapshot.subject import Subject
from scheduler.snapshot.view import ClusterView
from scheduler.state.cluster import Cluster
from scheduler.state.vectors import Mask

#: The values that each label key has somewhere.
LabelValues = Mapping[str, set[str]]
#: A generated name keeps at least this much of its owner's.
_NAME_KEPT = 40
_Fact = TypeVar("_Fact")


def _label_values(label_sets: Iterable[Labels]) -> LabelValues:
    values = defaultdict(set)
    # Replicas share one mapping.
    for labels in {id(labels): labels for labels in label_sets}.values():
        for key, value in labels.items():
            values[key].add(value)
    return dict(values)


class SearchContext:
    """The pod that a search is for, and cached facts about its cluster and its owner's pods."""

    def __init__(
        self,
        subject: Subject,
        view: ClusterView,
        pods_at_once: int = 1,
        *,
        past_limit: bool = False,
    ) -> None:
        """`pods_at_once` is how many such pods must find room together, as in a gang.

        `past_limit` says that they wait for their Queue's limit, so that no node is to be added.
        """
        self.past_limit = past_limit
        self.subject, self.view, self.pods_at_once = subject, view, pods_at_once

    @cached_property
    def node_labels(self) -> LabelValues:
        """The values that each label key has on some node."""
        return _label_values(node.labels for node in self.view.cluster.nodes.by_row.values())

    @cached_property
    def taints(self) -> set[Taint]:
        """The taints that some node has."""
        return {taint for node in self.view.cluster.nodes.by_row.values() for taint in node.taints}

    @cached_property
    def resources(self) -> set[str]:
        """The names of the resources that some node has, or that a DeviceClass serves."""
        cluster = self.view.cluster
        counted = {name for node in cluster.nodes.by_row.values() for name, _ in node.allocatable}
        return counted.union(cluster.table(DeviceTable).serving)

    @cached_property
    def pod_labels(self) -> LabelValues:
        """The values that each label key has on some placed pod."""
        return _label_values(pod.labels for pod in self.view.cluster.pods)

    @cached_property
    def replicas(self) -> list[Pod]:
        """The running pods of the subject's owner."""
        return [pod for pod in self._owned(self.view.cluster.pods) if not pod.terminating]

    @cached_property
    def waiting(self) -> list[Pod]:
        """The Pending pods of the subject's owner."""
        return self._owned(self.view.pending)

    def _owned(self, pods: Iterable[Pod]) -> list[Pod]:
        owner, snapshot = self.subject.owner, self.view.snapshot
        # Controllers name their pods after themselves, which spares a look at all the others.
        prefix = owner.name[:_NAME_KEPT]
        named = (p for p in pods if p.namespace == owner.namespace and p.name.startswith(prefix))
        return [
            pod
            for pod in sorted(named, key=lambda pod: pod.name)
            if (manifest := snapshot.get(Ref("Pod", pod.namespace, pod.name)))
            and snapshot.owner_of(manifest).ref == owner.ref
        ]


@dataclass(frozen=True)
class Candidate:
    """A pod that does not fit with the changes tried so far, and what the filters said of it."""

    context: SearchContext
    changes: tuple[Change, ...]
    #: The changed pod's spec before admission, and its record after.
    spec: Json
    pod: Pod
    evaluation: Evaluation

    @property
    def cluster(self) -> Cluster:
        """The cluster, with those changes made."""
        return self.context.view.cluster

    @property
    def keeps_intent(self) -> bool:
        """Whether the pod still asks for what its author meant it to."""
        return all(change.cost < Cost.COMPROMISE for change in self.changes)

    @cached_property
    def _facts(self) -> list[tuple[Filter, object, Mask]]:
        present = self.cluster.nodes.present
        return [
            (plugin, fact, present if mask is None else present & mask)
            for plugin, rejection in self.evaluation.rejections
            for fact, mask in rejection.facts()
        ]

    def rejected_for(self, *kinds: type) -> Mask:
        """Return a mask of the nodes that are rejected for a fact of one of these types."""
        masks = (mask for _, fact, mask in self._facts if isinstance(fact, kinds))
        return reduce(np.logical_or, masks, np.zeros_like(self.cluster.nodes.present))

    def facts(self, kind: type[_Fact]) -> list[tuple[_Fact, Mask]]:
        """Return each fact of a type for which nodes are rejected, with those nodes."""
        return [(fact, mask) for _, fact, mask in self._facts if isinstance(fact, kind)]

    def nearest(self, nodes: Mask) -> Mask:
        """Return those of these nodes that the fewest plugins reject."""
        by_plugin: dict[Filter, Mask] = defaultdict(lambda: np.zeros_like(nodes))
        for plugin, _, mask in self._facts:
            by_plugin[plugin] |= mask
        counts = sum(by_plugin.values(), np.zeros(len(nodes)))
        nearest: Mask = nodes & (counts == counts[nodes].min(initial=len(by_plugin)))
        return nearest

    @cached_property
    def with_devices(self) -> Mask:
        """A mask of the nodes that would have the pod's devices if none were in use."""
        return most_by_devices(self.context.view.framework_for(self.pod), self.pod) >= 1

    def nodes(self, mask: Mask) -> list[Node]:
        """Return the nodes in a mask, sorted by name so that a listing's order does not matter."""
        by_row = self.cluster.nodes.by_row
        return sorted((by_row[row] for row in np.flatnonzero(mask).tolist()), key=lambda n: n.name)
