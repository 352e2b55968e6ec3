"""Affinity rules that delay a Binding, since they concern pods that are not bound yet.

A pod is not bound before the assumed pods that its required affinity counts on. Nor is it bound
while another scheduler may be placing a pod that anti-affinity or spread keeps apart from it:
neither scheduler would see the other's choice.
"""

from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import count, islice

from scheduler.framework.faults import surviving
from scheduler.framework.runner import Framework
from scheduler.model.pod import Pod
from scheduler.state.cluster import Cluster
from scheduler.state.column import Column
from scheduler.state.label_index import PodQuery

#: Past so many unbound pods, Berth takes it for granted that no bound one would do.
_MOST_COUNTED = 64

#: By UID, some pods that wait for other schedulers, and the topology keys of the rules about each.
Separation = dict[str, set[str]]


class AffinityPods:
    """The assumed pods that are not bound yet, which a later pod's affinity may count on."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        #: The assumed pods that are not known to be bound: by UID, their place among decisions.
        self._unbound: dict[str, int] = {}
        self._serials = count()
        #: Replicas come in a row, so those that match the latest query are kept apart.
        self._query: PodQuery | None = None
        self._matching: dict[str, None] = {}

    def assumed(self, pod: Pod) -> None:
        """Add a pod that has just been assumed."""
        self._unbound[pod.uid] = next(self._serials)
        if self._query and self._query.matches(pod):
            self._matching[pod.uid] = None

    def forget(self, uid: str) -> None:
        """Remove a pod that is bound, or no longer assumed."""
        if self._unbound.pop(uid, None) is not None:
            self._matching.pop(uid, None)

    def unbound_query(self, framework: Framework, pod: Pod) -> PodQuery | None:
        """Return what a pod's required affinity asks for, if an unbound pod matches it."""
        if (query := framework.required_pods(pod)) is None:
            return None
        if query != self._query:
            unbound = filter(None, map(self._cluster.pods.get, self._unbound))
            self._query, self._matching = query, {p.uid: None for p in unbound if query.matches(p)}
        return query if self._matching else None

    def awaited(
        self, framework: Framework, pod: Pod, peers: Container[str], unsent: Container[str]
    ) -> Iterator[str]:
        """Yield the UIDs of earlier, unbound pods without which a pod breaks its required affinity.

        `pod` is assumed, and has its node. Its `peers` are bound with it or not at all.
        """
        cluster, affinity = self._cluster, pod.spec.pod_affinity
        row = cluster.nodes.rows.get(pod.node_name)
        if row is None or (query := self.unbound_query(framework, pod)) is None:
            return
        for column in map(cluster.nodes.label, {term.topology_key for term in affinity.required}):
            beside = self._unbound_beside(pod, column, row)
            if (first := next(beside, None)) is None or first.uid in peers:
                continue
            if self._unbound[first.uid] > self._unbound[pod.uid]:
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


def separation_of(theirs: Sequence[Pod], ours: Iterable[tuple[Pod, Framework]]) -> Separation:
    """Return those of `theirs` that a rule of either side may keep apart from one of `ours`."""
    found: Separation = {}
    for pod, framework in ours:
        own_keys = set(_topology_keys(pod))
        for plugin in (each for each in framework.filters if each.spans_nodes):
            with surviving(f"{plugin.name}.affected_by_nominated"):
                matters = plugin.affected_by_nominated(pod)
                for other in filter(matters, theirs) if matters else ():
                    if keys := own_keys.union(_topology_keys(other)):
                        found.setdefault(other.uid, set()).update(keys)
    return found


def shares_domain(cluster: Cluster, separation: Separation, node_names: Iterable[str]) -> bool:
    """Return whether one of those pods has been placed in a topology domain of these nodes."""
    nodes, taken = cluster.nodes, set[tuple[str, str]]()
    for other in filter(None, map(cluster.pods.get, separation)):
        if (row := nodes.rows.get(other.node_name)) is not None:
            labels = nodes.by_row[row].labels
            taken |= {(key, labels[key]) for key in separation[other.uid] & labels.keys()}
    rows = (nodes.rows[name] for name in node_names if name in nodes.rows)
    return bool(taken) and any(not taken.isdisjoint(nodes.by_row[r].labels.items()) for r in rows)


def _topology_keys(pod: Pod) -> Iterator[str]:
    yield from (term.topology_key for term in pod.spec.pod_affinity.forbidden)
    yield from (each.topology_key for each in pod.spec.spread if each.hard)
