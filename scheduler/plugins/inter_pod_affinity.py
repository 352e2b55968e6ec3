"""Places a pod near some pods and away from others, by its own terms and by theirs."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from typing import TypeVar

import numpy as np

from scheduler.model.affinity import AffinityTerm
from scheduler.model.pod import Pod
from scheduler.model.selectors import all_of
from scheduler.plugins.plugin import MAX_SCORE, Filter, Hint, Rejection, Relief, Scorer, any_pod
from scheduler.state.changes import Change, NamespaceChange, NodeChange, PodChange
from scheduler.state.pods import PodQuery
from scheduler.state.traits import HeldTerm, Stance
from scheduler.state.vectors import Indexes, Mask, Vector

NO_COMPANY = "node(s) didn't match pod affinity rules"

#: A topology key, and a figure per node to be summed over each of its domains.
_Tally = tuple[str, Vector]
_Group = TypeVar("_Group", PodQuery, HeldTerm)


class InterPodAffinity(Filter, Scorer):
    name = "InterPodAffinity"

    def filter(self, pod: Pod) -> Iterator[Rejection]:
        pods, affinity = self.cluster.pods, pod.spec.pod_affinity
        if affinity.required:
            lonely, relief = ~self._near_company(pod), partial(self._keeping_company, pod)
            yield Rejection(NO_COMPANY, lonely, relief)
        foes = [(term.topology_key, self._query(term)) for term in affinity.forbidden]
        objections = [
            (held.term.topology_key, held)
            for held in self._terms_about(pod)
            if held.stance is Stance.FORBIDS
        ]
        reason = "node(s) didn't match pod anti-affinity rules"
        yield from self._keeping_apart(reason, foes, pods.count, pods.mark)
        reason = "node(s) didn't satisfy existing pods anti-affinity rules"
        yield from self._keeping_apart(reason, objections, pods.count_with, pods.mark_with)

    def _keeping_apart(
        self,
        reason: str,
        groups: Sequence[tuple[str, _Group]],
        count: Callable[[_Group], Vector],
        mark: Callable[[_Group], Vector],
    ) -> Iterator[Rejection]:
        """No pod of any group may share the node's domain under that group's topology key."""
        near = self._pooled((key, count(group)) for key, group in groups)
        if near is None:
            return

        def relief() -> Relief:
            nodes, rows = self.cluster.nodes, self.cluster.pods.columns.rows
            per_pod = np.zeros(len(rows))
            for key, group in groups:
                per_pod += mark(group) * nodes.label(key).filled[rows]
            return Relief(near, per_pod)

        yield Rejection(reason, near > 0, relief)

    def _keeping_company(self, pod: Pod) -> Relief:
        """Evictions can only do harm here, so each pod that is company frees less than nothing."""
        terms = pod.spec.pod_affinity.required
        query = self._query(*terms)
        company = self.cluster.pods.count(query)
        columns = [self.cluster.nodes.label(term.topology_key) for term in terms]
        excess = 1 - np.minimum.reduce([column.pooled(company) for column in columns])
        if query.matches(pod):
            # Where all the company is on one node, the pod is the first of its group without it.
            counted = company * np.logical_or.reduce([column.filled for column in columns])
            labelled = np.logical_and.reduce([column.filled for column in columns])
            excess[labelled & (counted == counted.sum())] = -np.inf
        return Relief(excess, -self.cluster.pods.mark(query))

    def _near_company(self, pod: Pod) -> Mask:
        """Required terms are one condition: only a pod that matches them all is company."""
        terms = pod.spec.pod_affinity.required
        query = self._query(*terms)
        company = self.cluster.pods.count(query)
        columns = [self.cluster.nodes.label(key) for key in {term.topology_key for term in terms}]
        near = [column.pooled(company) > 0 for column in columns]
        if query.matches(pod) and not any(mask.any() for mask in near):
            # The first of a group that must stay together has nobody to join.
            near = [column.filled for column in columns]
        everywhere: Mask = np.logical_and.reduce(near)
        return everywhere

    def minds(self, pod: Pod) -> Hint | None:
        affinity = pod.spec.pod_affinity
        queries = [self._query(term) for term in (*affinity.required, *affinity.forbidden)]
        return lambda other: any(q.matches(other) for q in queries) or self._objects(other, pod)

    def concerns(self, pod: Pod) -> Hashable:
        # Its labels matter only through the objections to it that stand now: one that comes
        # later cannot be what it waits for.
        held = frozenset(h for h in self._terms_about(pod) if h.stance is Stance.FORBIDS)
        nominees = frozenset(n.uid for n in self.cluster.nominations if self._objects(n, pod))
        return pod.namespace, pod.spec.pod_affinity, held, nominees

    def hint(self, change: Change) -> Hint | None:
        match change:
            case NodeChange(relabelled=True) | NamespaceChange():
                return any_pod
            case PodChange():
                return partial(self._helps, change)
        return None

    def _helps(self, change: PodChange, pod: Pod) -> bool:
        def matched_on(query: PodQuery) -> list[str | None]:
            return [p.node_name if p and query.matches(p) else None for p in change]

        affinity = pod.spec.pod_affinity
        if affinity.required:
            # Losing the last company helps too: the pod may then be the first of its group.
            before, after = matched_on(self._query(*affinity.required))
            if before != after:
                return True
        if change.old is None:
            return False
        for term in affinity.forbidden:
            before, after = matched_on(self._query(term))
            if before and before != after:
                return True
        return change.departed is not None and self._objects(change.old, pod)

    def _objects(self, other: Pod, pod: Pod) -> bool:
        return any(
            term.selector.matches(pod.labels) and self._covers(term, pod)
            for term in other.spec.pod_affinity.forbidden
        )

    def score(self, pod: Pod, rows: Indexes) -> Vector | None:
        args = self.profile.inter_pod_affinity
        if args.ignore_preferred_terms_of_existing_pods and not pod.spec.pod_affinity.preferred:
            return None
        pull = self._pooled(self._pulls(pod))
        if pull is None:
            return None
        pull = pull[rows]
        least = pull.min()
        scores: Vector = np.floor(MAX_SCORE * ((pull - least) / max(1, pull.max() - least)))
        return scores

    def _pulls(self, pod: Pod) -> Iterator[_Tally]:
        pods = self.cluster.pods
        for weight, term in pod.spec.pod_affinity.preferred:
            yield term.topology_key, weight * pods.count(self._query(term))
        for held in self._terms_about(pod):
            weight = held.weight
            if held.stance is Stance.REQUIRES:
                weight *= self.profile.inter_pod_affinity.hard_pod_affinity_weight
            if weight:
                yield held.term.topology_key, weight * pods.count_with(held)

    def _pooled(self, tallies: Iterable[_Tally]) -> Vector | None:
        """For each node, the sum of the tallies in its domains. None if there are no tallies."""
        by_key: dict[str, Vector] = {}
        for key, per_node in tallies:
            by_key[key] = by_key[key] + per_node if key in by_key else per_node
        total = None
        for key, per_node in by_key.items():
            pooled = self.cluster.nodes.label(key).pooled(per_node)
            total = pooled if total is None else total + pooled
        return total

    def _query(self, *terms: AffinityTerm) -> PodQuery:
        """The pods that match all of these terms of the pod being placed."""
        searched = [self.cluster.namespaces.searched_by(term) for term in terms]
        limits = [namespaces for namespaces in searched if namespaces is not None]
        return PodQuery(
            all_of(term.selector for term in terms),
            frozenset.intersection(*limits) if limits else None,
        )

    def _terms_about(self, pod: Pod) -> Iterator[HeldTerm]:
        for held in self.cluster.pods.terms_selecting(pod):
            if self._covers(held.term, pod):
                yield held

    def _covers(self, term: AffinityTerm, pod: Pod) -> bool:
        return term.covers(pod.namespace, self.cluster.namespaces.labels(pod.namespace))
