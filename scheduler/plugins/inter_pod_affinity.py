"""Places a pod near some pods and away from others, by its own terms and by theirs."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial, reduce
from itertools import chain

import numpy as np
from msgspec.structs import replace

from scheduler.model.affinity import AffinityTerm
from scheduler.model.pod import Pod
from scheduler.model.selectors import NOTHING, all_of
from scheduler.plugins.plugin import (
    MAX_SCORE,
    Filter,
    Following,
    Hint,
    Rejection,
    Relief,
    Scorer,
    any_pod,
)
from scheduler.state.changes import Change, NamespaceChange, NodeChange, PodChange
from scheduler.state.label_index import PodQuery
from scheduler.state.traits import Form, HeldTerm, Stance
from scheduler.state.vectors import Indexes, Mask, Vector

NO_COMPANY = "node(s) didn't match pod affinity rules"

#: A topology key, and a figure per node to be summed over each of its domains.
_Tally = tuple[str, Vector]


class InterPodAffinity(Filter, Scorer):
    name = "InterPodAffinity"

    def filter(self, pod: Pod) -> Iterator[Rejection]:
        pods, affinity = self.cluster.pods, pod.spec.pod_affinity
        if affinity.required:
            lonely, relief = ~self._near_company(pod), partial(self._keeping_company, pod)
            yield Rejection(NO_COMPANY, lonely, relief)
        if foes := [(term.topology_key, self._query(term)) for term in affinity.forbidden]:
            yield self._keeping_apart(
                "node(s) didn't match pod anti-affinity rules",
                ((key, pods.count(query)) for key, query in foes),
                lambda: ((key, pods.mark(query)) for key, query in foes),
            )
        if objections := self._objections_to(pod):
            yield self._keeping_apart(
                "node(s) didn't satisfy existing pods anti-affinity rules",
                self._weighed(objections),
                lambda: ((h.term.topology_key, h.weight * pods.mark_with(h)) for h in objections),
            )

    def _keeping_apart(
        self, reason: str, counts: Iterable[_Tally], marks: Callable[[], Iterable[_Tally]]
    ) -> Rejection:
        """No pod that is counted may share the node's domain. `marks` has the same pods by slot."""
        near = self._pooled(counts)

        def relief() -> Relief:
            nodes, rows = self.cluster.nodes, self.cluster.pods.columns.rows
            per_pod = np.zeros(len(rows))
            for key, marked in marks():
                per_pod += marked * nodes.label(key).filled[rows]
            return Relief(near, per_pod)

        return Rejection(reason, near > 0, relief)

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
        held = frozenset(self._objections_to(pod))
        nominees = frozenset(n.uid for n in self.cluster.nominations if self._objects(n, pod))
        # A part is shared by terms with different exceptions, so it does not say whose they are.
        in_parts = any(each.form is Form.PART for each in held)
        return pod.namespace, held, nominees, frozenset(pod.labels.items() if in_parts else ())

    def follows(self, pod: Pod) -> Iterator[Following]:
        def query(*terms: AffinityTerm) -> PodQuery:
            # Which namespaces a selector picks may change while the pod waits.
            fixed = all(term.namespace_selector == NOTHING for term in terms)
            return self._query(*terms) if fixed else replace(self._query(*terms), namespaces=None)

        affinity = pod.spec.pod_affinity
        if affinity.required:
            # Losing the last company helps too: the pod may then be the first of its group.
            yield Following(query(*affinity.required))
        for term in affinity.forbidden:
            yield Following(query(term), arrivals=False)

    def hint(self, change: Change) -> Hint | None:
        match change:
            case NodeChange(relabelled=True) | NamespaceChange():
                return any_pod
            case PodChange(departed=gone) if gone and gone.spec.pod_affinity.forbidden:
                return partial(self._objects, gone)
        return None

    def _objects(self, other: Pod, pod: Pod) -> bool:
        return any(
            term.selector.matches(pod.labels) and self._covers(term, pod)
            for term in other.spec.pod_affinity.forbidden
        )

    def score(self, pod: Pod, rows: Indexes) -> Vector | None:
        args = self.profile.inter_pod_affinity
        if args.ignore_preferred_terms_of_existing_pods and not pod.spec.pod_affinity.preferred:
            return None
        own = pod.spec.pod_affinity.preferred
        terms = self._terms_about(pod)
        wishes = [held for held in terms if held.stance is Stance.PREFERS]
        hard_weight = args.hard_pod_affinity_weight
        needs = [held for held in terms if held.stance is Stance.REQUIRES and hard_weight]
        if not (own or wishes or needs):
            return None
        count = self.cluster.pods.count
        pulls = chain(
            ((term.topology_key, weight * count(self._query(term))) for weight, term in own),
            self._weighed(wishes),
            ((key, hard_weight * per_node) for key, per_node in self._weighed(needs)),
        )
        pull = self._pooled(pulls).take(rows)
        pull -= pull.min()
        pull /= max(1, pull.max())
        pull *= MAX_SCORE
        return np.floor(pull, out=pull)

    def _weighed(self, terms: Iterable[HeldTerm]) -> Iterator[_Tally]:
        by_key: dict[str, list[HeldTerm]] = {}
        for held in terms:
            by_key.setdefault(held.term.topology_key, []).append(held)
        for key, alike in by_key.items():
            yield key, self.cluster.pods.weigh(alike)

    def _pooled(self, tallies: Iterable[_Tally]) -> Vector:
        """For each node, the sum of the tallies in its domains."""
        nodes = self.cluster.nodes
        by_key: dict[str, Vector] = {}
        for key, per_node in tallies:
            by_key[key] = by_key[key] + per_node if key in by_key else per_node
        pooled = (nodes.label(key).pooled(per_node) for key, per_node in by_key.items())
        return reduce(np.add, pooled) if by_key else np.zeros(nodes.size)

    def _query(self, *terms: AffinityTerm) -> PodQuery:
        """The pods that match all of these terms of the pod being placed."""
        if len(terms) == 1:
            return PodQuery(terms[0].selector, self.cluster.namespaces.searched_by(terms[0]))
        searched = [self.cluster.namespaces.searched_by(term) for term in terms]
        limits = [namespaces for namespaces in searched if namespaces is not None]
        return PodQuery(
            all_of(term.selector for term in terms),
            frozenset.intersection(*limits) if limits else None,
        )

    def _terms_about(self, pod: Pod) -> list[HeldTerm]:
        """In parts, so their weights mean something only when summed."""
        held = self.cluster.pods.terms_selecting(pod, self.cluster.nodes.label_keys, Form.PART)
        return [each for each in held if self._covers(each.term, pod)]

    def _objections_to(self, pod: Pod) -> list[HeldTerm]:
        return [held for held in self._terms_about(pod) if held.stance is Stance.FORBIDS]

    def _covers(self, term: AffinityTerm, pod: Pod) -> bool:
        return term.covers(pod.namespace, self.cluster.namespaces.labels(pod.namespace))
