"""Which assumed pods a pod's required affinity counts on, so that it is not bound without them."""

from collections.abc import Container, Iterator
from itertools import count, islice

from scheduler.framework.runner import Framework
from scheduler.model.pod import Pod
from scheduler.state.cluster import Cluster
from scheduler.state.column import Column
from scheduler.state.label_index import PodQuery

#: Past so many unbound pods, Berth takes it for granted that no bound one would do.
_MOST_COUNTED = 64


class Company:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        #: The assumed pods that are not known to be bound: by UID, their place among decisions.
        self._unbound: dict[str, int] = {}
        self._serials = count()
        #: Replicas come in a row, so those that match the latest query are kept apart.
        self._query: PodQuery | None = None
        self._matching: dict[str, None] = {}

    def assumed(self, pod: Pod) -> None:
        self._unbound[pod.uid] = next(self._serials)
        if self._query and self._query.matches(pod):
            self._matching[pod.uid] = None

    def forget(self, uid: str) -> None:
        """The pod is bound, or no longer assumed."""
        if self._unbound.pop(uid, None) is not None:
            self._matching.pop(uid, None)

    def unbound_query(self, framework: Framework, pod: Pod) -> PodQuery | None:
        """What its required affinity asks for, if some such pod is assumed and not bound yet."""
        if (query := framework.required_pods(pod)) is None:
            return None
        if query != self._query:
            unbound = filter(None, map(self._cluster.pods.get, self._unbound))
            self._query, self._matching = query, {p.uid: None for p in unbound if query.matches(p)}
        return query if self._matching else None

    def awaited(
        self, framework: Framework, pod: Pod, peers: Container[str], unsent: Container[str]
    ) -> Iterator[str]:
        """The UIDs of earlier pods that are not bound yet, and without which it breaks its rule.

        `pod` is assumed, and has its node. Its `peers` are bound with it or not at all.
        """
        cluster, affinity = self._cluster, pod.spec.pod_affinity
        row = cluster.nodes.rows.get(pod.node_name)
        if row is None or (query := self.unbound_query(framework, pod)) is None:
            return
        for column in map(cluster.nodes.label, {term.topology_key for term in affinity.required}):
            beside = self._unbound_beside(pod, column, row)
            first = next(beside, None)
            if (
                first is None
                or first.uid in peers
                or self._unbound[first.uid] > self._unbound[pod.uid]
            ):
                continue
            alike = query.matches(pod) and first.spec.pod_affinity == affinity
            if alike and first.uid not in unsent:
                continue  # That one needed nobody, or had them, and the same goes for this one.
            near = column.pooled(cluster.pods.count(query))[row] - query.matches(pod)
            if 1 + len(list(islice(beside, _MOST_COUNTED))) >= min(near, _MOST_COUNTED):
                yield first.uid

    def _unbound_beside(self, pod: Pod, column: Column[str], row: int) -> Iterator[Pod]:
        rows, domains = self._cluster.nodes.rows, column.domains
        for other in filter(None, map(self._cluster.pods.get, self._matching)):
            its_row = rows.get(other.node_name)
            if other is not pod and its_row is not None and domains[its_row] == domains[row]:
                yield other
