"""Spreads a group of pods evenly over zones, nodes or any other label."""

import math
from collections.abc import Hashable, Iterator, Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from scheduler.framework.plugin import (
    MAX_SCORE,
    Filter,
    Following,
    Hint,
    Rejection,
    Relief,
    Scorer,
    any_pod,
)
from scheduler.model.affinity import SpreadConstraint
from scheduler.model.node import HOSTNAME
from scheduler.model.pod import Pod
from scheduler.model.selectors import NOTHING
from scheduler.state.changes import Change, NodeChange, WorkloadChange
from scheduler.state.column import MISSING
from scheduler.state.label_index import PodQuery
from scheduler.state.vectors import Indexes, Mask, Scores, Vector

_REASON = "node(s) didn't match pod topology spread constraints"


class Tally(NamedTuple):
    """Where a hard constraint stands."""

    constraint: SpreadConstraint
    #: The nodes whose pods count.
    eligible: Mask
    #: For each node, the matching pods in its domain.
    counts: Vector
    #: The most that a domain may have and still take the pod.
    most: float


class PodTopologySpread(Filter, Scorer):
    name = "PodTopologySpread"

    def filter(self, pod: Pod) -> Iterator[Rejection]:
        for tally in self.tallies(pod):
            column = self.cluster.nodes.label(tally.constraint.topology_key)
            yield Rejection(f"{_REASON} (missing required label)", ~column.filled)
            yield Rejection(_REASON, tally.counts > tally.most, partial(self._relief, pod, *tally))

    def tallies(self, pod: Pod) -> Iterator[Tally]:
        constraints = self._constraints(pod, hard=True)
        if not constraints:
            return
        labelled = self._with_every_key(constraints)
        for constraint in constraints:
            column = self.cluster.nodes.label(constraint.topology_key)
            eligible = self._eligible(pod, constraint, labelled)
            totals = column.totals(self._count(pod, constraint), eligible)
            domains = column.domains_of(eligible)
            fewest = totals[domains].min() if len(domains) >= constraint.min_domains else 0.0
            counts, itself = totals.take(column.domains), constraint.selector.matches(pod.labels)
            yield Tally(constraint, eligible, counts, constraint.max_skew + fewest - itself)

    def _relief(
        self, pod: Pod, constraint: SpreadConstraint, eligible: Mask, counts: Vector, most: float
    ) -> Relief:
        # Evictions may lower the minimum too, but only to this node's own domain, which passes.
        pods = self.cluster.pods
        return Relief(
            counts - most, pods.mark(_query(pod, constraint)) * eligible[pods.columns.rows]
        )

    def minds(self, pod: Pod) -> Hint | None:
        queries = [_query(pod, constraint) for constraint in self._constraints(pod, hard=True)]
        return (lambda other: any(query.matches(other) for query in queries)) if queries else None

    def concerns(self, pod: Pod) -> Hashable:
        return pod.namespace, bool(pod.spec.spread)

    def follows(self, pod: Pod) -> list[Following]:
        return [Following(_query(pod, c)) for c in self._constraints(pod, hard=True)]

    def hint(self, change: Change) -> Hint | None:
        defaults = self.profile.spread.default_constraints
        match change:
            case NodeChange() if change.relabelled or change.retainted:
                return any_pod
            case WorkloadChange(old, new) if any(c.hard for c in defaults):
                namespaces = {workload.namespace for workload in (old, new) if workload}
                return lambda pod: not pod.spec.spread and pod.namespace in namespaces
        return None

    def score(self, pod: Pod, rows: Indexes) -> Scores | None:
        constraints = self._constraints(pod, hard=False)
        if not constraints:
            return None
        if pod.spec.spread or not self.profile.spread.system_defaulted:
            labelled = self._with_every_key(constraints)
        else:
            labelled = self.cluster.nodes.present
        if np.count_nonzero(labelled) == len(self.cluster.nodes):
            return self._scores(pod, constraints, labelled, rows)
        scored, scores = labelled[rows], np.zeros(len(rows))
        if scored.any():
            scores[scored] = self._scores(pod, constraints, labelled, rows[scored])
        return scores

    def _scores(
        self, pod: Pod, constraints: Sequence[SpreadConstraint], labelled: Mask, rows: Indexes
    ) -> Scores:
        each = [self._crowding(pod, constraint, labelled, rows) for constraint in constraints]
        crowding = np.floor(reduce(np.add, each) + 0.5)
        if not (most := crowding.max()):
            return MAX_SCORE
        scores: Vector = np.floor(MAX_SCORE * (most + crowding.min() - crowding) / most)
        return scores

    def _crowding(
        self, pod: Pod, constraint: SpreadConstraint, labelled: Mask, rows: Indexes
    ) -> Vector:
        column = self.cluster.nodes.label(constraint.topology_key)
        per_node = self._count(pod, constraint)
        if constraint.topology_key == HOSTNAME:
            counts, domains = per_node.take(rows), len(rows)
        else:
            totals = column.totals(per_node, self._eligible(pod, constraint, labelled))
            feasible = np.zeros(column.width, np.bool_)
            domain_of_row = column.domains[rows]
            feasible[domain_of_row] = True
            # To kube-scheduler a missing label and an empty one are the same domain.
            if (empty := column.domain_of("")) != MISSING:
                totals[empty] += totals[MISSING]
                feasible[empty] |= feasible[MISSING]
                feasible[MISSING] = False
            counts, domains = totals[domain_of_row], int(np.count_nonzero(feasible))
        # One pod more matters less among few large domains than among many small ones.
        counts *= math.log(domains + 2)
        counts += constraint.max_skew - 1
        return counts if column.count == len(self.cluster.nodes) else counts * column.filled[rows]

    def _constraints(self, pod: Pod, *, hard: bool) -> Sequence[SpreadConstraint]:
        if pod.spec.spread:
            return [c for c in pod.spec.spread if c.hard == hard]
        defaults = [c for c in self.profile.spread.default_constraints if c.hard == hard]
        if not defaults:
            return ()
        siblings = self.cluster.workloads.siblings_of(pod)
        return [replace(c, selector=siblings) for c in defaults] if siblings.requirements else ()

    def _with_every_key(self, constraints: Sequence[SpreadConstraint]) -> Mask:
        nodes = self.cluster.nodes
        labelled = nodes.present
        for constraint in constraints:
            labelled = labelled & nodes.label(constraint.topology_key).filled
        return labelled

    def _eligible(self, pod: Pod, constraint: SpreadConstraint, labelled: Mask) -> Mask:
        """The nodes whose pods count."""
        eligible = labelled
        if constraint.honor_node_affinity and pod.spec.picks_nodes:
            eligible = eligible & self.cluster.nodes.selected_by(pod.spec)
        if constraint.honor_taints:
            eligible = eligible & ~self.cluster.nodes.repelling(pod.spec.tolerations)
        return eligible

    def _count(self, pod: Pod, constraint: SpreadConstraint) -> Vector:
        return self.cluster.pods.count(_query(pod, constraint))


def _query(pod: Pod, constraint: SpreadConstraint) -> PodQuery:
    # An empty selector matches the pod itself, yet kube-scheduler counts nothing for it.
    selector = constraint.selector if constraint.selector.requirements else NOTHING
    return PodQuery(selector, frozenset([pod.namespace]), terminating_too=False)
