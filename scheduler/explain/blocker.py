"""One thing that keeps a pod off some nodes."""

from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from scheduler.framework.filter import Rejection
from scheduler.model.pod import Pod
from scheduler.model.words import distinct
from scheduler.state.cluster import Cluster
from scheduler.state.vectors import Mask, Vector

#: Nodes, by row.
Rows = Sequence[int]


class Distance(IntEnum):
    """How far a blocker puts a node from taking the pod. Arbitrary, but for the order."""

    #: What looks like a slip in the pod's manifest.
    SLIP = 4
    #: A taint for which the pod has a toleration with another value.
    NEAR_MISS = 9
    #: What may pass as pods come and go, or nodes recover.
    PASSING = 10
    #: A taint that the pod may only have forgotten.
    RESERVED = 15
    #: The node is not of the kind that the pod asks for.
    UNSUITED = 35
    #: The node is not meant for the pod at all.
    FORBIDDEN = 100


class Blocker(NamedTuple):
    #: A few words, the same for all pods that are stuck for a like reason.
    cause: str
    #: What the pod asks for or runs into, in words that hold for each of the nodes.
    rule: str
    #: None for every node, where the fault is with the pod itself.
    nodes: Mask | None
    distance: float | Vector = Distance.PASSING
    #: What some of those nodes have instead. It is put into words only for the nodes shown.
    found: Callable[[Rows], str] | None = None
    #: A sentence about the whole cluster that makes sense of the rule, or "".
    context: Callable[[], str] | None = None

    def reason(self, rows: Rows) -> str:
        return f"{self.rule}: {self.found(rows)}" if self.found else self.rule


def distances(size: int, blockers: Iterable[Blocker]) -> Vector:
    """How far each node is from taking the pod."""
    total = np.zeros(size)
    for blocker in blockers:
        if blocker.nodes is not None:
            total += blocker.nodes * blocker.distance
    return total


def has(rows: Rows) -> str:
    return "it has" if len(rows) == 1 else "they have"


def name_of(pod: Pod) -> str:
    """A pod that is in the way, marked if it is only coming or going."""
    state = " (nominated)" if pod.nominated_node else " (terminating)" if pod.terminating else ""
    return f"{pod}{state}"


def holders(cluster: Cluster, rejection: Rejection) -> list[Pod]:
    """The pods whose eviction would help to lift a rejection."""
    slots = rejection.relief().per_pod.nonzero()[0].tolist() if rejection.relief else []
    return [cluster.pods.at(slot) for slot in slots]


def naming_those_near(
    cluster: Cluster, pods: Iterable[Pod], topology_key: str | None = None
) -> Callable[[Rows], str]:
    """Name those of the pods that are in the nodes' domains, or with no key on the nodes."""
    by_domain: dict[str | None, list[Pod]] = {}
    unsorted = iter(list(pods))

    def domain(node_name: str) -> str | None:
        node = cluster.nodes.get(node_name)
        return node.labels.get(topology_key) if node and topology_key else node_name

    def found(rows: Rows) -> str:
        for pod in unsorted:  # Only the first call finds any.
            by_domain.setdefault(domain(pod.node_name), []).append(pod)
        domains = {domain(cluster.nodes.by_row[row].name) for row in rows} - {None}
        return distinct((name_of(pod) for each in domains for pod in by_domain.get(each, ())), 2)

    return found


def prefixed(words: str, found: Callable[[Rows], str]) -> Callable[[Rows], str]:
    return lambda rows: words + found(rows)
