"""A pod that does not fit, with the changes tried so far: what new changes are proposed from."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from scheduler.explain.fixes.change import Change, Cost
from scheduler.framework.evaluation import Evaluation
from scheduler.framework.filter import Filter
from scheduler.model.node import Node
from scheduler.model.pod import Pod
from scheduler.model.record import Labels
from scheduler.model.wire import Taint
from scheduler.snapshot.objects import Json, Ref
from scheduler.snapshot.subject import Subject
from scheduler.snapshot.view import ClusterView
from scheduler.state.cluster import Cluster
from scheduler.state.vectors import Mask

#: The values that each label key has somewhere.
Vocabulary = Mapping[str, set[str]]
#: A generated name keeps at least this much of its owner's.
_NAME_KEPT = 40


def vocabulary(label_sets: Iterable[Labels]) -> Vocabulary:
    values = defaultdict(set)
    # Replicas share one mapping.
    for labels in {id(labels): labels for labels in label_sets}.values():
        for key, value in labels.items():
            values[key].add(value)
    return dict(values)


class Setting:
    """What holds for a whole search."""

    def __init__(self, subject: Subject, view: ClusterView, together: int = 1) -> None:
        """`together` is how many such pods must find room at once."""
        self.subject, self.view, self.together = subject, view, together

    @cached_property
    def node_labels(self) -> Vocabulary:
        return vocabulary(node.labels for node in self.view.cluster.nodes.by_row.values())

    @cached_property
    def taints(self) -> set[Taint]:
        return {taint for node in self.view.cluster.nodes.by_row.values() for taint in node.taints}

    @cached_property
    def resources(self) -> set[str]:
        return {name for n in self.view.cluster.nodes.by_row.values() for name, _ in n.allocatable}

    @cached_property
    def pod_labels(self) -> Vocabulary:
        return vocabulary(pod.labels for pod in self.view.cluster.pods)

    @cached_property
    def replicas(self) -> list[Pod]:
        """The running pods of the subject's owner."""
        return [pod for pod in self._owned(self.view.cluster.pods) if not pod.terminating]

    @cached_property
    def waiting(self) -> list[Pod]:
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
class Case:
    setting: Setting
    changes: tuple[Change, ...]
    #: The changed pod's spec before admission, and its record after.
    spec: Json
    pod: Pod
    evaluation: Evaluation

    @property
    def cluster(self) -> Cluster:
        return self.setting.view.cluster

    @property
    def as_meant(self) -> bool:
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

    def nearest(self, nodes: Mask) -> Mask:
        """Return those of these nodes that the fewest plugins reject."""
        by_plugin: dict[Filter, Mask] = defaultdict(lambda: np.zeros_like(nodes))
        for plugin, _, mask in self._facts:
            by_plugin[plugin] |= mask
        counts = sum(by_plugin.values(), np.zeros(len(nodes)))
        nearest: Mask = nodes & (counts == counts[nodes].min(initial=len(by_plugin)))
        return nearest

    def nodes(self, mask: Mask) -> list[Node]:
        """In the order of their names, so that advice does not depend on that of a listing."""
        by_row = self.cluster.nodes.by_row
        return sorted((by_row[row] for row in np.flatnonzero(mask).tolist()), key=lambda n: n.name)
